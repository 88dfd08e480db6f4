#pragma once

#include <optional>

#include "ir/builder.h"
#include "machine/cost_model.h"

namespace reprise::passes {

// Sorts each row of these matrices in one block, stably, as ir/key_network.h says. Nothing if the
// comparator is no order of keys, or a row's words do not fit.
std::optional<Values> sort_packed_keys(Builder& builder, const Values& rows,
                                       const Region& comparator, const CostModel& costs);

// For words of so many bits. Infinite where they do not fit.
double key_sort_microseconds(const Dims& matrix, int bits, const CostModel& costs);

}  // namespace reprise::passes
