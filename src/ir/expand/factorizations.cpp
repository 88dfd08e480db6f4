#include <algorithm>

#include "ir/expand/linalg.h"
#include "ir/expand/routines.h"

// Each turn of these loops works on the whole matrix, and masks keep what is finished.
namespace reprise::expand {
namespace {

// What LAPACK picks pivots by.
Expr pivot_size(const Expr& a) {
  return is_complex(a.dtype()) ? abs(real(a)) + abs(imag(a)) : abs(a);
}

// `other` has an index for each matrix.
Expr exchange(const Expr& a, int64_t axis, const Expr& index, const Expr& other) {
  const Expr at = a.positions(axis);
  return where(at == index, take(a, axis, other), where(at == other, a.at(axis, index), a));
}

// Reflections work down columns, which in a tall matrix should lie along the innermost axis.
struct Orientation {
  explicit Orientation(const Expr& a)
      : rows(a.dim(1) > kLongestStridedColumn && a.dim(1) > a.dim(2) ? 2 : 1), columns(3 - rows) {}

  // To the stack that the loop carries, and back.
  Expr turned(const Expr& a) const { return rows == 1 ? a : a.swap_axes(1, 2); }

  // (1 - tau v v^H) a
  Expr reflect(const Expr& a, const Expr& v, const Expr& tau) const {
    return a - v * (tau * (conj(v) * a).sum(rows));
  }

