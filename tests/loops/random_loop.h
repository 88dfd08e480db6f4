#pragma once

#include "support/program_writer.h"

namespace reprise {

// A loop over matrices of lanes and features, in integers, which wrap alike in any order. Some
// programs keep their lanes apart; others mix them by stencils, sums, scans and gathers. Some
// call LoopWriter::kReport now and then.
TestProgram random_loop(uint64_t seed);

}  // namespace reprise
