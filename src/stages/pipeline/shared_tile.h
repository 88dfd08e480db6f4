#pragma once

#include "stages/contract/operands.h"
#include "stages/contract/tiles.h"

namespace reprise::stages {

// A line of shared memory holds so many elements, and a step of a pipeline takes so many terms.
inline int64_t line_length(DType dtype) { return kSharedLineBytes / storage_bytes(dtype); }

// The part of an operand that a block wants, from the cell `first` on. The rest of a tile is zero.
struct TileWindow {
  Cell first;
  // How many rows or columns, and how many terms. If empty, as many as the operand has.
  Expr across;
  Expr terms;
};

// An operand's rows or columns over one step, in shared memory. Its lines are pieces of the
// operand's last axis, whichever that is: see kernel/prelude/pipelines.cuh.
struct SharedTile {
  DType dtype;
  int64_t extent;
  bool terms_last;
  Index offset;

  // Of the element that starts a run.
  Index place_of(CodeWriter& code, const Index& across, const Index& term) const;
  // Without the permutation, which tensor cores apply by themselves.
  Index corner_of(const Index& across, const Index& term) const;

  // All threads of the block start to copy it.
  void fill(StageWriter& writer, Operand& operand, const TileWindow& window) const;
};

}  // namespace reprise::stages
