#pragma once

#include "fusion/fusion.h"
#include "machine/target.h"
#include "stages/persistent.h"

// The estimates, in microseconds, that choose a loop's rung. They count each form's work, and the
// cost model prices it.
namespace reprise::compiler {

// What a loop without a trip count is taken to do. Searches and retries within a turn mostly end
// sooner.
inline constexpr double kUnknownTurns = 32;
inline constexpr double kUnknownInnerTurns = 8;

double expected_turns(const Op& loop);

double kernel_us(const stages::PersistentProgram& kernel, const Target& target);

// Steps whose stages are kernels in a graph, and a loop of those. A nested loop may give its own
// `nanoseconds`.
double region_us(const fusion::Steps& region, const Target& target);
double graph_us(const fusion::Step& loop, const Target& target);

}  // namespace reprise::compiler
