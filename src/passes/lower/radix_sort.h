#pragma once

#include "ir/builder.h"
#include "machine/cost_model.h"

// `rows` are matrices, and `key` is what radix_key() gives.
namespace reprise::passes {

bool suits_radix_sort(const Values& rows);
double radix_sort_microseconds(const Values& rows, const Region& key, const CostModel& costs);
Values radix_sort(Builder& builder, Values rows, const Region& key);

}  // namespace reprise::passes
