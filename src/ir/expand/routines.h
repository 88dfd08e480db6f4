#pragma once

#include <optional>

#include "ir/expand/linalg.h"

// The functions of linalg.h, and FFTs, as calls of a library. Each gives nothing if the cursor's
// offer declines.
namespace reprise::expand::by_library {

// Not divided by the length.
std::optional<Expr> fft(RoutineKind kind, const Dims& lengths, const Expr& signal);

std::optional<Expr> cholesky(const Expr& a);
std::optional<Expr> solve_triangular(const Expr& a, const Expr& b, bool lower, bool unit_diagonal);
std::optional<Lu> lu(const Expr& a);
std::optional<Qr> qr(const Expr& a);
std::optional<Expr> householder_product(const Qr& qr, int64_t columns);
std::optional<Eigh> eigh(const Expr& a);
// For at least as many rows as columns.
std::optional<Svd> svd(const Expr& a, bool full_matrices, bool has_vectors);

}  // namespace reprise::expand::by_library
