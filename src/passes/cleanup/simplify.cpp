#include <algorithm>
#include <cmath>
#include <limits>

#include "index/op_maps.h"
#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/cleanup/fold_constants.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

bool is_empty(const Value* value) { return value->type.elements() == 0; }

// Whether the axes of size above one keep their order.
bool keeps_order(const Dims& axes, const Dims& sizes) {
  Dims moved;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (sizes[i] > 1) moved.push_back(axes[i]);
  }
  return std::is_sorted(moved.begin(), moved.end());
}

// A gather by one empty index vector.
std::optional<Values> first_window(Builder& builder, const Op& op) {
  const Dims& sizes = op.attributes.dims("slice_sizes");
  const TensorType& type = op.result()->type;
  if (product(sizes) != type.elements()) return std::nullopt;
  return Values{
      builder.reshape(builder.slice(op.operands[0], Dims(sizes.size()), sizes), type.dims)};
}

// For an op with results that are not empty.
std::optional<Values> drop_empty_operands(Builder& builder, const Op& op) {
  if (std::none_of(op.operands.begin(), op.operands.end(), is_empty)) return std::nullopt;
  const TensorType& type = op.result()->type;
  const auto count = std::ssize(op.results);
  const auto filled_with = [&](int64_t first_operand) {
    Values fills;
    for (int64_t i = 0; i < count; ++i) {
      Value* fill = builder.convert(op.operands[first_operand + i], op.result(i)->type.dtype);
      fills.push_back(builder.broadcast(fill, type.dims));
    }
    return fills;
  };
  switch (op.kind) {
    case OpKind::kConcatenate: {
      Values pieces = op.operands;
      std::erase_if(pieces, is_empty);
      return Values{builder.concatenate(pieces, op.attributes.integer("dimension"))};
    }
    case OpKind::kPad:
      return filled_with(1);
    case OpKind::kReduce:
      return filled_with(count);
    case OpKind::kSelectAndScatter:
      return filled_with(2);
    case OpKind::kDynamicUpdateSlice:
      return Values{op.operands[0]};
    case OpKind::kScatter: {
      if (!is_empty(op.operands.back())) return std::nullopt;
      Values inputs;
      for (int64_t i = 0; i < count; ++i) {
        inputs.push_back(builder.convert(op.operands[i], op.result(i)->type.dtype));
      }
      return inputs;
    }
    case OpKind::kGather:
      if (is_empty(op.operands[0])) return Values{builder.splat(type, 0)};
      return first_window(builder, op);
    case OpKind::kDotGeneral:
    case OpKind::kConvolution:
      return Values{builder.splat(type, 0)};
    default:
      return std::nullopt;
  }
}

Value* simplify_broadcast(Builder& builder, const Op& op) {
  Value* operand = op.operands[0];
  const Dims& dims = op.result()->type.dims;
  const Dims& axes = op.attributes.dims("broadcast_dimensions");
  if (operand->type.elements() == product(dims) && keeps_order(axes, operand->type.dims)) {
    return builder.reshape(operand, dims);
  }
  if (const Op* inner = defined_by(operand, OpKind::kBroadcastInDim)) {
    return builder.broadcast(inner->operands[0], dims,
                             pick(axes, inner->attributes.dims("broadcast_dimensions")));
  }
  return nullptr;
}

// What a transpose gives back, if it undoes another that a reshape has followed.
Value* before_undone_transpose(const Op& op) {
  const Op* reshape = defined_by(op.operands[0], OpKind::kReshape);
  const Op* first =
      reshape != nullptr ? defined_by(reshape->operands[0], OpKind::kTranspose) : nullptr;
  if (first == nullptr) return nullptr;
  IndexPool pool;
  Indices at;
  const Dims& dims = op.result()->type.dims;
  for (const int64_t size : dims) at.push_back(pool.variable(std::to_string(at.size()), size));
  const Index offset = linearize(at, dims);
  return operand_offset(*first, 0, operand_offset(op, 0, offset)) == offset ? first->operands[0]
                                                                            : nullptr;
}

Value* simplify_transpose(Builder& builder, const Op& op) {
  Value* operand = op.operands[0];
  const Dims& dims = op.result()->type.dims;
  const Dims& permutation = op.attributes.dims("permutation");
  if (keeps_order(permutation, dims)) return builder.reshape(operand, dims);
  if (Value* original = before_undone_transpose(op)) return builder.reshape(original, dims);
  if (const Op* inner = defined_by(operand, OpKind::kTranspose)) {
    return builder.transpose(inner->operands[0],
                             pick(inner->attributes.dims("permutation"), permutation));
  }
  if (const Op* inner = defined_by(operand, OpKind::kBroadcastInDim)) {
    return builder.broadcast(
        inner->operands[0], dims,
        pick(inverse_permutation(permutation), inner->attributes.dims("broadcast_dimensions")));
  }
  return nullptr;
}

