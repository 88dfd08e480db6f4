#pragma once

#include <functional>
#include <vector>

#include "base/array.h"
#include "ir/module.h"

namespace reprise::reference {

// Sees each op of the entry function, its loops, branches and callees as it runs, but not the ops
// of a reducer or comparator. Any hook may be empty. They may replace arrays, but not write to
// them.
struct InterpreterHooks {
  std::function<void(const Op& op, std::vector<Array>& operands)> before;
  std::function<void(const Op& op, std::vector<Array>& results)> after;
  // Runs a feed, or a custom call that Reprise does not know. Without it they are an InputError.
  std::function<std::vector<Array>(const Op& op, const std::vector<Array>& operands)> external;
};

// Runs a verified module's entry function, op by op, as the specification words it.
std::vector<Array> interpret(const Module& module, const std::vector<Array>& arguments,
                             const InterpreterHooks& hooks = {});

// Evaluates one op that is no call and no control flow. Its regions must capture nothing.
std::vector<Array> interpret_op(const Op& op, const std::vector<Array>& operands);

}  // namespace reprise::reference
