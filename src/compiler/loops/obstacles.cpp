#include "compiler/loops/obstacles.h"

#include "base/text.h"
#include "fusion/stored_values.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/lower/offloading.h"

namespace reprise::compiler {
namespace {

// So many ops could never be within the ladder's limit on a kernel's source.
constexpr int64_t kMostOps = 20'000;
constexpr int64_t kMostElements = int64_t{1} << 30;

// What every turn multiplies by, whatever its lanes.
int64_t weight_bytes(const Op& loop) {
  auto unseen = same_on_every_turn(loop);
  int64_t bytes = 0;
  for_each_op(loop.regions[0], [&](const Op& op) {
    if (op.kind != OpKind::kDotGeneral || !dot_side(op, 0).batch.empty()) {
      return;
    }
    for (const Value* operand : op.operands) bytes += unseen.erase(operand) * operand->type.bytes();
  });
  return bytes;
}

std::string why_no_stage(const Op& op) {
  switch (op.kind) {
    case OpKind::kCustomCall:
      return "it calls Python or a kernel of the user's";
    case OpKind::kRoutine:
      return "it holds a factorisation, a triangular solve or an FFT, which a library does";
    case OpKind::kLibraryConvolution:
      return "it holds a convolution, which a library does";
    case OpKind::kPipelinedDot:
      return "it holds a ragged dot, which is a kernel of its own";
    case OpKind::kCollective:
      return "it exchanges data with other devices";
    case OpKind::kOptimizationBarrier:
      return "it offloads to the host's memory";
    default:
      return strf("its {} needs the host", mnemonic(op.kind));
  }
}

}  // namespace

bool needs_a_thunk(const Op& op) {
  return (fusion::is_thunk(op.kind) && !is_control_flow(op.kind)) ||
         op.kind == OpKind::kPipelinedDot || passes::goes_to_host(op);
}

int64_t count_ops(const Op& loop) {
  int64_t ops = 1;
  for_each_op(loop.regions[0], [&](const Op& /*op*/) { ++ops; });
  return ops;
}

std::optional<Obstacle> find_obstacle(const Op& loop, const Target& target) {
  const int64_t on_chip = int64_t{target.multiprocessors()} * target.machine().shared_bytes;
  if (const int64_t bytes = weight_bytes(loop); bytes > on_chip) {
    return Obstacle{strf("its {} bytes of weights must stream from memory", bytes)};
  }
  const Op* unfit = nullptr;
  std::optional<Obstacle> found;
  const auto check = [&](const Op& op) {
    if (unfit == nullptr && needs_a_thunk(op)) unfit = &op;
    for (const Value* value : op.operands) {
      if (value->type.elements() == 0) found = Obstacle{"it holds an empty tensor", &op};
      if (value->type.elements() > kMostElements) {
        found = Obstacle{"it holds a tensor of over 2^30 elements", &op};
      }
    }
  };
  check(loop);
  for_each_op(loop.regions[0], check);
  if (unfit != nullptr) return Obstacle{why_no_stage(*unfit), unfit};
  if (count_ops(loop) > kMostOps) return Obstacle{strf("its body has over {} ops", kMostOps)};
  return found;
}

}  // namespace reprise::compiler
