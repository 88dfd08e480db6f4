#pragma once

#include "codegen/fusion.h"

namespace reprise {

// Weights that are staged through registers keep a block waiting, where copies would overlap with
// those of lhs. So the contraction before brings them into the L2 cache. For a scheduled entry.
void prefetch_gathered_weights(Steps& entry, const PrivateValues& privates);

}  // namespace reprise
