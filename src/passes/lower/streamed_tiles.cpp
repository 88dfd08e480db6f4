#include "passes/lower/streamed_tiles.h"

#include <algorithm>
#include <cmath>

#include "ir/warp_sums.h"
#include "machine/cost_model.h"

namespace reprise::passes {
namespace {

// Of 16 columns by 8 rows, whose sums take four of a thread's registers each.
constexpr int64_t kMostWarpFragments = 16;
// As kStreamingShare, for each of two blocks.
constexpr double kShareInPairs = 0.42;
// For a weight of 16 bits, and for one that is widened, with the waits of eight warps.
constexpr double kInstructionsOfAWeight = 1;
constexpr double kInstructionsOfACode = 4;
constexpr double kTimeWithTwiceTheWarps = 0.6;
// Loads overlap with the rest in part.
constexpr double kExposedLoading = 0.8;
// A part of a sum takes so many times longer to reach another block than the own one.
constexpr int64_t kSlownessOfSending = 8;
constexpr double kMeetingCyclesPerBlock = 60;
// Past so many rows, a library's tiles are full and its warps share the lhs.
constexpr int64_t kMostRowsBesideALibrary = 16;
// Where blocks run in waves, a shorter sum spends too much of its time adding up the warps' parts.
constexpr int64_t kLeastTermsForARow = 64;
constexpr int64_t kLeastStepsOverTerms = 4;
constexpr double kMostShareOfLhs = 0.25;
// Loads arrive in order, so the lhs waits behind the weights that were asked for early, and no step
// starts before all of those are there. Codes take long to widen, so fewer of them go first.
constexpr double kEarlyMicroseconds = 3;
constexpr double kEarlyMicrosecondsOfCodes = 1;

int64_t early_slots(const StreamedDot& dot, const CostModel& costs) {
  const double step =
      costs.through_memory(as_real(costs.multiprocessors() * dot.warps * dot.step_bytes()));
  if (step * as_real(dot.steps()) <= kEarlyMicroseconds) return dot.slots;
  const double wanted = dot.bits >= 16 ? kEarlyMicroseconds : kEarlyMicrosecondsOfCodes;
  return std::min(dot.slots, static_cast<int64_t>(std::ceil(wanted / step)));
}

bool fit_slots(StreamedDot& dot, double shared_bytes) {
  const WarpSumSizes sums{dot.m, dot.columns, dot.matrices, dot.split};
  const int64_t room =
      (static_cast<int64_t>(shared_bytes) - sums.inbox_bytes() - 4 * dot.table_words()) / dot.warps;
  dot.slots = std::min(dot.steps(), room / dot.slot_bytes());
  // With one, a warp loads nothing while it multiplies. Many rows gain more from wide tiles.
  const int64_t least_slots = dot.m > kMostRowsBesideALibrary || dot.steps() == 1 ? 1 : 2;
  return round_up(sums.bytes_of_a_warp(), kLineBytes) <= room && dot.slots >= least_slots;
}

// A multiprocessor has only so many lines under way, however little it wants of each.
double unwanted_share(const StreamedDot& dot) {
  const int64_t row = dot.lies_by_terms() ? kLineBytes : dot.columns * dot.column_bits() / 8;
  const int64_t stride = (dot.lies_by_terms() ? dot.k * dot.bits : dot.n * dot.column_bits()) / 8;
  return as_real(kLineBytes - std::gcd(std::gcd(row, stride), kLineBytes)) / as_real(row);
}

int64_t waves_of(const std::vector<StreamedDot>& dots, const CostModel& costs) {
  int64_t clusters = 0;
  for (const StreamedDot& dot : dots) clusters += dot.blocks() / dot.split;
  return ceil_div(clusters, costs.resident_clusters(dots[0].split));
}

// After the previous kernel has ended. A first wave has filled its rings by then.
double microseconds_of(const std::vector<StreamedDot>& dots, const CostModel& costs) {
  const double waves = as_real(waves_of(dots, costs));
  double unread = 0;
  double longest = 0;
  for (const StreamedDot& dot : dots) {
    const double all = as_real(dot.warps * dot.step_bytes() * dot.steps());
    const double late = all - as_real(dot.warps * dot.step_bytes() * dot.slots) / waves;
    unread += as_real(dot.blocks()) * late;
    const double lhs = as_real(2 * dot.matrices * dot.m * dot.block_terms());
    const double multiplying =
        costs.issue(as_real(dot.matrices * dot.columns * dot.block_terms()) *
                    (dot.bits >= 16 ? kInstructionsOfAWeight : kInstructionsOfACode)) *
        (dot.warps > 8 ? kTimeWithTwiceTheWarps : 1);
    const double parts =
        as_real(dot.m * dot.columns *
                (dot.warps + (dot.split > 1 ? kSlownessOfSending * dot.matrices : 0)));
    longest = std::max(
        longest, costs.through_cache(lhs + all * unwanted_share(dot) / 2 + kExposedLoading * late) +
                     multiplying + costs.through_shared_memory(parts));
  }
  const double meeting = dots[0].split > 1
                             ? costs.prices().cluster_barrier / 2 +
                                   costs.cycles(kMeetingCyclesPerBlock * as_real(dots[0].split))
                             : 0;
  return costs.through_memory(unread) + waves * (longest + meeting);
}

// With `takes_all`, a block may have all shared memory.
bool choose(std::vector<StreamedDot>& dots, const Machine& machine, bool takes_all) {
  const CostModel costs(machine);
  double least = INFINITY;
  std::vector<StreamedDot> tried = dots;
  const auto consider = [&](int64_t split, int64_t warps, int64_t fragments) {
    for (StreamedDot& dot : tried) {
      dot.split = split;
      dot.warps = warps;
      dot.columns = 16 * fragments;
    }
    const bool is_alone = waves_of(tried, costs) == 1;
    const double share = takes_all ? 1 : is_alone ? kStreamingShare : kShareInPairs;
    const bool all_fit = std::ranges::all_of(tried, [&](StreamedDot& dot) {
      // A row of a tile is whole sectors of 32 bytes.
      return (dot.terms_last || fragments % dot.packing() == 0) &&
             (warps == 8 || (is_alone && dot.bits < 16)) &&
             fragments * ceil_div(dot.m, 8) <= kMostWarpFragments &&
             fit_slots(dot, share * machine.shared_bytes);
    });
    const double microseconds = all_fit ? microseconds_of(tried, costs) : INFINITY;
    if (microseconds >= least) return;
    least = microseconds;
    dots = tried;
  };
  for (int64_t split = 1; split <= std::min(machine.cluster_blocks, 8); ++split) {
    for (const int64_t warps : {8, 16}) {
      for (int64_t fragments = 1; fragments <= kMostWarpFragments; ++fragments)
        consider(split, warps, fragments);
    }
  }
  return least < INFINITY;
}

}  // namespace

bool choose_streamed_tiles(std::vector<StreamedDot>& dots, const Machine& machine) {
  const CostModel costs(machine);
  std::vector<StreamedDot> greedy = dots;
  const bool fits = choose(dots, machine, false);
  if (!fits || waves_of(dots, costs) > 1) {
    // One wave is worth the L1 cache.
    if (!choose(greedy, machine, true)) return false;
    if (!fits || waves_of(greedy, costs) == 1) dots = greedy;
  }
  for (StreamedDot& dot : dots)
    dot.early_slots = waves_of(dots, costs) == 1 ? early_slots(dot, costs) : dot.slots;
  return true;
}

bool beats_the_library(const StreamedDot& dot, const Machine& machine) {
  const CostModel costs(machine);
  const double bytes = as_real(dot.batch * dot.n * dot.k * dot.bits / 8);
  // Each block reads the lhs again, which is so much beside its weights.
  const double lhs_share = as_real(16 * dot.m) / as_real(dot.columns * dot.bits);
  if (dot.m > kMostRowsBesideALibrary) return false;
  if (waves_of({dot}, costs) > 1) {
    return dot.k >= kLeastTermsForARow * dot.m && lhs_share <= kMostShareOfLhs &&
           (!dot.terms_last || dot.steps() >= kLeastStepsOverTerms);
  }
  // With few columns, too few multiprocessors would read. Others split the sum further.
  return costs.through_cache(bytes * (1 + unwanted_share(dot) / 4) / as_real(dot.blocks())) <=
         std::max(costs.through_memory(bytes), costs.spread(0, bytes)) + costs.kernel_boundary();
}

}  // namespace reprise::passes
