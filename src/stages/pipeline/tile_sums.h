#pragma once

#include "stages/pipeline/shared_tile.h"

namespace reprise::stages {

// The running sums of a block's tile, in registers. Warps take its strips of 16 rows in turn, and
// its columns in one piece each.
class TileSums {
 public:
  // Declares them, as zeros.
  TileSums(StageWriter& writer, const Tiles& tiles);

  // Adds the products of one step. Warp groups only start that.
  void multiply(const SharedTile& lhs, const SharedTile& rhs);
  // From here on they may be read.
  void await();

  // A thread has two neighbouring sums in each of these rows, for each fragment of its warp.
  int64_t own_rows() const { return 2 * tiles_.fragments_m; }
  Index row(int64_t own_row) const;
  Exprs pair(int64_t own_row, int64_t fragment) const;
  const Index& warp_column() const { return warp_n_; }

 private:
  Index first_row(const Index& warp, int64_t strip) const;
  Index first_column() const { return warp_n_ * (tiles_.fragments_n * kFragmentColumns); }
  void pin();
  void multiply_by_groups(const SharedTile& lhs, const SharedTile& rhs);
  void multiply_by_warps(const SharedTile& lhs, const SharedTile& rhs);
  Expr gather(const SharedTile& tile, const Index& across, int64_t term, bool is_lhs);

  CodeWriter& code_;
  const Tiles tiles_;
  Index lane_;
  Index warp_m_;
  Index warp_n_;
  // Of four warps, along the rows.
  Index group_;
  Exprs strips_;
};

}  // namespace reprise::stages
