#pragma once

#include <map>

#include "ir/flash_attention.h"
#include "ir/warp_sums.h"

namespace reprise::inline ir {

// The features of a product that one instruction gives, and the rows of four warps.
inline constexpr int64_t kStripFeatures = 64;
inline constexpr int64_t kGroupRows = 64;

// A block's shared memory, where a `flash_attention` op has tiles: a ring whose slots have the
// columns of a step, the block's own rows, and the list of the tiles that it visits. A matrix lies
// in panels, each with a line for each index of its middle axis.
struct FlashSizes {
  FlashSizes(const FlashAttention& attention, const Values& operands);

  // For so many of the matrix's last axis.
  static int64_t panels_of(const Value* matrix, int64_t length) {
    return ceil_div(length * storage_bytes(matrix->type.dtype), kLineBytes);
  }
  static int64_t panels_of(const Value* matrix) { return panels_of(matrix, matrix->type.dims[2]); }

  int64_t row_tiles;
  int64_t column_tiles;
  // Within a slot: the matrices, those that are transposed, and the tensors that are the same for
  // all rows.
  std::map<const Value*, int64_t> matrix_offsets;
  std::map<const Value*, int64_t> transposed_offsets;
  std::map<const Value*, int64_t> table_offsets;
  int64_t slot_bytes = 0;
  std::map<const Value*, int64_t> own_offsets;
  // It has a word for each tile, then how many are not hidden, and whether to visit the others.
  int64_t list_offset;
  // Where the blocks of a cluster show each other their totals: a reduction for each result,
  // and then a predicate for each. Their products lie over the ring.
  int64_t totals_offset;
  int64_t bytes;
};

}  // namespace reprise::inline ir
