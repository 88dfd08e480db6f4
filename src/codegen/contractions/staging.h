#pragma once

#include "codegen/contractions/operands.h"
#include "codegen/contractions/tiles.h"

namespace reprise {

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

// The function that brings a block's part of rhs into shared memory. It has the parameters of the
// stage's, and must run before it.
StageCode emit_staging(const Stage& stage, const PrivateValues& privates, const Tiling& tiling);

// An RpWords of what that function has left: the lane's part of a fragment's columns over a chunk.
std::string staged_columns(StageWriter& writer, RhsLayout layout, const Index& chunk,
                           const Index& fragment);

// A run's elements as an RpWords.
std::string packed_words(DType dtype, const Lanes& lanes);

}  // namespace reprise
