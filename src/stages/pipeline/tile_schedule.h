#pragma once

#include "stages/pipeline/pipeline_tiles.h"
#include "stages/stage_writer.h"

namespace reprise::stages {

// A tile of a pipelined dot's result, and the terms of its sums.
struct ResultTile {
  // Or its group.
  Index batch;
  Index first_row;
  Index first_column;
  Index first_term;
  // Along a ragged axis, how much of the group is left from the first row or term on. Else empty.
  Expr rows;
  Expr terms;
  Expr steps;
};

// Numbers the tiles of a pipelined dot. No tile has rows of two groups.
class TileSchedule {
 public:
  // The block reads the sizes of the groups, if there are any.
  TileSchedule(StageWriter& writer, const PipelinedDot& dot, const PipelineSizes& sizes);

  const Expr& tiles() const { return tiles_; }
  // Moves on to the tile of this number.
  void seek(const Expr& number);
  // It stays valid after the next move.
  ResultTile current();

 private:
  void place_groups();
  Expr start_of(const Expr& group, const char* field) const;

  StageWriter& writer_;
  CodeWriter& code_;
  const PipelinedDot& dot_;
  const PipelineSizes& sizes_;
  Expr starts_;
  Expr row_tiles_;
  Expr tiles_;
  // Variables.
  Expr batch_;
  Expr row_tile_;
  Expr column_tile_;
};

}  // namespace reprise::stages
