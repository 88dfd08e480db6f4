#pragma once

#include "fusion/fusion.h"
#include "machine/cost_model.h"

namespace reprise::fusion {

// Three small reductions become one kernel where they fall into independent heads, as in attention
// with one query: sums of rows, a reduction of one row of those for each head, and a reduction
// whose tiles each read one head's row. A block runs the first two for the head of its tile.
void join_heads(Steps& steps, const stages::PrivateValues& privates, const CostModel& costs);

}  // namespace reprise::fusion
