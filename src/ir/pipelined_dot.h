#pragma once

#include "ir/contraction.h"

namespace reprise::inline ir {

// What a `pipelined_dot` op computes: a large product of matrices, with the sizes and layouts of a
// contraction. If it is ragged, a third operand has the sizes of `batch` groups, which divide that
// axis in order, as far as it reaches. A ragged axis is never an operand's last.
struct PipelinedDot : Contraction {
  enum class Ragged : uint8_t {
    kNothing,
    // [m, k] x [batch, k, n] -> [m, n]. Rows after the last group are zero.
    kRows,
    // [k, m] x [k, n] -> [batch, m, n]
    kTerms,
  };

  Ragged ragged = Ragged::kNothing;
  // If not 0, the second operand holds codes of so many bits, two in a byte if they have 4. A
  // weight is (code - zero) * scale. The last operands are its zeros and scales, as far as it has
  // them, broadcast to the shape of the weights.
  int64_t bits = 0;
  DType code = DType::kI8;

  bool is_quantised() const { return bits > 0; }
  size_t first_factor() const { return ragged == Ragged::kNothing ? 2 : 3; }
  int64_t ragged_length() const { return ragged == Ragged::kRows ? m : k; }
  int64_t lhs_elements() const;
  int64_t rhs_elements() const;
  int64_t result_batch() const { return ragged == Ragged::kRows ? 1 : batch; }
  int64_t products() const { return (ragged == Ragged::kNothing ? batch : 1) * m * n * k; }

  // Whether none is empty, and a kernel can count its groups and tiles.
  bool has_sizes_in_range() const;
  // Split-K: into how many parts each sum should fall, where the tiles are too few for the card.
  int64_t parts_to_fill(int multiprocessors) const;

  Attributes attributes(Attributes others = {}) const;
  static PipelinedDot of(const Op& op);
};

}  // namespace reprise::inline ir
