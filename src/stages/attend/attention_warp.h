#pragma once

#include <functional>
#include <map>

#include "ir/flash_attention.h"
#include "stages/contract/staging.h"

namespace reprise::stages {

// The shape with which an Operand reads a tensor of three axes.
Contraction as_lhs(const Value* tensor);

// What a warp of a `flash_attention` op does with a step of 32 columns. A thread has the terms of
// one or two rows and of 8 neighbouring columns. That is both how one product leaves them and how
// the next wants them, once shared memory has the columns shuffled.
class AttentionWarp {
 protected:
  static constexpr int64_t kRun = 8;

  explicit AttentionWarp(StageWriter& writer);

  static int64_t features_of(const Value* matrix) { return matrix->type.dims[2]; }
  static int64_t chunks_of(const Value* matrix) {
    return ceil_div(features_of(matrix), kFlashChunk);
  }

  Index run_in(int64_t chunks, int64_t chunk) const;
  // A load need not have arrived until `settle_own_rows`. With `for_bytes`, they are paired as
  // widened bytes are.
  void load_own_rows(const Value* matrix, int64_t chunks);
  void settle_own_rows(const Value* matrix, bool for_bytes = false);
  void start_totals(size_t result);
  std::vector<Place> own_columns(const Index& first);

  // Each gives an argument's values, row by row. The first is given the lane's 8 features of a
  // chunk, of the column whose place in shared memory is 8 * fragment + group. The second is for
  // all arguments that are no products.
  Exprs products(size_t argument,
                 const std::function<Expr(int64_t fragment, int64_t chunk)>& words_of);
  Exprs given_values(size_t argument, const std::vector<Place>& columns);
  // Those of a product come as f32, since one instruction rounds and packs two.
  Expr term_of(size_t result);

  void reduce(size_t result, const Exprs& terms, const std::vector<Place>& columns);
  // An RpWords of each row's terms. A second of each follows, for wide terms with what
  // the first has lost, and for TF32 with the last four columns.
  Exprs packed_rows(size_t result, DType dtype, Exprs terms, const std::vector<Place>& columns);
  // `words_of` gives the lane's 8 columns of its group's feature in a fragment.
  void multiply_terms(size_t result, DType dtype, const Exprs& terms,
                      const std::vector<Place>& columns,
                      const std::function<Expr(int64_t fragment)>& words_of);
  Expr combine(size_t result, const Expr& a, const Expr& b);
  // Combines what the four lanes of a row have.
  Expr across_quarters(size_t result, const Expr& own);

  Expr rounded(DType dtype, const Expr& sums, int64_t i);
  Index offset_of(size_t result, const Place& row) const;
  void store(size_t result, const Indices& offsets, const Exprs& values);

  StageWriter& writer_;
  CodeWriter& code_;
  const Op& op_;
  const FlashAttention attention_;
  Index batch_;
  // Lane 4 * group + quarter.
  Index group_;
  Index quarter_;
  std::vector<Place> rows_;
  // Of each result: a reduction's rows, or a product's fragments.
  std::vector<Exprs> totals_;

 private:
  void multiply(DType dtype, const Expr& sums, std::span<const Expr> rows, const Expr& column);
  Expr where(const Place& column, const char* type, const Expr& term, const Expr& otherwise);

  // For each chunk, the words of each row.
  std::map<const Value*, Exprs> own_rows_;
};

// For an op with tiles, and for one whose columns are split.
void emit_tiled_attention(StageWriter& writer);
void emit_flash_decoding(StageWriter& writer);

}  // namespace reprise::stages
