#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codegen/stage.h"
#include "plan/plan.h"
#include "plan/target.h"

namespace reprise {

std::string kernel_prelude();

// A kernel that runs independent stages side by side, each on its own range of blocks, which must
// want the same number of threads; or a repeated stage and the one that uses it. No thunk writes
// the `fixed` values, so they may be read while the kernel's predecessors still run.
Kernel generate_kernel(const std::vector<Stage>& stages, const PrivateValues& privates,
                       int multiprocessors, const Tiling& tiling = {}, const ValueSet& fixed = {});
// The same for a contraction, or for the three stages of attention, with a tiling for each stage.
Kernel generate_contraction(const std::vector<Stage>& stages, const PrivateValues& privates,
                            int multiprocessors, const std::vector<Tiling>& tilings,
                            const ValueSet& fixed);
// By the kind of its last stage.
bool is_contraction(const Kernel& kernel);
bool reduces_columns(const Kernel& kernel);
// Each stage's inputs and then outputs, but for those that stay in shared memory.
ValueList kernel_arguments(const std::vector<Stage>& stages);

// One that makes several copies of these sizes. Its arguments are each one's source and
// destination.
Kernel generate_copies(const std::vector<int64_t>& sizes);

// Other ways to tile a stage that takes long enough for that to matter. Nothing for any other.
std::optional<KernelProblem> generate_variants(const Stage& stage, const PrivateValues& privates,
                                               int multiprocessors);

}  // namespace reprise
