#pragma once

#include <optional>

#include "machine/target.h"
#include "stages/stage.h"

namespace reprise::stages {

// Other ways to tile a reduction that takes long enough for that to matter. Nothing for any other.
std::optional<KernelProblem> reduction_variants(const Stage& stage, const PrivateValues& privates,
                                                int multiprocessors);

}  // namespace reprise::stages
