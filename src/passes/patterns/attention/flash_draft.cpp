#include "passes/patterns/attention/flash_draft.h"

#include <algorithm>
#include <cmath>

#include "index/op_maps.h"
#include "passes/patterns/attention/decoding_operands.h"
#include "passes/patterns/attention/decoding_tiles.h"
#include "passes/patterns/attention/flash_tiles.h"

namespace reprise::passes {
namespace {

// From a reduction to the scores that use it.
constexpr int kMostStepsOnRows = 16;

// It only widens a float, so the narrower one is less to read.
bool widens(const Op& op) {
  return op.kind == OpKind::kConvert && is_narrow_float(op.operands[0]->type.dtype) &&
         op.result()->type.dtype == DType::kF32 && !op.attributes.has("held");
}

// Kernels take the quick instructions for a quotient or an exponential of f32.
Value* in_f32(Builder& builder, OpKind kind, Values operands) {
  const DType dtype = operands[0]->type.dtype;
  const Array* divisor = kind == OpKind::kDivide ? known_splat(operands[1]) : nullptr;
  for (Value*& operand : operands) operand = builder.convert(operand, DType::kF32);
  if (divisor != nullptr && std::isnormal(static_cast<float>(1 / divisor->number(0)))) {
    kind = OpKind::kMultiply;
    operands[1] = builder.splat(operands[1]->type, 1 / divisor->number(0));
  }
  return builder.convert(builder.map(kind, operands), dtype);
}

// Tensor cores would cut off the last bits of f32.
Value* as_multiplied(Builder& builder, Value* matrix) {
  if (matrix->type.dtype != DType::kF32) return matrix;
  return builder.add_one(OpKind::kReducePrecision, {matrix}, matrix->type,
                         {{"exponent_bits", int64_t{8}}, {"mantissa_bits", int64_t{10}}});
}

// See is_transposed().
Value* transposed(Builder& builder, Value* matrix, bool by_groups) {
  const Dims dims = matrix->type.dims;
  const int64_t columns = round_up(dims[1], kFlashChunk);
  matrix =
      builder.pad(matrix, builder.splat({DType::kF32, {}}, 0), Dims(3), {0, columns - dims[1], 0});
  matrix = builder.reshape(matrix, {dims[0], columns / kFlashChunk, 4, 8, dims[2]});
  matrix = builder.transpose(matrix, by_groups ? Dims{0, 4, 1, 3, 2} : Dims{0, 4, 1, 2, 3});
  return builder.held(builder.reshape(matrix, {dims[0], dims[2], columns}));
}

}  // namespace

FlashDraft::FlashDraft(const Scores& scores, std::vector<const Sink*> sinks)
    : scores_(scores),
      axes_(scores.axes),
      sinks_(std::move(sinks)),
      side_(sinks_[0]->side),
      attention_{axes_.size(axes_.batch), axes_.size(axes_.sides[side_]),
                 axes_.size(axes_.sides[1 - side_]),
                 pick(axes_.sizes, concat(axes_.batch, axes_.sides[side_]))},
      operands_(sinks_.size()) {
  for (size_t i = 0; i < sinks_.size(); ++i) {
    const Sink& sink = *sinks_[i];
    const bool is_widened = sink.is_stored && widens(*sink.terms->op);
    Value* terms = is_widened ? sink.terms->op->operands[0] : sink.terms;
    dtypes_.push_back(sink.matrix && sink.later_axes > 0
                          ? DType::kF32
                          : (sink.is_stored ? terms : sink.op->result())->type.dtype);
    region_.results.push_back(scalar(terms, scores_.layouts.at(terms)));
    attention_.results.emplace_back().has_wide_terms = sink.has_wide_terms;
    attention_.results[i].combiner = sink.is_stored ? OpKind::kConcatenate : sink.combiner();
    if (!sink.combiner() || sink.later_axes > 0) continue;
    const Value* result = sink.op->result();
    follows_[result] = true;
    scalars_[{result, flattened(sink.parts)}] =
        add_argument(result->type.dtype, FlashAttention::Origin::Kind::kReduction, i);
  }
}

Value* FlashDraft::scalar(Value* value, const Layout& layout) {
  Value*& known = scalars_[{value, layout}];
  if (known == nullptr) known = trace(value, layout);
  return known;
}

Value* FlashDraft::trace(Value* value, const Layout& layout) {
  if (const Array* splat = known_splat(value)) return inside_.splat(*splat, {});
  const DType dtype = value->type.dtype;
  const Op* op = value->op;
  if (const auto source = scores_.sources.find(op); source != scores_.sources.end()) {
    return add_input(dtype, {.source = &source->second});
  }
  if (op != nullptr && is_view(op->kind)) {
    if (const auto inner = axes_.operand_layout(*op, 0, layout))
      return scalar(op->operands[0], *inner);
  }
  if (op == nullptr || !has_trait(op->kind, kElementwise) ||
      !(scores_.layouts.contains(value) || widens(*op) ||
        follows_own_reduction(value, kMostStepsOnRows))) {
    return add_input(dtype, {.tensor = value, .layout = layout});
  }
  if (Value* quotient = times_reciprocal(*op, layout)) return quotient;
  Values operands;
  for (Value* operand : op->operands) {
    operands.push_back(scalar(operand, operand->type.elements() == 1 ? Layout{} : layout));
  }
  inside_.set_location(op->location);
  const bool is_dear = op->kind == OpKind::kDivide || op->kind == OpKind::kExponential;
  return is_dear && is_narrow_float(dtype)
             ? in_f32(inside_, op->kind, operands)
             : inside_.add_one(op->kind, operands, {dtype, {}}, op->attributes);
}

// A softmax's sum is at least 1, so its reciprocal is as good, and is computed once for a row.
Value* FlashDraft::times_reciprocal(const Op& divide, const Layout& layout) {
  const DType dtype = divide.result()->type.dtype;
  if (divide.kind != OpKind::kDivide || dtype == DType::kF64 ||
      follows_own_reduction(divide.operands[1], kMostStepsOnRows)) {
    return nullptr;
  }
  Value* divisor = divide.operands[1];
  std::optional<Layout> own = layout;
  while (own && divisor->op != nullptr && is_view(divisor->op->kind)) {
    own = axes_.operand_layout(*divisor->op, 0, *own);
    divisor = divisor->op->operands[0];
  }
  const Value* sum = divisor;
  while (defined_by(sum, OpKind::kConvert) || defined_by(sum, OpKind::kReshape))
    sum = sum->op->operands[0];
  const auto sink = std::ranges::find(scores_.sinks, sum->op, &Sink::op);
  if (!own || sink == scores_.sinks.end() || sink->combiner() != OpKind::kAdd ||
      std::ranges::count(scores_.sinks, OpKind::kMaximum, &Sink::combiner) == 0) {
    return nullptr;
  }
  Value*& reciprocal = reciprocals_[{divisor, *own}];
  if (reciprocal == nullptr) reciprocal = add_input(DType::kF32, {nullptr, divisor, *own, true});
  Value* dividend = inside_.convert(scalar(divide.operands[0], layout), DType::kF32);
  return inside_.convert(inside_.map(OpKind::kMultiply, {dividend, reciprocal}), dtype);
}

bool FlashDraft::follows_own_reduction(const Value* value, int steps) {
  if (const auto known = follows_.find(value); known != follows_.end()) return known->second;
  const Op* op = value->op;
  const bool follows = op != nullptr && steps > 0 &&
                       (has_trait(op->kind, kElementwise) || is_view(op->kind)) &&
                       std::ranges::any_of(op->operands, [&](const Value* operand) {
                         return follows_own_reduction(operand, steps - 1);
                       });
  return follows_[value] = follows;
}

Value* FlashDraft::add_argument(DType dtype, FlashAttention::Origin::Kind kind, size_t index) {
  attention_.origins.push_back({kind, index});
  return region_.add_argument({dtype, {}});
}

Value* FlashDraft::add_input(DType dtype, Input input) {
  using enum FlashAttention::Origin::Kind;
  const bool is_product = input.source != nullptr;
  inputs_.push_back(std::move(input));
  return arguments_.emplace_back(
      add_argument(dtype, is_product ? kProduct : kTensor,
                   std::exchange(operands_, operands_ + (is_product ? 2 : 1))));
}

Values FlashDraft::inputs() const {
  Values values;
  for (const Sink* sink : sinks_) {
    values.push_back(sink->matrix ? sink->matrix->value : sink->op->operands[1]);
  }
  for (const Input& input : inputs_) {
    if (input.source == nullptr) {
      values.push_back(input.tensor);
    } else {
      for (const Matrix& matrix : *input.source) values.push_back(matrix.value);
    }
  }
  return values;
}

// A product lies as the queries do, or the keys, which is how the next op usually wants it.
Dims FlashDraft::stored_order(const Sink& sink) const {
  Dims order = other_axes(std::ssize(sink.parts), sink.feature_axes);
  if (!sink.matrix) return order;
  const auto first = std::ranges::find_if(inputs_, [](const Input& one) { return one.source; });
  const Layout model = flattened((*first->source)[side_].parts);
  std::ranges::stable_sort(order, {}, [&](int64_t axis) {
    const Layout& part = sink.parts[axis];
    return part.empty() ? -1 : std::ranges::find(model, part[0]) - model.begin();
  });
  return concat(order, sink.feature_axes);
}

int64_t FlashDraft::sources() const {
  return std::ranges::count_if(inputs_, [](const Input& one) { return one.source != nullptr; });
}

Value* FlashDraft::tensor_of(Builder& builder, const Input& input) const {
  if (!input.is_reciprocal) return input.tensor;
  Value* wide = builder.convert(input.tensor, DType::kF32);
  return builder.map(OpKind::kDivide, {builder.splat(wide->type, 1), wide});
}

Values FlashDraft::add_to(Builder& builder, const Machine& machine) {
  Values operands = arranged_matrices(builder, machine);
  if (holds_all_columns(attention_, operands, machine) && !is_online_sooner(machine)) {
    add_tensors(builder, operands);
  } else if (!add_tiles(builder, machine, operands)) {
    return {};
  }
  return add_op(builder, operands);
}

void FlashDraft::add_tensors(Builder& builder, Values& operands) const {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i].source != nullptr) continue;
    operands[attention_.origins[arguments_[i]->index].index] =
        axes_.arrange(builder, tensor_of(builder, inputs_[i]), inputs_[i].layout, side_);
  }
}

