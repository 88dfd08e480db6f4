#pragma once

#include "ir/module.h"

namespace reprise::inline ir {

// One tile of a generated product holds so many rows, and so reads each element of rhs once.
inline constexpr int64_t kFewRows = 64;

// What a `contraction` op computes: product[batch, m, n] = lhs[batch, m, k] x rhs[batch, k, n], of
// bf16, f16 or TF32, summed in f32. A transposed operand has its last two axes exchanged.
struct Contraction {
  DType dtype = DType::kF32;
  int64_t batch = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  bool lhs_transposed = false;
  bool rhs_transposed = false;
  // If not 0, the operands have so many terms, and a batch of `batch / parts()`. Each product here
  // is of one part of such a sum, and the last part is padded with zeros.
  int64_t whole_k = 0;

  // With a window it is a convolution: lhs is [images, image..., channels], m counts the output's
  // pixels, and k is [window..., channels].
  Dims window;
  Dims image;
  Dims output;
  Dims strides;
  Dims dilations;
  Dims padding_low;

  // The result is the product, or if `swapped` its transpose, reshaped to `product_dims` and then
  // transposed by `order`.
  bool swapped = false;
  Dims product_dims;
  Dims order;

  int64_t operand_k() const { return whole_k > 0 ? whole_k : k; }
  int64_t parts() const { return whole_k > 0 ? ceil_div(whole_k, k) : 1; }
  int64_t taps() const { return product(window); }
  int64_t channels() const { return k / taps(); }
  // Whether element [batch, m, n] of the product is that of the result.
  bool keeps_order() const;
};

void add_attributes(const Contraction& contraction, Attributes& attributes);
Contraction contraction_of(const Op& op);

// Whether a contraction reads through the op 16 bytes at a time, by choosing an address: a view, or
// a concatenation or a padding with zeros that cuts no such run. So is a gather or a dynamic slice
// of whole rows that a pass has marked as `addressed`.
bool is_addressable(const Op& op);

}  // namespace reprise::inline ir
