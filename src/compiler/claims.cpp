#include "compiler/claims.h"

#include <algorithm>

#include "codegen/kernel.h"

namespace reprise {
namespace {

// What the driver keeps of each block's shared memory, and a little more.
constexpr int kReservedBytes = 2 << 10;

struct Contracting {
  int count = 0;
  int longest_chain = 0;
};

Contracting measure(const Plan& plan, const Sequence& sequence) {
  Contracting total;
  std::vector<int> chains;
  for (const Thunk& thunk : sequence) {
    Contracting own;
    if (const auto* call = std::get_if<KernelThunk>(&thunk.work)) {
      own.count = own.longest_chain = is_contraction(plan.kernels[call->kernel]) ? 1 : 0;
    } else if (const auto* loop = std::get_if<WhileThunk>(&thunk.work)) {
      own = measure(plan, loop->body);
    }
    int before = 0;
    for (const int earlier : thunk.after) before = std::max(before, chains[earlier]);
    chains.push_back(before + own.longest_chain);
    total = {total.count + own.count, std::max(total.longest_chain, chains.back())};
  }
  return total;
}

}  // namespace

bool is_chain_of_contractions(const Plan& plan) {
  const Contracting contracting = measure(plan, plan.thunks);
  return 2 * contracting.count < 3 * contracting.longest_chain;
}

void claim_multiprocessors(Kernel& kernel, const Target& target) {
  if (!is_contraction(kernel) || kernel.blocks > target.multiprocessors()) return;
  kernel.shared_bytes =
      std::max(kernel.shared_bytes, target.kernel_limits().shared_bytes / 2 + kReservedBytes);
}

}  // namespace reprise
