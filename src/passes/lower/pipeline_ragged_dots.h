#pragma once

#include <functional>

#include "ir/pipelined_dot.h"
#include "machine/machine.h"

namespace reprise::passes {

// A `ragged_dot` that suits tensor cores, with one list of sizes, becomes a `pipelined_dot` if that
// is wanted. The others are left to their expansion.
void pipeline_ragged_dots(Region& body, const Machine& machine,
                          const std::function<bool(const PipelinedDot&)>& wanted);

}  // namespace reprise::passes
