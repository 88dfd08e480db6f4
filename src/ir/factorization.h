#pragma once

#include <vector>

#include "ir/module.h"

namespace reprise::inline ir {

// What a `factorize` op does to each matrix of a stack [batch, rows, columns] of f32 or f64. One
// block does it, in shared memory. The first result is what the matrix has become.
enum class Factorization : uint8_t {
  // The factor is in the lower triangle, and the rest is as it was.
  kCholesky,
  // The second result has the pivots, [batch, 1, steps], counted from zero.
  kLu,
  // Jacobi's rotations on an even number of columns, until the matrix is diagonal or the columns
  // are orthogonal. The matrix is scaled to about one. The second result is their product.
  kTwoSidedJacobi,
  kOneSidedJacobi,
};

inline Factorization factorization_of(const Op& op) {
  return static_cast<Factorization>(op.attributes.integer("factorization"));
}

std::vector<TensorType> result_types(Factorization factorization, const TensorType& stack);

// With an odd distance between rows, a column lies in as many banks of shared memory as a row does.
inline int64_t shared_pitch(int64_t columns) { return columns | 1; }

// At most what the block needs.
int64_t shared_bytes(Factorization factorization, const TensorType& stack);

}  // namespace reprise::inline ir