Values FlashDraft::add_for_few_rows(Builder& builder, const UseCounts& uses,
                                    const Machine& machine) {
  Values operands = arranged_matrices(builder, machine);
  add_tensors(builder, operands);
  if (!prepare_decoding(builder, uses, region_, attention_, operands) ||
      !choose_decoding_tiles(attention_, operands, std::ssize(kept_terms(attention_, region_)),
                             machine)) {
    return {};
  }
  return add_op(builder, operands);
}

Values FlashDraft::arranged_matrices(Builder& builder, const Machine& machine) {
  builder.set_location(sinks_.back()->op->location);
  // The keys of two products are one operand, which a block copies once.
  std::vector<std::pair<Matrix, Value*>> known;
  const auto arranged = [&](Matrix matrix, size_t side) {
    matrix.value = as_multiplied(builder, matrix.value);
    return axes_.arrange(builder, matrix, side);
  };
  const auto columns = [&](const Matrix& matrix) {
    for (const auto& [earlier, operand] : known) {
      if (earlier == matrix) return operand;
    }
    return known.emplace_back(matrix, arranged(matrix, 1 - side_)).second;
  };
  Values operands;
  for (const Sink* sink : sinks_) {
    const Layout layout = flattened(sink->parts, stored_order(*sink));
    const Dims strides = row_major_strides(
        concat(pick(axes_.sizes, layout), {sink->matrix ? sink->matrix->features() : 1}));
    FlashAttention::Result& result = attention_.results[operands.size()];
    for (const int64_t axis : concat(axes_.batch, axes_.sides[side_])) {
      result.strides.push_back(strides[std::ranges::find(layout, axis) - layout.begin()]);
    }
    if (sink->matrix) {
      Value* matrix = columns(*sink->matrix);
      operands.push_back(is_transposed(matrix) ? transposed(builder, matrix, machine.warp_groups)
                                               : matrix);
    } else {
      operands.push_back(sink->op->operands[1]);
    }
  }
  for (const Input& input : inputs_) {
    if (input.source == nullptr) {
      operands.push_back(nullptr);
      continue;
    }
    operands.push_back(arranged((*input.source)[side_], side_));
    operands.push_back(columns((*input.source)[1 - side_]));
  }
  return operands;
}

