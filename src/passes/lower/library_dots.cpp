#include "passes/lower/library_dots.h"

#include "ir/queries.h"

namespace reprise::passes {
namespace {

// For each multiprocessor. Smaller products may be generated, and are then read as they lie.
constexpr int64_t kLeastPaddedProducts = int64_t{1} << 22;

// What a product in TF32 takes longer with operands whose summed axis is not last, as measured with
// cuBLAS on sm_90.
constexpr double kLostByOneOperand = 0.12;
constexpr double kLostByTwoOperands = 0.6;
// Beside a plain copy at the card's bandwidth.
constexpr double kSlowdownOfATranspose = 1.4;

}  // namespace

Side side_of(const Op& dot, size_t operand) {
  const DotSide side = dot_side(dot, operand);
  const Op* transpose = defined_by(side.value, OpKind::kTranspose);
  if (transpose == nullptr) return {side};
  const Dims& from = transpose->attributes.dims("permutation");
  return {{transpose->operands[0], pick(from, side.batch), pick(from, side.contracted),
           pick(from, side.free)}};
}

void contract_in_stored_order(Side& leader, Side& follower) {
  Dims order = iota_dims(std::ssize(leader.contracted));
  std::sort(order.begin(), order.end(),
            [&](int64_t a, int64_t b) { return leader.contracted[a] < leader.contracted[b]; });
  leader.contracted = pick(leader.contracted, order);
  follower.contracted = pick(follower.contracted, order);
}

Dims order_when_swapped(const Op& dot) {
  const DotSide lhs = dot_side(dot, 0);
  Dims order = iota_dims(dot.result()->type.rank());
  const auto first = order.begin() + std::ssize(lhs.batch);
  std::rotate(first, first + std::ssize(lhs.free), order.end());
  return order;
}

std::optional<MatmulProblem> find_matmul(const Op& dot, const Side& lhs, const Side& rhs,
                                         Target& target) {
  const TensorType& result = dot.result()->type;
  const DType given = lhs.value->type.dtype;
  if (!is_float(given) || !is_float(result.dtype) || rhs.value->type.dtype != given)
    return std::nullopt;
  const bool narrow = is_narrow_float(given) && result.dtype != DType::kF64;
  const DType input = narrow ? given : std::max(given, result.dtype);
  const MatmulProblem problem{
      .input = input,
      .output = narrow && result.dtype != given ? DType::kF32 : input,
      .batch = lhs.size(lhs.batch),
      .m = lhs.size(lhs.free),
      .n = rhs.size(rhs.free),
      .k = lhs.size(lhs.contracted),
      .lhs_transposed = !stores_contracted_last(lhs),
      .rhs_transposed = stores_contracted_last(rhs),
      .allow_tf32 = input == DType::kF32 && dot.attributes.text("precision") == "DEFAULT"};
  // A product with a vector reads each element of the matrix once, just as a reduction does.
  if (problem.m == 1 || problem.n == 1 || problem.k <= kMostFusedDepth ||
      problem.m * problem.n <= kMostFusedProducts / problem.k || !target.accepts(problem)) {
    return std::nullopt;
  }
  return problem;
}

MatmulProblem with_sums_last(MatmulProblem problem, const std::array<int, 2>& sharers,
                             Target& target) {
  const int64_t products = problem.batch * problem.m * problem.n * problem.k;
  if (!problem.allow_tf32 || !target.machine().warp_groups ||
      problem.k * sizeof(float) % kVectorBytes != 0 ||
      products <= kLeastPaddedProducts * target.multiprocessors()) {
    return problem;
  }
  const CostModel costs = target.costs();
  const auto copy_us = [&](bool is_lhs) {
    const double bytes =
        2 * sizeof(float) * as_real(problem.batch * (is_lhs ? problem.m : problem.n) * problem.k);
    return (costs.kernel_boundary() + kSlowdownOfATranspose * costs.through_memory(bytes)) /
           std::max(sharers[is_lhs ? 0 : 1], 1);
  };
  while (problem.lhs_transposed || !problem.rhs_transposed) {
    const bool has_two = problem.lhs_transposed && !problem.rhs_transposed;
    const bool is_lhs = has_two ? copy_us(true) <= copy_us(false) : problem.lhs_transposed;
    const double lost = costs.library_products(as_real(products)) *
                        (has_two ? kLostByTwoOperands : kLostByOneOperand);
    MatmulProblem better = problem;
    (is_lhs ? better.lhs_transposed : better.rhs_transposed) = !is_lhs;
    if (lost <= copy_us(is_lhs) || !target.accepts(better)) break;
    problem = better;
  }
  return problem;
}

Value* as_matmul(Builder& builder, const Op& dot, const Side& lhs, const Side& rhs,
                 const MatmulProblem& problem) {
  const auto laid_out = [&](const Side& side, bool sum_last) {
    const Dims order = sum_last ? side.contracted_last() : side.free_last();
    return builder.convert(builder.transpose(side.value, order), problem.input);
  };
  return builder.add_one(
      OpKind::kMatmul,
      {laid_out(lhs, !problem.lhs_transposed), laid_out(rhs, problem.rhs_transposed)},
      {problem.output, dot.result()->type.dims}, to_attributes(problem));
}

Value* as_padded_matmul(Builder& builder, const Op& dot, const Side& lhs, const Side& rhs,
                        const MatmulProblem& problem, Target& target) {
  if (!target.machine().tensor_cores || (!is_narrow_float(problem.input) && !problem.allow_tf32))
    return nullptr;
  const int64_t vector = kVectorBytes / storage_bytes(problem.input);
  MatmulProblem padded = problem;
  padded.n = round_up(problem.n, vector);
  if (problem.lhs_transposed) padded.m = round_up(problem.m, vector);
  if (!problem.lhs_transposed || problem.rhs_transposed) padded.k = round_up(problem.k, vector);
  const auto copied = [&](int64_t MatmulProblem::*a, int64_t MatmulProblem::*b) {
    return padded.*a == problem.*a && padded.*b == problem.*b ? 0 : padded.*a * padded.*b;
  };
  const int64_t copies = copied(&MatmulProblem::m, &MatmulProblem::k) +
                         copied(&MatmulProblem::k, &MatmulProblem::n) +
                         copied(&MatmulProblem::m, &MatmulProblem::n);
  const int64_t products = padded.m * padded.n * padded.k;
  if (copies == 0 || products < kProductsWorthACopy * copies ||
      products <= kLeastPaddedProducts * target.multiprocessors() / problem.batch ||
      !target.accepts(padded)) {
    return nullptr;
  }
  const auto laid_out = [&](const Side& side, int64_t rows) {
    const bool sum_last = stores_contracted_last(side);
    const Dims order = sum_last ? Dims{0, 1, 2} : Dims{0, 2, 1};
    const int64_t own_rows = side.size(side.free);
    Value* matrices = builder.reshape(
        builder.transpose(side.value, sum_last ? side.contracted_last() : side.free_last()),
        pick({problem.batch, own_rows, problem.k}, order));
    return builder.pad(builder.convert(matrices, problem.input),
                       builder.splat({problem.input, {}}, 0), {0, 0, 0},
                       pick({0, rows - own_rows, padded.k - problem.k}, order));
  };
  Value* sums =
      builder.add_one(OpKind::kMatmul, {laid_out(lhs, padded.m), laid_out(rhs, padded.n)},
                      {problem.output, {problem.batch, padded.m, padded.n}}, to_attributes(padded));
  return builder.reshape(builder.slice(sums, {0, 0, 0}, {problem.batch, problem.m, problem.n}),
                         dot.result()->type.dims);
}

}  // namespace reprise::passes
