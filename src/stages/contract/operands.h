#pragma once

#include <optional>

#include "ir/contraction.h"
#include "stages/stage_writer.h"

namespace reprise::stages {

// An element of lhs or of rhs. Its row or column and its term may lie outside: then it is zero.
struct Cell {
  Index batch;
  Index row_or_column;
  // In the order in which the kernel sums, which for a convolution is not that of k.
  Index term;
};
using Cells = std::vector<Cell>;

// 16 aligned bytes, or zeros unless `valid`.
struct RunAddress {
  Expr pointer;
  Expr valid;
};

// Reads one operand of a stage's contraction.
class Operand {
 public:
  enum class Side : uint8_t { kLhs, kRhs };

  Operand(StageWriter& writer, const Contraction& contraction, Side side);
  // Or of a product that is not the stage's own.
  Operand(StageWriter& writer, const Contraction& contraction, Side side, const Value* value);

  DType dtype() const { return contraction_.dtype; }

  // Nothing unless the cells are such a run of an input.
  std::optional<RunAddress> address(const Cells& cells);
  // Through whatever computes them, without branches of its own.
  Exprs values(const Cells& cells);

  // Only then can asynchronous copies read it.
  bool is_in_device_memory() const;

 private:
  // With `readable`, a place that is not valid still lies within the tensor.
  Place confine(const Index& position, int64_t count, bool readable);
  Place locate(const Cell& cell, bool readable);
  std::optional<RunAddress> address_in(const Value* value, const Indices& offsets);
  std::optional<RunAddress> address_in_piece(const Op& op, const Value* piece, const Dims& starts,
                                             const Indices& offsets);

  StageWriter& writer_;
  CodeWriter& code_;
  const Contraction& contraction_;
  Side side_;
  const Value* value_;
};

// Whether a window's taps take turns chunk by chunk, so that a block which has part of the sum
// reads few channels of a pixel many times.
bool interleaves_taps(const Contraction& contraction);

// A run's cells, from this one on.
Cells along_terms(const Cell& first, DType dtype);
Cells along_columns(const Cell& first, DType dtype);

}  // namespace reprise::stages
