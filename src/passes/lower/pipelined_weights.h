#pragma once

#include <functional>

#include "ir/pipelined_dot.h"
#include "machine/machine.h"

namespace reprise::passes {

// Whether a dot should unpack its weights, though otherwise they would be widened in memory once
// for so many users.
using UnpackingPolicy = std::function<bool(const PipelinedDot&, int64_t users)>;

// A library's matmul with a quantised rhs becomes a `pipelined_dot`, which keeps the call's
// attributes and that number of `users`. A ragged dot takes such weights as they are stored too.
void pipeline_quantised_dots(Region& body, const Machine& machine, const UnpackingPolicy& wanted);

// A `pipelined_dot` reads weights that are picked from a stack, as a layer's are, where they lie.
void address_pipelined_weights(Region& body);

}  // namespace reprise::passes
