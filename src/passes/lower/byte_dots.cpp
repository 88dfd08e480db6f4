#include "passes/lower/byte_dots.h"

#include <array>
#include <unordered_map>
#include <utility>

#include "ir/contraction.h"
#include "ir/queries.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

// Of a scale, back to its broadcast.
constexpr int kMostStepsOfAScale = 4;

bool is_fp8(DType dtype) { return dtype == DType::kF8E4M3FN || dtype == DType::kF8E5M2; }
bool is_sum_type(DType dtype) { return is_narrow_float(dtype) || dtype == DType::kF32; }

bool is_same_along(const Value* value, const Dims& axes, int steps = kMostStepsOfAScale) {
  const Op* op = value->op;
  if (known_splat(value) != nullptr || value->type.rank() == 0 ||
      product(pick(value->type.dims, axes)) == 1)
    return true;
  if (op == nullptr || steps == 0) return false;
  if (has_trait(op->kind, kElementwise))
    return std::ranges::all_of(op->operands,
                               [&](auto* one) { return is_same_along(one, axes, steps - 1); });
  if (op->kind != OpKind::kBroadcastInDim) return false;
  const Dims& places = op->attributes.dims("broadcast_dimensions");
  for (size_t i = 0; i < places.size(); ++i) {
    if (op->operands[0]->type.dims[i] > 1 && contains(axes, places[i])) return false;
  }
  return true;
}

// In f32 and without these axes. Simplification reduces it to what was broadcast.
Value* without_axes(Builder& builder, Value* scales, const Dims& axes) {
  Dims sizes = scales->type.dims;
  for (const int64_t axis : axes) sizes[axis] = 1;
  scales = builder.slice(scales, Dims(sizes.size()), sizes);
  return builder.convert(builder.reshape(scales, pick(sizes, other_axes(std::ssize(sizes), axes))),
                         DType::kF32);
}

struct Bytes {
  Value* codes = nullptr;
  // Of the operand's shape, and the same for all terms of a sum.
  Value* scales = nullptr;
};

// Looks through conversions that keep every int8 or FP8.
Value* before_widening(Value* value) {
  const Op* convert = defined_by(value, OpKind::kConvert);
  const DType dtype = value->type.dtype;
  const bool keeps_all = is_sum_type(dtype) || (is_signed(dtype) && bit_width(dtype) > 8);
  if (convert == nullptr || convert->attributes.has("held") || !keeps_all) return value;
  // An integer would have lost the fraction.
  return is_float(dtype) || !is_float(convert->operands[0]->type.dtype) ? convert->operands[0]
                                                                        : value;
}

Bytes bytes_behind(const Side& side) {
  const auto codes_of = [](Value* value) {
    value = before_widening(value);
    return value->type.dtype == DType::kI8 || is_fp8(value->type.dtype) ? value : nullptr;
  };
  if (Value* codes = codes_of(side.value)) return {codes};
  const Op* scaling = defined_by(before_widening(side.value), OpKind::kMultiply);
  if (scaling == nullptr || !is_sum_type(scaling->result()->type.dtype)) return {};
  for (const size_t own : {0, 1}) {
    Value* codes = codes_of(scaling->operands[own]);
    if (codes != nullptr && is_same_along(scaling->operands[1 - own], side.contracted))
      return {codes, scaling->operands[1 - own]};
  }
  return {};
}

// `first_free` is where the side's own axes start in the result.
Value* scaled(Builder& builder, Value* sums, const Side& side, Value* scales, int64_t first_free) {
  if (scales == nullptr) return sums;
  Dims same = side.contracted;
  Dims places;
  for (int64_t axis = 0; axis < scales->type.rank(); ++axis) {
    if (contains(same, axis)) continue;
    const bool is_free = contains(side.free, axis);
    const Dims& own = is_free ? side.free : side.batch;
    if (is_same_along(scales, {axis})) {
      same.push_back(axis);
    } else {
      places.push_back((is_free ? first_free : 0) + (std::ranges::find(own, axis) - own.begin()));
    }
  }
  return builder.map(OpKind::kMultiply, {builder.convert(sums, DType::kF32),
                                         builder.broadcast(without_axes(builder, scales, same),
                                                           sums->type.dims, places)});
}

