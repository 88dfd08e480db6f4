#pragma once

#include "ir/flash_decoding.h"
#include "stages/contract/codes.h"
#include "stages/contract/warp_ring.h"

// How a warp of flash decoding reads what it has of each column, through shared memory.
namespace reprise::stages {

// Masks, biases and scales, for all of the warp's steps.
class ColumnTables {
 public:
  // It is that one of so many warps, which take the steps of a head in turn.
  ColumnTables(StageWriter& writer, const DecodingSizes& sizes, const WarpRing& ring, Index batch,
               Index warp, int64_t warps);

  // They are there with the ring's first step.
  void fill();
  // `column` is one of the step's 32. Past the last column, the element is zero.
  Expr at(size_t operand, const Index& row, const Index& step, const Index& column);

 private:
  Index place_of(size_t operand, const Index& row, const Index& step, const Index& column) const;

  StageWriter& writer_;
  const Op& op_;
  const DecodingSizes& sizes_;
  const WarpRing& ring_;
  Index batch_;
  Index warp_;
  int64_t warps_;
};

// The keys or the values.
class CacheReader {
 public:
  CacheReader(StageWriter& writer, size_t operand, ColumnTables& tables, WarpRing& ring);

  // Of an element, once it is widened.
  DType dtype() const { return dequantiser_.dtype; }
  bool has_bytes() const { return storage_bytes(dequantiser_.code) == 1; }
  // Of 32 features, with the padding.
  int64_t chunks() const { return runs_ / (has_bytes() ? 2 : 4); }

  void copy(const Index& slot, const Index& batch, const Index& first_column);
  // The words that AttentionWarp's two products want. `run` counts 8 features.
  Expr features(const Index& step, int64_t fragment, const Index& run);
  Expr columns(const Index& slot, const Index& step, int64_t fragment);
  // The feature that has this place in a fragment of the second product.
  Index feature_of(int64_t fragment, const Index& place) const;

 private:
  Expr widened(const Expr& word, const Index& step, const Index& low, const Index& high);

  StageWriter& writer_;
  CodeWriter& code_;
  const Value* matrix_;
  ColumnTables& tables_;
  WarpRing& ring_;
  // Of 16 bytes, in a column.
  int64_t runs_;
  std::vector<size_t> factors_;
  Dequantiser dequantiser_;
};

}  // namespace reprise::stages
