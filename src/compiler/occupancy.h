#pragma once

#include "machine/target.h"
#include "plan/plan.h"
#include "stages/stage.h"

namespace reprise::compiler {

enum class KernelRole : uint8_t { kOther, kProduct, kColumnSums, kStreaming };
KernelRole role_of(const std::vector<stages::Stage>& stages);

// A kernel that starts early gets whichever multiprocessors are idle then, several blocks each, and
// so takes several times as long. A block that asks for over half of the shared memory has one to
// itself. That pays in a chain of contractions or of products with vectors, but not where branches
// would share the card. For a kernel that streams from memory it always pays.
class OccupancyLimit {
 public:
  // With a role for each of the plan's kernels.
  OccupancyLimit(const Plan& plan, const std::vector<KernelRole>& roles, const Target& target);

  // For one of the plan's kernels, or a variant of one.
  void apply(Kernel& kernel, KernelRole role) const;

 private:
  struct Load {
    int kernels = 0;
    int longest_chain = 0;
  };

  bool is_heavy(const Kernel& kernel, KernelRole role) const;
  Load measure(const Plan& plan, const Sequence& sequence) const;

  const std::vector<KernelRole>& roles_;
  const Target& target_;
  // Whether sums of columns are a network's layers. Beside a library's calls they are gradients'.
  bool counts_columns_;
  bool is_chain_;
};

}  // namespace reprise::compiler
