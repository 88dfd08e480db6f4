#pragma once

#include "ir/flash_tiles.h"
#include "stages/pipeline/tile_ring.h"

namespace reprise::stages {

// The tiles of columns that a block of flash attention takes, one in each step. The blocks of a
// cluster have the same list, and take its entries in turn.
class TileVisits {
 public:
  struct Tile {
    Index number;
    // Whether a mask or the end of the columns cuts through it. Empty if that is always so.
    Expr is_cut;
  };

  // Lists them, those that the masks hide last.
  TileVisits(StageWriter& writer, const FlashAttention& attention, const FlashSizes& sizes,
             const Index& batch, const Index& row_tile, Index part);

  // Has `take` run so many steps, over the tiles that are not hidden. If there is an `is_dark`, and
  // it then holds for any thread, `take` runs again over the others. The blocks of a cluster must
  // agree on that.
  void take_all(const std::function<void(const Expr& steps, const Expr& are_hidden)>& take,
                const std::function<Expr()>& is_dark);
  Tile at(const Index& step);

 private:
  Expr word(const Expr& place) const;

  StageWriter& writer_;
  CodeWriter& code_;
  const FlashAttention& attention_;
  const FlashSizes& sizes_;
  Index part_;
  // Where the present steps start in the list.
  Expr first_;
};

}  // namespace reprise::stages
