#include <algorithm>
#include <utility>

#include "ir/builder.h"
#include "ir/contraction.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/lower/byte_dots.h"
#include "passes/lower/library_dots.h"
#include "passes/lower/tiled_dots.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

// One operand is so many times larger than a copy that spares moving it.
constexpr int64_t kLeastShare = 4;
// Up to these, a tiled dot was measured to beat cuBLASLt. With 96 terms of f64 it no longer does.
constexpr int64_t kLongestTiledSum = 64;
constexpr int64_t kMostProductsOfAnElement = 10;

bool is_thin(const Side& lhs, const Side& rhs) {
  const Dims sides = {lhs.size(lhs.free), rhs.size(rhs.free), lhs.size(lhs.contracted)};
  const int64_t thinnest = std::ranges::min(sides);
  // At any size, so few products for each element that it moves leave it bound by memory.
  const int64_t narrow = std::min(sides[0], sides[1]);
  if (sides[2] <= kThinSide && narrow * sides[2] <= kMostFusedDepth * (narrow + sides[2]) &&
      lhs.size(lhs.batch) * std::max(sides[0], sides[1]) > kMostThinProducts / kThinSide) {
    return true;
  }
  // No generated contraction takes these, and a library's call would be most of their time.
  const bool is_for_a_library = lhs.value->type.dtype == DType::kF32 && lhs.size(lhs.batch) > 1 &&
                                (sides[1] == thinnest || !stores_contracted_last(lhs));
  return (thinnest > kMostFusedDepth || is_for_a_library) && thinnest < kThinSide &&
         product(sides) > kMostFusedProducts &&
         product(sides) <= kMostThinProducts / std::max<int64_t>(lhs.size(lhs.batch), 1);
}

// Stores the operand in the order of the products, if neighbouring threads would stride through it.
Value* spread(Builder& builder, Value* value, const Dims& dims, Dims axes, bool may_store) {
  if (may_store && contains(axes, std::ssize(dims) - 1) && axes.back() != std::ssize(dims) - 1) {
    Dims order = iota_dims(std::ssize(axes));
    std::ranges::sort(order, {}, [&](int64_t axis) { return axes[axis]; });
    value = builder.held(builder.transpose(value, order));
    axes = pick(axes, order);
  }
  if (axes.size() == dims.size()) return builder.transpose(value, inverse_permutation(axes));
  return builder.broadcast(value, dims, axes);
}

// The products are laid out as the larger operand is, behind the free axes of the smaller one.
// A very short sum is made by one thread, so those products are laid out as the result is.
Value* as_reduction(Builder& builder, const Op& dot, const Side& lhs, const Side& rhs, bool thin) {
  const DType result = dot.result()->type.dtype;
  const DType given = std::max(lhs.value->type.dtype, rhs.value->type.dtype);
  DType sum = result;
  if (is_float(result) || is_float(given)) sum = std::max({result, given, DType::kF32});

  const bool lhs_leads = lhs.value->type.elements() > rhs.value->type.elements();
  const Side& large = lhs_leads ? lhs : rhs;
  const Side& small = lhs_leads ? rhs : lhs;
  Dims large_axes = iota_dims(large.value->type.rank());
  Dims small_axes(small.value->type.rank());
  const auto place = [](Dims& places, const Dims& axes, int64_t first) {
    for (const int64_t axis : axes) places[axis] = first++;
  };
  const auto small_rank = std::ssize(small.free);
  if (lhs.size(lhs.contracted) <= (thin ? kThinSide : kMostFusedDepth)) {
    const Dims leading = concat(large.contracted, large.batch);
    place(large_axes, leading, 0);
    place(large_axes, large.free, std::ssize(leading) + (lhs_leads ? 0 : small_rank));
    place(small_axes, small.free, std::ssize(leading) + (lhs_leads ? std::ssize(large.free) : 0));
  } else {
    place(large_axes, iota_dims(std::ssize(large_axes)), small_rank);
    place(small_axes, small.free, 0);
  }
  Dims dims(large_axes.size() + small_rank);
  for (size_t i = 0; i < large_axes.size(); ++i) dims[large_axes[i]] = large.value->type.dims[i];
  for (const int64_t axis : small.free) dims[small_axes[axis]] = small.value->type.dims[axis];
  for (size_t i = 0; i < small.batch.size(); ++i)
    small_axes[small.batch[i]] = large_axes[large.batch[i]];
  for (size_t i = 0; i < small.contracted.size(); ++i)
    small_axes[small.contracted[i]] = large_axes[large.contracted[i]];

  Value* products =
      builder.map(OpKind::kMultiply,
                  {spread(builder, builder.convert(small.value, sum), dims, small_axes, thin),
                   spread(builder, builder.convert(large.value, sum), dims, large_axes, thin)});
  const Dims summed = pick(large_axes, large.contracted);
  Value* sums = builder.reduce({products, builder.splat({sum, {}}, 0)}, summed,
                               combiner_region(OpKind::kAdd, sum))[0];

  const Dims small_free = pick(small_axes, small.free);
  const Dims large_free = pick(large_axes, large.free);
  Dims order = concat(pick(large_axes, large.batch),
                      lhs_leads ? concat(large_free, small_free) : concat(small_free, large_free));
  const Dims kept = other_axes(std::ssize(dims), summed);
  for (int64_t& axis : order) axis = std::find(kept.begin(), kept.end(), axis) - kept.begin();
  return builder.transpose(builder.convert(sums, result), order);
}

