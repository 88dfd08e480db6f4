#pragma once

#include "machine/machine.h"
#include "passes/patterns/attention/plain_attention.h"

namespace reprise::passes {

// Whether our kernels would be quicker than cuDNN's, by estimate. So many layers share the search
// for hidden tiles.
bool beats_the_library(const Scores& scores, const PlainAttention& plain, int64_t layers,
                       const Machine& machine);

}  // namespace reprise::passes
