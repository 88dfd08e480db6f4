#pragma once

#include <functional>
#include <map>

#include "ir/flash_attention.h"
#include "stages/contract/staging.h"

namespace reprise::stages {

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
  static Contraction as_lhs(const Value* matrix);

  void load_own_rows(const Value* matrix);
  void start_totals(size_t result);
  std::vector<Place> own_columns(const Index& first);

  // Each gives an argument's values, row by row. The first is told where a run of a row of the
  // matrix lies in shared memory, and the second is for all arguments that are no products.
  Exprs products(size_t argument,
                 const std::function<Expr(const Index& row, const Index& run)>& run_at);
  Exprs given_values(size_t argument, const std::vector<Place>& columns);
  // Those of a product come as f32, since one instruction rounds and packs two.
  Expr term_of(size_t result);

  void reduce(size_t result, const Exprs& terms, const std::vector<Place>& columns);
  // `run_at` points into the lane's row of the matrix.
  void multiply_terms(size_t result, Exprs terms, const std::vector<Place>& columns,
                      const std::function<Expr(int64_t run)>& run_at);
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
  Index run_in(const Value* matrix, int64_t chunk) const;
  void multiply(const Value* matrix, const Expr& sums, std::span<const Expr> rows,
                const Expr& column);
  Expr where(const Place& column, const char* type, const Expr& term, const Expr& otherwise);

  // For each chunk, the words of each row.
  std::map<const Value*, Exprs> own_rows_;
};

// For an op whose columns are split.
void emit_flash_decoding(StageWriter& writer);

}  // namespace reprise::stages
