#pragma once

#include "ir/flash_attention.h"
#include "passes/patterns/attention/score_axes.h"
#include "passes/patterns/attention/softmax_terms.h"

// The masks, biases and row statistics of a `flash_attention` op with tiles.
namespace reprise::passes {

// A tensor with an axis for each of the score axes that it varies along, in the op's order.
struct ScoreTensor {
  Value* value = nullptr;
  Layout layout;
};

// By their arguments of the op's region.
using Tensors = std::map<size_t, ScoreTensor>;

class ScoreTensors {
 public:
  // `side` is that of the op's rows.
  ScoreTensors(Builder& builder, const ScoreAxes& axes, size_t side);

  // What a few cheap ops make of smaller tensors is made again, and never stored.
  ScoreTensor arrange(Value* value, const Layout& layout);
  // As [batch, rows, columns], where either of the last two is 1 if it does not vary there.
  Value* as_operand(const ScoreTensor& tensor);
  bool varies_along(const ScoreTensor& tensor, size_t side) const;

  // The operand of FlashAttention::Visits.
  Value* visits(const FlashAttention& attention, const std::vector<SoftmaxTerms::Mask>& masks,
                const Tensors& tensors);
  // Of the same shape: the cells with an element that is NaN, or not within these bounds.
  Value* cells_outside(const FlashAttention& attention, const ScoreTensor& tensor, double least,
                       double most);
  // The same for the rows of a matrix of that side.
  Value* cells_outside(const FlashAttention& attention, const Matrix& matrix, size_t side,
                       double bound);
  // The bits of two of these, which the kernel joins as it reads them.
  Value* join(OpKind kind, Value* a, Value* b);

 private:
  bool is_made_of_less(const Value* value, const Layout& layout, size_t axes, int& steps) const;
  Layout ordered(const Layout& a, const Layout& b = {}) const;
  Value* spread(const ScoreTensor& tensor, const Layout& layout);
  ScoreTensor map(OpKind kind, const std::vector<ScoreTensor>& operands, DType dtype,
                  Attributes attributes = {});
  ScoreTensor number(DType dtype, double value);
  ScoreTensor compare(const char* direction, const ScoreTensor& tensor, double value);
  Value* joined_along(Value* bits, int64_t axis, int64_t length, const Dims& further = {});
  Value* joined_by_cells(const FlashAttention& attention, const ScoreTensor& bits);
  Value* known_cells(const FlashAttention& attention, const ScoreTensor& bits);
  void add_conjuncts(const ScoreTensor& shown, std::vector<ScoreTensor>& conjuncts);
  Value* cells_of(const FlashAttention& attention, const ScoreTensor& hidden,
                  const ScoreTensor& changed);

  Builder& builder_;
  const ScoreAxes& axes_;
  size_t side_;
  Layout order_;
};

}  // namespace reprise::passes
