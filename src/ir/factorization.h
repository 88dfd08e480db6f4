#pragma once

#include <vector>

#include "ir/module.h"

namespace reprise::inline ir {

// What a `factorize` op does to each matrix of a stack [batch, rows, columns] of f32 or f64. One
// block does it, in shared memory. Unless noted, the first result is what the matrix has become.
enum class Factorization : uint8_t {
  // The factor is in the lower triangle, and the rest is as it was.
  kCholesky,
  // The second result has the pivots, [batch, 1, steps], counted from zero.
  kLu,
  // Jacobi's rotations on an even number of columns, until the matrix is diagonal or the columns
  // are orthogonal. The matrix is scaled to about one. The second result is their product.
  kTwoSidedJacobi,
  kOneSidedJacobi,
  // The first columns hold a lower triangle. The others are right-hand sides, and the result has
  // their solutions alone.
  kSubstitution,
  // Reflections of a symmetric matrix, or of a tall one, that is scaled to about one. Only the
  // diagonal and the one above it are of use. With `in_place`, the block works in the result.
  kTridiagonal,
  kBidiagonal,
  // From those two diagonals, [batch, 2, n], the values in ascending order, [batch, 1, n].
  kEigenvalues,
  kSingularValues,
};

inline bool is_bisection(Factorization factorization) {
  return factorization == Factorization::kEigenvalues ||
         factorization == Factorization::kSingularValues;
}

inline bool is_jacobi(Factorization factorization) {
  return factorization == Factorization::kTwoSidedJacobi ||
         factorization == Factorization::kOneSidedJacobi;
}

inline bool is_by_reflections(Factorization factorization) {
  return factorization == Factorization::kTridiagonal ||
         factorization == Factorization::kBidiagonal;
}

inline Factorization factorization_of(const Op& op) {
  return static_cast<Factorization>(op.attributes.integer("factorization"));
}

std::vector<TensorType> result_types(Factorization factorization, const TensorType& stack);
// Of the matrices that a block works on: the operand, and the results but the first.
std::vector<TensorType> working_types(Factorization factorization, const TensorType& stack);

// With an odd distance between rows, a column lies in as many banks of shared memory as a row does.
inline int64_t shared_pitch(int64_t columns) { return columns | 1; }

// At most what the block needs beside its matrices, and with them.
int64_t work_bytes(Factorization factorization, const TensorType& stack);
int64_t shared_bytes(Factorization factorization, const TensorType& stack);

}  // namespace reprise::inline ir
