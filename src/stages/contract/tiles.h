#pragma once

#include <string>
#include <vector>

#include "ir/contraction.h"
#include "kernel/stage_code.h"
#include "machine/target.h"
#include "stages/stage.h"

namespace reprise::stages {

inline constexpr int64_t kFragmentRows = 16;
inline constexpr int64_t kFragmentColumns = 8;
// What a lane loads at once.
inline constexpr int64_t kRunBytes = 16;
// The bytes of rhs that one fragment multiplies over one chunk.
inline constexpr int64_t kStagedBlockBytes = 32 * kRunBytes;
// The most blocks of a cluster that share a sum.
inline constexpr int64_t kMostSplit = 8;

inline constexpr int64_t kRunsOfALine = kSharedLineBytes / kRunBytes;
inline int64_t run_length(DType dtype) { return kRunBytes / storage_bytes(dtype); }
// The terms of a sum that a warp multiplies at once.
inline int64_t chunk_length(DType dtype) { return 4 * run_length(dtype); }

// The sizes that follow from tiling a contraction.
struct TileSizes {
  TileSizes(const Contraction& contraction, const Tiles& tiles);

  int64_t threads;
  int64_t rows;
  int64_t columns;
  // Batches, tiles of rows, tiles of columns, and the blocks that share a tile's sum.
  Dims grid;
  // The chunks of a warp, and how many of them it has in flight.
  int64_t steps;
  int64_t ring;
  int64_t block_chunks;
  // A block adds up `sources` partial sums for its `owned_rows`, whose rows are `pitch` apart.
  int64_t sources;
  int64_t owned_rows;
  int64_t pitch;
  // Within shared memory, where the block's part of rhs starts at 0.
  int64_t lhs_offset;
  int64_t sums_offset;
  int64_t shared_bytes;
};

// What the choice of tiles depends on, beside the contraction.
struct TileSetting {
  Machine machine;
  // Whether the taps of a window are neighbours in rhs.
  bool rhs_has_taps_last = false;
  int64_t epilogue_cost = 0;
  // Whether rhs is int8 in memory, which the stage only widens.
  bool rhs_has_bytes = false;
};

struct RankedTiles {
  Tiles tiles;
  TileTerms terms;
  double microseconds;
};

// All that fit, the fastest by estimate first.
std::vector<RankedTiles> rank_tiles(const Contraction& contraction, const TileSetting& setting);
// The same for tiles of all columns and the whole sum, which may take all shared memory.
std::vector<RankedTiles> rank_wide_tiles(const Contraction& contraction,
                                         const TileSetting& setting);

// "32x64 by 2x1x4 warps in 2 blocks"
std::string name_of(const Tiles& tiles);

}  // namespace reprise::stages