// What a matmul's only users do to its sums, up to one of their values.
struct Scaling {
  const Op* matmul = nullptr;
  // Each with the axes along which it is the same. Those of rows come first, with the scalars.
  std::array<std::vector<std::pair<Value*, Dims>>, 2> factors;
  bool has_vectors = false;

  bool add(Value* scales, int steps = kMostStepsOfAScale) {
    const Dims& dims = scales->type.dims;
    const Dims all = iota_dims(std::ssize(dims));
    if (is_same_along(scales, all)) {
      factors[0].emplace_back(scales, all);
      return true;
    }
    auto cut = all.end();
    const int64_t columns = matmul_problem(*matmul).n;
    while (cut != all.begin() && product(pick(dims, {cut, all.end()})) < columns) --cut;
    const std::array across{Dims(cut, all.end()), Dims(all.begin(), cut)};
    if (product(pick(dims, across[0])) != columns) return false;
    for (const size_t side : {0, 1}) {
      if (!is_same_along(scales, across[side])) continue;
      factors[side].emplace_back(scales, across[side]);
      return has_vectors = true;
    }
    const Op* outer = defined_by(scales, OpKind::kMultiply);
    return outer != nullptr && steps > 0 && add(outer->operands[0], steps - 1) &&
           add(outer->operands[1], steps - 1);
  }

  MatmulProblem problem(DType output) const {
    using enum MatmulProblem::Scales;
    MatmulProblem scaled = matmul_problem(*matmul);
    scaled.output = output;
    scaled.scales = has_vectors ? kVectors : factors[0].empty() ? kNone : kScalars;
    return scaled;
  }
};

std::unordered_map<const Value*, Scaling> find_scalings(const Region& region, const UseCounts& uses,
                                                        Target& target) {
  std::unordered_map<const Value*, Scaling> ends;
  const Users users = users_in(region);
  for (const auto& op : region.ops) {
    if (op->kind != OpKind::kMatmul || !is_fp8(op->operands[0]->type.dtype)) continue;
    Scaling scaling{op.get()};
    const Value* end = nullptr;
    for (const Value* value = op->result(); users.contains(value) && uses.at(value) == 1;) {
      const Op& user = *users.at(value)[0];
      const bool goes_on = user.kind == OpKind::kReshape ||
                           (user.kind == OpKind::kConvert && !user.attributes.has("held")) ||
                           (user.kind == OpKind::kMultiply &&
                            scaling.add(user.operands[user.operands[0] == value ? 1 : 0]));
      const DType dtype = user.result()->type.dtype;
      if (!goes_on || !is_sum_type(dtype)) break;
      value = user.result();
      // A wider result would be more to store, unless it is narrowed again.
      if (storage_bytes(dtype) > storage_bytes((end != nullptr ? end : op->result())->type.dtype) ||
          !target.accepts(scaling.problem(dtype)))
        continue;
      ends.erase(std::exchange(end, value));
      ends[end] = scaling;
    }
  }
  return ends;
}

}  // namespace

