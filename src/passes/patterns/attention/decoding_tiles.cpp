#include "passes/patterns/attention/decoding_tiles.h"

#include <algorithm>
#include <cmath>

#include "ir/flash_decoding.h"
#include "machine/cost_model.h"

namespace reprise::passes {
namespace {

// In all rounds together. A warp computes 8 or 16 rows, however few there are.
constexpr double kInstructionsOfAScore = 16;
// Of a lone warp, for a feature of a step's keys and values.
constexpr double kInstructionsOfAFeature = 6;
// For each byte of a quantised cache.
constexpr double kInstructionsOfWidening = 2;
// Separate kernels load a block's part before they multiply it, and store the scores.
constexpr double kSlowdownApart = 1.4;
// Many smaller heads are quicker apart, since a block would do little but start and add up.
constexpr int64_t kLeastHeadBytes = 16 << 10;

// False if not even one fits.
bool choose_slots(FlashAttention& attention, const Values& operands, int64_t kept_terms,
                  const Machine& machine) {
  const auto sizes = [&] { return DecodingSizes(attention, operands, kept_terms); };
  attention.slots = 2 * sizes().steps;
  attention.slots = std::min(attention.slots, machine.shared_bytes / sizes().slot_bytes + 1);
  while (attention.slots > 1 && as_real(sizes().bytes) > kStreamingShare * machine.shared_bytes)
    --attention.slots;
  return sizes().bytes <= machine.shared_bytes;
}

}  // namespace

bool choose_decoding_tiles(FlashAttention& attention, const Values& operands, int64_t kept_terms,
                           const Machine& machine) {
  if (attention.columns <= kMostHeldColumns) return false;
  const Value* keys = operands[attention.keys()];
  const Value* values = operands[attention.values()];
  const int64_t features = std::max(keys->type.dims[2], values->type.dims[2]);
  const int64_t head_bytes = (keys->type.bytes() + values->type.bytes()) / attention.batch;
  if (attention.batch > machine.multiprocessors && head_bytes < kLeastHeadBytes) return false;
  int64_t codes = 0;
  for (const auto& matrix : attention.quantised) codes += operands[matrix.codes]->type.dims[2];
  const CostModel costs(machine);
  const double bytes = as_real(attention.batch * head_bytes);
  const double reading = std::max(costs.through_memory(bytes), costs.spread(0, bytes));
  double least =
      kSlowdownApart * reading + 2 * (costs.kernel_boundary() + 2 * costs.cache_latency());
  // Apart, they would be widened too, and more slowly.
  if (codes > 0) least = INFINITY;
  FlashAttention tried = attention;
  for (tried.split = 1; tried.split <= std::min(machine.cluster_blocks, 8); ++tried.split) {
    tried.warps = 8;
    if (!choose_slots(tried, operands, kept_terms, machine)) tried.warps = 4;
    if (!choose_slots(tried, operands, kept_terms, machine)) continue;
    const int64_t warps = tried.warps;
    const double waves = as_real(ceil_div(attention.batch, costs.resident_clusters(tried.split)));
    const double steps = waves * as_real(DecodingSizes(tried, operands, kept_terms).steps);
    const double columns = steps * as_real(warps * kFlashChunk);
    const double multiplying =
        costs.issue_alone(steps * as_real(features) * kInstructionsOfAFeature);
    // With one slot, a warp does not load while it multiplies.
    const double loading =
        std::max(reading, costs.through_cache(columns * as_real(head_bytes / attention.columns)));
    const double microseconds =
        (tried.slots > 1 ? std::max(loading, multiplying) : loading + multiplying / 2) +
        costs.issue(columns * (as_real(round_up(attention.rows, 8)) * kInstructionsOfAScore +
                               as_real(codes) * kInstructionsOfWidening)) +
        (tried.split > 1 ? waves * costs.prices().cluster_barrier : 0);
    if (microseconds >= least) continue;
    least = microseconds;
    attention = tried;
  }
  return attention.split > 0;
}

}  // namespace reprise::passes
