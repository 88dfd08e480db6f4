#pragma once

#include <vector>

#include "ir/streamed_dot.h"
#include "machine/machine.h"

namespace reprise::passes {

// Sets the tiles of dots that will share a kernel. False if none fit.
bool choose_streamed_tiles(std::vector<StreamedDot>& dots, const Machine& machine);

// With those tiles, where a library or a reduction could read the weights as they lie too.
bool beats_the_library(const StreamedDot& dot, const Machine& machine);

}  // namespace reprise::passes
