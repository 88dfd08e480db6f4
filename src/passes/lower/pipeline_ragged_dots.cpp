#include "passes/lower/pipeline_ragged_dots.h"

#include <algorithm>
#include <array>

#include "passes/lower/generate_contractions.h"
#include "passes/lower/library_dots.h"

namespace reprise::passes {
namespace {

using Ragged = PipelinedDot::Ragged;

bool has_suitable_types(const Op& op) {
  const DType given = op.operands[0]->type.dtype;
  const DType result = op.result()->type.dtype;
  return (result == given || result == DType::kF32) &&
         suits_tensor_cores(given, op.attributes.text("precision") == "DEFAULT");
}

// Groups start anywhere along the ragged axis, so only the other one can be copied in vectors.
Value* with_ragged_axis_first(Builder& builder, const Side& side, const Dims& order) {
  Value* value = builder.transpose(side.value, order);
  return side.is_stored_as(order) ? value : builder.held(value);
}

// Each group's share of its terms, for so many parts.
Value* sizes_of_parts(Builder& builder, Value* sizes, int64_t length, int64_t parts) {
  const TensorType type{DType::kI64, {sizes->type.elements(), parts}};
  sizes = builder.map(OpKind::kMaximum, {sizes, builder.splat(sizes->type, 0)});
  Value* whole = builder.map(
      OpKind::kMinimum, {builder.broadcast(builder.convert(sizes, DType::kI64), type.dims, {0}),
                         builder.splat(type, as_real(length))});
  Value* shares =
      builder.map(OpKind::kDivide, {builder.map(OpKind::kAdd, {whole, builder.iota(type, 1)}),
                                    builder.splat(type, as_real(parts))});
  return builder.reshape(builder.convert(shares, DType::kI32), {type.elements()});
}

// Where the tiles are too few to fill the card, parts of groups count as groups.
Value* multiply(Builder& builder, PipelinedDot dot, Values operands, DType dtype,
                const Machine& machine) {
  const Dims dims = {dot.result_batch(), dot.m, dot.n};
  const int64_t parts = dot.parts_to_fill(machine.multiprocessors);
  if (parts == 1)
    return builder.add_one(OpKind::kPipelinedDot, operands, {dtype, dims}, dot.attributes());
  dot.batch *= parts;
  operands[2] = sizes_of_parts(builder, operands[2], dot.k, parts);
  Value* sums = builder.add_one(OpKind::kPipelinedDot, operands,
                                {DType::kF32, {dims[0], parts, dot.m, dot.n}}, dot.attributes());
  return builder.convert(builder.sum(sums, {1}), dtype);
}

std::array<Dims, 2> operand_dims(const PipelinedDot& dot) {
  if (dot.ragged == Ragged::kTerms) return {Dims{dot.k, dot.m}, Dims{dot.k, dot.n}};
  return {Dims{dot.m, dot.k},
          dot.rhs_transposed ? Dims{dot.batch, dot.n, dot.k} : Dims{dot.batch, dot.k, dot.n}};
}

// Rows that are no whole vectors are loaded element by element, unless padded copies pay.
PipelinedDot padded_if_worthwhile(const PipelinedDot& dot) {
  const int64_t vector = kVectorBytes / storage_bytes(dot.dtype);
  PipelinedDot padded = dot;
  int64_t& last_of_lhs = dot.lhs_transposed ? padded.m : padded.k;
  last_of_lhs = round_up(last_of_lhs, vector);
  if (!dot.rhs_transposed) padded.n = round_up(dot.n, vector);
  const int64_t copies =
      dot.lhs_elements() + dot.rhs_elements() + dot.result_batch() * dot.m * dot.n;
  return dot.products() >= kProductsWorthACopy * copies ? padded : dot;
}

Value* padded_to(Builder& builder, Value* value, const Dims& dims, const Dims& wanted) {
  if (dims == wanted) return value;
  Dims high = wanted;
  for (size_t i = 0; i < dims.size(); ++i) high[i] -= dims[i];
  return builder.pad(builder.reshape(value, dims), builder.splat({value->type.dtype, {}}, 0),
                     Dims(dims.size()), high);
}

Value* as_pipelined(Builder& builder, const Op& op, const Machine& machine,
                    const std::function<bool(const PipelinedDot&)>& wanted) {
  const TensorType& type = op.result()->type;
  Value* sizes = op.operands[2];
  const Side lhs = side_of(op, 0);
  Side rhs = side_of(op, 1);
  const Dims& group_axes = op.attributes.dims("rhs_group_dimensions");
  const bool splits_rows = !group_axes.empty();
  if (!has_suitable_types(op) || !lhs.batch.empty() || sizes->type.rank() != 1 ||
      (splits_rows ? lhs.free : lhs.contracted).size() != 1) {
    return nullptr;
  }
  if (splits_rows) {
    const Dims given = dot_side(op, 1).free;
    const auto group = rhs.free.begin() + (std::ranges::find(given, group_axes[0]) - given.begin());
    rhs.batch = {*group};
    rhs.free.erase(group);
  }
  const PipelinedDot dot{{.dtype = lhs.value->type.dtype,
                          .batch = sizes->type.elements(),
                          .m = lhs.size(lhs.free),
                          .n = rhs.size(rhs.free),
                          .k = lhs.size(lhs.contracted),
                          .lhs_transposed = !splits_rows,
                          .rhs_transposed = splits_rows && stores_contracted_last(rhs)},
                         splits_rows ? Ragged::kRows : Ragged::kTerms};
  if (!dot.has_sizes_in_range() || !wanted(dot)) return nullptr;

  Values operands = {
      with_ragged_axis_first(builder, lhs, splits_rows ? lhs.contracted_last() : lhs.free_last()),
      splits_rows ? builder.transpose(rhs.value,
                                      dot.rhs_transposed ? rhs.contracted_last() : rhs.free_last())
                  : with_ragged_axis_first(builder, rhs, rhs.free_last()),
      sizes};
  const PipelinedDot padded = padded_if_worthwhile(dot);
  for (const size_t i : {0, 1})
    operands[i] = padded_to(builder, operands[i], operand_dims(dot)[i], operand_dims(padded)[i]);
  Value* product = multiply(builder, padded, operands, type.dtype, machine);
  return builder.reshape(builder.slice(product, {0, 0, 0}, {dot.result_batch(), dot.m, dot.n}),
                         type.dims);
}

}  // namespace

void pipeline_ragged_dots(Region& body, const Machine& machine,
                          const std::function<bool(const PipelinedDot&)>& wanted) {
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    Value* product =
        op.kind == OpKind::kRaggedDot ? as_pipelined(builder, op, machine, wanted) : nullptr;
    return product != nullptr ? std::optional(Values{product}) : std::nullopt;
  });
}

}  // namespace reprise::passes
