#pragma once

#include <memory>
#include <vector>

#include "fusion/fusion.h"
#include "machine/target.h"
#include "passes/loops/loop_function.h"
#include "stages/persistent.h"

namespace reprise::compiler {

// One way to run a loop as a kernel.
struct Candidate {
  passes::LoopFunction function;
  fusion::FusedProgram fused;
  // Its arguments are the function's, then the constants.
  stages::PersistentProgram kernel;
  std::vector<Array> constants;
};

// Compiles the program of one part. The geometry's threads are chosen here. Null if the state does
// not fit on chip, or a stack would have to be copied.
std::unique_ptr<Candidate> compile_candidate(const passes::LoopFunction& part,
                                             const kernel::Geometry& geometry,
                                             const Target& target);

}  // namespace reprise::compiler
