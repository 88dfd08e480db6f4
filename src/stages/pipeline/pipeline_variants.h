#pragma once

#include "machine/target.h"
#include "stages/stage.h"

namespace reprise::stages {

// A few ways to tile a pipelined dot, the fastest by estimate first.
std::vector<Tilings> rank_pipelines(const Stage& stage, const Machine& machine);

// No thunk writes the `fixed` values.
KernelProblem pipeline_variants(const Stage& stage, const PrivateValues& privates,
                                int multiprocessors, const std::vector<Tilings>& tilings,
                                const ValueSet& fixed);

}  // namespace reprise::stages
