#pragma once

#include <optional>
#include <vector>

#include "ir/module.h"

namespace reprise::inline ir {

// What a `flash_attention` op computes. Its one region is a function of scalars that gives a term
// for each result at each [batch, row, column]. A result combines its terms over the columns, so no
// tensor of that shape is ever stored.
struct FlashAttention {
  // The op's operand i belongs to result i.
  struct Result {
    // With one, that operand is the initial value of a reduction to [batch, rows]. Without, it is a
    // matrix [batch, columns, features] that the terms multiply, giving [batch, rows, features].
    std::optional<OpKind> combiner;
    // For each of `row_dims`. Features lie together.
    Dims strides;
  };

  // What an argument of the region is.
  struct Origin {
    enum class Kind : uint8_t {
      // Of two operands: [batch, rows, features] and [batch, columns, features].
      kProduct,
      // An operand of [batch, rows, columns]. In flash decoding it may have one row for all.
      kTensor,
      // An earlier result, for the same row.
      kReduction,
    };
    Kind kind;
    // The first such operand, or that result.
    size_t index;
  };

  // Flash decoding's keys or values, where their operand holds codes of 8 bits. An element is
  // (code - zero) * scale, in the type of the queries.
  struct Quantised {
    size_t codes;
    // Operands of [batch, 1, columns]: none, or the scales, or the zeros and the scales.
    std::vector<size_t> factors;
  };

  int64_t batch = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  // The axes that make up [batch, rows].
  Dims row_dims;
  std::vector<Result> results;
  std::vector<Origin> origins;

  // If not 0, the rows are few, and the columns are shared out among so many blocks of a cluster.
  // Each has so many warps, with so many steps of columns in shared memory or under way.
  int64_t split = 0;
  int64_t warps = 0;
  int64_t slots = 0;
  std::vector<Quantised> quantised;

  // The operands of flash decoding's two products that have the columns.
  size_t keys() const;
  size_t values() const;
  // The operands that have an element for each column, but no features.
  std::vector<size_t> tables() const;
};

// Both the features that a warp multiplies at once, and the columns that it takes in a step.
inline constexpr int64_t kFlashChunk = 32;
// What a thread's registers have room for, in each product and in all results together.
inline constexpr int64_t kMostFlashFeatures = 128;
// What cuDNN takes in a head.
inline constexpr int64_t kMostLibraryFeatures = 256;
// So many columns stay in shared memory for all rounds. More are read again in each.
inline constexpr int64_t kMostHeldColumns = 128;

// What flash decoding takes: the rows of a warp, and a head's features.
inline constexpr int64_t kMostDecodedRows = 16;
inline constexpr int64_t kMostDecodedFeatures = 256;

// The region's values that flash decoding keeps for each score, so that it reads the keys once:
// the last that follow from no reduction, where more than the first reductions need them. Tensors
// are in shared memory anyway.
ValueList kept_terms(const FlashAttention& attention, const Region& region);

Attributes to_attributes(const FlashAttention& attention);
FlashAttention flash_attention_of(const Op& op);

}  // namespace reprise::inline ir
