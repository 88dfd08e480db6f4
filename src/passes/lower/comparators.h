#pragma once

#include <optional>

#include "ir/builder.h"

namespace reprise::passes {

// A sort's comparator as a strict weak order, if it can be shown to be one: a comparison of keys,
// or several that break each other's ties. A plain comparison of floats is none, but is made one by
// counting NaNs as the largest numbers.
std::optional<Region> as_strict_weak_order(const Region& comparator);

// For a comparator of one key: a function of one element of each operand, whose unsigned result
// rises in the same order.
std::optional<Region> radix_key(const Region& comparator);

// Turns floats of 16 bits or more into signed integers that rise in their total order, and back.
Value* to_ordered_integers(Builder& builder, Value* floats);
Value* from_ordered_integers(Builder& builder, Value* integers, DType dtype);

}  // namespace reprise::passes
