#include "fusion/attention.h"

#include <algorithm>

#include "fusion/joined_steps.h"
#include "ir/contraction.h"
#include "ir/queries.h"
#include "stages/contract/variants.h"

namespace reprise::fusion {
namespace {

bool is_lone(const Step* step, stages::Stage::Kind kind) {
  return step != nullptr && step->stages.size() == 1 && step->stages[0].kind == kind;
}

bool depends_on(const Value* value, const stages::Stage& stage, const ValueList& passed) {
  return std::ranges::any_of(stages::inputs_behind(value, stage), [&](const Value* input) {
    return std::ranges::count(passed, input) > 0;
  });
}

// Whether lhs is made of these values element for element, if at all.
bool keeps_rows(const Value* value, const stages::Stage& stage, const ValueList& passed) {
  if (std::ranges::count(stage.inputs, value) > 0) return true;
  const Op& op = *value->op;
  const bool keeps_order = has_trait(op.kind, kElementwise) || op.kind == OpKind::kReshape;
  return std::ranges::all_of(stages::values_read_by(op), [&](const Value* operand) {
    return keeps_order && operand->type.elements() == value->type.elements()
               ? keeps_rows(operand, stage, passed)
               : !depends_on(operand, stage, passed);
  });
}

// Whether each row of a stage needs only the same row of the one before.
bool share_rows(const stages::Stage& scores, const stages::Stage& rows, const stages::Stage& mix) {
  const Contraction first = contraction_of(*scores.contraction);
  const Contraction second = contraction_of(*mix.contraction);
  if (!first.keeps_order() || !second.window.empty() || second.lhs_transposed ||
      first.batch != second.batch || first.m != second.m || first.n != second.k ||
      rows.shape != ReductionShape{first.batch * first.m, first.n, 1}) {
    return false;
  }
  const auto is_in_step = [&](const Value* value) { return rows.lockstep_inputs.contains(value); };
  // Such as the sum of a softmax that is divided out afterwards.
  const auto suits_epilogue = [&](const Value* value) {
    return !mix.epilogue_inputs.contains(value) ||
           (second.keeps_order() && mix.epilogue_inputs.at(value) &&
            value->type.elements() == rows.shape.outer);
  };
  const Values& operands = mix.contraction->operands;
  return std::ranges::all_of(scores.outputs, is_in_step) &&
         std::ranges::all_of(rows.outputs, suits_epilogue) &&
         keeps_rows(operands[0], mix, rows.outputs) && !depends_on(operands[1], mix, rows.outputs);
}

}  // namespace

void join_attention(Steps& steps, const stages::PrivateValues& privates, const Machine& machine) {
  for (Step& step : steps.steps) {
    for (Steps& nested : step.regions) join_attention(nested, privates, machine);
  }
  const Users users(steps);
  for (Step& first : steps.steps) {
    if (!is_lone(&first, stages::Stage::Kind::kContraction)) continue;
    Step* second = users.only_of(first);
    if (!is_lone(second, stages::Stage::Kind::kRowReduce)) continue;
    Step* third = users.only_of(*second);
    if (!is_lone(third, stages::Stage::Kind::kContraction)) continue;
    const std::vector<stages::Stage> stages = {first.stages[0], second->stages[0],
                                               third->stages[0]};
    if (!share_rows(stages[0], stages[1], stages[2]) ||
        stages::rank_tilings(stages, privates, machine).empty()) {
      continue;
    }
    move_into(*third, *second);
    move_into(*third, first);
  }
  erase_empty_steps(steps);
}

}  // namespace reprise::fusion