  static constexpr int64_t kLongestStridedColumn = 512;
  // The axes of that stack.
  int64_t rows;
  int64_t columns;
};

}  // namespace

Expr cholesky(const Expr& a) {
  if (suits_a_block(Factorization::kCholesky, a))
    return where(a.positions(1) >= a.positions(2), in_a_block(Factorization::kCholesky, a)[0], 0);
  if (const auto done = by_library::cholesky(a)) return *done;
  const auto turn = [](const Expr& j, const Exprs& state) {
    const Expr& m = state[0];
    const Expr row = m.positions(1);
    const Expr column = m.positions(2);
    const Expr root = sqrt(real(m.at(2, j).at(1, j)));
    const Expr l = where(row == j, root.to(m.dtype()), divided(m.at(2, j), root));
    return Exprs{where(column == j, l, where(column > j, m - l * adjoint(l), m))};
  };
  const Expr l = for_loop(a.dim(1), {a}, turn, kLargestUnrolled)[0];
  return where(a.positions(1) >= a.positions(2), l, 0);
}

Expr solve_triangular(const Expr& a, const Expr& b, bool lower, bool unit_diagonal) {
  const int64_t n = a.dim(1);
  if (is_for_a_block(a) && b.dim(2) > 0) {
    // An upper triangle is a lower one with both axes reversed.
    const auto ordered = [&](const Expr& m, int64_t axis) { return lower ? m : m.reverse(axis); };
    const Expr triangle = unit_diagonal ? where(a.positions(1) == a.positions(2), 1, a) : a;
    const Expr system = ordered(concatenate({ordered(triangle, 2), b}, 2), 1);
    if (suits_a_block(Factorization::kSubstitution, system))
      return ordered(in_a_block(Factorization::kSubstitution, system)[0], 1);
  }
  if (const auto done = by_library::solve_triangular(a, b, lower, unit_diagonal)) return *done;
  const auto turn = [&](const Expr& i, const Exprs& state) {
    const Expr& x = state[0];
    const Expr j = lower ? i : static_cast<double>(n - 1) - i;
    const Expr row = x.positions(1);
    const Expr column = a.at(2, j);
    const Expr solved = unit_diagonal ? x.at(1, j) : x.at(1, j) / column.at(1, j);
    return Exprs{where(row == j, solved, where(lower ? row > j : row < j, x - column * solved, x))};
  };
  return for_loop(n, {b}, turn, kLargestUnrolled)[0];
}

Lu lu(const Expr& a) {
  if (suits_a_block(Factorization::kLu, a)) {
    const Exprs done = in_a_block(Factorization::kLu, a);
    return {done[0], done[1]};
  }
  if (const auto done = by_library::lu(a)) return *done;
  const int64_t steps = std::min(a.dim(1), a.dim(2));
  const auto turn = [](const Expr& j, const Exprs& state) {
    const Expr row = state[0].positions(1);
    const Expr column = state[0].positions(2);
    const Expr size = where(row >= j, pivot_size(state[0].at(2, j)), -1);
    const Expr largest = size.reduce(OpKind::kMaximum, 0, 1);
    // Against a NaN every row passes, and the first stays.
    const Expr chosen = first_where((row >= j) & ~(size < largest), 1);
    const Expr m = exchange(state[0], 1, j, chosen);
    const Expr pivot = m.at(2, j).at(1, j);
    const Expr l = m.at(2, j) / where(pivot == 0, 1, pivot);
    const Expr below = where(column == j, l, where(column > j, m - l * m.at(1, j), m));
    return Exprs{where(row > j, below, m), where(state[1].positions(2) == j, chosen, state[1])};
  };
  const Expr pivots = a.cursor().splat({DType::kI32, {a.dim(0), 1, steps}}, 0);
  const Exprs done = for_loop(steps, {a, pivots}, turn, kLargestUnrolled);
  return {done[0], done[1]};
}

// Each row follows the exchanges backwards to where it came from, and so needs no other row.
Expr pivots_to_permutation(const Expr& pivots, int64_t rows) {
  const int64_t steps = std::min(pivots.dim(2), rows);
  const auto turn = [&](const Expr& i, const Exprs& state) {
    const Expr j = static_cast<double>(steps - 1) - i;
    const Expr pivot = pivots.at(2, j);
    const Expr other = where((pivot >= 0) & (pivot < static_cast<double>(rows)), pivot, j);
    return Exprs{where(state[0] == j, other, where(state[0] == other, j, state[0]))};
  };
  const Expr in_order = pivots.cursor().iota({DType::kI32, {pivots.dim(0), 1, rows}}, 2);
  return for_loop(steps, {in_order}, turn, kLargestUnrolled)[0];
}

Qr qr(const Expr& a) {
  if (const auto done = by_library::qr(a)) return *done;
  const int64_t steps = std::min(a.dim(1), a.dim(2));
  const Orientation axes(a);
  const auto turn = [&](const Expr& j, const Exprs& state) {
    const Expr& m = state[0];
    const Expr row = m.positions(axes.rows);
    const Expr column = m.positions(axes.columns);
    // The reflection is worked out from the column at a size of about one. What is left of a column
    // may be subnormal, and a norm of so few digits would make it far from orthogonal.
    const Expr below = where(row >= j, m.at(axes.columns, j), 0);
    const Expr scale = power_of_two_near(below);
    const Expr x = divided(below, scale);
    const Expr alpha = x.at(axes.rows, j);
    const Expr has_rest = ((row > j) & (below != 0)).reduce(OpKind::kOr, 0, axes.rows);
    const Expr is_done = ~has_rest & (imag(alpha) == 0);
    const Expr norm = sqrt(squared_size(x).sum(axes.rows));
    const Expr real_beta = where(sign_bit(real(alpha)), norm, -norm);
    const Expr tau = where(is_done, 0, divided(real_beta.to(m.dtype()) - alpha, real_beta));
    const Expr v = where(row == j, 1, x / where(is_done, 1, alpha - real_beta.to(m.dtype())));
    const Expr beta = where(is_done, below.at(axes.rows, j), (real_beta * scale).to(m.dtype()));
    const Expr stored = where(row > j, v, where(row == j, beta, m));
    const Expr trailing = where((column > j) & (row >= j), axes.reflect(m, v, conj(tau)), m);
    return Exprs{where(column == j, stored, trailing),
                 where(state[1].positions(2) == j, tau, state[1])};
  };
  const Expr taus = a.cursor().splat({a.dtype(), {a.dim(0), 1, steps}}, 0);
  const Exprs done = for_loop(steps, {axes.turned(a), taus}, turn);
  return {axes.turned(done[0]), done[1]};
}

Expr householder_product(const Qr& qr, int64_t columns) {
  if (const auto done = by_library::householder_product(qr, columns)) return *done;
  const int64_t steps = qr.taus.dim(2);
  const Orientation axes(qr.factors);
  const Expr factors = axes.turned(qr.factors);
  const auto turn = [&](const Expr& i, const Exprs& state) {
    const Expr j = static_cast<double>(steps - 1) - i;
    const Expr row = factors.positions(axes.rows);
    const Expr v = where(row == j, 1, where(row > j, factors.at(axes.columns, j), 0));
    return Exprs{axes.reflect(state[0], v, qr.taus.at(2, j))};
  };
  const Expr start = axes.turned(identity(qr.factors, qr.factors.dim(1), columns));
  return axes.turned(for_loop(steps, {start}, turn)[0]);
}

// Elimination with partial pivoting, which gives the upper factor a second diagonal. A row of the
// band is its three coefficients from the pivot's column on, then its right-hand sides.
Expr solve_tridiagonal(const Expr& lower, const Expr& main, const Expr& upper, const Expr& b) {
  const int64_t n = b.dim(1);
  const int64_t sides = b.dim(2);
  if (n == 0) return b;
  const Expr band = concatenate({lower, main, upper.slice(1, 0, n - 1).pad_to(1, n), b}, 2);
  const auto shifted = [&](const Expr& row) {
    return concatenate({row.slice(2, 1, 2).pad_to(2, 3), row.slice(2, 3, sides)}, 2);
  };
  const auto eliminate = [&](const Expr& j, const Exprs& state) {
    const Expr& carried = state[1];
    const Expr next = band.at(1, j + 1);
    const Expr keeps = pivot_size(carried.slice(2, 0, 1)) >= pivot_size(next.slice(2, 0, 1));
    const Expr pivot = where(keeps, carried, next);
    const Expr other = where(keeps, next, carried);
    return Exprs{state[0].update(1, j, pivot),
                 shifted(other - other.slice(2, 0, 1) / pivot.slice(2, 0, 1) * pivot)};
  };
  const Exprs forward = for_loop(n - 1, {band.filled(0), shifted(band.slice(1, 0, 1))}, eliminate);
  const Expr rows = concatenate({forward[0].slice(1, 0, n - 1), forward[1]}, 1);
  const auto substitute = [&](const Expr& i, const Exprs& state) {
    const Expr j = static_cast<double>(n - 1) - i;
    const Expr row = rows.at(1, j);
    const Expr x =
        (row.slice(2, 3, sides) - row.slice(2, 1, 1) * state[1] - row.slice(2, 2, 1) * state[2]) /
        row.slice(2, 0, 1);
    return Exprs{state[0].update(1, j, x), x, state[1]};
  };
  const Expr none = b.slice(1, 0, 1).filled(0);
  return for_loop(n, {b.filled(0), none, none}, substitute)[0];
}

}  // namespace reprise::expand
