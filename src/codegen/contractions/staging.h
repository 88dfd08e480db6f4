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

// The function that brings a block's part of rhs into shared memory, in blocks of a chunk's terms
// by a fragment's columns. It has the parameters of the stage's, and must run before it.
StageCode emit_staging(const Stage& stage, const PrivateValues& privates, const Tiling& tiling);

// A run's elements as an RpWords.
std::string packed_words(DType dtype, const Lanes& lanes);

}  // namespace reprise
