#include "compiler/occupancy.h"

#include <algorithm>

#include "stages/stage_kinds.h"

namespace reprise::compiler {
namespace {

constexpr int kHeavyThreads = 256;

bool calls_libraries(const Sequence& sequence) {
  return std::ranges::any_of(sequence, [](const Thunk& thunk) {
    const auto* loop = std::get_if<WhileThunk>(&thunk.work);
    const auto* call = std::get_if<CallThunk>(&thunk.work);
    return (call != nullptr && call->problem() != nullptr) ||
           (loop != nullptr && calls_libraries(loop->body));
  });
}

}  // namespace

KernelRole role_of(const std::vector<stages::Stage>& stages) {
  const stages::Stage& last = stages.back();
  if (stages::streams(last)) return KernelRole::kStreaming;
  if (last.contraction != nullptr || last.heads > 0) return KernelRole::kProduct;
  return last.kind == stages::Stage::Kind::kColumnReduce ? KernelRole::kColumnSums
                                                         : KernelRole::kOther;
}

OccupancyLimit::OccupancyLimit(const Plan& plan, const std::vector<KernelRole>& roles,
                               const Target& target)
    : roles_(roles), target_(target), counts_columns_(!calls_libraries(plan.thunks)) {
  // Blocks pile up only behind another such kernel.
  if (measure(plan, plan.thunks).longest_chain < 2) counts_columns_ = false;
  const Load load = measure(plan, plan.thunks);
  is_chain_ = 2 * load.kernels < 3 * load.longest_chain;
}

void OccupancyLimit::apply(Kernel& kernel, KernelRole role) const {
  const Machine machine = target_.machine();
  if (machine.tensor_cores &&
      (role == KernelRole::kStreaming || (is_chain_ && is_heavy(kernel, role))) &&
      kernel.blocks <= target_.multiprocessors()) {
    kernel.shared_bytes =
        std::max(kernel.shared_bytes, machine.shared_bytes / 2 + 2 * kReservedSharedBytes);
  }
}

bool OccupancyLimit::is_heavy(const Kernel& kernel, KernelRole role) const {
  return role == KernelRole::kProduct || role == KernelRole::kStreaming ||
         (counts_columns_ && role == KernelRole::kColumnSums && kernel.threads >= kHeavyThreads);
}

OccupancyLimit::Load OccupancyLimit::measure(const Plan& plan, const Sequence& sequence) const {
  Load total;
  std::vector<int> chains;
  for (const Thunk& thunk : sequence) {
    Load own;
    if (const auto* call = std::get_if<KernelThunk>(&thunk.work)) {
      own.kernels = own.longest_chain =
          is_heavy(plan.kernels[call->kernel], roles_[call->kernel]) ? 1 : 0;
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

}  // namespace reprise::compiler
