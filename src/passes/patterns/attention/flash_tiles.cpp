#include "passes/patterns/attention/flash_tiles.h"

#include <algorithm>

#include "ir/flash_tiles.h"

namespace reprise::passes {
namespace {

using OriginKind = FlashAttention::Origin::Kind;

constexpr int64_t kRegistersOfAMultiprocessor = 64 << 10;
constexpr int64_t kMostRegisters = 255;
// For addresses, a row's values and the terms that are being computed.
constexpr int64_t kSpareRegisters = 40;
// The heads that run together take so small a share of the L2 cache.
constexpr int64_t kCacheForHeads = 3;

// Of a thread, for the scores of a step and the sums of its rows.
int64_t registers_of(const FlashAttention& attention, const Values& operands) {
  const int64_t scores = attention.tiles.columns / 2;
  int64_t registers = kSpareRegisters;
  for (const auto& origin : attention.origins)
    registers += origin.kind == OriginKind::kProduct ? scores : 0;
  for (size_t i = 0; i < attention.results.size(); ++i) {
    if (attention.results[i].combiner) continue;
    registers += round_up(features_of_product(operands[i]), kStripFeatures) / 2;
    if (attention.results[i].has_wide_terms || is_transposed(operands[i])) registers += scores / 4;
  }
  return registers;
}

bool has_tf32(const FlashAttention& attention, const Values& operands) {
  for (size_t i = 0; i < attention.results.size(); ++i) {
    if (!attention.results[i].combiner && is_transposed(operands[i])) return true;
  }
  return std::ranges::any_of(attention.column_matrices(operands), is_transposed);
}

bool fits(const FlashAttention& attention, const Values& operands, const Machine& machine) {
  const FlashAttention::Tiles& tiles = attention.tiles;
  const FlashSizes sizes(attention, operands);
  const int64_t threads = tiles.resident * tiles.groups * 2 * kGroupRows;
  const int64_t list = 4 * (sizes.column_tiles + 2);
  return registers_of(attention, operands) <=
             std::min(kRegistersOfAMultiprocessor / threads, kMostRegisters) &&
         tiles.resident * (sizes.list_offset + list + kReservedSharedBytes) <=
             machine.shared_bytes + kReservedSharedBytes;
}

}  // namespace

bool holds_all_columns(const FlashAttention& attention, const Values& operands,
                       const Machine& machine) {
  if (has_tf32(attention, operands) || std::ranges::count(attention.results, OpKind::kConcatenate,
                                                          &FlashAttention::Result::combiner) > 0)
    return false;
  int64_t bytes = 0;
  int64_t summed = 0;
  for (const Value* matrix : attention.column_matrices(operands)) {
    if (matrix->type.dims[2] > kMostHeldFeatures) return false;
    bytes += round_up(attention.columns, kFlashChunk) * held_pitch(matrix);
  }
  for (size_t i = 0; i < attention.results.size(); ++i)
    summed += attention.results[i].combiner ? 0 : round_up(operands[i]->type.dims[2], kFlashChunk);
  return attention.columns <= kMostHeldColumns && summed <= kMostHeldFeatures &&
         bytes <= machine.shared_bytes;
}

bool choose_flash_tiles(FlashAttention& attention, const Values& operands, const Machine& machine) {
  struct Shape {
    int64_t groups;
    int64_t columns;
    int64_t resident;
  };
  // The best first. Several blocks keep the tensor cores busy while one computes terms. A single
  // product of 16 bits leaves less time to copy the columns, so there more rows share them.
  std::vector<Shape> shapes = {{1, 64, 3}, {1, 64, 2}, {2, 128, 1}, {2, 64, 1},
                               {1, 32, 2}, {1, 64, 1}, {2, 32, 1},  {1, 32, 1}};
  const int64_t sources =
      std::ranges::count(attention.origins, OriginKind::kProduct, &FlashAttention::Origin::kind);
  if (sources == 1 && !has_tf32(attention, operands)) std::swap(shapes[1], shapes[2]);
  FlashAttention::Tiles& tiles = attention.tiles;
  for (const auto& [groups, columns, resident] : shapes) {
    tiles = {groups, columns, resident, machine.warp_groups};
    // Larger blocks would leave multiprocessors or warps idle.
    const int64_t blocks = attention.batch * ceil_div(attention.rows, groups * kGroupRows);
    if (groups > 1 && (attention.rows <= kGroupRows || 3 * blocks < 2 * machine.multiprocessors))
      continue;
    if (!fits(attention, operands, machine)) continue;
    int64_t head_bytes = 0;
    for (const Value* matrix : attention.column_matrices(operands))
      head_bytes += matrix->type.bytes() / attention.batch;
    tiles.heads_together =
        std::clamp<int64_t>(machine.cache_bytes / kCacheForHeads / head_bytes, 1, attention.batch);
    while (attention.batch % tiles.heads_together != 0) --tiles.heads_together;
    return true;
  }
  return false;
}

}  // namespace reprise::passes
