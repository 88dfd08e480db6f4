#include "passes/cleanup/fold_constants.h"

#include <algorithm>

#include "index/op_maps.h"
#include "ir/queries.h"
#include "reference/interpreter.h"

namespace reprise::passes {
namespace {

constexpr int64_t kAlwaysFoldedBytes = 4096;
// Above this the interpreter would cost more time than a user can win back.
constexpr int64_t kMostFoldedElements = int64_t{1} << 22;

bool is_uniform(const Array& array) {
  for (int64_t i = 1; i < array.elements(); ++i) {
    if (array.bits(i) != array.bits(0)) return false;
  }
  return true;
}

Array first_element(const Array& array) {
  Array scalar({array.dtype(), {}});
  scalar.set_bits(0, array.bits(0));
  return scalar;
}

Value* fold_splats(Builder& builder, const Op& op) {
  const TensorType& type = op.result()->type;
  Region scalars;
  std::vector<Array> operands;
  for (const Value* operand : op.operands) {
    scalars.add_argument({operand->type.dtype, {}});
    operands.push_back(known_splat(operand)->reshaped({}));
  }
  if (is_view(op.kind)) return builder.splat(operands[0], type.dims);
  const Op* scalar_op =
      scalars.append(op.kind, scalars.argument_values(), {{type.dtype, {}}}, op.attributes);
  return builder.splat(reference::interpret_op(*scalar_op, operands)[0], type.dims);
}

}  // namespace

Array expanded_constant(const Value* value) {
  const Array& stored = *known_constant(value);
  if (stored.type() == value->type) return stored;
  Array full(value->type);
  for (int64_t i = 0, count = full.elements(); i < count; ++i) full.set_bits(i, stored.bits(0));
  return full;
}

Value* fold_constants(Builder& builder, const Op& op) {
  if (op.kind == OpKind::kConstant) {
    const Array* array = known_constant(op.result());
    if (array == nullptr || array->type().rank() == 0 || !is_uniform(*array)) return nullptr;
    return builder.splat(first_element(*array), op.result()->type.dims);
  }
  if (!has_trait(op.kind, kExact) ||
      !std::all_of(op.operands.begin(), op.operands.end(), known_constant)) {
    return nullptr;
  }
  const TensorType& type = op.result()->type;
  const bool changes_width =
      op.kind == OpKind::kBitcastConvert && op.operands[0]->type.dims != type.dims;
  if (has_operand_map(op.kind) && !changes_width &&
      std::all_of(op.operands.begin(), op.operands.end(), known_splat)) {
    return fold_splats(builder, op);
  }
  // A reshape already shares its operand's bytes, but hides them from further folding.
  if (op.kind == OpKind::kReshape) {
    return builder.constant(known_constant(op.operands[0])->reshaped(type.dims));
  }

  int64_t stored_bytes = 0;
  for (const Value* operand : op.operands) {
    if (operand->type.elements() > kMostFoldedElements) return nullptr;
    stored_bytes += known_constant(operand)->bytes();
  }
  if (type.bytes() > std::max(stored_bytes, kAlwaysFoldedBytes)) return nullptr;
  std::vector<Array> operands;
  for (const Value* operand : op.operands) operands.push_back(expanded_constant(operand));
  return builder.constant(reference::interpret_op(op, operands)[0]);
}

}  // namespace reprise::passes
