#include "passes/lower/tiled_dots.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/tiled_dot.h"

namespace reprise::passes {
namespace {

// A block should have so many products, or it is mostly starting and ending.
constexpr int64_t kLeastProducts = 2048;
constexpr int64_t kLeastThreads = 32;
constexpr int64_t kMostThreads = 256;
// Bytes of one thread's registers, for its sums and for its loads.
constexpr int64_t kMostSumBytes = 128;
constexpr int64_t kMostLoadBytes = 96;
// What a multiprocessor holds of these threads, which have many registers.
constexpr int64_t kResidentThreads = 768;
// To find an element, load it and store it again.
constexpr double kInstructionsToCopy = 8;

struct Problem {
  int64_t batch;
  // m, n and k.
  Dims sizes;
  // Of a term, and of an element of each operand in memory.
  int64_t bytes;
  int64_t stored_bytes;
  Dims loads_along_sum;
};

// A short run of neighbouring elements leaves most of each sector unused.
bool loads_along_sum(const DotSide& side) {
  const TensorType& type = side.value->type;
  const auto least_stride = [&](const Dims& axes) {
    int64_t least = type.elements();
    for (const int64_t axis : axes) {
      if (type.dims[axis] > 1) least = std::min(least, row_major_strides(type.dims)[axis]);
    }
    return least;
  };
  const int64_t stride = least_stride(side.contracted);
  return stride < least_stride(side.free) ||
         (stride * storage_bytes(type.dtype) <= kVectorBytes && stride < side.size(side.free));
}

int64_t blocks_of_a_part(const Problem& problem, const DotTiles& tiles) {
  return problem.batch * ceil_div(problem.sizes[0], tiles.extent(0)) *
         ceil_div(problem.sizes[1], tiles.extent(1));
}

// What a block's stores cost the cache, in bytes read. Each writes whole sectors, at half the rate.
int64_t bytes_to_store(const Problem& problem, const DotTiles& tiles) {
  const int64_t n = problem.sizes[1];
  const int64_t run = std::min(tiles.threads[1] * tiles.vector_length(n), n);
  const int64_t runs =
      tiles.threads[2] * tiles.extent(0) * ceil_div(std::min(tiles.extent(1), n), run);
  const int64_t bytes = run * problem.bytes;
  // On average, a run that starts anywhere touches so much.
  const int64_t touched =
      bytes + kSectorBytes - std::gcd(std::gcd(run, n) * problem.bytes, kSectorBytes);
  return 2 * runs * touched;
}

double estimate(const Problem& problem, const DotTiles& tiles, const CostModel& costs) {
  const auto real = [](int64_t number) { return static_cast<double>(number); };
  const int64_t threads = product(tiles.threads);
  const int64_t blocks =
      blocks_of_a_part(problem, tiles) * tiles.blocks_along_sum(problem.sizes[2]);
  const double words = real(problem.bytes) / 4;
  double copies = 0;
  double bytes = 0;
  for (const size_t side : {0, 1}) {
    const int64_t elements = tiles.extent(side) * tiles.extent(2);
    const size_t axis = problem.loads_along_sum[side] != 0 ? 2 : side;
    const int64_t run = tiles.extent(axis) * problem.stored_bytes;
    const bool cuts_sectors = run < 2 * kSectorBytes && tiles.extent(axis) < problem.sizes[axis];
    copies += real(ceil_div(elements, threads));
    bytes +=
        real(elements * problem.stored_bytes) * (cuts_sectors ? 2 * kSectorBytes / real(run) : 1);
  }
  const Dims& items = tiles.items;
  // Integers multiply at half the rate of f32. Shared memory gives a word in two instructions'
  // time.
  const double instructions =
      copies * kInstructionsToCopy +
      real(items[2]) * words * 2 * real(items[0] * items[1] + items[0] + items[1]);
  bytes += real(bytes_to_store(problem, tiles)) / real(tiles.turns);
  const int64_t own_blocks = ceil_div(blocks, costs.multiprocessors());
  const double busy =
      real(own_blocks * tiles.turns) *
      std::max(costs.issue(instructions * real(threads)), costs.through_cache(bytes));
  const double waiting = real(ceil_div(own_blocks * threads, kResidentThreads) * tiles.turns) *
                         (3 * costs.cache_latency() + costs.issue_alone(instructions / 2));
  const int64_t parts = tiles.parts(problem.sizes[2]);
  const double of_parts =
      real(parts * problem.batch * problem.sizes[0] * problem.sizes[1] * problem.bytes);
  return std::hypot(busy, waiting) +
         (parts > 1 ? costs.kernel_boundary() + costs.through_memory(2 * of_parts) : 0);
}

// Every way to give powers of two, up to `most`, to the three axes.
std::vector<Dims> powers_up_to(const Dims& most) {
  std::vector<Dims> all;
  for (int64_t m = 1; m <= most[0]; m *= 2) {
    for (int64_t n = 1; n <= most[1]; n *= 2) {
      for (int64_t k = 1; k <= most[2]; k *= 2) all.push_back({m, n, k});
    }
  }
  return all;
}

bool fits(const Problem& problem, const DotTiles& tiles) {
  for (size_t axis = 0; axis < 3; ++axis) {
    if (tiles.extent(axis) / 2 >= problem.sizes[axis]) return false;
  }
  return tiles.items[0] * tiles.items[1] * problem.bytes <= kMostSumBytes &&
         (tiles.extent(0) + tiles.extent(1)) * tiles.extent(2) * problem.bytes <=
             kMostLoadBytes * product(tiles.threads);
}

std::optional<DotTiles> best_tiles(const Problem& problem, const CostModel& costs) {
  std::optional<DotTiles> best;
  double least = 0;
  const std::vector<Dims> all_items = powers_up_to({8, 8, 32});
  for (const Dims& threads : powers_up_to(Dims(3, kMostThreads))) {
    if (product(threads) < kLeastThreads || product(threads) > kMostThreads) continue;
    for (const Dims& items : all_items) {
      DotTiles tiles{threads, items, 1, problem.loads_along_sum};
      if (!fits(problem, tiles)) continue;
      const int64_t all_turns = ceil_div(problem.sizes[2], tiles.extent(2));
      const int64_t filling =
          std::max<int64_t>(costs.multiprocessors() * kResidentThreads /
                                (product(threads) * blocks_of_a_part(problem, tiles)),
                            1);
      for (const int64_t split : {int64_t{1}, filling}) {
        tiles.turns = ceil_div(all_turns, split);
        const double microseconds = estimate(problem, tiles, costs);
        if (best && microseconds >= least) continue;
        best = tiles;
        least = microseconds;
      }
    }
  }
  return best;
}

}  // namespace

Value* as_tiled_dot(Builder& builder, const DotSide& lhs, const DotSide& rhs,
                    const TensorType& result, const CostModel& costs) {
  const DType given = std::max(lhs.value->type.dtype, rhs.value->type.dtype);
  if (result.dtype == DType::kBool || is_float(given) != is_float(result.dtype)) return nullptr;
  const DType sum = DotTiles::sum_type(lhs.value->type.dtype, rhs.value->type.dtype, result.dtype);
  const Problem problem{lhs.size(lhs.batch),
                        {lhs.size(lhs.free), rhs.size(rhs.free), lhs.size(lhs.contracted)},
                        storage_bytes(sum),
                        storage_bytes(given),
                        {loads_along_sum(lhs) ? 1 : 0, loads_along_sum(rhs) ? 1 : 0}};
  if (std::ranges::min(problem.sizes) < 2 || product(problem.sizes) < kLeastProducts ||
      problem.batch * product(problem.sizes) <= costs.elements_of_a_launch()) {
    return nullptr;
  }
  const std::optional<DotTiles> tiles = best_tiles(problem, costs);
  if (!tiles) return nullptr;

  const auto as_rows = [&](const DotSide& side) {
    Value* rows =
        builder.transpose(side.value, concat(concat(side.batch, side.free), side.contracted));
    return builder.reshape(rows, {problem.batch, side.size(side.free), problem.sizes[2]});
  };
  const int64_t parts = tiles->parts(problem.sizes[2]);
  Value* sums = builder.add_one(
      OpKind::kTiledDot, {as_rows(lhs), as_rows(rhs)},
      {parts > 1 ? sum : result.dtype, {parts, problem.batch, problem.sizes[0], problem.sizes[1]}},
      tiles->attributes());
  if (parts > 1) sums = builder.convert(builder.sum(sums, {0}), result.dtype);
  return builder.reshape(sums, result.dims);
}

}  // namespace reprise::passes
