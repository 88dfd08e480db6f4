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
