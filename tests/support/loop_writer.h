#pragma once

#include "support/op_writer.h"

namespace reprise {

// Writes loops, and the ops that JAX puts in them.
class LoopWriter : public OpWriter {
 public:
  using OpWriter::OpWriter;
  using Turn = std::function<Tensors(const Tensor& counter, const Tensors& state)>;
  using Test = std::function<Tensor(const Tensors& state)>;

  Tensor integers(const Dims& dims) { return whole_numbers({DType::kI32, dims}); }
  Tensor zeros(const Dims& dims) { return splat({DType::kI32, dims}, 0); }

  // Counts from 0 to turns - 1, or back.
  Tensors repeat(int64_t turns, const Tensors& initial, const Turn& turn, bool backwards = false);
  Tensors loop_while(const Test& test, const Tensors& initial, const Body& body);
  // As `vmap` writes it: `test` gives a flag for each lane, and lanes are every carry's first axis.
  Tensors loop_while_any(const Test& test, const Tensors& initial, const Body& body);
  // As Equinox writes it: the flags are a carry, and the turns are limited. The results end
  // with the number of turns.
  Tensors loop_while_masked(const Test& test, const Tensors& initial, const Body& body,
                            int64_t most_turns);
  Tensor any_of(const Tensor& flags);
  // The flags have the first of the others' axes.
  Tensor where(const Tensor& flags, const Tensor& then, const Tensor& otherwise);
  Tensors choose(const Tensor& index, const std::vector<std::function<Tensors()>>& branches);

  // sequence[index], and sequence.at[index].set(value) as an update or as a scatter.
  Tensor entry(const Tensor& sequence, const Tensor& index);
  Tensor with_entry(const Tensor& sequence, const Tensor& index, const Tensor& value);
  Tensor scatter_entry(const Tensor& sequence, const Tensor& index, const Tensor& value,
                       const std::string& combine = "");

  Tensor rows(const Tensor& x, int64_t axis, int64_t first, int64_t count, int64_t stride = 1);
  Tensor pad(const Tensor& x, int64_t axis, int64_t low, int64_t high, int64_t fill = 0);
  // result[i] = x[i + distance] along the axis, and `fill` beyond the ends.
  Tensor shift(const Tensor& x, int64_t axis, int64_t distance, int64_t fill = 0);
  // The same with the other end's elements.
  Tensor roll(const Tensor& x, int64_t axis, int64_t distance);
  Tensor dot(const Tensor& a, int64_t a_axis, const Tensor& b, int64_t b_axis);
  Tensor scan(const std::string& combine, const Tensor& x, const Tensor& initial, int64_t axis,
              bool backwards = false);

  // Stably, by the first. The others move along.
  Tensors sort(const Tensors& operands, int64_t axis);

  // Both pick from each row of a matrix by that row's own indices.
  Tensor take_along_rows(const Tensor& x, const Tensor& indices);
  Tensor add_along_rows(const Tensor& x, const Tensor& indices, const Tensor& updates);
  // The index vectors of x[rows, columns], for `gather` and `scatter`.
  Tensor pairs(const Tensor& rows, const Tensor& columns);

  // A constant vector.
  Tensor table(const Dims& entries);
  // The rows of a matrix at these places, and a matrix with those rows combined into it.
  Tensor take_rows(const Tensor& x, const Tensor& places);
  Tensor put_rows(const Tensor& x, const Tensor& places, const Tensor& rows,
                  const std::string& combine);
  // The largest of each row, and their places.
  Tensors top_k(const Tensor& x, int64_t count);
  // Each row with a filter of odd length, keeping its own.
  Tensor convolve_rows(const Tensor& x, const Tensor& filter);
  // If the condition holds, the function kReport is called with a scalar of i32.
  void report_if(const Tensor& condition, const Tensor& value);

  static constexpr const char* kReport = "report";
};

}  // namespace reprise
