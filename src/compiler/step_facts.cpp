#include "compiler/step_facts.h"

#include <algorithm>
#include <unordered_set>

#include "ir/contraction.h"
#include "ir/flash_attention.h"
#include "ir/pipelined_dot.h"
#include "ir/streamed_dot.h"
#include "ir/views.h"
#include "stages/elements/windowed_elements.h"

namespace reprise::compiler {
namespace {

bool has(const ValueList& values, const Value* value) {
  return std::ranges::find(values, value) != values.end();
}

bool may_overlay(const fusion::Step& step, const Value* input, const Value* output) {
  return std::ranges::all_of(step.stages, [&](const stages::Stage& stage) {
    return !has(stage.inputs, input) ||
           (stage.lockstep_inputs.contains(input) && has(stage.outputs, output) &&
            output->type.elements() == stage.elements);
  });
}

int64_t products_of(const Op& op) {
  const FlashAttention attention = flash_attention_of(op);
  int64_t features = 0;
  for (size_t i = 0; i < attention.results.size(); ++i) {
    if (!attention.results[i].combiner) features += features_of_product(op.operands[i]);
  }
  for (const auto& [kind, index] : attention.origins) {
    if (kind == FlashAttention::Origin::Kind::kProduct)
      features += op.operands[index]->type.dims[2];
  }
  return 2 * attention.batch * attention.rows * attention.columns * features;
}

// Each op counts once, however often it is recomputed.
int64_t flops_of(const stages::Stage& stage) {
  std::unordered_set<const Op*> seen(stage.ops.begin(), stage.ops.end());
  std::vector<const Op*> pending = stage.ops;
  int64_t flops = 0;
  while (!pending.empty()) {
    const Op& op = *pending.back();
    pending.pop_back();
    flops += arithmetic_of(op);
    for (const Value* operand : op.operands) {
      if (operand->op != nullptr && !has(stage.inputs, operand) &&
          seen.insert(operand->op).second) {
        pending.push_back(operand->op);
      }
    }
  }
  return flops;
}

}  // namespace

int64_t arithmetic_of(const Op& op) {
  if (op.kind == OpKind::kFlashAttention) return products_of(op);
  const TensorType& type = (op.kind == OpKind::kReduce ? op.operands[0] : op.result())->type;
  if (op.kind == OpKind::kContraction) return 2 * type.elements() * contraction_of(op).k;
  if (op.kind == OpKind::kPipelinedDot) return 2 * PipelinedDot::of(op).products();
  if (op.kind == OpKind::kStreamedDot)
    return 2 * std::ssize(op.results) * type.elements() * StreamedDot::of(op).k;
  if (op.kind == OpKind::kDotGeneral) return 2 * type.elements() * dot_depth(op);
  if (!is_float(type.dtype)) return 0;
  if (op.kind == OpKind::kReduceWindow) return type.elements() * stages::window_size(op);
  const bool computes =
      op.kind == OpKind::kReduce || (has_trait(op.kind, kElementwise) &&
                                     op.kind != OpKind::kConvert && op.kind != OpKind::kSelect);
  return computes ? type.elements() : 0;
}

void add_step_facts(const fusion::Step& step, Thunk& thunk) {
  for (const stages::Stage& stage : step.stages) thunk.flops += flops_of(stage);
  for (size_t i = 0; i < step.reads.size(); ++i) {
    const Slice& read = thunk.reads[i];
    for (size_t j = 0; read.space == Space::kArgument && j < step.writes.size(); ++j) {
      const Slice& write = thunk.writes[j];
      if (write.space == Space::kResult && write.bytes == read.bytes &&
          may_overlay(step, step.reads[i], step.writes[j])) {
        thunk.overlays.emplace_back(read, write);
      }
    }
  }
}

}  // namespace reprise::compiler
