#include <algorithm>
#include <limits>
#include <unordered_map>

#include "base/text.h"
#include "ir/expand/expand.h"
#include "ir/expand/families.h"
#include "ir/expand/linalg.h"

// The ops and the custom calls of LAPACK, cuSOLVER and XLA, in terms of linalg.h.
namespace reprise::expand {
namespace {

// Moves between an op's operands and results, and stacks of matrices that are at least f32.
class Stacks {
 public:
  explicit Stacks(const Expr& first) : dtype_(first.dtype()) {
    require(first.rank() >= 2 && is_float(real_dtype(dtype_)), "matrices of floats");
    batch_.assign(first.dims().begin(), first.dims().end() - 2);
  }

  Expr in(const Expr& matrices) const {
    require(matrices.dtype() == dtype_ && matrices.rank() == std::ssize(batch_) + 2 &&
                std::equal(batch_.begin(), batch_.end(), matrices.dims().begin()),
            "operands of one element type and one batch");
    return matrices.reshape({product(batch_), matrices.dim(-2), matrices.dim(-1)})
        .to(std::max(dtype_, DType::kF32));
  }
  Expr square(const Expr& matrices) const {
    require(matrices.dim(-1) == matrices.dim(-2), "square matrices");
    return in(matrices);
  }
  Expr in_vector(const Expr& vectors) const {
    require(vectors.rank() >= 1, "a vector");
    return in(vectors.insert_axis(-2));
  }

  Expr matrix(const Expr& stack) const { return out(stack, {stack.dim(1), stack.dim(2)}); }
  Expr vector(const Expr& stack) const { return out(stack, {stack.dim(2)}); }
  // LAPACK's `info`: the first position, from one, at which a vector of faults is set, or zero.
  Expr info(const Expr& faults) const {
    return out((first_where(faults, 2) + 1) % static_cast<double>(faults.dim(2) + 1), {});
  }

 private:
  Expr out(const Expr& stack, const Dims& dims) const {
    const Expr shaped = stack.reshape(concat(batch_, dims));
    return is_float(stack.dtype()) ? shaped.to(real_dtype(dtype_)) : shaped;
  }

