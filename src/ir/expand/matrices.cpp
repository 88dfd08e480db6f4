#include <algorithm>
#include <cmath>

#include "ir/expand/linalg.h"

namespace reprise::expand {

bool is_for_a_block(const Expr& a) {
  constexpr int64_t kFewestSteps = 9;
  return !is_complex(a.dtype()) && a.dim(0) > 0 && std::min(a.dim(1), a.dim(2)) >= kFewestSteps;
}

bool suits_a_block(Factorization factorization, const Expr& a) {
  // A lane keeps every 32nd element of a row.
  constexpr int64_t kMostColumns = 256;
  return is_for_a_block(a) && a.dim(2) <= kMostColumns &&
         shared_bytes(factorization, a.type()) <= a.cursor().offer.block_bytes;
}

Exprs in_a_block(Factorization factorization, const Expr& a, bool in_place) {
  Attributes attributes{{"factorization", static_cast<int64_t>(factorization)}};
  if (in_place) attributes.set("in_place", int64_t{1});
  return a.cursor().wrap(a.builder().add(OpKind::kFactorize, {a.value()},
                                         result_types(factorization, a.type()), attributes));
}

Expr adjoint(const Expr& a) { return conj(a.swap_axes(1, 2)); }

Expr identity(const Expr& like, int64_t rows, int64_t columns) {
  const TensorType grid{DType::kI32, {like.dim(0), rows, columns}};
  return (like.cursor().iota(grid, 1) == like.cursor().iota(grid, 2)).to(like.dtype());
}

Expr diagonal(const Expr& a, int64_t above) {
  const int64_t batch = a.dim(0);
  const int64_t length = std::min(a.dim(1), a.dim(2) - above);
  const int64_t step = a.dim(2) + 1;
  const Expr flat = a.reshape({batch, 1, a.dim(1) * a.dim(2)});
  const Dims limits = {batch, 1, std::min(above + length * step, flat.dim(2))};
  return {a.cursor(),
          a.builder().add_one(OpKind::kSlice, {flat.value()}, {a.dtype(), {batch, 1, length}},
                              {{"start_indices", Dims{0, 0, above}},
                               {"limit_indices", limits},
                               {"strides", Dims{1, 1, step}}})};
}

Expr squared_size(const Expr& a) {
  return is_complex(a.dtype()) ? real(a) * real(a) + imag(a) * imag(a) : a * a;
}

Expr divided(const Expr& a, const Expr& divisor) {
  if (!is_complex(a.dtype())) return a / divisor;
  return apply(OpKind::kComplex, {real(a) / divisor, imag(a) / divisor});
}

Expr power_of_two_near(const Expr& a) {
  const Expr largest = max(abs(real(a)), abs(imag(a)))
                           .reshape({a.dim(0), 1, a.dim(1) * a.dim(2)})
                           .reduce(OpKind::kMaximum, 0, 2);
  const FloatFormat format = float_format(largest.dtype());
  const double digits = format.mantissa_bits;
  const Expr bits = largest.bitcast(*unsigned_dtype(bit_width(largest.dtype())));
  const Expr power = (bits >> digits << digits).bitcast(largest.dtype());
  return where(largest == 0, 1, max(power, std::ldexp(1, 1 - format.bias)));
}

Expr scale_of(const Expr& a) {
  const Expr scale = power_of_two_near(a);
  return scale + 0 * scale;
}

Expr take(const Expr& a, int64_t axis, const Expr& indices) {
  return {a.cursor(), a.builder().take_in_rows(a.value(), axis, indices.drop_axis(1).value())};
}

Expr first_where(const Expr& found, int64_t axis) {
  const auto size = static_cast<double>(found.dim(axis));
  return where(found, found.positions(axis), size).reduce(OpKind::kMinimum, size, axis);
}

}  // namespace reprise::expand
