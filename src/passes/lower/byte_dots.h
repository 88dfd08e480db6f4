#pragma once

#include "passes/lower/library_dots.h"

namespace reprise::passes {

// A dot whose operands are int8 or FP8, perhaps widened and scaled. Scales then apply to the
// result. Null if the library should not, or cannot, multiply them as bytes.
Value* as_byte_matmul(Builder& builder, const Op& dot, Side lhs, Side rhs, Target& target);

}  // namespace reprise::passes
