#pragma once

#include <optional>

#include "stages/contract/block_tile.h"

namespace reprise::stages {

// How the elements of rhs lie in memory, and so how they reach shared memory.
enum class RhsLayout : uint8_t {
  // Copied in runs of terms, or of columns, which are then transposed as they are read.
  kTermsLast,
  kColumnsLast,
  // These go through registers, and end up in runs of terms.
  kTapsLast,
  kOther,
};

RhsLayout rhs_layout(const Stage& stage, const PrivateValues& privates);
// That of the int8 elements which rhs is widened from, if they can be copied in runs.
std::optional<RhsLayout> byte_layout(const Stage& stage, const PrivateValues& privates);
// The one of these that the tile reads.
RhsLayout staged_layout(const BlockTile& tile);

// Starts to bring a block's part of rhs into shared memory.
void emit_staging(StageWriter& writer);

// An RpWords of what that function has left: the lane's part of a fragment's columns over a chunk.
// Bytes in runs of columns are left to be widened, and hold the next fragment too.
Expr staged_columns(const BlockTile& tile, RhsLayout layout, const Index& chunk,
                    const Index& fragment);

// In rows of so many fragments, where neighbouring rows permute theirs, so that those which are
// read together lie in different banks.
Index permuted_offset(CodeWriter& code, DType dtype, int64_t fragments, const Index& row,
                      const Index& fragment);

// Stores an RpWords in shared memory.
void put_run(CodeWriter& code, const Index& offset, const Expr& words);

// Brings a run to an offset in shared memory: by an asynchronous copy, or else through registers.
// It is zero unless `wanted`.
void stage_run(CodeWriter& code, Operand& operand, const Index& offset, const Cells& cells,
               const Expr& wanted = {});

// Keeps the constant apart, so that offsets which differ only in that share a name.
Expr offset_value(CodeWriter& code, const Index& offset);

// An RpWords of the run, loaded at once if it lies so.
Expr run_words(Operand& operand, const Cells& cells);

// A run's elements as an RpWords.
Expr packed_words(DType dtype, const Exprs& elements);

}  // namespace reprise::stages
