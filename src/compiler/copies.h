#pragma once

#include <functional>

#include "plan/plan.h"

namespace reprise {

// Turns each run of small, independent copies, such as those of a loop's carries, into one kernel.
// For a sequence that has no edges yet.
void pack_copies(Sequence& sequence, const std::function<int(Kernel)>& add_kernel);

}  // namespace reprise
