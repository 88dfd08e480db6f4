#pragma once

#include <algorithm>
#include <map>

#include "ir/flash_attention.h"
#include "ir/warp_sums.h"

namespace reprise::inline ir {

// A block's shared memory, where a `flash_attention` op has a split. In order, it holds the warps'
// rings, the inbox of the product, a mailbox and the parts of each reduction, the kept
// terms, and the tables.
struct DecodingSizes {
  DecodingSizes(const FlashAttention& attention, const Values& operands, int64_t kept_terms);

  // Of a key or a value in a ring, with the padding that makes it whole chunks.
  static int64_t row_bytes(const Value* matrix) {
    return round_up(matrix->type.dims[2] * storage_bytes(matrix->type.dtype), 2 * kFlashChunk);
  }

  // Of a warp, over the keys. It takes as many over the values.
  int64_t steps;
  int64_t slot_bytes;
  int64_t warp_bytes;
  int64_t inbox_offset;
  int64_t mailboxes_offset;
  // The words for a row of a reduction: one for each warp of the block, then one for each block.
  int64_t parts;
  int64_t parts_offset;
  int64_t kept_offset;
  // By operand. Each is [warps, rows, steps, 32], with a vector between rows to stagger their
  // banks.
  std::map<size_t, int64_t> table_offsets;
  int64_t bytes;

  int64_t table_pitch(const Value* table) const {
    const int64_t size = storage_bytes(table->type.dtype);
    return steps * kFlashChunk + 16 / size;
  }
};

}  // namespace reprise::inline ir
