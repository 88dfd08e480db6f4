#include "compiler/remarks.h"

#include <algorithm>

#include "base/text.h"
#include "compiler/loops/ladder.h"
#include "ir/flash_attention.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/patterns/attention/scores.h"
#include "passes/patterns/attention/softmax_between.h"

namespace reprise::compiler {
namespace {

bool keeps_elements(const Op& op) {
  return has_trait(op.kind, kElementwise) || op.kind == OpKind::kReshape ||
         op.kind == OpKind::kTranspose;
}

// Whether it is a dot in f32 with the queries or the keys, as in the gradient of the scores.
bool multiplies_widened(const Op& op, const Op& scores) {
  const auto root = [](const Value* value) {
    while (value->op != nullptr && value->op->operands.size() == 1 && keeps_elements(*value->op)) {
      value = value->op->operands[0];
    }
    return value;
  };
  return op.kind == OpKind::kDotGeneral && op.operands[0]->type.dtype == DType::kF32 &&
         std::ranges::find_first_of(op.operands, scores.operands, {}, root, root) !=
             op.operands.end();
}

Attention judge(const Op& dot, const Op& mix, const Users& users, const UseCounts& uses) {
  const DType dtype = dot.operands[0]->type.dtype;
  if (dtype == DType::kF32 && dot.attributes.text("precision") != "DEFAULT") {
    return {dot.location, "its precision rules out TF32, which attention in f32 needs to be fused"};
  }
  if (!is_narrow_float(dtype) && dtype != DType::kF32) {
    return {dot.location, strf("its queries and keys are {}, and only bf16, f16 and f32 are fused",
                               dtype_name(dtype))};
  }
  if (const int64_t size = dot_depth(dot); size > kMostFlashFeatures) {
    return {dot.location, strf("its heads have {} features, and only up to {} are fused", size,
                               kMostFlashFeatures)};
  }
  const Op* culprit = nullptr;
  // Heads of larger attention have been padded.
  if (passes::find_scores(dot, users, uses, &culprit) || dot_depth(dot) % 8 != 0) {
    return {dot.location, "it has too few queries, keys or heads to occupy the GPU as one kernel"};
  }
  if (culprit != nullptr && multiplies_widened(*culprit, dot)) {
    return {dot.location,
            "its gradient multiplies in f32: give the product of queries and keys a precision such "
            "as lax.DotAlgorithmPreset.BF16_BF16_F32",
            culprit->location};
  }
  if (culprit == &mix) {
    return {dot.location,
            strf("its values are not bf16, f16 or TF32 of up to {} features", kMostFlashFeatures),
            mix.location};
  }
  return {dot.location,
          "its scores or weights are returned, kept for later, or used by another kind of op",
          culprit != nullptr ? culprit->location : Location{}};
}

void find_in(const Region& region, const UseCounts& uses, bool has_flash,
             std::vector<Attention>& found) {
  const Users users = users_in(region);
  for (const auto& op : region.ops) {
    for (size_t i = 0; is_control_flow(op->kind) && i < op->regions.size(); ++i) {
      find_in(op->regions[i], uses, has_flash, found);
    }
    if (op->kind != OpKind::kDotGeneral) continue;
    const std::optional<passes::SoftmaxBetween> softmax = passes::softmax_behind(*op, users);
    if (!softmax) continue;
    found.push_back(has_flash ? judge(*op, *softmax->mix, users, uses)
                              : Attention{op->location, "this device has no tensor cores"});
  }
}

Remark remark_on_loop(const Op& loop, const Origins& origins) {
  Remark remark{Remark::Subject::kLoop, origins.of(loop.location)};
  if (loop.kind == OpKind::kLoopKernel) return remark;
  remark.obstacle =
      loop.attributes.has("note") ? loop.attributes.text("note") : "that was asked for";
  if (remark.obstacle.starts_with(kLoopOfTheGraph))
    remark.obstacle.erase(0, kLoopOfTheGraph.size());
  if (loop.attributes.has("culprit")) {
    const Dims& place = loop.attributes.dims("culprit");
    remark.culprit = origins.of(
        {static_cast<int>(place[0]), static_cast<int>(place[1]), static_cast<int>(place[2])});
  }
  return remark;
}

// `stored` gets the places of the products whose results go to memory.
void survey(const fusion::Steps& steps, const Origins& origins, std::vector<Remark>& remarks,
            std::vector<Location>& stored) {
  for (const fusion::Step& step : steps.steps) {
    const Op* op = step.op;
    // It runs only after a check has fired.
    if (op != nullptr && op->attributes.has("is_fallback")) continue;
    if (op != nullptr && (op->kind == OpKind::kLoop || op->kind == OpKind::kLoopKernel)) {
      remarks.push_back(remark_on_loop(*op, origins));
    }
    if (op != nullptr) stored.push_back(op->location);
    for (const stages::Stage& stage : step.stages) {
      if (stage.feeds_next || stage.kind == stages::Stage::Kind::kFlashAttention) continue;
      if (stage.contraction != nullptr) stored.push_back(stage.contraction->location);
      for (const Op* reduction : stage.reductions) stored.push_back(reduction->location);
    }
    for (const fusion::Steps& nested : step.regions) survey(nested, origins, remarks, stored);
  }
}

}  // namespace

std::vector<Attention> find_attention(const Region& body, bool has_flash) {
  bool has_dot = false;
  for_each_op(body, [&](const Op& op) { has_dot |= op.kind == OpKind::kDotGeneral; });
  std::vector<Attention> found;
  if (has_dot) find_in(body, count_uses(body), has_flash, found);
  return found;
}

std::vector<Remark> remarks_on(const fusion::Steps& entry, const std::vector<Attention>& attention,
                               const Origins& origins) {
  std::vector<Remark> remarks;
  std::vector<Location> stored;
  survey(entry, origins, remarks, stored);
  for (const Attention& one : attention) {
    Remark& remark =
        remarks.emplace_back(Remark{Remark::Subject::kAttention, origins.of(one.place)});
    if (std::ranges::count(stored, one.place) == 0) continue;
    remark.obstacle = one.obstacle;
    remark.culprit = origins.of(one.culprit);
  }
  return remarks;
}

}  // namespace reprise::compiler
