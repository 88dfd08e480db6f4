#include "codegen/contractions/prefetches.h"

#include <algorithm>

#include "codegen/contractions/staging.h"
#include "codegen/joined_steps.h"

namespace reprise {
namespace {

// The argument or constant that it gathers its rhs from, if there is one.
const Value* gathered_weights(const Stage& stage, const PrivateValues& privates) {
  const RhsLayout layout = rhs_layout(stage, privates);
  if (layout == RhsLayout::kTermsLast || layout == RhsLayout::kColumnsLast) return nullptr;
  const Value* rhs = stage.contraction->operands[1];
  for (const Value* input : inputs_behind(rhs, stage)) {
    if ((input->op == nullptr || is_constant_data(input)) &&
        input->type.elements() == rhs->type.elements()) {
      return input;
    }
  }
  return nullptr;
}

}  // namespace

void prefetch_gathered_weights(Steps& entry, const PrivateValues& privates) {
  Step* before = nullptr;
  for (Step& step : entry.steps) {
    if (step.stages.empty() || step.stages[0].contraction == nullptr) continue;
    const Value* weights = before == nullptr ? nullptr : gathered_weights(step.stages[0], privates);
    if (weights != nullptr && std::ranges::count(before->reads, weights) == 0) {
      before->reads.push_back(weights);
      before->stages[0].inputs.push_back(weights);
      before->stages[0].prefetches_last_input = true;
    }
    before = &step;
  }
}

}  // namespace reprise
