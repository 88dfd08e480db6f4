#include <algorithm>
#include <map>
#include <unordered_set>

#include "ir/builder.h"
#include "ir/flash_attention.h"
#include "ir/views.h"
#include "passes/lower/library_dots.h"
#include "passes/passes.h"
#include "passes/patterns/attention/joined_scores.h"
#include "passes/patterns/attention/softmax_between.h"

namespace reprise::passes {
namespace {

// The features that flash attention copies at once.
constexpr int64_t kFeatureRun = 8;
// From the op where the gradient of the weights meets the scores, back to its dot.
constexpr int kMostStepsToADot = 8;

// A shorter sum, such as that over a point's coordinates, is exact and fuses with its users.
// Padded, it would be stored, and rounded to TF32.
bool suits_flash_attention(const Op& dot) {
  return dot_depth(dot) > kMostFusedDepth && dot_depth(dot) <= kMostFlashFeatures;
}

// The dots around the large softmaxes of a region.
class Surroundings {
 public:
  Surroundings(const Region& region, int64_t least_scores) : users(users_in(region)) {
    for (const auto& op : region.ops) {
      if (op->kind != OpKind::kDotGeneral || op->result()->type.elements() < least_scores ||
          !suits_flash_attention(*op) || sources.contains(op.get())) {
        continue;
      }
      if (const std::optional<SoftmaxBetween> softmax = softmax_behind(*op, users)) add(*softmax);
    }
  }

  const Users users;
  // Those that make scores, and those that take them, with which operand.
  std::unordered_set<const Op*> sources;
  std::map<const Op*, size_t> mixes;
  std::unordered_set<const Op*> joins;

 private:
  void add(const SoftmaxBetween& softmax) {
    ValueSet seen;
    for (const Value* value : softmax.scores) {
      look_for_sources(value, kMostStepsToADot, seen, softmax.scores);
      if (value->op->kind == OpKind::kConcatenate) joins.insert(value->op);
      if (!users.contains(value)) continue;
      for (const Op* user : users.at(value)) {
        if (user->kind == OpKind::kDotGeneral)
          mixes[user] = softmax.scores.contains(user->operands[0]) ? 0 : 1;
      }
    }
  }

  void look_for_sources(const Value* value, int steps, ValueSet& seen, const ValueSet& scores) {
    const Op* op = value->op;
    if (op == nullptr || steps == 0 || !seen.insert(value).second) return;
    if (op->kind == OpKind::kDotGeneral) sources.insert(op);
    if (!has_trait(op->kind, kElementwise) && op->kind != OpKind::kReshape &&
        op->kind != OpKind::kTranspose)
      return;
    for (const Value* operand : op->operands) {
      if (!scores.contains(operand) && operand->type.elements() == value->type.elements())
        look_for_sources(operand, steps - 1, seen, scores);
    }
  }
};

Value* with_whole_runs(Builder& builder, Value* matrix, int64_t axis) {
  const Dims& dims = matrix->type.dims;
  Dims high(dims.size());
  high[axis] = round_up(dims[axis], kFeatureRun) - dims[axis];
  return builder.pad(matrix, builder.splat({matrix->type.dtype, {}}, 0), Dims(dims.size()), high);
}

bool needs_padding(const DotSide& side, const Dims& features) {
  return features.size() == 1 && side.size(features) % kFeatureRun != 0;
}

// Zeros add nothing to the scores, and the further features of a product are dropped.
bool pad_heads(Region& region, const Surroundings& around) {
  bool has_padded = false;
  std::unordered_set<const Op*> sources = around.sources;
  std::map<const Op*, size_t> mixes = around.mixes;
  const auto rule = [&](Builder& builder, Op& op) -> std::optional<Values> {
    Values operands = op.operands;
    if (const auto mix = mixes.extract(&op)) {
      const DotSide matrix = dot_side(op, 1 - mix.mapped());
      if (!needs_padding(matrix, matrix.free)) return std::nullopt;
      operands[1 - mix.mapped()] = with_whole_runs(builder, matrix.value, matrix.free[0]);
    } else if (sources.erase(&op) > 0) {
      for (const size_t i : {0, 1}) {
        const DotSide factor = dot_side(op, i);
        if (!needs_padding(factor, factor.contracted)) return std::nullopt;
        operands[i] = with_whole_runs(builder, factor.value, factor.contracted[0]);
      }
    } else {
      return std::nullopt;
    }
    has_padded = true;
    const TensorType& type = op.result()->type;
    return Values{builder.slice(builder.dot(operands[0], operands[1], type.dtype, op.attributes),
                                Dims(type.dims.size()), type.dims)};
  };
  rewrite(region, rule, Reach::kThisRegion);
  return has_padded;
}

}  // namespace

bool restate_attention(Region& body, int64_t least_scores) {
  bool has_changed = false;
  for_each_body(body, [&](Region& region) {
    const Surroundings around(region, least_scores);
    if (around.sources.empty()) return;
    const bool has_split = split_joined_scores(region, around.joins, around.users);
    const bool has_padded = has_split ? pad_heads(region, Surroundings(region, least_scores))
                                      : pad_heads(region, around);
    has_changed |= has_split || has_padded;
  });
  return has_changed;
}

}  // namespace reprise::passes
