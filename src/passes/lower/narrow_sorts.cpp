#include <algorithm>
#include <cmath>

#include "index/op_maps.h"
#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

// A factor between this and its reciprocal keeps all finite numbers of 16 bits apart in f32,
// subnormal ones too.
constexpr double kLargestFactor = 256;

// Keys of f32 that are made of floats of 16 bits, in a way that keeps or reverses their order.
struct WidenedKeys {
  // Of the keys' shape.
  Value* narrow = nullptr;
  // A product or a quotient with a positive constant, such as a temperature.
  const Op* scaling = nullptr;
};

Value* negated(Builder& builder, Value* narrow) {
  Value* bits = builder.bitcast(narrow, DType::kU16);
  return builder.bitcast(builder.map(OpKind::kXor, {bits, builder.splat(bits->type, 0x8000)}),
                         narrow->type.dtype);
}

const Array* factor_of(const Op& op) {
  if (op.kind != OpKind::kMultiply && op.kind != OpKind::kDivide) return nullptr;
  const Array* factor = known_splat(op.operands[1]);
  const bool is_moderate = factor != nullptr && factor->number(0) <= kLargestFactor &&
                           factor->number(0) >= 1 / kLargestFactor;
  return is_moderate ? factor : nullptr;
}

WidenedKeys as_widened(Builder& builder, const Value* keys) {
  const Op* op = keys->op;
  if (op == nullptr || op->attributes.has("held")) return {};
  if (op->kind == OpKind::kConvert)
    return {is_narrow_float(op->operands[0]->type.dtype) ? op->operands[0] : nullptr};
  if (!is_view(op->kind) && op->kind != OpKind::kNegate && factor_of(*op) == nullptr) return {};
  const WidenedKeys inner = as_widened(builder, op->operands[0]);
  if (inner.narrow == nullptr) return {};
  if (is_view(op->kind)) return {builder.same_view(*op, inner.narrow), inner.scaling};
  if (op->kind == OpKind::kNegate) return {negated(builder, inner.narrow), inner.scaling};
  return inner.scaling == nullptr ? WidenedKeys{inner.narrow, op} : WidenedKeys{};
}

bool is_zero_or_nan(const Value* value) {
  const Array* constant = known_splat(value);
  return constant != nullptr && (constant->number(0) == 0 || std::isnan(constant->number(0)));
}

// Whether it only compares and chooses among the first operand's elements, zeros and NaNs, as JAX's
// comparator does. Scaling and narrowing change none of its verdicts.
bool only_orders_keys(const Region& comparator) {
  const UseCounts uses = count_uses(comparator);
  for (size_t i = 2; i < comparator.arguments.size(); ++i) {
    if (uses.contains(comparator.arguments[i].get())) return false;
  }
  return std::ranges::all_of(captured_values(comparator), is_zero_or_nan) &&
         std::ranges::all_of(comparator.ops, [](const auto& op) {
           return op->kind == OpKind::kCompare || op->kind == OpKind::kSelect ||
                  is_zero_or_nan(op->result());
         });
}

Region narrowed_comparator(const Region& wide, DType dtype) {
  const auto type_of = [&](const Value* value) {
    return value->type.dtype == DType::kF32 ? TensorType{dtype, value->type.dims} : value->type;
  };
  Region narrow;
  Builder builder(narrow);
  ValueMap same;
  for (const auto& argument : wide.arguments) {
    same[argument.get()] =
        narrow.add_argument(argument->index < 2 ? type_of(argument.get()) : argument->type);
  }
  const auto narrowed = [&](const Value* value) {
    const Array* constant = known_splat(value);
    return constant != nullptr ? builder.splat(type_of(value), constant->number(0))
                               : same.at(value);
  };
  for (const auto& op : wide.ops) {
    if (op->kind == OpKind::kConstant) continue;
    Values operands;
    for (const Value* operand : op->operands) operands.push_back(narrowed(operand));
    same[op->result()] = builder.add_one(op->kind, operands, type_of(op->result()), op->attributes);
  }
  narrow.results = {narrowed(wide.results[0])};
  return narrow;
}

Value* widened(Builder& builder, Value* narrow, const Op* scaling) {
  Value* wide = builder.convert(narrow, DType::kF32);
  if (scaling == nullptr) return wide;
  return builder.map(scaling->kind, {wide, builder.splat(*factor_of(*scaling), wide->type.dims)});
}

// Those that scaling makes infinite are ties, which must stay in their order.
Value* with_overflows(Builder& builder, const WidenedKeys& keys) {
  if (keys.scaling == nullptr) return keys.narrow;
  Value* wide = widened(builder, keys.narrow, keys.scaling);
  Value* overflows =
      builder.compare("EQ", builder.map(OpKind::kAbs, {wide}), builder.splat(wide->type, INFINITY));
  return builder.map(OpKind::kSelect,
                     {overflows, builder.convert(wide, keys.narrow->type.dtype), keys.narrow});
}

}  // namespace

void narrow_sorts(Region& body) {
  rewrite(body, [](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kSort || op.operands[0]->type.dtype != DType::kF32 ||
        !only_orders_keys(op.regions[0])) {
      return std::nullopt;
    }
    const WidenedKeys keys = as_widened(builder, op.operands[0]);
    if (keys.narrow == nullptr) return std::nullopt;
    Values operands = op.operands;
    operands[0] = with_overflows(builder, keys);
    std::vector<Region> regions;
    regions.push_back(narrowed_comparator(op.regions[0], keys.narrow->type.dtype));
    Values sorted =
        builder.add(OpKind::kSort, operands, types_of(operands), op.attributes, std::move(regions));
    sorted[0] = widened(builder, sorted[0], keys.scaling);
    return sorted;
  });
}

}  // namespace reprise::passes
