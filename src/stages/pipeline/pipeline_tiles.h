#pragma once

#include <map>

#include "ir/pipelined_dot.h"
#include "machine/machine.h"
#include "stages/stage.h"

namespace reprise::stages {

// The sizes that follow from tiling a pipelined dot. Shared memory holds the ring, the tiles that
// quantised weights are unpacked into, and the starts of the groups.
struct PipelineSizes {
  PipelineSizes(const PipelinedDot& dot, DType result, const Tiles& tiles);

  int64_t threads;
  int64_t rows;
  int64_t columns;
  // Over all batches. Ragged rows may need fewer.
  int64_t row_tiles;
  int64_t column_tiles;
  int64_t most_steps;

  int64_t slot_bytes;
  // See TileRing.
  int64_t ahead;
  int64_t unpacked_tiles;
  int64_t starts_offset;
  // The results leave through what the next tile does not fill ahead, in so many passes.
  int64_t passes;
  int64_t shared_bytes;
};

// The work on each result, once it is summed.
struct PipelineEpilogue {
  DType result;
  int64_t cost = 0;
  // In device memory.
  double bytes = 0;
};

// All tilings that fit, by their estimates in microseconds.
std::multimap<double, Tiles> rank_pipeline_tiles(const PipelinedDot& dot,
                                                 const PipelineEpilogue& epilogue,
                                                 const Machine& machine);

// One that fits any card, with the oldest instructions and no overlap to speak of.
Tiles plain_pipeline_tiles();

}  // namespace reprise::stages
