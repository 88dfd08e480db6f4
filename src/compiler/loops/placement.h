#pragma once

#include <memory>
#include <vector>

#include "compiler/loops/candidate.h"
#include "ir/builder.h"

namespace reprise::compiler {

// The kernel that is to run a loop, and which of the loop's results it gives.
struct LoopKernel {
  std::shared_ptr<const Candidate> candidate;
  std::vector<bool> wanted;
};

// Adds the `loop_kernel` op that stands for the loop, and appends its kernel to `kernels`.
// `program` is the candidate's, or that with other trip counts.
Values place_loop_kernel(Builder& builder, const Op& loop, const LoopKernel& chosen,
                         const kernel::KernelProgram& program, int multiprocessors,
                         std::vector<Kernel>& kernels);

}  // namespace reprise::compiler
