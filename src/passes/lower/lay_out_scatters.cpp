#include <algorithm>

#include "ir/builder.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

constexpr int64_t kAtomicVectorBytes = 16;
constexpr int64_t kLongestRun = 8;
// A thread gets a run only once there are so many threads on each multiprocessor.
constexpr int64_t kThreadsBeforeRuns = 512;
constexpr int64_t kMostPrivateBytes = 40 << 10;
// A private copy must take so many updates for each of its elements to pay for clearing and adding.
constexpr int64_t kLeastCrowding = 4;
constexpr int64_t kLeastUpdatesOfABlock = 2048;

// How many elements of a row one access can change.
int64_t vector_width(const Op& op, bool adds, const Machine& machine) {
  const TensorType& whole = op.result()->type;
  const TensorType& updates = op.operands[2]->type;
  const WindowPlacement placement = window_placement(op);
  const Region& region = op.regions[0];
  const bool adds_widely =
      adds && machine.wide_atomics && (whole.dtype == DType::kF32 || is_narrow_float(whole.dtype));
  const int64_t width = std::min<int64_t>(kAtomicVectorBytes / storage_bytes(whole.dtype), 8);
  const bool has_rows = !placement.window_axes.empty() &&
                        placement.window_axes.back() == updates.rank() - 1 &&
                        placement.spanned_axes.back() == whole.rank() - 1 &&
                        !contains(placement.indexed_axes, whole.rank() - 1);
  const bool fits = has_rows && whole.dims.back() % width == 0 && updates.dims.back() % width == 0;
  return fits && (adds_widely || region.results[0] == region.arguments[1].get()) ? width : 1;
}

void lay_out(Op& op, const Machine& machine) {
  const TensorType& whole = op.result()->type;
  const int64_t updates = op.operands[2]->type.elements();
  const bool adds = simple_combiner(op.regions[0]) == OpKind::kAdd;
  const int64_t blocks = std::min<int64_t>(
      updates / std::max(kLeastCrowding * whole.elements(), kLeastUpdatesOfABlock),
      int64_t{2} * machine.multiprocessors);
  const bool is_private = adds && machine.quick_barriers && bit_width(whole.dtype) >= 32 &&
                          whole.bytes() <= kMostPrivateBytes &&
                          blocks > machine.multiprocessors / 8;
  const int64_t vectors = updates / (machine.multiprocessors * kThreadsBeforeRuns);
  const int64_t width = is_private || vectors == 0 ? 1 : vector_width(op, adds, machine);
  if (is_private) op.attributes.set("private_copies", blocks);
  op.attributes.set("width", width);
  op.attributes.set("run", std::clamp<int64_t>(vectors / width, 1, kLongestRun));
  const int64_t window = product(pick(op.operands[2]->type.dims, window_placement(op).window_axes));
  if (machine.quick_barriers && window == 1 && vectors > 0)
    op.attributes.set("merges_in_warp", int64_t{1});
  if (adds && is_splat_of(op.operands[0], 0)) op.attributes.set("starts_at_zero", int64_t{1});
}

// Atomics take whole words, so narrower integers would have to compare and swap, and even
// neighbours would collide. That is dearer than widening the target, unless updates are few.
// A target that would outgrow the cache is widened only if that takes no more than the updates do.
Value* in_words(Builder& builder, const Op& op, const Machine& machine) {
  const TensorType& whole = op.result()->type;
  const std::optional<OpKind> combiner = simple_combiner(op.regions[0]);
  const int64_t words = whole.elements() * storage_bytes(DType::kI32);
  if (words > std::max(machine.cache_bytes, op.operands[2]->type.bytes())) return nullptr;
  if (!is_integer(whole.dtype) || bit_width(whole.dtype) >= 32 || !combiner ||
      op.attributes.integer("unique_indices") != 0 ||
      op.operands[2]->type.elements() < whole.elements() / 2) {
    return nullptr;
  }
  std::vector<Region> regions;
  regions.push_back(combiner_region(*combiner, DType::kI32));
  const Values operands{builder.convert(op.operands[0], DType::kI32), op.operands[1],
                        builder.convert(op.operands[2], DType::kI32)};
  return builder.convert(builder.add(op.kind, operands, {{DType::kI32, whole.dims}}, op.attributes,
                                     std::move(regions))[0],
                         whole.dtype);
}

}  // namespace

void lay_out_scatters(Region& body, const Target& target) {
  const Machine machine = target.machine();
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kScatter || op.results.size() > 1 || op.attributes.has("ordered"))
      return std::nullopt;
    if (Value* widened = in_words(builder, op, machine)) return Values{widened};
    lay_out(op, machine);
    return std::nullopt;
  });
}

}  // namespace reprise::passes
