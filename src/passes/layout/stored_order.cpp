#include <algorithm>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "ir/axis_rules.h"
#include "ir/builder.h"
#include "ir/queries.h"
#include "ir/transposed_axis.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

constexpr size_t kMostOpsSearched = 32;

// As `take` makes it: the result has the operand's axes, of which one is replaced.
bool takes_along_one_axis(const Op& op) {
  if (op.kind != OpKind::kGather) return false;
  const int64_t rank = op.operands[0]->type.rank();
  const Dims& collapsed = op.attributes.dims("collapsed_slice_dims");
  return collapsed.size() == 1 && op.result()->type.rank() == rank &&
         op.attributes.dims("operand_batching_dims").empty() &&
         op.attributes.dims("offset_dims") == other_axes(rank, collapsed);
}

// The operands that have the axes of the result, or none.
size_t tensors_of(const Op& op) { return op.kind == OpKind::kGather ? 1 : op.operands.size(); }

std::optional<Attributes> in_order(const Op& op, const Dims& order) {
  if (!takes_along_one_axis(op)) return with_axes_reordered(op, order);
  Attributes attributes = op.attributes;
  for (const char* name : {"collapsed_slice_dims", "start_index_map"})
    attributes.set(name, pick(inverse_permutation(order), op.attributes.dims(name)));
  attributes.set("offset_dims",
                 other_axes(std::ssize(order), attributes.dims("collapsed_slice_dims")));
  attributes.set("slice_sizes", pick(op.attributes.dims("slice_sizes"), order));
  return attributes;
}

bool is_movable(const Op& op) {
  return op.results.size() == 1 && !op.attributes.has("held") &&
         in_order(op, iota_dims(op.result()->type.rank())).has_value();
}

// The ops that lie between a tensor and transposes, all of one permutation.
struct OpsOnTransposes {
  // False if a tensor of the same rank comes from anywhere else.
  bool search(const Value* value) {
    if (value->type.rank() == 0 || known_splat(value) != nullptr ||
        defined_by(value, OpKind::kBroadcastInDim) != nullptr || ops.contains(value->op)) {
      return true;
    }
    const Op* op = value->op;
    if (op != nullptr && op->kind == OpKind::kTranspose) {
      const Dims& own = op->attributes.dims("permutation");
      if (permutation.empty()) permutation = own;
      is_strided |= transposed_axis(*op).has_value();
      return permutation == own;
    }
    if (op == nullptr || !is_movable(*op) || ops.size() == kMostOpsSearched) return false;
    ops.insert(op);
    return std::ranges::all_of(std::span(op->operands).first(tensors_of(*op)),
                               [&](const Value* one) { return search(one); });
  }

  bool can_move() const {
    return !permutation.empty() && permutation.back() != std::ssize(permutation) - 1 &&
           std::ranges::all_of(ops, [&](const Op* op) {
             return in_order(*op, inverse_permutation(permutation)).has_value();
           });
  }

  std::unordered_set<const Op*> ops;
  Dims permutation;
  bool is_strided = false;
};

bool has_window(const Op& op) {
  return op.kind == OpKind::kReduceWindow || op.kind == OpKind::kConvolution ||
         op.kind == OpKind::kWindowSelect;
}

// The ops that a large tensor comes from, through a few maps and pads.
std::vector<const Op*> sources_of(const Value* tensor, int64_t least_elements) {
  std::vector<const Op*> sources;
  ValueList found{tensor};
  for (size_t i = 0; i < std::min(found.size(), kMostOpsSearched); ++i) {
    const Op* op = found[i]->op;
    if (op == nullptr || found[i]->type.elements() <= least_elements || op->attributes.has("held"))
      continue;
    if (has_trait(op->kind, kElementwise) || op->kind == OpKind::kReshape ||
        op->kind == OpKind::kPad) {
      found.insert(found.end(), op->operands.begin(), op->operands.end());
    } else {
      sources.push_back(op);
    }
  }
  return sources;
}

}  // namespace

// Each op moves for all its users. A copy for a reduction alone might round differently.
void read_in_stored_order(Region& body, const CostModel& costs) {
  std::unordered_map<const Op*, Dims> permutations;
  for_each_op(body, [&](const Op& op) {
    const bool reduces = op.kind == OpKind::kReduce && !op.attributes.has("serial");
    if (op.results.size() != 1 ||
        !(reduces || (!has_trait(op.kind, kElementwise) && is_movable(op)))) {
      return;
    }
    const Value* end = reduces ? op.operands[0] : op.result();
    OpsOnTransposes found;
    if (end->type.elements() <= costs.elements_of_a_launch() || !found.search(end) ||
        !found.can_move() || !(reduces || found.is_strided)) {
      return;
    }
    for (const Op* moved : found.ops) permutations.emplace(moved, found.permutation);
  });
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    const auto found = permutations.extract(&op);
    if (!found) return std::nullopt;
    const Dims order = inverse_permutation(found.mapped());
    Values operands = op.operands;
    for (Value*& operand : std::span(operands).first(tensors_of(op))) {
      if (operand->type.rank() > 0) operand = builder.transpose(operand, order);
    }
    const TensorType& type = op.result()->type;
    const Attributes attributes = in_order(op, order).value_or(Attributes{});
    Value* moved = builder.add(op.kind, operands, {{type.dtype, pick(type.dims, order)}},
                               attributes, std::move(op.regions))[0];
    return Values{builder.transpose(moved, found.mapped())};
  });
}

void store_transposes_beside_windows(Region& body, const CostModel& costs) {
  std::unordered_set<const Op*> stored;
  for_each_op(body, [&](const Op& op) {
    if (!has_window(op) && !transposed_axis(op)) return;
    for (const Op* source : sources_of(op.operands[0], costs.elements_of_a_launch())) {
      if (has_window(op) && transposed_axis(*source)) stored.insert(source);
      if (has_window(*source) && !has_window(op)) stored.insert(&op);
    }
  });
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    if (stored.erase(&op) == 0) return std::nullopt;
    return Values{
        builder.held(builder.transpose(op.operands[0], op.attributes.dims("permutation")))};
  });
}

}  // namespace reprise::passes
