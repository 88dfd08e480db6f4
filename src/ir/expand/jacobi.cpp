#include <algorithm>
#include <cmath>

#include "ir/expand/linalg.h"
#include "ir/expand/routines.h"

// Jacobi's method in Brent and Luk's parallel order: a round rotates each column of the left half
// against its partner in the right half, then moves the columns on, so that in a sweep all meet and
// return to their places.
namespace reprise::expand {
namespace {

// It converges quadratically, in about ten.
constexpr int kMostSweeps = 60;

double epsilon(const Expr& a) {
  return std::ldexp(1, -float_format(real_dtype(a.dtype())).mantissa_bits);
}

// Vectors with an element for each pair.
struct Rotation {
  Expr sine;
  // sine / (1 + cosine), which updates by small corrections and so loses less than a cosine would.
  Expr half_tangent;
  // What moves from the left diagonal element to the right one.
  Expr shift;
  Expr is_needed;
};

// Makes the Hermitian [[left, coupling], [., right]] diagonal. The matrix is scaled to about one.
Rotation rotation_for(const Expr& left, const Expr& right, const Expr& coupling, double tolerance) {
  const Expr size = abs(coupling);
  const Expr is_needed = (size > tolerance * sqrt(abs(left)) * sqrt(abs(right))) &
                         (size > std::pow(epsilon(coupling), 4));
  const Expr zeta = (right - left) / (2 * size);
  const Expr steep = abs(zeta);
  const Expr slope =
      where(steep > 1 / epsilon(coupling), 0.5 / steep, 1 / (steep + sqrt(1 + steep * steep)));
  const Expr tangent = where(is_needed, where(zeta < 0, -slope, slope), 0);
  const Expr secant = sqrt(1 + tangent * tangent);
  const Expr phase = where(is_needed, divided(coupling, size), 0);
  const DType dtype = coupling.dtype();
  return {phase * (tangent / secant).to(dtype), phase * (tangent / (1 + secant)).to(dtype),
          tangent * size, is_needed};
}

Expr rotate_columns(const Expr& a, const Rotation& rotation) {
  const int64_t half = a.dim(2) / 2;
  const Expr left = a.slice(2, 0, half);
  const Expr right = a.slice(2, half, half);
  return concatenate({left - conj(rotation.sine) * (right + rotation.half_tangent * left),
                      right + rotation.sine * (left - conj(rotation.half_tangent) * right)},
                     2);
}

// All but the first go round: along the left half, and back along the right one.
Expr move_on(const Expr& a, int64_t axis) {
  const int64_t half = a.dim(axis) / 2;
  if (half == 1) return a;
  return concatenate({a.slice(axis, 0, 1), a.slice(axis, half, 1), a.slice(axis, 1, half - 2),
                      a.slice(axis, half + 1, half - 1), a.slice(axis, half - 1, 1)},
                     axis);
}

struct Round {
  Expr matrix;
  Rotation rotation;
};

// Sweeps until none rotates anything. Returns the matrix and the product of the rotations.
Exprs iterate(Factorization kind, const Expr& a, const std::function<Round(const Expr&)>& round) {
  if (suits_a_block(kind, a)) return in_a_block(kind, a);
  Cursor& cursor = a.cursor();
  const int64_t n = a.dim(2);
  const auto turn = [&](const Expr& /*i*/, const Exprs& state) {
    const auto [matrix, rotation] = round(state[0]);
    return Exprs{matrix, move_on(rotate_columns(state[1], rotation), 2),
                 state[2] | rotation.is_needed};
  };
  const auto sweep = [&](const Exprs& state) {
    const Expr none = cursor.splat({DType::kBool, {a.dim(0), 1, n / 2}}, 0);
    Exprs next = for_loop(n - 1, {state[0], state[1], none}, turn);
    next[2] = next[2].reshape({none.type().elements()}).reduce(OpKind::kOr, 0, 0).reshape({});
    next.push_back(state[3] + 1);
    return next;
  };
  return while_loop(
      {a, identity(a, n, n), cursor.splat({DType::kBool, {}}, 1),
       cursor.splat({DType::kI32, {}}, 0)},
      [](const Exprs& state) { return state[2] & (state[3] < kMostSweeps); }, sweep);
}

// The sorted vector, and where each of its elements was.
Exprs sorted(const Expr& values, const char* direction) {
  const Values operands = {values.value(), values.builder().iota({DType::kI32, values.dims()}, 2)};
  std::vector<Region> regions(1);
  Region& order = regions[0];
  for (size_t i = 0; i < 4; ++i) order.add_argument({operands[i / 2]->type.dtype, {}});
  order.results = {
      Builder(order).compare(direction, order.arguments[0].get(), order.arguments[1].get(), true)};
  return values.cursor().wrap(values.builder().add(
      OpKind::kSort, operands, types_of(operands),
      {{"dimension", int64_t{2}}, {"is_stable", int64_t{1}}}, std::move(regions)));
}

Round two_sided_round(const Expr& a) {
  const int64_t half = a.dim(1) / 2;
  const Expr main = real(diagonal(a));
  const Expr left = main.slice(2, 0, half);
  const Expr right = main.slice(2, half, half);
  const Expr coupling = diagonal(a.slice(1, 0, half).slice(2, half, half));
  const Rotation rotation = rotation_for(left, right, coupling, epsilon(a) / 2);
  const Expr rotated = adjoint(rotate_columns(adjoint(rotate_columns(a, rotation)), rotation));
  // Each pair's own block is known more exactly than the rotation computes it.
  const Expr distance = abs(a.positions(1) - a.positions(2));
  const Expr new_main = concatenate({left - rotation.shift, right + rotation.shift}, 2);
  const Expr exact = where(distance == 0, new_main.to(a.dtype()),
                           where(distance == static_cast<double>(half), 0, rotated));
  return {move_on(move_on(exact, 1), 2), rotation};
}

Round one_sided_round(const Expr& a) {
  const int64_t half = a.dim(2) / 2;
  const Expr left = a.slice(2, 0, half);
  const Expr right = a.slice(2, half, half);
  const Rotation rotation =
      rotation_for(squared_size(left).sum(1), squared_size(right).sum(1),
                   (conj(left) * right).sum(1), epsilon(a) * std::sqrt(a.dim(1)));
  return {move_on(rotate_columns(a, rotation), 2), rotation};
}

}  // namespace

Eigh eigh(const Expr& a) {
  constexpr auto kKind = Factorization::kTwoSidedJacobi;
  const int64_t n = a.dim(1);
  const int64_t even = round_up(n, 2);
  if (!suits_a_block(kKind, a.pad_to(1, even).pad_to(2, even))) {
    if (const auto done = by_library::eigh(a)) return *done;
  }
  if (a.type().elements() == 0) return {a, real(diagonal(a))};
  const Expr whole = where(a.positions(1) >= a.positions(2), a, adjoint(a));
  const Expr scale = scale_of(whole);
  // A row and a column of zeros are never rotated.
  const Exprs done =
      iterate(kKind, divided(whole, scale).pad_to(1, even).pad_to(2, even), two_sided_round);
  const Exprs order = sorted(real(diagonal(done[0])).slice(2, 0, n), "LT");
  return {take(done[1].slice(1, 0, n), 2, order[1]), order[0] * scale};
}

Svd svd(const Expr& a, bool full_matrices, bool has_vectors) {
  const int64_t m = a.dim(1);
  const int64_t n = a.dim(2);
  if (m < n) {
    const Svd turned = svd(adjoint(a), full_matrices, has_vectors);
    return {turned.v, turned.values, turned.u};
  }
  constexpr auto kKind = Factorization::kOneSidedJacobi;
  if (!suits_a_block(kKind, a.pad_to(2, round_up(n, 2)))) {
    if (const auto done = by_library::svd(a, full_matrices, has_vectors)) return *done;
  }
  const int64_t columns = full_matrices ? m : n;
  if (a.type().elements() == 0) {
    return {identity(a, m, columns), real(diagonal(a)), identity(a, n, n)};
  }
  const Expr scale = scale_of(a);
  const Exprs done = iterate(kKind, divided(a, scale).pad_to(2, round_up(n, 2)), one_sided_round);
  const Exprs order = sorted(sqrt(squared_size(done[0].slice(2, 0, n)).sum(1)), "GT");
  // The columns are orthogonal now, but those of a zero singular value have no direction. Their QR
  // factorization supplies one, and the rest of a full basis.
  const Qr basis = qr(take(done[0], 2, order[1]));
  const Expr flips = (real(diagonal(basis.factors)) < 0).pad_to(2, columns);
  const Expr q = householder_product(basis, columns);
  return {where(flips, -q, q), order[0] * scale, take(done[1].slice(1, 0, n), 2, order[1])};
}

}  // namespace reprise::expand
