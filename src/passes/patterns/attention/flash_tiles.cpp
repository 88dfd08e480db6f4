#include "passes/patterns/attention/flash_tiles.h"

#include <algorithm>
#include <array>

#include "ir/flash_tiles.h"
#include "machine/cost_model.h"

namespace reprise::passes {
namespace {

using OriginKind = FlashAttention::Origin::Kind;

constexpr int64_t kRegistersOfAMultiprocessor = 64 << 10;
constexpr int64_t kMostRegisters = 255;
// For addresses, a row's values and the terms that are being computed.
constexpr int64_t kSpareRegisters = 32;
// The heads that run together take so small a share of the L2 cache.
constexpr int64_t kCacheForHeads = 3;
constexpr int64_t kLeastColumnsOfAPart = 256;
// NVRTC takes about a second for each.
constexpr size_t kEnoughTilings = 3;

struct Shape {
  int64_t groups;
  int64_t columns;
  int64_t resident;
  int64_t slots = 2;
};
// The best first, as measured on sm_90. Several blocks keep the tensor cores busy while one
// computes terms, and so do two staggered groups, if less well. Wide tiles load the least for each
// product.
// clang-format off
constexpr auto kShapes = std::to_array<Shape>({
    {1, 64, 4}, {1, 64, 3}, {1, 128, 3}, {1, 128, 2}, {2, 64, 2}, {2, 128, 1, 3}, {2, 128, 1},
    {1, 64, 2}, {2, 32, 2}, {2, 64, 1, 3}, {2, 64, 1}, {1, 32, 2}, {2, 32, 1, 3}, {1, 64, 1},
    {2, 32, 1}, {1, 32, 1}});
// clang-format on

// Of a thread, for the scores of a step and the sums of its rows.
int64_t registers_of(const FlashAttention& attention, const Values& operands) {
  const int64_t scores = attention.tiles.columns / 2;
  int64_t registers = kSpareRegisters;
  for (const auto& origin : attention.origins)
    registers += origin.kind == OriginKind::kProduct ? scores : 0;
  for (size_t i = 0; i < attention.results.size(); ++i) {
    if (attention.results[i].combiner) continue;
    registers += round_up(features_of_product(operands[i]), kStripFeatures) / 2;
    const bool is_wide = attention.results[i].has_wide_terms || is_transposed(operands[i]);
    // Terms mostly take the place of the scores, but not if they are in use during the next ones.
    if (attention.tiles.slots > 2) registers += scores / 4;
    if (is_wide) registers += attention.tiles.slots > 2 ? scores / 2 : scores / 4;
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
  return registers_of(attention, operands) <=
             std::min(kRegistersOfAMultiprocessor / threads, kMostRegisters) &&
         tiles.resident * (sizes.bytes + kReservedSharedBytes) <=
             machine.shared_bytes + kReservedSharedBytes;
}

// As many as leave each enough columns to outweigh their exchange, and all run at once.
int64_t most_parts(const FlashAttention& attention, const Machine& machine) {
  const FlashAttention::Tiles& tiles = attention.tiles;
  const int64_t clusters = attention.batch * ceil_div(attention.rows, tiles.groups * kGroupRows);
  int64_t parts = machine.cluster_blocks;
  while (parts > 1 && (attention.columns < parts * kLeastColumnsOfAPart ||
                       clusters > tiles.resident * CostModel(machine).resident_clusters(parts))) {
    parts /= 2;
  }
  return parts;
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

std::vector<FlashAttention::Tiles> rank_flash_tiles(FlashAttention attention,
                                                    const Values& operands,
                                                    const Machine& machine) {
  std::vector<FlashAttention::Tiles> ranked;
  FlashAttention::Tiles& tiles = attention.tiles;
  for (const Shape& shape : kShapes) {
    if (shape.slots > 2 && !machine.warp_groups) continue;
    // Larger blocks would leave multiprocessors or warps idle.
    const int64_t blocks = attention.batch * ceil_div(attention.rows, shape.groups * kGroupRows);
    if (shape.groups > 1 &&
        (attention.rows <= kGroupRows || 3 * blocks < 2 * machine.multiprocessors))
      continue;
    const auto is_alike = [&](const FlashAttention::Tiles& one) {
      return one.groups == shape.groups && one.columns == shape.columns && one.slots == shape.slots;
    };
    if (std::ranges::any_of(ranked, is_alike)) continue;
    tiles.groups = shape.groups;
    tiles.columns = shape.columns;
    tiles.resident = shape.resident;
    tiles.slots = shape.slots;
    const int64_t most = most_parts(attention, machine);
    for (tiles.parts = most; tiles.parts > 0 && 2 * tiles.parts >= most; tiles.parts /= 2) {
      if (fits(attention, operands, machine)) ranked.push_back(tiles);
    }
    if (ranked.size() >= kEnoughTilings) break;
  }
  return ranked;
}

bool choose_flash_tiles(FlashAttention& attention, const Values& operands, const Machine& machine) {
  int64_t head_bytes = 0;
  for (const Value* matrix : attention.column_matrices(operands))
    head_bytes += matrix->type.bytes() / attention.batch;
  FlashAttention::Tiles& tiles = attention.tiles;
  tiles.by_groups = machine.warp_groups;
  tiles.heads_together =
      std::clamp<int64_t>(machine.cache_bytes / kCacheForHeads / head_bytes, 1, attention.batch);
  while (attention.batch % tiles.heads_together != 0) --tiles.heads_together;
  const std::vector<FlashAttention::Tiles> ranked = rank_flash_tiles(attention, operands, machine);
  if (!ranked.empty()) tiles = ranked[0];
  return !ranked.empty();
}

}  // namespace reprise::passes
