#pragma once

#include <vector>

#include "ir/module.h"

// Side effects happen in program order, so the tokens of a file carry no information: the reader
// makes each an empty tensor<0xi1>, and feeds neither take nor give one.
//
//   infeed, recv    () -> leaves
//   outfeed, send   leaves -> ()
//   custom_call     operands -> results
//
// Passes know only the flow of data. So `legalize` gives each op that has an effect one more, last,
// operand and result of DType::kToken, and threads them through loops and branches. Every token is
// live. A custom call without a side effect gets none.
//
// A feed marked `batch` moves several entries, with each leaf stacked along a new first axis:
//
//   infeed, recv    () -> stacks, count         at least one entry
//   infeed, recv    stacks, [used, count] -> () puts back those that were not used
//   outfeed, send   stacks, count -> ()
namespace reprise {

inline bool has_effect(const Op& op) {
  return has_trait(op.kind, kEffect) &&
         (op.kind != OpKind::kCustomCall || op.attributes.integer("has_side_effect") != 0);
}

// The types that a feed or a custom call has in the program, before or after `legalize`, which adds
// tokens and turns complex numbers into pairs of the same bytes.
std::vector<TensorType> stated_operand_types(const Op& op);
std::vector<TensorType> stated_result_types(const Op& op);

}  // namespace reprise