Value* simplify_reverse(Builder& builder, const Op& op) {
  Value* source = op.operands[0];
  const Dims& axes = op.attributes.dims("dimensions");
  Dims inner_axes;
  if (const Op* inner = defined_by(source, OpKind::kReverse)) {
    source = inner->operands[0];
    inner_axes = inner->attributes.dims("dimensions");
  }
  Dims flipped;
  for (int64_t axis = 0; axis < source->type.rank(); ++axis) {
    if (source->type.dims[axis] > 1 && contains(axes, axis) != contains(inner_axes, axis)) {
      flipped.push_back(axis);
    }
  }
  return source == op.operands[0] && flipped == axes ? nullptr : builder.reverse(source, flipped);
}

Value* simplify_dynamic_slice(Builder& builder, const Op& op) {
  Value* operand = op.operands[0];
  const Dims& sizes = op.result()->type.dims;
  Dims starts(sizes.size());
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const auto start = known_start(op.operands[axis + 1], operand->type.dims[axis] - sizes[axis]);
    if (!start) return nullptr;
    starts[axis] = *start;
  }
  return builder.slice(operand, starts, sizes);
}

// A slice that leaves the broadcast's own axes whole is a smaller broadcast.
Value* simplify_slice(Builder& builder, const Op& op) {
  const TensorType& type = op.result()->type;
  if (op.operands[0]->type == type) return op.operands[0];
  const Op* broadcast = defined_by(op.operands[0], OpKind::kBroadcastInDim);
  if (broadcast == nullptr) return nullptr;
  const Dims& axes = broadcast->attributes.dims("broadcast_dimensions");
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = broadcast->operands[0]->type.dims[i];
    if (size > 1 && size != type.dims[axes[i]]) return nullptr;
  }
  return builder.broadcast(broadcast->operands[0], type.dims, axes);
}

bool holds_all_of(DType wide, DType narrow) {
  if (bit_width(wide) <= bit_width(narrow)) return false;
  if (is_integer(wide) && is_integer(narrow)) return is_signed(wide) || is_unsigned(narrow);
  return is_float(wide) && is_float(narrow) &&
         float_format(wide).exponent_bits >= float_format(narrow).exponent_bits;
}

// Converting to a wider type and back changes nothing.
Value* simplify_convert(const Op& op) {
  if (op.attributes.has("held")) return nullptr;
  Value* operand = op.operands[0];
  const TensorType& type = op.result()->type;
  const Op* inner = defined_by(operand, OpKind::kConvert);
  if (inner != nullptr && holds_all_of(operand->type.dtype, type.dtype))
    operand = inner->operands[0];
  return operand->type == type ? operand : nullptr;
}

// An embedding converts the few rows that it takes, and not its whole table.
Value* simplify_gather(Builder& builder, const Op& op) {
  constexpr int64_t kLeastSaving = 16;
  const Op* convert = defined_by(op.operands[0], OpKind::kConvert);
  const TensorType& type = op.result()->type;
  if (convert == nullptr || convert->attributes.has("held") || !is_narrow_float(type.dtype) ||
      convert->operands[0]->type.dtype != DType::kF32 ||
      kLeastSaving * type.elements() > op.operands[0]->type.elements()) {
    return nullptr;
  }
  return builder.convert(builder.add_one(OpKind::kGather, {convert->operands[0], op.operands[1]},
                                         {DType::kF32, type.dims}, op.attributes),
                         type.dtype);
}

Value* simplify_layout(Builder& builder, const Op& op) {
  const TensorType& type = op.result()->type;
  switch (op.kind) {
    case OpKind::kReshape:
      if (const Op* inner = defined_by(op.operands[0], OpKind::kReshape)) {
        return builder.reshape(inner->operands[0], type.dims);
      }
      [[fallthrough]];
    case OpKind::kConcatenate:
    case OpKind::kBitcastConvert:
      return op.operands[0]->type == type ? op.operands[0] : nullptr;
    case OpKind::kPad: {
      const Dims none(type.dims.size());
      const bool unchanged = op.attributes.dims("edge_padding_low") == none &&
                             op.attributes.dims("interior_padding") == none &&
                             op.operands[0]->type == type;
      return unchanged ? op.operands[0] : nullptr;
    }
    case OpKind::kSlice:
      return simplify_slice(builder, op);
    case OpKind::kConvert:
      return simplify_convert(op);
    case OpKind::kGather:
      return simplify_gather(builder, op);
    case OpKind::kBroadcastInDim:
      return simplify_broadcast(builder, op);
    case OpKind::kTranspose:
      return simplify_transpose(builder, op);
    case OpKind::kReverse:
      return simplify_reverse(builder, op);
    case OpKind::kDynamicSlice:
      return simplify_dynamic_slice(builder, op);
    case OpKind::kDynamicUpdateSlice:
      return op.operands[1]->type == type ? op.operands[1] : nullptr;
    default:
      return nullptr;
  }
}

