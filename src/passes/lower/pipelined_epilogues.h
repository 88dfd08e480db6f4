#pragma once

#include <functional>

#include "ir/pipelined_dot.h"

namespace reprise::passes {

// Where a library's matmul would be followed by a kernel of maps that nothing else needs, it
// becomes a `pipelined_dot` if that is `wanted`, so that the maps fuse. It keeps the call's
// attributes.
void pipeline_dots_before_maps(
    Region& body, const std::function<bool(const PipelinedDot&, DType result)>& wanted);

}  // namespace reprise::passes
