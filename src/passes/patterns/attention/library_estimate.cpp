#include "passes/patterns/attention/library_estimate.h"

#include <algorithm>

#include "ir/flash_tiles.h"
#include "machine/cost_model.h"
#include "passes/lower/stored_weights.h"

namespace reprise::passes {
namespace {

// How much longer our kernels take for each product, with heads of one strip of features and of
// two. Measured on sm_90; wider heads and other cards are left to the library.
constexpr double kNarrowSlowdown = 0.09;
constexpr double kWideSlowdown = 0.3;
// Two that check a call's results, and one that sets the branch.
constexpr double kKernelsBehindACall = 3;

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

Favourite favourite_for(const Scores& scores, const PlainAttention& plain, const Machine& machine) {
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
  const Prices& prices = costs.prices();
  const double around_calls = calls * (prices.library_call + prices.conditional_node +
                                       kKernelsBehindACall * costs.kernel_boundary());
  if (machine.warp_groups && costs.library_products(products) < around_calls)
    return Favourite::kSurelyOurs;
  // The library does not split the keys among blocks.
  if (machine.cluster_blocks > 1 &&
      2 * heads * ceil_div(queries, 2 * kGroupRows) <= machine.multiprocessors)
    return Favourite::kOurs;
  if (!machine.warp_groups || features > 2 * kStripFeatures) return Favourite::kLibrary;
  double ours = costs.library_products(products) *
                (features > kStripFeatures ? kWideSlowdown : kNarrowSlowdown);
  if (plain.most_ahead + 1 < keys || plain.most_behind + 1 < queries) {
    // The values are checked, and for a gradient the other three matrices too.
    const double checked =
        as_real((*plain.factors)[1 - plain.side].value->type.bytes() +
                (has_gradient ? (*plain.factors)[plain.side].value->type.bytes() : 0));
    ours += calls * (costs.kernel_boundary() + costs.through_memory(checked));
  }
  return ours < around_calls ? Favourite::kOurs : Favourite::kLibrary;
}

Region attention_alone(const Scores& scores, const Users& users, const UseCounts& uses) {
  ValueSet inputs;
  const auto add_input = [&](const Matrix& matrix) { inputs.insert(behind_views(matrix.value)); };
  for (const auto& [dot, matrices] : scores.sources) std::ranges::for_each(matrices, add_input);
  Values results;
  for (const Sink& sink : scores.sinks) {
    if (!sink.matrix) continue;
    add_input(*sink.matrix);
    Value* value = sink.op->result();
    while (users.contains(value) && uses.at(value) == 1) {
      const Op& user = *users.at(value)[0];
      const bool narrows = user.kind == OpKind::kConvert &&
                           user.result()->type.dtype == sink.matrix->value->type.dtype;
      if (!narrows && user.kind != OpKind::kReshape && user.kind != OpKind::kTranspose) break;
      value = user.result();
    }
    results.push_back(value);
  }
  Region alone;
  Builder builder(alone);
  ValueMap copies;
  const auto given = [&](Value* value) {
    return value->op == nullptr || inputs.contains(value) ? alone.add_argument(value->type)
                                                          : nullptr;
  };
  for (Value* result : results) alone.results.push_back(builder.again(result, copies, given));
  return alone;
}

}  // namespace reprise::passes
