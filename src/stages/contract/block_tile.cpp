#include "stages/contract/block_tile.h"

namespace reprise::stages {

BlockTile::BlockTile(StageWriter& writer)
    : writer(writer),
      contraction(contraction_of(*writer.stage.contraction)),
      tiles(writer.tiling.tiles),
      sizes(contraction, tiles) {
  writer.begin(product(sizes.grid), sizes.threads, tiles.split);
  const Indices block = delinearize(writer.tile(), sizes.grid);
  batch = block[0];
  first_row = block[1] * sizes.rows;
  first_column = block[2] * sizes.columns;
  rank = block[3];
  const Indices thread =
      delinearize(writer.thread(), {tiles.warps_k, tiles.warps_n, tiles.warps_m, 8, 4});
  warp_k = thread[0];
  warp_fragment = thread[1] * tiles.fragments_n;
  thread_row = thread[2] * (kFragmentRows * tiles.fragments_m) + thread[3];
  quarter = thread[4];
}

Cell BlockTile::lhs_cell(const Index& own_row, const Index& own_term) const {
  return {batch, first_row + own_row, rhs_cell(0, own_term).term};
}

Cell BlockTile::rhs_cell(const Index& own_column, const Index& own_term) const {
  return {batch, first_column + own_column,
          rank * (sizes.block_chunks * chunk_length(contraction.dtype)) + own_term};
}

}  // namespace reprise::stages
