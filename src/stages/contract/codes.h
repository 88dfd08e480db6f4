#pragma once

#include <array>

#include "stages/stage_writer.h"

namespace reprise::stages {

// How quantised elements become the pairs of 16 bits that tensor cores take.
struct Dequantiser {
  // The bits of a zero or a scale, for each element of a pair.
  using Factor = std::array<Expr, 2>;

  DType code;
  DType dtype;
  // That of the zeros and scales: `dtype` or f32.
  DType factors;
  // See NibbleOrder.
  int64_t bias = 0;

  // From the codes in the low bits of each half of a word.
  Expr widened(const Expr& word) const;
  // (pair - zero) * scale, where `parts` is empty, or the scale, or the zero and the scale. A
  // factor of 16 bits is one word with both.
  Expr scaled(const Expr& pair, const std::vector<Factor>& parts) const;
};

}  // namespace reprise::stages
