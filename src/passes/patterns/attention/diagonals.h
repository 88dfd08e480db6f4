#pragma once

#include <optional>

#include "passes/patterns/attention/score_axes.h"

namespace reprise::passes {

// The elements of a tensor that depends only on how far a query is ahead of its key, as a causal
// mask or a window does. Element 0 is that of the first query and the last key. Nothing unless the
// tensor is known to be of that kind. `query` and `key` are the score axes of the positions.
std::optional<Array> diagonals_of(const Value* tensor, const Layout& layout, const ScoreAxes& axes,
                                  int64_t query, int64_t key);

}  // namespace reprise::passes
