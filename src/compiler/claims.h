#pragma once

#include "plan/plan.h"
#include "plan/target.h"

namespace reprise {

// A kernel that starts early gets whichever multiprocessors are idle then, several blocks each, and
// so takes several times as long. A block that claims over half of the shared memory has one to
// itself. That pays in a chain of contractions or of products with vectors, but not where branches
// would share the card.
class Claims {
 public:
  Claims(const Plan& plan, const Target& target);

  // For one of the plan's kernels, or a variant of one.
  void apply(Kernel& kernel) const;

 private:
  struct Load {
    int kernels = 0;
    int longest_chain = 0;
  };

  bool is_heavy(const Kernel& kernel) const;
  Load measure(const Plan& plan, const Sequence& sequence) const;

  const Target& target_;
  // Whether sums of columns are a network's layers. Beside a library's calls they are gradients'.
  bool counts_columns_;
  bool is_chain_;
};

}  // namespace reprise
