#include "compiler/claims.h"

#include <algorithm>

#include "codegen/kernel.h"

namespace reprise {
namespace {

// What the driver keeps of each block's shared memory, and a little more.
constexpr int kReservedBytes = 2 << 10;
constexpr int kHeavyThreads = 256;
constexpr int kLeastLayers = 4;

bool calls_libraries(const Sequence& sequence) {
  return std::ranges::any_of(sequence, [](const Thunk& thunk) {
    const auto* loop = std::get_if<WhileThunk>(&thunk.work);
    return std::holds_alternative<MatmulThunk>(thunk.work) ||
           std::holds_alternative<ConvolutionThunk>(thunk.work) ||
           (loop != nullptr && calls_libraries(loop->body));
  });
}

}  // namespace

Claims::Claims(const Plan& plan, const Target& target)
    : target_(target), counts_columns_(!calls_libraries(plan.thunks)) {
  if (measure(plan, plan.thunks).longest_chain < kLeastLayers) counts_columns_ = false;
  const Load load = measure(plan, plan.thunks);
  is_chain_ = 2 * load.kernels < 3 * load.longest_chain;
}

void Claims::apply(Kernel& kernel) const {
  const KernelLimits limits = target_.kernel_limits();
  if (limits.tensor_cores && is_chain_ && is_heavy(kernel) &&
      kernel.blocks <= target_.multiprocessors()) {
    kernel.shared_bytes = std::max(kernel.shared_bytes, limits.shared_bytes / 2 + kReservedBytes);
  }
}

bool Claims::is_heavy(const Kernel& kernel) const {
  return is_contraction(kernel) ||
         (counts_columns_ && reduces_columns(kernel) && kernel.threads >= kHeavyThreads);
}

Claims::Load Claims::measure(const Plan& plan, const Sequence& sequence) const {
  Load total;
  std::vector<int> chains;
  for (const Thunk& thunk : sequence) {
    Load own;
    if (const auto* call = std::get_if<KernelThunk>(&thunk.work)) {
      own.kernels = own.longest_chain = is_heavy(plan.kernels[call->kernel]) ? 1 : 0;
    } else if (const auto* loop = std::get_if<WhileThunk>(&thunk.work)) {
      own = measure(plan, loop->body);
    }
    int before = 0;
    for (const int earlier : thunk.after) before = std::max(before, chains[earlier]);
    chains.push_back(before + own.longest_chain);
    total = {total.kernels + own.kernels, std::max(total.longest_chain, chains.back())};
  }
  return total;
}

}  // namespace reprise
