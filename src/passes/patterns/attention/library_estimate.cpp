#include "passes/patterns/attention/library_estimate.h"

#include <algorithm>

#include "ir/flash_tiles.h"
#include "machine/cost_model.h"

namespace reprise::passes {
namespace {

// How much longer our kernels take for each product, with heads of one strip of features and of
// two. Measured on sm_90; wider heads and other cards are left to the library.
constexpr double kNarrowSlowdown = 0.09;
constexpr double kWideSlowdown = 0.3;
// Two that check a call's results, and one that sets the branch.
constexpr double kKernelsBehindACall = 3;
constexpr double kInstructionsOfAMask = 8;

// Of one head, in whole tiles.
int64_t visited_scores(const PlainAttention& plain, int64_t queries, int64_t keys) {
  int64_t count = 0;
  for (int64_t first = 0; first < queries; first += kGroupRows) {
    const int64_t seen = std::min(first + kGroupRows + plain.most_ahead, keys) -
                         std::max<int64_t>(first - plain.most_behind, 0);
    count += kGroupRows * round_up(seen, kGroupRows);
  }
  return count;
}

}  // namespace

bool beats_the_library(const Scores& scores, const PlainAttention& plain, int64_t layers,
                       const Machine& machine) {
  if (!machine.warp_groups || scores.most_features() > 2 * kStripFeatures) return false;
  const CostModel costs(machine);
  const ScoreAxes& axes = scores.axes;
  const int64_t queries = axes.sizes[plain.position];
  const int64_t keys = axes.size(axes.sides[1 - plain.side]);
  const int64_t heads = axes.size(axes.batch) * axes.size(axes.sides[plain.side]) / queries;
  const int64_t features = round_up(scores.most_features(), kStripFeatures);
  const bool has_gradient = plain.gradient_factors != nullptr;
  const double calls = has_gradient ? 2 : 1;
  const double products = (has_gradient ? 7 : 2) * as_real(heads * features) *
                          as_real(visited_scores(plain, queries, keys));
  double ours = costs.library_products(products) *
                (features > kStripFeatures ? kWideSlowdown : kNarrowSlowdown);
  if (plain.most_ahead + 1 < keys || plain.most_behind + 1 < queries) {
    const double search = costs.spread(kInstructionsOfAMask * as_real(queries * keys), 0) +
                          2 * costs.kernel_boundary();
    // The values are checked, and for a gradient the other three matrices too.
    const double checked =
        as_real((*plain.factors)[1 - plain.side].value->type.bytes() +
                (has_gradient ? (*plain.factors)[plain.side].value->type.bytes() : 0));
    ours += calls * (search / as_real(layers) + costs.through_memory(checked));
  }
  const Prices& prices = costs.prices();
  return ours < calls * (prices.library_call + prices.conditional_node +
                         kKernelsBehindACall * costs.kernel_boundary());
}

}  // namespace reprise::passes
