#pragma once

#include "ir/flash_tiles.h"
#include "stages/stage_writer.h"

namespace reprise::stages {

// What the blocks of a cluster have found for the same rows of flash attention. A thread shows its
// registers in shared memory, and after a barrier of the cluster reads those of the same thread in
// each block, always in the same order.
class ClusterTotals {
 public:
  ClusterTotals(StageWriter& writer, const FlashAttention& attention, const FlashSizes& sizes)
      : writer_(writer), parts_(attention.tiles.parts), sizes_(sizes) {}

  // One number for each of a result's two rows.
  void show(size_t result, DType dtype, const Exprs& rows);
  Expr join(size_t result, int half, DType dtype,
            const std::function<Expr(const Expr&, const Expr&)>& combine);

  // An RpSums, among those of all products. They lie over the ring.
  void show_fragment(int64_t number, const Expr& sums);
  Expr add_up_fragment(const Index& number);

 private:
  Expr total_at(const Expr& shared, size_t result, int half);
  Expr fragment_offset(const Index& number);

  StageWriter& writer_;
  int64_t parts_;
  const FlashSizes& sizes_;
};

}  // namespace reprise::stages
