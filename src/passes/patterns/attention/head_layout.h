#pragma once

#include <utility>

#include "base/attention_call.h"
#include "index/op_maps.h"
#include "passes/patterns/attention/plain_attention.h"

namespace reprise::passes {

struct Located {
  Value* value = nullptr;
  Index offset;

  bool operator==(const Located&) const = default;
};

// One way to read the score axes as a library's batch, heads and positions.
class HeadLayout {
 public:
  // The last `head_axes` of the scores' batch count as heads.
  HeadLayout(const ScoreAxes& axes, const PlainAttention& attention, size_t head_axes);
  // Batch, heads and positions.
  Dims sizes(size_t side) const;
  // Where an element is in the matrix, and then in each value that that is a view of.
  std::vector<Located> trace(const Matrix& matrix, size_t side);
  // The earliest value in which a library can read the matrix.
  std::optional<std::pair<Value*, HeadsView>> find_view(const Matrix& matrix, size_t side);
  // Of what copy() makes.
  HeadsView dense_view(const Matrix& matrix, size_t side) const;
  Value* copy(Builder& builder, const Matrix& matrix, size_t side) const;
  // A call's result, as the product has it.
  Value* as_product(Builder& builder, Value* result, const Sink& sink, bool heads_first) const;
  // The reverse of that, in the type of the result.
  Value* as_result(Builder& builder, Value* product, const Sink& sink, bool heads_first,
                   const TensorType& type) const;

 private:
  // The dims that a result splits into, and their order in the product.
  std::pair<Dims, Dims> towards_product(const Sink& sink, bool heads_first) const;
  Indices coordinates(const Matrix& matrix, size_t side);

  ScoreAxes axes_;
  size_t side_;
  std::array<Parts, 2> parts_;
  IndexPool pool_;
};

}  // namespace reprise::passes
