#pragma once

#include "fusion/fusion.h"
#include "machine/cost_model.h"

namespace reprise::fusion {

// A small reduction of rows whose only user is another reduction or streamed dots, such as a layer
// norm before a product with a vector, moves into that one's kernel. Every block repeats it, which
// takes less time than a kernel of its own.
void repeat_small_stages(Steps& steps, const stages::PrivateValues& privates,
                         const Machine& machine);

}  // namespace reprise::fusion