// A large matrix of f32 or f64 times a few vectors is bound by memory, which a library's tiles do
// not reach. As products with one vector each, it becomes reductions that share their loads.
Value* vector_by_vector(Builder& builder, const Op& dot, const MatmulProblem& problem,
                        const CostModel& costs) {
  const size_t few = problem.m < problem.n ? 0 : 1;
  const DotSide side = dot_side(dot, few);
  if (problem.input < DType::kF32 || side.free.size() != 1 ||
      side.size(side.free) > kMostFusedDepth || problem.k <= kThinSide ||
      dot.operands[1 - few]->type.bytes() <= costs.cached_bytes()) {
    return nullptr;
  }
  Dims starts(side.value->type.dims.size());
  Dims sizes = side.value->type.dims;
  sizes[side.free[0]] = 1;
  // Each matrix of a batch has its own vectors, so those may be as large as the matrices are.
  const bool is_cheap_to_copy =
      side.value->type.elements() * kLeastShare <= dot.operands[1 - few]->type.elements();
  Values products;
  for (int64_t& i = starts[side.free[0]]; i < side.size(side.free); ++i) {
    Values operands = dot.operands;
    operands[few] = builder.slice(side.value, starts, sizes);
    if (is_cheap_to_copy) operands[few] = builder.held(operands[few]);
    products.push_back(
        builder.dot(operands[0], operands[1], dot.result()->type.dtype, dot.attributes));
  }
  return builder.concatenate(products,
                             few == 0 ? std::ssize(side.batch) : dot.result()->type.rank() - 1);
}

Value* swapped(Builder& builder, const Op& dot) {
  Attributes attributes = dot.attributes;
  for (const size_t operand : {0, 1}) {
    const DotSide side = dot_side(dot, operand);
    set_dot_side(attributes, 1 - operand, side.batch, side.contracted);
  }
  return builder.dot(dot.operands[1], dot.operands[0], dot.result()->type.dtype, attributes);
}

// A generated product reads the rows of its lhs as vectors, and its rhs in any layout. So a large
// operand that a library would need moved, such as a KV cache, becomes the rhs of a few rows.
// Other products keep their order, which fused attention needs.
Value* with_few_rows_first(Builder& builder, const Op& dot, const Side& lhs, const Side& rhs) {
  const int64_t rows = rhs.size(rhs.free);
  if (lhs.suits_a_library() || rows == 1 || rows > kThinSide || lhs.size(lhs.free) <= rows ||
      lhs.size(lhs.free) * lhs.size(lhs.contracted) <= kFewRows * kFewRows ||
      !stores_contracted_last(rhs)) {
    return nullptr;
  }
  return builder.transpose(swapped(builder, dot), inverse_permutation(order_when_swapped(dot)));
}

