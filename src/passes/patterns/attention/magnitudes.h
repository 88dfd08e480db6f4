#pragma once

#include <limits>

#include "ir/builder.h"

// Tests of whether attention's operands are small enough for hidden scores to have no effect.
namespace reprise::passes {

// No score that means anything is so low, so from here on a weight is zero.
inline constexpr double kHiddenScore = -1e9;
// Scores and biases up to this stay hidden when kHiddenScore is added.
inline constexpr double kMostScore = -kHiddenScore / 8;
inline constexpr double kMostFinite = std::numeric_limits<float>::max();

// Of queries and keys whose products cannot pass kMostScore.
double most_feature(int64_t features);
// For each element: whether it is NaN, or further from zero than the bound.
Value* exceeds(Builder& builder, Value* value, double bound);
// One predicate, by one reduction.
Value* any_of(Builder& builder, const Values& predicates);

}  // namespace reprise::passes