// x / c == x * (1 / c) exactly when c is a power of two whose reciprocal the type holds.
Value* divide_by_multiplying(Builder& builder, const Op& op) {
  const TensorType& type = op.result()->type;
  const Array* divisor = known_splat(op.operands[1]);
  if (divisor == nullptr || !is_float(type.dtype)) return nullptr;
  int exponent = 0;
  if (std::fabs(std::frexp(divisor->number(0), &exponent)) != 0.5) return nullptr;
  const double reciprocal = 1 / divisor->number(0);
  if (!std::isfinite(reciprocal) || Array::scalar(type.dtype, reciprocal).number(0) != reciprocal) {
    return nullptr;
  }
  return builder.map(OpKind::kMultiply, {op.operands[0], builder.splat(type, reciprocal)});
}

// Only identities that hold for every value, signed zeros, infinities and NaN included.
Value* simplify_arithmetic(Builder& builder, const Op& op) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto beside = [&](double neutral) -> Value* {
    if (is_splat_of(op.operands[1], neutral)) return op.operands[0];
    return is_splat_of(op.operands[0], neutral) ? op.operands[1] : nullptr;
  };
  switch (op.kind) {
    case OpKind::kAdd:
      return beside(-0.0);
    case OpKind::kMultiply:
      return beside(1);
    case OpKind::kMaximum:
      return beside(-kInfinity);
    case OpKind::kMinimum:
      return beside(kInfinity);
    case OpKind::kSubtract:
      return is_splat_of(op.operands[1], 0) ? op.operands[0] : nullptr;
    case OpKind::kDivide:
      return divide_by_multiplying(builder, op);
    case OpKind::kSquare:
      return builder.map(OpKind::kMultiply, {op.operands[0], op.operands[0]});
    case OpKind::kSelect:
      if (known_splat(op.operands[0]) == nullptr) return nullptr;
      return op.operands[is_splat_of(op.operands[0], 0) ? 2 : 1];
    default:
      return nullptr;
  }
}

// f(broadcast(x), broadcast(y)) -> broadcast(f(x, y)): the work is done once for each element.
Value* map_before_broadcast(Builder& builder, const Op& op) {
  if (!has_trait(op.kind, kElementwise)) return nullptr;
  const TensorType& type = op.result()->type;
  const Op* model = nullptr;
  for (const Value* operand : op.operands) {
    if (operand->type.dims != type.dims) return nullptr;
    if (known_splat(operand) != nullptr) continue;
    const Op* broadcast = defined_by(operand, OpKind::kBroadcastInDim);
    if (broadcast == nullptr) return nullptr;
    if (model == nullptr) model = broadcast;
    if (broadcast->attributes != model->attributes ||
        broadcast->operands[0]->type.dims != model->operands[0]->type.dims) {
      return nullptr;
    }
  }
  if (model == nullptr) return nullptr;
  const Dims& small = model->operands[0]->type.dims;
  Values operands;
  for (const Value* operand : op.operands) {
    const Array* splat = known_splat(operand);
    operands.push_back(splat != nullptr ? builder.splat(*splat, small) : operand->op->operands[0]);
  }
  return builder.broadcast(builder.add_one(op.kind, operands, {type.dtype, small}, op.attributes),
                           type.dims, model->attributes.dims("broadcast_dimensions"));
}

std::optional<Values> simplify_op(Builder& builder, Op& op) {
  if (is_control_flow(op.kind) || op.kind == OpKind::kOptimizationBarrier ||
      has_trait(op.kind, kEffect)) {
    return std::nullopt;
  }
  if (is_empty(op.result())) {
    if (known_splat(op.result()) != nullptr) return std::nullopt;
    Values empties;
    for (const auto& result : op.results) empties.push_back(builder.splat(result->type, 0));
    return empties;
  }
  if (auto replacement = drop_empty_operands(builder, op)) return replacement;
  for (const auto rule :
       {fold_constants, simplify_layout, simplify_arithmetic, map_before_broadcast}) {
    if (Value* replacement = rule(builder, op)) return Values{replacement};
  }
  return std::nullopt;
}

}  // namespace

void simplify(Region& body) { rewrite(body, simplify_op, Reach::kEveryRegion); }

}  // namespace reprise::passes