Value* as_byte_matmul(Builder& builder, const Op& dot, Side lhs, Side rhs, Target& target) {
  const TensorType& result = dot.result()->type;
  // The low byte of a sum is the same for either reading of the operands.
  for (Value** operand : {&lhs.value, &rhs.value}) {
    if ((*operand)->type.dtype == DType::kU8 && result.dtype == DType::kU8)
      *operand = builder.bitcast(*operand, DType::kI8);
  }
  const bool are_floats = is_float(lhs.value->type.dtype);
  const Bytes left = bytes_behind(lhs);
  const Bytes right = bytes_behind(rhs);
  if (left.codes == nullptr || right.codes == nullptr || bit_width(result.dtype) > 32)
    return nullptr;
  const DType input = left.codes->type.dtype;
  // Tensor cores add FP8 products less exactly than wider ones. Only a dot of FP8 itself may keep
  // its whole sum so. What short parts of a sum lose, a narrow result hides.
  const bool sums_quickly =
      dot.attributes.has("was_widened") && dot.attributes.text("precision") == "DEFAULT";
  if (is_fp8(input) != is_fp8(right.codes->type.dtype) ||
      (is_fp8(input) && !sums_quickly && !is_narrow_float(result.dtype))) {
    return nullptr;
  }
  const bool is_scaled = left.scales != nullptr || right.scales != nullptr;
  const int64_t n = rhs.size(rhs.free);
  const int64_t k = lhs.size(lhs.contracted);
  const MatmulProblem problem{.input = input,
                              .output = input == DType::kI8 ? DType::kI32
                                        : is_scaled         ? DType::kF32
                                                            : result.dtype,
                              .batch = lhs.size(lhs.batch),
                              .m = lhs.size(lhs.free),
                              .n = round_up(n, MatmulProblem::kByteAlignment),
                              .k = round_up(k, MatmulProblem::kByteAlignment),
                              .rhs_transposed = true,
                              .mixes_types = input != right.codes->type.dtype,
                              .sums_quickly = sums_quickly};
  // With few rows, weights are better widened on their way into a generated kernel.
  const int64_t least_rows = are_floats ? kFewRows + 1 : 2;
  if (problem.m < least_rows || std::min(n, k) < kThinSide ||
      problem.m * n <= kMostThinProducts / k || !target.accepts(problem)) {
    return nullptr;
  }
  const auto laid_out = [&](const Side& side, Value* codes, int64_t rows) {
    const Dims dims = {problem.batch, side.size(side.free), k};
    Value* matrices = builder.reshape(builder.transpose(codes, side.contracted_last()), dims);
    return builder.pad(matrices, builder.splat({codes->type.dtype, {}}, 0), {0, 0, 0},
                       {0, rows - dims[1], problem.k - k});
  };
  Value* sums = builder.add_one(
      OpKind::kMatmul,
      {laid_out(lhs, left.codes, problem.m), laid_out(rhs, right.codes, problem.n)},
      {problem.output, {problem.batch, problem.m, problem.n}}, to_attributes(problem));
  sums =
      builder.reshape(builder.slice(sums, {0, 0, 0}, {problem.batch, problem.m, n}), result.dims);
  sums = scaled(builder, sums, lhs, left.scales, std::ssize(lhs.batch));
  return scaled(builder, sums, rhs, right.scales, result.rank() - std::ssize(rhs.free));
}

void fuse_fp8_scales(Region& body, Target& target) {
  const UseCounts uses = count_uses(body);
  std::unordered_map<const Value*, Scaling> ends;
  for_each_body(body, [&](Region& region) { ends.merge(find_scalings(region, uses, target)); });
  if (ends.empty()) return;
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    const auto end = ends.extract(op.result());
    if (!end) return std::nullopt;
    const Scaling& scaling = end.mapped();
    const MatmulProblem problem = scaling.problem(op.result()->type.dtype);
    Values operands = scaling.matmul->operands;
    const Dims counts = problem.scale_counts();
    for (size_t side = 0; side < counts.size(); ++side) {
      Value* all = builder.splat({DType::kF32, {counts[side]}}, 1);
      for (const auto& [scales, same] : scaling.factors[side]) {
        Value* own = without_axes(builder, scales, same);
        own = builder.broadcast(builder.reshape(own, {own->type.elements()}), {counts[side]}, {0});
        all = builder.map(OpKind::kMultiply, {all, own});
      }
      operands.push_back(all);
    }
    return builder.add(OpKind::kMatmul, operands, {op.result()->type}, to_attributes(problem));
  });
}

}  // namespace reprise::passes
