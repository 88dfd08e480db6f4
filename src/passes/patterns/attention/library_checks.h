#pragma once

#include "base/routine.h"
#include "ir/builder.h"

// A library never reads the tiles that a band hides, but the program multiplies them by zero, which
// spreads a NaN. These predicates tell cheaply whether a call's results may differ for that reason.
namespace reprise::passes {

// `results` are the call's output and its logarithms of the rows' sums.
Value* output_is_suspect(Builder& builder, const Routine& routine, const Values& results);
// Of the queries, the keys and the values.
Value* gradients_are_suspect(Builder& builder, const Routine& routine, const Values& gradients);

}  // namespace reprise::passes
