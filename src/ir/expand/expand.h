#pragma once

#include <optional>

#include "base/routine.h"
#include "ir/builder.h"

namespace reprise::inline ir {

// Builds what a verified, static op stands for out of simpler ops, which may include loops, complex
// numbers and ops that expand in turn. Nothing for a plain op, a feed or an unknown custom call.
std::optional<Values> expand_op(Builder& builder, const Op& op, const RoutineOffer& offer);

// The same as a function of the op's operands, without libraries.
std::optional<Region> expanded_region(const Op& op);

// Whether it is a custom call that factorizes a matrix, or solves a system.
bool is_linalg_call(const Op& op);

// Whether a custom call expands, and treats each index along this axis of its tensors on its own.
bool is_batch_axis_of_call(const Op& call, int64_t axis);

}  // namespace reprise::inline ir
