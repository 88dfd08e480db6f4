#pragma once

#include <vector>

#include "machine/target.h"
#include "stages/contract/tiles.h"

namespace reprise::stages {

TileSetting tile_setting(const Stage& stage, const PrivateValues& privates, const Machine& machine);

// A few unlike ways to tile a contraction or attention, the fastest by estimate first. None if it
// does not fit a block.
std::vector<Tilings> rank_tilings(const std::vector<Stage>& stages, const PrivateValues& privates,
                                  const Machine& machine);

// No thunk writes the `fixed` values.
KernelProblem contraction_variants(const std::vector<Stage>& stages, const PrivateValues& privates,
                                   int multiprocessors, const std::vector<Tilings>& tilings,
                                   const ValueSet& fixed);

}  // namespace reprise::stages
