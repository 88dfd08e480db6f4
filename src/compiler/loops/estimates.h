#pragma once

#include "fusion/fusion.h"
#include "machine/target.h"
#include "stages/persistent.h"

// The estimates, in microseconds, that choose a loop's rung. They count each form's work, and the
// cost model prices it.
namespace reprise::compiler {

// Where it is unknown, a guess.
double expected_turns(const Op& loop);

double kernel_us(const stages::PersistentProgram& kernel, const Target& target);

// A loop whose stages are kernels in a graph. A nested loop may give its own `nanoseconds`.
double graph_us(const fusion::Step& loop, const Target& target);

}  // namespace reprise::compiler