  DType dtype_;
  Dims batch_;
};

bool has_config(const Op& op, std::string_view name) {
  return op.attributes.has(strf("config.{}", name));
}

bool uses_lower(const Op& op) {
  return has_config(op, "uplo") ? config_integer(op, "uplo") == 'L'
                                : config_integer(op, "lower") != 0;
}

Expr adjoint_unless(bool lower, const Expr& a) { return lower ? a : adjoint(a); }

struct SolveOptions {
  bool left_side;
  bool lower;
  bool unit_diagonal;
  bool transposes;
  bool conjugates;
};

Expr solve(const Expr& matrices, const Expr& sides, const SolveOptions& options) {
  const Stacks stacks(matrices);
  Expr a = stacks.square(matrices);
  // x a = b is a^T x^T = b^T.
  const auto turned = [&](const Expr& m) { return options.left_side ? m : m.swap_axes(1, 2); };
  const Expr b = turned(stacks.in(sides));
  require(b.dim(1) == a.dim(1), "right-hand sides of the matrix's size");
  const bool transposes = options.transposes == options.left_side;
  if (transposes) a = a.swap_axes(1, 2);
  if (options.conjugates) a = conj(a);
  return stacks.matrix(
      turned(solve_triangular(a, b, options.lower != transposes, options.unit_diagonal)));
}

Exprs potrf(const Op& op, const Exprs& x) {
  const Stacks stacks(x[0]);
  const bool lower = uses_lower(op);
  const Expr a = adjoint_unless(lower, stacks.square(x[0]));
  const Expr l = cholesky(a);
  return {stacks.matrix(adjoint_unless(lower, where(a.positions(1) >= a.positions(2), l, a))),
          stacks.info(~(real(diagonal(l)) > 0))};
}

Exprs trsm(const Op& op, const Exprs& x) {
  require(x.size() == 2 || (x.size() == 3 && x[2].type() == TensorType{x[1].dtype(), {}}),
          "a matrix, right-hand sides and perhaps a factor");
  const int64_t transpose = config_integer(op, "trans_x");
  return {solve(x[0], x.size() == 3 ? x[1] * x[2] : x[1],
                {config_integer(op, "side") == 'L', uses_lower(op),
                 config_integer(op, "diag") == 'U', transpose != 'N', transpose == 'C'})};
}

Exprs getrf(const Op& /*op*/, const Exprs& x) {
  const Stacks stacks(x[0]);
  const auto [factors, pivots] = lu(stacks.in(x[0]));
  return {stacks.matrix(factors), stacks.vector(pivots + 1), stacks.info(diagonal(factors) == 0)};
}

Exprs xla_lu(const Op& /*op*/, const Exprs& x) {
  const Stacks stacks(x[0]);
  const auto [factors, pivots] = lu(stacks.in(x[0]));
  return {stacks.matrix(factors), stacks.vector(pivots),
          stacks.vector(pivots_to_permutation(pivots, factors.dim(1)))};
}

Exprs permutation(const Op& op, const Exprs& x) {
  require(x[0].dtype() == DType::kI32 && x[0].rank() >= 1 && op.results.size() == 1 &&
              op.result()->type.rank() >= 1 && op.result()->type.is_static(),
          "vectors of i32");
  Dims dims = x[0].dims();
  dims.pop_back();
  const int64_t rows = op.result()->type.dims.back();
  return {pivots_to_permutation(x[0].reshape({product(dims), 1, x[0].dim(-1)}), rows)
              .reshape(concat(dims, {rows}))};
}

Exprs geqrf(const Op& /*op*/, const Exprs& x) {
  const Stacks stacks(x[0]);
  const auto [factors, taus] = qr(stacks.in(x[0]));
  return {stacks.matrix(factors), stacks.vector(taus)};
}

Exprs orgqr(const Op& /*op*/, const Exprs& x) {
  const Stacks stacks(x[0]);
  const Qr factored{stacks.in(x[0]), stacks.in_vector(x[1])};
  require(x[1].dim(-1) <= std::min(x[0].dim(-2), x[0].dim(-1)), "a column for each reflector");
  return {stacks.matrix(householder_product(factored, x[0].dim(-1)))};
}

Eigh eigh_for(const Op& call, const Expr& a) {
  const auto values = call.attributes.has("drops_first_result") ? eigenvalues(a) : std::nullopt;
  return values ? Eigh{a, *values} : eigh(a);
}

Exprs syevd(const Op& op, const Exprs& x) {
  const Stacks stacks(x[0]);
  const auto [vectors, values] = eigh_for(op, adjoint_unless(uses_lower(op), stacks.square(x[0])));
  return {stacks.matrix(vectors), stacks.vector(values), stacks.info(is_nan(values))};
}

// Its backend_config is "lower,sort,iterations,tolerance".
Exprs xla_eigh(const Op& op, const Exprs& x) {
  const Stacks stacks(x[0]);
  const bool lower = !op.attributes.text("backend_config").starts_with('0');
  const auto [vectors, values] = eigh_for(op, adjoint_unless(lower, stacks.square(x[0])));
  return {stacks.matrix(where(is_nan(values), values.to(vectors.dtype()), vectors)),
          stacks.vector(values)};
}

// The results are scratch, the values, u, v or its adjoint, and `info`.
template <bool kGivesAdjoint>
Exprs gesvd(const Op& op, const Exprs& x) {
  require(op.results.size() == 5, "5 results");
  const Stacks stacks(x[0]);
  const bool lapack = has_config(op, "mode");
  const bool wants_vectors =
      lapack ? config_integer(op, "mode") != 'N' : config_integer(op, "compute_uv") != 0;
  const bool full =
      lapack ? config_integer(op, "mode") == 'A' : config_integer(op, "full_matrices") != 0;
  const Expr a = stacks.in(x[0]);
  const auto alone = wants_vectors ? std::nullopt : singular_values(a);
  const auto [u, values, v] =
      alone ? Svd{a, *alone, a} : svd(a, full && wants_vectors, wants_vectors);
  Exprs results = {x[0], stacks.vector(values), stacks.matrix(u),
                   stacks.matrix(kGivesAdjoint ? adjoint(v) : v), stacks.info(is_nan(values))};
  if (has_config(op, "transposed") && config_integer(op, "transposed") != 0) {
    std::swap(results[2], results[3]);
  }
  for (size_t i = 2; i < 4 && !wants_vectors; ++i) {
    results[i] = x[0].cursor().splat(op.result(i)->type, 0);
  }
  return results;
}

// LAPACK's form also returns its scratch and `info`.
Exprs gtsv(const Op& op, const Exprs& x) {
  const Stacks stacks(x[3]);
  const Expr b = stacks.in(x[3]);
  const auto band = [&](size_t i) {
    const Expr column = stacks.in_vector(x[i]).swap_axes(1, 2);
    require(column.dim(1) == b.dim(1), "diagonals of the matrix's size");
    return column;
  };
  const Expr solution = solve_tridiagonal(band(0), band(1), band(2), b);
  if (op.results.size() == 1) return {stacks.matrix(solution)};
  const Expr finite = apply(OpKind::kIsFinite, {abs(solution)});
  return {x[0], x[1], x[2], stacks.matrix(solution),
          stacks.info((~finite).reduce(OpKind::kOr, 0, 2).swap_axes(1, 2))};
}

// lapack_sgetrf_ffi, cusolver_getrf_ffi and hipsolver_getrf_ffi are all "getrf".
std::string_view routine_of(std::string_view target) {
  if (!target.ends_with("_ffi")) return target;
  target.remove_suffix(4);
  for (const std::string_view prefix : {"lapack_s", "lapack_d", "lapack_c", "lapack_z", "cusolver_",
                                        "hipsolver_", "cusparse_", "hipsparse_"}) {
    if (target.starts_with(prefix)) return target.substr(prefix.size());
  }
  return {};
}

}  // namespace

Expr cholesky_op(const Op& op, const Expr& a) {
  const Stacks stacks(a);
  const bool lower = op.attributes.integer("lower") != 0;
  const Expr l = cholesky(adjoint_unless(lower, stacks.in(a)));
  const Expr definite = (real(diagonal(l)) > 0).reduce(OpKind::kAnd, 1, 2);
  return stacks.matrix(
      where(definite, adjoint_unless(lower, l), std::numeric_limits<double>::quiet_NaN()));
}

Expr triangular_solve_op(const Op& op, const Expr& a, const Expr& b) {
  const auto flag = [&](const char* name) { return op.attributes.integer(name) != 0; };
  const std::string& transpose = op.attributes.text("transpose_a");
  return solve(a, b,
               {flag("left_side"), flag("lower"), flag("unit_diagonal"),
                transpose != "NO_TRANSPOSE", transpose == "ADJOINT"});
}

namespace {

struct Expansion {
  Exprs (*expand)(const Op&, const Exprs&);
  size_t least_operands;
  // Of one item in the first operand's batch.
  int64_t item_rank = 2;
};

const Expansion* expansion_of(std::string_view target) {
  static const std::unordered_map<std::string_view, Expansion> of_xla = {
      {"Eigh", {xla_eigh, 1}},
      {"LuDecomposition", {xla_lu, 1}},
      {"ProductOfElementaryHouseholderReflectors", {orgqr, 2}},
      {"Qr", {geqrf, 1}},
      {"cu_lu_pivots_to_permutation", {permutation, 1, 1}},
      {"hip_lu_pivots_to_permutation", {permutation, 1, 1}},
  };
  static const std::unordered_map<std::string_view, Expansion> of_libraries = {
      {"geqrf", {geqrf, 1}},         {"gesdd", {gesvd<true>, 1}},   {"gesvd", {gesvd<true>, 1}},
      {"gesvdj", {gesvd<false>, 1}}, {"gesvdp", {gesvd<false>, 1}}, {"getrf", {getrf, 1}},
      {"gtsv", {gtsv, 4, 1}},        {"gtsv2", {gtsv, 4, 1}},       {"heevd", {syevd, 1}},
      {"orgqr", {orgqr, 2}},         {"potrf", {potrf, 1}},         {"syevd", {syevd, 1}},
      {"trsm", {trsm, 2}},           {"ungqr", {orgqr, 2}},
  };
  const auto& routines = target.ends_with("_ffi") ? of_libraries : of_xla;
  const auto found = routines.find(routine_of(target));
  return found != routines.end() ? &found->second : nullptr;
}

}  // namespace

std::optional<Exprs> linalg_call(const Op& op, std::string_view target, const Exprs& x) {
  const Expansion* found = expansion_of(target);
  if (found == nullptr) return std::nullopt;
  require(x.size() >= found->least_operands,
          strf("{} operands for @{}", found->least_operands, target));
  return found->expand(op, x);
}

int64_t linalg_batch_rank(const Op& op, std::string_view target) {
  const Expansion* found = expansion_of(target);
  if (found == nullptr || op.operands.empty()) return 0;
  return op.operands[0]->type.rank() - found->item_rank;
}

}  // namespace reprise::expand

bool reprise::ir::is_linalg_call(const Op& op) {
  return op.kind == OpKind::kCustomCall &&
         expand::expansion_of(op.attributes.text("call_target_name")) != nullptr;
}
