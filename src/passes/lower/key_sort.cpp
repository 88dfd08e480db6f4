#include "passes/lower/key_sort.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/key_network.h"
#include "ir/queries.h"
#include "passes/lower/comparators.h"

namespace reprise::passes {
namespace {

// With these, padding adds at most a quarter to a row.
constexpr std::array<int64_t, 9> kItemCounts = {2, 3, 4, 5, 6, 8, 10, 12, 16};
constexpr int64_t kMostThreadsOfARow = 1024;
// Beyond this a merge sort is as quick.
constexpr int64_t kMostBytesOfARow = 16 << 10;
constexpr double kStepsWithinAWarp = 5;
// For each 32 bits of a word, at half the rate of floats.
constexpr double kInstructionsToOrder = 6;
constexpr double kInstructionsToMeet = 7;
// More for a meeting through shared memory, and for the way in and out.
constexpr double kInstructionsToPass = 6;
constexpr double kInstructionsToMove = 40;

struct KeyNetwork {
  int64_t items = 0;
  double microseconds = INFINITY;
};

double microseconds_with(int64_t items, const Dims& matrix, int bits, const CostModel& costs) {
  const int64_t threads = threads_of_a_row(matrix[1], items);
  if (threads > kMostThreadsOfARow || threads * items * std::min(bits, 64) / 8 > kMostBytesOfARow)
    return INFINITY;
  const auto steps_of = [](double sizes) { return sizes * (sizes + 1) / 2; };
  const double own_sizes = std::ceil(std::log2(items));
  const double sizes = std::ceil(std::log2(threads));
  const double far_steps = steps_of(std::max(sizes - kStepsWithinAWarp, 0.0));
  const double of_a_word = (steps_of(own_sizes) + sizes * own_sizes) * kInstructionsToOrder / 2 +
                           steps_of(sizes) * kInstructionsToMeet + far_steps * kInstructionsToPass;
  const double own = static_cast<double>(items) * (of_a_word * bits / 32 + kInstructionsToMove);
  const auto together = static_cast<double>(ceil_div(matrix[0], costs.multiprocessors()) * threads);
  return costs.kernel_boundary() + std::max(costs.issue_alone(own), costs.issue(together * own)) +
         steps_of(sizes) * costs.shared_latency() + 2 * far_steps * costs.prices().block_barrier;
}

KeyNetwork quickest_key_network(const Dims& matrix, int bits, const CostModel& costs) {
  KeyNetwork best;
  for (const int64_t items : kItemCounts) {
    const double microseconds = microseconds_with(items, matrix, bits, costs);
    if (microseconds < best.microseconds) best = {items, microseconds};
  }
  return best;
}

// For a comparator that is known to be an order of keys.
bool compares_whole_integers(const Region& comparator) {
  const Values pair = comparator.argument_values();
  const DType dtype = pair[0]->type.dtype;
  return pair.size() == 2 && is_integer(dtype) && bit_width(dtype) >= 8 &&
         std::ranges::is_permutation(comparator.results[0]->op->operands, pair);
}

}  // namespace

std::optional<Values> sort_packed_keys(Builder& builder, const Values& rows,
                                       const Region& comparator, const CostModel& costs) {
  std::optional<Region> key = radix_key(comparator);
  if (!key) return std::nullopt;
  const bool is_bare = compares_whole_integers(comparator);
  const DType dtype = key->results[0]->type.dtype;
  const KeyNetwork network =
      quickest_key_network(rows[0]->type.dims, bits_of_a_word(dtype, is_bare), costs);
  if (network.items == 0) return std::nullopt;
  Attributes attributes{{"items", network.items}, {"by_key", int64_t{1}}};
  if (is_bare) attributes.set("is_bare", int64_t{1});
  std::vector<Region> regions;
  regions.push_back(std::move(*key));
  return builder.add(OpKind::kSortSteps, rows, types_of(rows), attributes, std::move(regions));
}

double key_sort_microseconds(const Dims& matrix, int bits, const CostModel& costs) {
  return quickest_key_network(matrix, bits, costs).microseconds;
}

}  // namespace reprise::passes
