#pragma once

#include "base/tensor_type.h"
#include "machine/cost_model.h"

namespace reprise::passes {

// The most elements of a row that one block sorts with a network.
inline constexpr int64_t kLongestNetwork = 2048;

// An estimate for sorting each row of a matrix by comparisons.
double sort_microseconds(const Dims& matrix, int64_t element_bytes, const CostModel& costs);

}  // namespace reprise::passes
