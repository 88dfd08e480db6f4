#pragma once

#include "ir/builder.h"

namespace reprise::passes {

// The constant that an exact op on known constants gives, unless it would be larger than they
// are. Null otherwise.
Value* fold_constants(Builder& builder, const Op& op);

// All elements of a known constant, even if it is a splat.
Array expanded_constant(const Value* value);

}  // namespace reprise::passes
