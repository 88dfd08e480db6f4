#include "passes/lower/lower_sorts.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/lower/comparators.h"
#include "passes/lower/key_sort.h"
#include "passes/lower/radix_sort.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

// A thread of a network compares and swaps in registers, and moves each element there and back.
constexpr double kInstructionsOfAnExchange = 16;
constexpr double kInstructionsOfAMove = 12;
// Of registers.
constexpr int64_t kMostGroupBytes = 128;
constexpr int64_t kMergeThreads = 256;
// Two warps search for a tile's two ends.
constexpr int64_t kFewestMergeThreads = 64;
constexpr int64_t kMostMergeItems = 15;
constexpr int64_t kTileBytes = int64_t{40} * 1024;

// The comparator, given a pair of positions as well. They break ties, which makes a network that
// exchanges distant elements stable.
Region stable_comparator(const Region& less) {
  Region region;
  Values forward;
  Values backward(less.arguments.size());
  for (const auto& argument : less.arguments) {
    forward.push_back(region.add_argument(argument->type));
    backward[argument->index ^ 1] = forward.back();
  }
  Value* lhs = region.add_argument({DType::kI32, {}});
  Value* rhs = region.add_argument({DType::kI32, {}});
  Builder builder(region);
  Value* before = builder.splice(less, forward)[0];
  Value* after = builder.splice(less, backward)[0];
  Value* tied = builder.compare("EQ", before, after);
  region.results = {builder.map(OpKind::kSelect, {tied, builder.compare("LT", lhs, rhs), before})};
  return region;
}

int64_t element_bytes(const Values& rows) {
  int64_t bytes = 0;
  for (const Value* row : rows) bytes += std::max(storage_bytes(row->type.dtype), 4);
  return bytes;
}

Values with_comparator(Builder& builder, OpKind kind, const Values& rows, const Region& comparator,
                       Attributes attributes = {}) {
  std::vector<Region> regions;
  regions.push_back(clone_region(comparator));
  return builder.add(kind, rows, types_of(rows), std::move(attributes), std::move(regions));
}

bool fits_a_block(int64_t length, int64_t element_bytes) {
  const int64_t padded = next_power_of_two(length);
  return padded <= kLongestNetwork && padded * element_bytes <= kTileBytes;
}

struct Network {
  // How many elements a thread takes at a time.
  int64_t group = 0;
  double microseconds = INFINITY;
};

// Larger groups take fewer instructions in all, but more in each thread.
Network quickest_network(const Dims& matrix, int64_t element_bytes, const CostModel& costs) {
  const int64_t padded = next_power_of_two(matrix[1]);
  const double sizes = std::log2(padded);
  const auto elements = static_cast<double>(ceil_div(matrix[0], costs.multiprocessors()) * padded);
  Network best;
  for (int64_t group = 2; group <= 8 && (group == 2 || group * element_bytes <= kMostGroupBytes);
       group *= 2) {
    const auto count = static_cast<double>(group);
    const double steps = std::log2(count);
    const double own = count * (steps / 2 * kInstructionsOfAnExchange + kInstructionsOfAMove);
    const double one = std::max(costs.issue_alone(own) + 2 * costs.prices().block_barrier,
                                costs.issue(elements / count * own));
    const double all = costs.kernel_boundary() + sizes * (sizes / steps + 1) / 2 * one;
    if (all < best.microseconds) best = {group, all};
  }
  return best;
}

// A bitonic network in which every exchange sorts upward, so that rows need no padding. It is not
// stable.
Values sort_short_rows(Builder& builder, const Values& rows, const Region& comparator,
                       const CostModel& costs) {
  const Network network = quickest_network(rows[0]->type.dims, element_bytes(rows), costs);
  return with_comparator(builder, OpKind::kSortSteps, rows, comparator, {{"group", network.group}});
}

// A stable merge sort. The first pass sorts tiles, and each later one merges pairs of sorted runs.
Values sort_long_rows(Builder& builder, const Values& unsorted, const Region& comparator) {
  Values rows = unsorted;
  const int64_t fitting = kTileBytes / element_bytes(rows);
  int64_t threads = kMergeThreads;
  while (threads > kFewestMergeThreads && threads > fitting) threads /= 2;
  // Odd, so that the threads of a warp start in different banks of shared memory.
  const int64_t items = (std::clamp<int64_t>(fitting / threads, 1, kMostMergeItems) - 1) | 1;
  const std::optional<Region> order = as_strict_weak_order(comparator);
  const auto pass = [&](int64_t run) {
    rows = with_comparator(builder, OpKind::kMergeRuns, rows, order ? *order : comparator,
                           {{"run", run},
                            {"threads", threads},
                            {"items", items},
                            {"is_order", int64_t{order ? 1 : 0}}});
  };
  pass(1);
  for (int64_t run = threads * items; run < rows[0]->type.dims[1]; run *= 2) pass(run);
  return rows;
}

