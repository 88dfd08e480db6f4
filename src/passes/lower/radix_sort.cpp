#include "passes/lower/radix_sort.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/radix_pass.h"

namespace reprise::passes {
namespace {

constexpr int64_t kRadixTileBytes = 32 << 10;
// With more, a thread's registers would leave room for only two blocks on a multiprocessor.
constexpr int64_t kMostItems = 12;
// With fewer, the elements of one digit would not fill the sectors that they go to.
constexpr int64_t kLeastItems = 4;
constexpr int64_t kLeastGroup = 16;

int64_t register_bytes_of(const Values& rows) {
  int64_t bytes = 0;
  for (const Value* row : rows) bytes += std::max(storage_bytes(row->type.dtype), 4);
  return bytes;
}

int64_t items_of(const Values& rows) {
  return std::min(kRadixTileBytes / kRadixThreads / register_bytes_of(rows), kMostItems);
}

int key_bits(const Region& key) { return bit_width(key.results[0]->type.dtype); }

std::vector<Region> digit_of(const Region& key, int shift) {
  std::vector<Region> regions;
  Region& digit = regions.emplace_back(clone_region(key));
  Builder builder(digit);
  Value* whole = digit.results[0];
  Value* low = builder.map(OpKind::kShiftRightLogical, {whole, builder.splat(whole->type, shift)});
  digit.results = {builder.convert(builder.convert(low, DType::kU8), DType::kU32)};
  return regions;
}

// The groups are few, so a masked sum takes fewer kernels than a scan would.
Value* counts_before(Builder& builder, Value* counts, int64_t group) {
  const int64_t rows = counts->type.dims[0];
  const int64_t tiles = counts->type.dims[1];
  const int64_t groups = ceil_div(tiles, group);
  Value* padded = builder.pad(counts, builder.splat({DType::kI32, {}}, 0), {0, 0, 0},
                              {0, groups * group - tiles, 0});
  Value* sums =
      builder.held(builder.sum(builder.reshape(padded, {rows, groups, group, kRadixThreads}), {2}));
  const TensorType pairs{DType::kI32, {rows, groups + 1, groups, kRadixThreads}};
  Value* earlier = builder.map(
      OpKind::kSelect, {builder.compare("LT", builder.iota(pairs, 2), builder.iota(pairs, 1)),
                        builder.broadcast(sums, pairs.dims, {0, 2, 3}), builder.splat(pairs, 0)});
  return builder.held(builder.sum(earlier, {2}));
}

}  // namespace

bool suits_radix_sort(const Values& rows) {
  return items_of(rows) >= kLeastItems &&
         rows[0]->type.dims[1] <= std::numeric_limits<int32_t>::max() / 2;
}

// A pass is four kernels, which read the elements twice and write them once, in pieces.
double radix_sort_microseconds(const Values& rows, const Region& key, const CostModel& costs) {
  const auto bytes = static_cast<double>(rows[0]->type.elements() * register_bytes_of(rows));
  const int passes = key_bits(key) / kRadixBits;
  return passes * (9 * costs.kernel_boundary() + 3 * costs.through_memory(2 * bytes));
}

Values radix_sort(Builder& builder, Values rows, const Region& key) {
  const Dims matrix = rows[0]->type.dims;
  const int64_t items = items_of(rows);
  const int64_t tiles = ceil_div(matrix[1], kRadixThreads * items);
  // A block adds up the counts of its own group, and the masked sum is quadratic in the groups.
  const int64_t group = std::max(kLeastGroup, static_cast<int64_t>(std::sqrt(tiles) / 4));
  const Attributes attributes{{"items", items}, {"group", group}};
  for (int shift = 0; shift < key_bits(key); shift += kRadixBits) {
    Value* counts =
        builder.add(OpKind::kRadixCount, rows, {{DType::kI32, {matrix[0], tiles, kRadixThreads}}},
                    attributes, digit_of(key, shift))[0];
    Values operands = rows;
    operands.insert(operands.end(), {counts, counts_before(builder, counts, group)});
    rows =
        builder.add(OpKind::kRadixMove, operands, types_of(rows), attributes, digit_of(key, shift));
  }
  return rows;
}

}  // namespace reprise::passes