// A large operand that is summed over an axis in its middle is a batch of matrices as it lies. The
// other operand is repeated for each of them, if that is far less to copy.
Value* with_leading_axes_as_batch(Builder& builder, const Op& dot, const Side& lhs, const Side& rhs,
                                  const CostModel& costs) {
  const bool lhs_leads = lhs.value->type.elements() > rhs.value->type.elements();
  Side large = lhs_leads ? lhs : rhs;
  Side small = lhs_leads ? rhs : lhs;
  if (large.suits_a_library() || large.value->type.elements() <= costs.elements_of_a_launch())
    return nullptr;
  const int64_t first_summed = std::ranges::min(large.contracted);
  const auto rest = std::ranges::find_if(large.free, [&](int64_t a) { return a > first_summed; });
  const Dims leading(large.free.begin(), rest);
  const int64_t first_moved = std::ssize(large.batch) + (lhs_leads ? 0 : std::ssize(small.free));
  large.free.erase(large.free.begin(), rest);
  const auto batch_rank = std::ssize(large.batch);
  large.batch = concat(large.batch, leading);
  if (leading.empty() || !large.is_stored_as(large.free_last()) ||
      large.size(large.free) < kLeastShare * std::max(small.size(small.free), kThinSide)) {
    return nullptr;
  }

  Value* matrices = builder.transpose(small.value, small.free_last());
  Dims dims = matrices->type.dims;
  const Dims added = pick(large.value->type.dims, leading);
  dims.insert(dims.begin() + batch_rank, added.begin(), added.end());
  const auto range = [](int64_t first, size_t count) {
    Dims axes = iota_dims(static_cast<int64_t>(count));
    for (int64_t& axis : axes) axis += first;
    return axes;
  };
  Values operands{large.value,
                  builder.broadcast(matrices, dims,
                                    other_axes(std::ssize(dims), range(batch_rank, added.size())))};
  if (!lhs_leads) std::swap(operands[0], operands[1]);
  Attributes attributes = dot.attributes;
  set_dot_side(attributes, lhs_leads ? 0 : 1, large.batch, large.contracted);
  set_dot_side(attributes, lhs_leads ? 1 : 0, range(0, large.batch.size()),
               range(std::ssize(large.batch), small.contracted.size()));
  Value* sums = builder.dot(operands[0], operands[1], dot.result()->type.dtype, attributes);
  Dims order = iota_dims(sums->type.rank());
  std::rotate(order.begin() + batch_rank, order.begin() + std::ssize(large.batch),
              order.begin() + first_moved + std::ssize(leading));
  return builder.transpose(sums, order);
}

// Libraries have no products of wide integers. For few columns of floats, moving a large operand
// into a library's layout would cost more than multiplying it. With a short sum too, a library's
// tiles would be mostly empty.
bool is_better_tiled(const Side& lhs, const Side& rhs, const std::optional<MatmulProblem>& problem,
                     const CostModel& costs) {
  if (lhs.size(lhs.contracted) <= kMostFusedDepth) return false;
  if (!is_float(lhs.value->type.dtype)) return true;
  if (!problem) return false;
  const Side& large = problem->m > problem->n ? lhs : rhs;
  if (large.value->type.elements() <= costs.elements_of_a_launch()) return false;
  const auto is_odd = [](int64_t side) { return side < kLongestTiledSum / 2 && side % 8 != 0; };
  if (problem->input == DType::kF32 && problem->batch > 1 && is_odd(problem->m) &&
      is_odd(problem->n) && problem->k < kLongestTiledSum && problem->k % 8 != 0) {
    return true;
  }
  // A generated contraction reads an rhs in any layout, and an lhs whose rows are the sums.
  if ((is_narrow_float(problem->input) || problem->allow_tf32) && !problem->lhs_transposed)
    return false;
  const int64_t narrow = std::min(problem->m, problem->n);
  const bool is_bound_by_memory =
      problem->k <= kLongestTiledSum &&
      narrow * problem->k <= kMostProductsOfAnElement * (narrow + problem->k);
  return is_bound_by_memory ||
         (!large.suits_a_library() && narrow <= 2 * storage_bytes(problem->input));
}