// For elements too wide for shared memory, as when whole rows of a table are the keys: sorts their
// positions, with a comparator that looks them up.
Values sort_positions(Builder& builder, const Values& rows, const Region& less) {
  const Dims& matrix = rows[0]->type.dims;
  const int64_t count = product(matrix);
  const DType index = count > std::numeric_limits<int32_t>::max() ? DType::kI64 : DType::kI32;
  Region by_position;
  const Values positions = {by_position.add_argument({index, {}}),
                            by_position.add_argument({index, {}})};
  Builder inside(by_position);
  Values columns;
  Values elements;
  for (Value* row : rows) {
    Value* column = columns.emplace_back(builder.held(builder.reshape(row, {count})));
    for (Value* position : positions) {
      Value* element = inside.add_one(OpKind::kDynamicSlice, {column, position},
                                      {row->type.dtype, {1}}, {{"slice_sizes", Dims{1}}});
      elements.push_back(inside.reshape(element, {}));
    }
  }
  by_position.results = inside.splice(less, elements);
  Value* unsorted = builder.reshape(builder.iota({index, {count}}, 0), matrix);
  Value* order = with_comparator(builder, OpKind::kSort, {unsorted}, by_position,
                                 {{"dimension", int64_t{1}}, {"is_stable", int64_t{1}}})[0];
  for (Value*& column : columns) column = builder.take(column, order);
  return columns;
}

// Nothing where a merge sort is quicker, or the only way.
std::optional<Values> sort_by_radix(Builder& builder, const Values& rows, const Region& comparator,
                                    const Target& target) {
  const std::optional<Region> key =
      target.machine().quick_barriers ? radix_key(comparator) : std::nullopt;
  if (!key || !suits_radix_sort(rows)) return std::nullopt;
  const CostModel costs = target.costs();
  if (radix_sort_microseconds(rows, *key, costs) >=
      sort_microseconds(rows[0]->type.dims, element_bytes(rows), costs))
    return std::nullopt;
  return radix_sort(builder, rows, *key);
}

// Whether it holds argsort's positions, in 64 bits where 32 would do.
bool has_wide_positions(const Op& sort, size_t operand, UseCounts& uses_by_comparator) {
  const Op* iota = defined_by(sort.operands[operand], OpKind::kIota);
  const TensorType& type = sort.operands[operand]->type;
  const Values arguments = sort.regions[0].argument_values();
  return iota != nullptr && is_integer(type.dtype) && bit_width(type.dtype) == 64 &&
         type.dims[iota->attributes.integer("iota_dimension")] <= INT32_MAX &&
         uses_by_comparator[arguments[2 * operand]] == 0 &&
         uses_by_comparator[arguments[2 * operand + 1]] == 0;
}

Values lower_sort(Builder& builder, const Op& op, const Target& target, bool is_in_loop_kernel) {
  const TensorType& type = op.result()->type;
  const int64_t axis = op.attributes.integer("dimension");
  const int64_t length = type.dims[axis];
  if (length == 1) return op.operands;
  const Dims order = concat(other_axes(type.rank(), {axis}), {axis});
  const Dims matrix = {type.elements() / length, length};

  Region less = clone_region(op.regions[0]);
  UseCounts uses = count_uses(op.regions[0]);
  Values rows;
  for (size_t i = 0; i < op.operands.size(); ++i) {
    Value* operand = op.operands[i];
    if (has_wide_positions(op, i, uses)) {
      operand = builder.convert(operand, DType::kI32);
      less.arguments[2 * i]->type.dtype = less.arguments[2 * i + 1]->type.dtype = DType::kI32;
    }
    rows.push_back(builder.reshape(builder.transpose(operand, order), matrix));
  }
  const CostModel costs = target.costs();
  if ((element_bytes(rows) + storage_bytes(DType::kI32)) * kFewestMergeThreads > kTileBytes) {
    rows = sort_positions(builder, rows, less);
  } else if (auto by_keys =
                 is_in_loop_kernel ? std::nullopt : sort_packed_keys(builder, rows, less, costs)) {
    rows = std::move(*by_keys);
  } else if (op.attributes.has("has_no_ties") && fits_a_block(length, element_bytes(rows))) {
    rows = sort_short_rows(builder, rows, less, costs);
  } else if (fits_a_block(length, element_bytes(rows) + storage_bytes(DType::kI32))) {
    rows.push_back(builder.iota({DType::kI32, matrix}, 1));
    rows = sort_short_rows(builder, rows, stable_comparator(less), costs);
    rows.pop_back();
  } else if (auto sorted = sort_by_radix(builder, rows, less, target)) {
    rows = std::move(*sorted);
  } else {
    rows = sort_long_rows(builder, rows, less);
  }
  for (size_t i = 0; i < rows.size(); ++i) {
    Value* row = builder.reshape(rows[i], pick(type.dims, order));
    rows[i] = builder.convert(builder.transpose(row, inverse_permutation(order)),
                              op.result(i)->type.dtype);
  }
  return rows;
}

}  // namespace

// The factors over the time of one copy are those seen on an H200.
double sort_microseconds(const Dims& matrix, int64_t element_bytes, const CostModel& costs) {
  const int64_t padded = next_power_of_two(matrix[1]);
  if (padded > kLongestNetwork) {
    // Sorting the tiles takes about two thirds as long as networks would.
    const int64_t tiles = ceil_div(matrix[1], kLongestNetwork);
    const auto bytes = static_cast<double>(product(matrix) * element_bytes);
    const double one_tile = sort_microseconds({1, kLongestNetwork}, element_bytes, costs);
    const double first =
        sort_microseconds({matrix[0] * tiles, kLongestNetwork}, element_bytes, costs);
    return std::max(one_tile, first * 2 / 3) +
           std::ceil(std::log2(tiles)) *
               (3 * costs.kernel_boundary() + 2.5 * costs.through_memory(2 * bytes));
  }
  return quickest_network(matrix, element_bytes, costs).microseconds;
}

void lower_sorts(Region& body, const Target& target, bool is_in_loop_kernel) {
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kSort) return std::nullopt;
    return lower_sort(builder, op, target, is_in_loop_kernel);
  });
}

}  // namespace reprise::passes
