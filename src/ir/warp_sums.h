#pragma once

#include "base/tensor_type.h"

namespace reprise::inline ir {

// Of a cache, and of all banks of shared memory.
inline constexpr int64_t kLineBytes = 128;
// With padding up to a vector.
inline constexpr int64_t kMailboxBytes = 16;

// The sizes of sums that each warp of a block, or of a cluster, has a part of.
struct WarpSumSizes {
  int64_t rows = 1;
  int64_t columns = 8;
  // Each has an equal share of the warps.
  int64_t matrices = 1;
  int64_t split = 1;

  // Keeps neighbouring rows in different banks.
  int64_t pitch() const { return columns + 4; }
  int64_t bytes_of_a_warp() const { return rows * pitch() * 4; }
  // The sums that one block of the cluster finishes, in whole vectors.
  int64_t owned() const { return round_up(ceil_div(rows * columns, split), 4); }
  // Where it receives the other blocks' parts of those, behind their mailbox.
  int64_t inbox_bytes() const {
    return split > 1 ? kMailboxBytes + matrices * split * owned() * 4 : 0;
  }
};

}  // namespace reprise::inline ir
