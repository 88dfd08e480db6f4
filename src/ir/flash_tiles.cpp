#include "ir/flash_tiles.h"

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
  list_offset = kSlots * slot_bytes;
  for (const auto& [kind, index] : attention.origins) {
    if (kind == kProduct && own_offsets.emplace(operands[index], list_offset).second)
      list_offset += panels_of(operands[index]) * attention.tiles.groups * kGroupRows * kLineBytes;
  }
  bytes = list_offset + (attention.visits ? 4 * (column_tiles + 2) : 0);
}

}  // namespace reprise::inline ir