// The first way that suits it. The result may be of a wider type.
Value* lowered(Builder& builder, const Op& dot, const Side& lhs, const Side& rhs, Target& target,
               bool is_in_loop_kernel, const std::array<int, 2>& sharers) {
  if (Value* sums = as_byte_matmul(builder, dot, lhs, rhs, target)) return sums;
  const CostModel costs = target.costs();
  const std::optional<MatmulProblem> problem = find_matmul(dot, lhs, rhs, target);
  if (problem) {
    if (Value* same = with_few_rows_first(builder, dot, lhs, rhs)) return same;
    if (Value* same = vector_by_vector(builder, dot, *problem, costs)) return same;
    if (is_thin(lhs, rhs)) return as_reduction(builder, dot, lhs, rhs, true);
  }
  if (!is_in_loop_kernel && target.machine().quick_barriers &&
      is_better_tiled(lhs, rhs, problem, costs)) {
    if (Value* sums = as_tiled_dot(builder, lhs, rhs, dot.result()->type, costs)) return sums;
  }
  if (!problem) return as_reduction(builder, dot, lhs, rhs, false);
  if (!is_in_loop_kernel) {
    if (Value* same = with_leading_axes_as_batch(builder, dot, lhs, rhs, costs)) return same;
    if (Value* sums = as_padded_matmul(builder, dot, lhs, rhs, *problem, target)) return sums;
  }
  return as_matmul(builder, dot, lhs, rhs,
                   is_in_loop_kernel ? *problem : with_sums_last(*problem, sharers, target));
}

void fold_result_transposes(Region& body) {
  UseCounts uses = count_uses(body);
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kTranspose || uses[op.operands[0]] != 1) return std::nullopt;
    const Op* dot = defined_by(op.operands[0], OpKind::kDotGeneral);
    if (dot == nullptr || op.attributes.dims("permutation") != order_when_swapped(*dot))
      return std::nullopt;
    return Values{swapped(builder, *dot)};
  });
  eliminate_dead_code(body);
}

}  // namespace

void lower_dots_of_vectors(Region& body) {
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kDotGeneral || !is_float(op.result()->type.dtype)) return std::nullopt;
    Side lhs = side_of(op, 0);
    Side rhs = side_of(op, 1);
    if (dot_depth(op) > 1 && lhs.size(lhs.free) * rhs.size(rhs.free) > 1) return std::nullopt;
    contract_in_stored_order(lhs, rhs);
    return Values{as_reduction(builder, op, lhs, rhs, false)};
  });
}

void lower_dots(Region& body, Target& target, bool is_in_loop_kernel) {
  fold_result_transposes(body);
  // For each operand, how many dots sum over another axis than its last.
  UseCounts across;
  for_each_op(body, [&](const Op& op) {
    for (size_t i = 0; op.kind == OpKind::kDotGeneral && i < 2; ++i) {
      if (const Side side = side_of(op, i); !stores_contracted_last(side)) ++across[side.value];
    }
  });
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kDotGeneral) return std::nullopt;
    Side lhs = side_of(op, 0);
    Side rhs = side_of(op, 1);
    contract_in_stored_order(lhs, rhs);
    return Values{builder.convert(lowered(builder, op, lhs, rhs, target, is_in_loop_kernel,
                                          {across[lhs.value], across[rhs.value]}),
                                  op.result()->type.dtype)};
  });
}

}  // namespace reprise::passes
