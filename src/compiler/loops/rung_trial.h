#pragma once

#include <vector>

#include "compiler/loops/ladder.h"
#include "compiler/loops/placement.h"

namespace reprise::compiler {

// Has the tuner time a few turns of the loop on each of these rungs, on random data. Returns the
// place of the quickest. An inner loop with a `chosen` attribute runs as that one of `inner`.
size_t time_rungs(const Op& loop, const std::vector<bool>& wanted, const std::vector<Rung>& rungs,
                  const std::vector<LoopKernel>& inner, const LoopSetting& setting);

}  // namespace reprise::compiler
