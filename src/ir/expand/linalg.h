#pragma once

#include <optional>

#include "ir/expand/expr.h"
#include "ir/factorization.h"

// Factorizations of stacks of matrices, [batch, rows, columns], of f32, f64 or complex numbers. A
// vector is [batch, 1, length]. The conventions are LAPACK's, but indices count from zero.
namespace reprise::expand {

// Up to this size an expanded Cholesky, LU or triangular solve has no loop, so it fuses with its
// neighbours.
inline constexpr int64_t kLargestUnrolled = 32;

// factorizations.cpp

// Reads the lower triangle, and gives zeros above it. From the first pivot that is not positive,
// the diagonal is not positive either.
Expr cholesky(const Expr& a);
// x with a x = b. Reads only the one triangle.
Expr solve_triangular(const Expr& a, const Expr& b, bool lower, bool unit_diagonal);

struct Lu {
  Expr factors;
  Expr pivots;
};
Lu lu(const Expr& a);
Expr pivots_to_permutation(const Expr& pivots, int64_t rows);

// R, with Householder vectors below it.
struct Qr {
  Expr factors;
  Expr taus;
};
Qr qr(const Expr& a);
// The first columns of Q.
Expr householder_product(const Qr& qr, int64_t columns);

// The diagonals are [batch, rows, 1]; the first of `lower` and the last of `upper` are not read.
Expr solve_tridiagonal(const Expr& lower, const Expr& main, const Expr& upper, const Expr& b);

// jacobi.cpp

// Values ascend. Reads the lower triangle.
struct Eigh {
  Expr vectors;
  Expr values;
};
Eigh eigh(const Expr& a);

// a = u diag(values) v^H. Values descend.
struct Svd {
  Expr u;
  Expr values;
  Expr v;
};
// Without `has_vectors`, only the values are of use.
Svd svd(const Expr& a, bool full_matrices, bool has_vectors);

// spectra.cpp

// The values of eigh() and of svd() alone. Nothing if a block cannot take such matrices.
std::optional<Expr> eigenvalues(const Expr& a);
std::optional<Expr> singular_values(const Expr& a);

// matrices.cpp

// Whether the matrices are real, and too large for the registers of one thread.
bool is_for_a_block(const Expr& a);
// Whether a block can factorize such matrices, and would be quicker than an expansion.
bool suits_a_block(Factorization factorization, const Expr& a);
Exprs in_a_block(Factorization factorization, const Expr& a, bool in_place = false);

Expr adjoint(const Expr& a);
Expr identity(const Expr& like, int64_t rows, int64_t columns);
// As a vector: the main one, or one that lies so far above it.
Expr diagonal(const Expr& a, int64_t above = 0);
Expr squared_size(const Expr& a);
// Without overflow or underflow: a real divisor for elements that may be complex.
Expr divided(const Expr& a, const Expr& divisor);
// For each matrix, a normal power of two near its largest element, so that dividing by it is exact.
// Infinite if an element is not finite.
Expr power_of_two_near(const Expr& a);
// The same, but NaN if an element is not finite.
Expr scale_of(const Expr& a);
// The rows (axis 1) or columns (axis 2) that a vector of indices names.
Expr take(const Expr& a, int64_t axis, const Expr& indices);
// The first position along the axis at which `found` holds, or the axis's size.
Expr first_where(const Expr& found, int64_t axis);

}  // namespace reprise::expand