Value* FlashDraft::reduce_stored(Builder& builder, const Sink& sink, Value* terms) const {
  const Layout layout = concat(concat(axes_.batch, axes_.sides[side_]), axes_.sides[1 - side_]);
  terms = builder.transpose(builder.reshape(terms, pick(axes_.sizes, layout)),
                            order_towards(layout, flattened(sink.parts)));
  terms = builder.convert(builder.reshape(terms, sink.terms->type.dims), sink.terms->type.dtype);
  std::vector<Region> regions;
  regions.push_back(clone_region(sink.op->regions[0]));
  return builder.add(OpKind::kReduce, {terms, sink.op->operands[1]}, {sink.op->result()->type},
                     sink.op->attributes, std::move(regions))[0];
}

Value* FlashDraft::reduce_later_axes(Builder& builder, const Sink& sink, Value* parts) {
  if (sink.later_axes == 0) return parts;
  const DType dtype = parts->type.dtype;
  Value* initial = sink.matrix ? builder.splat({dtype, {}}, 0) : sink.op->operands[1];
  Value* whole = builder.reduce({parts, initial}, iota_dims(sink.later_axes),
                                combiner_region(sink.combiner().value_or(OpKind::kAdd), dtype))[0];
  return builder.convert(whole, sink.op->result()->type.dtype);
}

Values FlashDraft::add_op(Builder& builder, const Values& operands) {
  std::vector<TensorType> types;
  for (const Sink* sink : sinks_) {
    Dims dims = sink->op->result()->type.dims;
    for (int64_t i = 0; i < sink->later_axes; ++i)
      dims.insert(dims.begin() + i, axes_.size(sink->parts[i]));
    dims = sink->is_stored ? Dims{attention_.batch, attention_.rows, attention_.columns}
                           : pick(dims, stored_order(*sink));
    types.push_back({dtypes_[types.size()], dims});
  }
  std::vector<Region> regions;
  regions.push_back(std::move(region_));
  Values results = builder.add(OpKind::kFlashAttention, operands, types, to_attributes(attention_),
                               std::move(regions));
  for (size_t i = 0; i < results.size(); ++i) {
    const Sink& sink = *sinks_[i];
    results[i] = sink.is_stored
                     ? reduce_stored(builder, sink, results[i])
                     : reduce_later_axes(
                           builder, sink,
                           builder.transpose(results[i], inverse_permutation(stored_order(sink))));
  }
  return results;
}

}  // namespace reprise::passes
