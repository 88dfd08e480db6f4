#include "ir/flash_tiles.h"

#include <algorithm>

namespace reprise::inline ir {

FlashSizes::FlashSizes(const FlashAttention& attention, const Values& operands)
    : row_tiles(ceil_div(attention.rows, attention.tiles.groups * kGroupRows)),
      column_tiles(ceil_div(attention.columns, attention.tiles.columns)) {
  using enum FlashAttention::Origin::Kind;
  const int64_t columns = attention.tiles.columns;
  for (const Value* matrix : attention.column_matrices(operands)) {
    matrix_offsets[matrix] = slot_bytes;
    slot_bytes += panels_of(matrix) * columns * kLineBytes;
  }
  for (size_t i = 0; i < attention.results.size(); ++i) {
    const Value* matrix = operands[i];
    if (attention.results[i].combiner || !is_transposed(matrix) ||
        !transposed_offsets.emplace(matrix, slot_bytes).second) {
      continue;
    }
    slot_bytes += panels_of(matrix, columns) *
                  round_up(features_of_product(matrix), kStripFeatures) * kLineBytes;
  }
  for (const auto& [kind, index] : attention.origins) {
    if (kind != kTensor || operands[index]->type.dims[1] > 1) continue;
    const TensorType& type = operands[index]->type;
    if (type.dims[2] > 1 && table_offsets.emplace(operands[index], slot_bytes).second)
      slot_bytes += columns * storage_bytes(type.dtype);
  }
  // Tensor cores permute runs by their address within eight lines.
  slot_bytes = round_up(slot_bytes, 8 * kLineBytes);
  const int64_t rows = attention.tiles.groups * kGroupRows;
  int64_t shown_bytes = 0;
  for (size_t i = 0; attention.tiles.parts > 1 && i < attention.results.size(); ++i) {
    if (!attention.results[i].combiner) shown_bytes += rows * features_of_product(operands[i]) * 4;
  }
  list_offset = std::max(attention.tiles.slots * slot_bytes, shown_bytes);
  for (const auto& [kind, index] : attention.origins) {
    if (kind == kProduct && own_offsets.emplace(operands[index], list_offset).second)
      list_offset += panels_of(operands[index]) * rows * kLineBytes;
  }
  totals_offset = list_offset + round_up(4 * (column_tiles + 2), 16);
  const bool has_predicates =
      std::ranges::any_of(attention.results, [](auto& one) { return one.kept.has_value(); });
  const int64_t totals = std::ssize(attention.results) * (has_predicates ? 2 : 1);
  // Each of a row's four threads has 8 bytes.
  bytes = totals_offset + (attention.tiles.parts > 1 ? totals * rows * 4 * 8 : 0);
}

}  // namespace reprise::inline ir
