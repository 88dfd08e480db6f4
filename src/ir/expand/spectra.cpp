#include "ir/expand/linalg.h"

// Without vectors, a reduction to two diagonals and a bisection take a tenth of Jacobi's work.
namespace reprise::expand {
namespace {

// A warp keeps four rows in its registers.
constexpr int64_t kMostRowBytes = 2048;
// A matrix that outgrows shared memory is reduced in the L2 cache, where each row is a long wait.
// A library's many blocks then win on a tall one.
constexpr int64_t kMostRowsForEachColumn = 2;
// They also find the eigenvalues of one matrix sooner, by estimate, if it has more elements.
constexpr int64_t kMostElementsOfOneMatrix = 100'000;
// The same for singular values, where a loop of kernels takes the block's place.
constexpr int64_t kLeastElementsForALoop = 60'000;

// As RpReflection in kernel/prelude/spectra.cuh.
struct Reflection {
  Expr image;
  Expr scale;
};

Reflection reflection_of(const Expr& head, const Expr& squared_rest) {
  const Expr is_needed = squared_rest > (head.dtype() == DType::kF32 ? 1e-30 : 1e-290);
  const Expr norm = sqrt(head * head + squared_rest);
  return {where(is_needed, where(head < 0, norm, -norm), head),
          where(is_needed, 1 / sqrt(norm * (norm + abs(head))), 0)};
}

// The steps of rp_bidiagonalize() there, as a loop that can be spread over the GPU.
Expr bidiagonal_by_a_loop(const Expr& a) {
  // The rows below row k, each times its element in column k, added up.
  const auto product_below = [](const Expr& m, const Expr& k) {
    return (where(m.positions(1) > k, m.at(2, k), 0) * m).sum(1);
  };
  const auto turn = [&](const Expr& k, const Exprs& state) {
    const Expr &m = state[0], &sums = state[1];
    const Expr column = m.positions(2);
    const Expr top = m.at(1, k);
    const Reflection left = reflection_of(top.at(2, k), sums.at(2, k));
    const Expr head = left.scale * (top.at(2, k) - left.image);
    const Expr projection = where(column > k, left.scale * sums + head * top, 0);
    const Expr row = where(column > k, top - head * projection, 0);

    const Expr next = where(column == k + 1, row, 0).sum(2);
    const Reflection right = reflection_of(next, where(column > k + 1, row * row, 0).sum(2));
    const Expr v = right.scale * where(column == k + 1, next - right.image, row);
    const Expr rest = where(m.positions(1) > k, m - m.at(2, k) * (left.scale * projection), 0);
    const Expr reflected = rest - (rest * v).sum(2) * v;
    return Exprs{reflected, product_below(reflected, k + 1),
                 where(column == k, concatenate({left.image, right.image}, 1), state[2])};
  };
  const Expr zero = a.cursor().splat({DType::kI32, {}}, 0);
  const Expr diagonals = a.cursor().splat({a.dtype(), {a.dim(0), 2, a.dim(2)}}, 0);
  return for_loop(a.dim(2), {a, product_below(a, zero), diagonals}, turn)[2];
}

std::optional<Expr> values_by(Factorization reduction, Factorization bisection, const Expr& a) {
  const int64_t n = a.dim(2);
  const int64_t room = a.cursor().offer.block_bytes;
  const bool in_place = shared_bytes(reduction, a.type()) > room;
  if (!is_for_a_block(a) || n * storage_bytes(a.dtype()) > kMostRowBytes ||
      work_bytes(reduction, a.type()) > room ||
      (in_place && a.dim(1) > kMostRowsForEachColumn * n)) {
    return std::nullopt;
  }
  const Expr scale = scale_of(a);
  if (reduction == Factorization::kBidiagonal && a.dim(1) * n > a.dim(0) * kLeastElementsForALoop)
    return in_a_block(bisection, bidiagonal_by_a_loop(divided(a, scale)))[0] * scale;
  const Expr reduced = in_a_block(reduction, divided(a, scale), in_place)[0];
  const Expr diagonals = concatenate({diagonal(reduced), diagonal(reduced, 1).pad_to(2, n)}, 1);
  return in_a_block(bisection, diagonals)[0] * scale;
}

}  // namespace

std::optional<Expr> eigenvalues(const Expr& a) {
  // The library takes a batch one matrix at a time, and a block for each takes them all at once.
  if (a.dim(1) * a.dim(2) > a.dim(0) * kMostElementsOfOneMatrix) return std::nullopt;
  return values_by(Factorization::kTridiagonal, Factorization::kEigenvalues,
                   where(a.positions(1) >= a.positions(2), a, adjoint(a)));
}

std::optional<Expr> singular_values(const Expr& a) {
  const std::optional<Expr> values =
      values_by(Factorization::kBidiagonal, Factorization::kSingularValues,
                a.dim(1) < a.dim(2) ? adjoint(a) : a);
  return values ? std::optional(values->reverse(2)) : std::nullopt;
}

}  // namespace reprise::expand
