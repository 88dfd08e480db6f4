#include "passes/lower/stored_weights.h"

#include "base/nibbles.h"
#include "index/op_maps.h"
#include "ir/contraction.h"
#include "ir/queries.h"
#include "machine/machine.h"
#include "passes/lower/packed_nibbles.h"

namespace reprise::passes {
namespace {

// Whether it is a nibble that a mask has taken, or one more, as GPTQ's zeros are.
bool is_masked_nibble(const Op& op) {
  const Op* mask = op.kind == OpKind::kAdd && is_splat_of(op.operands[1], 1)
                       ? storage_of(op.operands[0])->op
                       : &op;
  return mask != nullptr && mask->kind == OpKind::kAnd && is_splat_of(mask->operands[1], 15);
}

// Of at most 8 bits, as it was before the program widened it; or if it `may_be_wide`, a nibble.
Value* small_integers(Builder& builder, Value* value, bool may_be_wide = false) {
  if (is_integer(value->type.dtype) && bit_width(value->type.dtype) <= 8) return value;
  const Op* op = value->op;
  if (op == nullptr || op->attributes.has("held") || !is_signed(value->type.dtype)) return nullptr;
  if (may_be_wide && is_masked_nibble(*op)) return value;
  if (is_view(op->kind))
    return builder.same_view(*op, small_integers(builder, op->operands[0], may_be_wide));
  return op->kind == OpKind::kConvert && is_integer(op->operands[0]->type.dtype)
             ? small_integers(builder, op->operands[0])
             : nullptr;
}

// Integers that become floats of this type. A difference of small ones is rounded once either way.
StoredWeights split_integers(Builder& builder, Value* value, DType dtype) {
  const auto narrowed = [&](Value* wide) {
    Value* small = small_integers(builder, wide);
    return small != nullptr ? small : wide;
  };
  const Op* difference = defined_by(value, OpKind::kSubtract);
  if (difference != nullptr && is_signed(value->type.dtype) && bit_width(value->type.dtype) > 8) {
    if (Value* zeros = small_integers(builder, difference->operands[1], true))
      return {narrowed(difference->operands[0]), builder.convert(zeros, dtype)};
  }
  return {narrowed(value)};
}

// With `may_narrow`, the arithmetic may be in f32 and rounded at the end.
std::optional<StoredWeights> dequantised(Builder& builder, Value* value, bool may_narrow) {
  const Op* op = value->op;
  if (op == nullptr || op->attributes.has("held")) return std::nullopt;
  const auto operand = [&](size_t i) { return dequantised(builder, op->operands[i], false); };
  if (is_view(op->kind)) {
    const auto inner = dequantised(builder, op->operands[0], may_narrow);
    if (!inner) return std::nullopt;
    return StoredWeights{builder.same_view(*op, inner->codes), builder.same_view(*op, inner->zeros),
                         builder.same_view(*op, inner->scales)};
  }
  switch (op->kind) {
    case OpKind::kConcatenate:
      return as_packed_nibbles(builder, value) ? std::optional(StoredWeights{value}) : std::nullopt;
    case OpKind::kConvert: {
      Value* source = op->operands[0];
      if (is_integer(source->type.dtype)) return split_integers(builder, source, value->type.dtype);
      if (is_code(source->type.dtype)) return StoredWeights{source};
      return may_narrow && source->type.dtype == DType::kF32 ? operand(0) : std::nullopt;
    }
    case OpKind::kSubtract:
      if (const auto inner = operand(0); inner && !inner->zeros && !inner->scales)
        return StoredWeights{inner->codes, op->operands[1]};
      return std::nullopt;
    case OpKind::kMultiply:
      for (const size_t i : {0, 1}) {
        if (const auto inner = operand(i); inner && !inner->scales)
          return StoredWeights{inner->codes, inner->zeros, op->operands[1 - i]};
      }
      return std::nullopt;
    default:
      return std::nullopt;
  }
}

// It picks whole rows of its operand, as a layer or an expert is picked from a stack.
bool selects_rows(const Op& op) {
  if (op.kind != OpKind::kSlice && op.kind != OpKind::kDynamicSlice && op.kind != OpKind::kGather)
    return false;
  const TensorType& from = op.operands[0]->type;
  const TensorType& to = op.result()->type;
  if (to.rank() == 0 || from.dims.back() != to.dims.back()) return false;
  return op.kind != OpKind::kGather ||
         (contains(op.attributes.dims("offset_dims"), to.rank() - 1) &&
          op.attributes.dims("slice_sizes").back() == from.dims.back() && from.dims.back() > 1);
}

// The operand's last axis may be halved.
Value* select_rows_of(Builder& builder, const Op& op, Value* operand) {
  if (operand == nullptr) return nullptr;
  Values operands = op.operands;
  operands[0] = operand;
  const int64_t length = operand->type.dims.back();
  TensorType type{operand->type.dtype, op.result()->type.dims};
  type.dims.back() = length;
  Attributes attributes = op.attributes;
  const char* name = op.kind == OpKind::kSlice ? "limit_indices" : "slice_sizes";
  Dims sizes = attributes.dims(name);
  sizes.back() = length;
  attributes.set(name, sizes);
  if (op.kind != OpKind::kSlice) attributes.set("addressed", int64_t{1});
  return builder.add_one(op.kind, operands, type, attributes);
}

// The bytes that lower_bitcasts has split into a tensor of [..., 2].
Value* split_bytes(const Value* nibbles) {
  if (const Op* bitcast = defined_by(nibbles, OpKind::kBitcastConvert))
    nibbles = bitcast->operands[0];
  const Op* convert = defined_by(nibbles, OpKind::kConvert);
  const Op* shift =
      convert ? defined_by(convert->operands[0], OpKind::kShiftRightLogical) : nullptr;
  if (shift == nullptr || nibbles->type.dims.back() != 2) return nullptr;
  const Op* spread = defined_by(shift->operands[0], OpKind::kBroadcastInDim);
  const Op* distances = defined_by(shift->operands[1], OpKind::kMultiply);
  const Op* iota = distances ? defined_by(distances->operands[0], OpKind::kIota) : nullptr;
  const int64_t last = nibbles->type.rank() - 1;
  const bool matches = spread != nullptr && iota != nullptr &&
                       iota->attributes.integer("iota_dimension") == last &&
                       is_splat_of(distances->operands[1], 4) &&
                       spread->attributes.dims("broadcast_dimensions") == iota_dims(last) &&
                       spread->operands[0]->type.dtype == DType::kU8 &&
                       2 * spread->operands[0]->type.elements() == nibbles->type.elements();
  return matches ? spread->operands[0] : nullptr;
}

// In the tensor that views and conversions make the value of.
Index stored_offset(const Value* value, Index offset) {
  for (; value->op != nullptr; value = value->op->operands[0]) {
    if (known_splat(value) != nullptr) return 0;
    const bool converts = value->op->kind == OpKind::kConvert && !value->op->attributes.has("held");
    if (!is_view(value->op->kind) && !converts) break;
    offset = operand_offset(*value->op, 0, offset);
  }
  return offset;
}

}  // namespace

const Value* behind_views(const Value* value) {
  while (value->op != nullptr && is_view(value->op->kind)) value = value->op->operands[0];
  return value;
}

bool is_code(DType dtype) {
  return dtype == DType::kI8 || dtype == DType::kU8 || is_nibble(dtype) ||
         dtype == DType::kF8E4M3FN || dtype == DType::kF8E5M2;
}

StoredWeights split_weights(Builder& builder, Value* weights) {
  StoredWeights parts = dequantised(builder, weights, true).value_or(StoredWeights{weights});
  if (parts.zeros != nullptr && parts.scales == nullptr)
    parts.scales = builder.splat(parts.zeros->type, 1);
  return parts;
}

Value* as_addressed(Builder& builder, Value* value) {
  const Op* op = value->op;
  if (op == nullptr || op->attributes.has("held")) return value;
  if (selects_rows(*op))
    return select_rows_of(builder, *op, as_addressed(builder, op->operands[0]));
  if (is_view(op->kind)) return builder.same_view(*op, as_addressed(builder, op->operands[0]));
  const bool computes =
      has_trait(op->kind, kElementwise) || (is_indexed(op->kind) && !is_addressable(*op));
  return computes && builder.has_added(*op) ? nullptr : value;
}

Value* as_addressed_pairs(Builder& builder, Value* nibbles) {
  const Op* op = nibbles->op;
  Dims dims = nibbles->type.dims;
  if (op == nullptr || dims.empty() || dims.back() % 2 != 0) return nullptr;
  dims.back() /= 2;
  if (selects_rows(*op))
    return select_rows_of(builder, *op, as_addressed_pairs(builder, op->operands[0]));
  Value* bytes = split_bytes(nibbles);
  if (bytes != nullptr) {
    bytes = as_addressed(builder, bytes);
  } else if (op->kind == OpKind::kReshape) {
    bytes = as_addressed_pairs(builder, op->operands[0]);
  } else if (op->kind == OpKind::kTranspose &&
             op->attributes.dims("permutation").back() == std::ssize(dims) - 1) {
    bytes = as_addressed_pairs(builder, op->operands[0]);
    if (bytes != nullptr) bytes = builder.transpose(bytes, op->attributes.dims("permutation"));
  }
  return bytes != nullptr ? builder.reshape(bytes, dims) : nullptr;
}

bool lies_in_vectors(const Value* value) {
  const int64_t length = kVectorBytes / storage_bytes(value->type.dtype);
  if (value->type.elements() % length != 0) return false;
  IndexPool pool;
  const Index element = pool.variable("element", length);
  const Index offset = pool.variable("vector", value->type.elements() / length) * length + element;
  const Index first = stored_offset(value, offset - element);
  return stored_offset(value, offset) == first + element && first.step() % length == 0 &&
         first.constant() % length == 0;
}

bool is_same_within_groups(const Value* value) {
  IndexPool pool;
  const Dims& dims = value->type.dims;
  Indices at = {pool.variable("batch", dims[0]), pool.variable("group", dims[1]),
                pool.variable("term", dims[2]), pool.variable("column", dims[3])};
  const Index any = stored_offset(value, linearize(at, dims));
  at[2] = 0;
  return any == stored_offset(value, linearize(at, dims));
}

}  // namespace reprise::passes
