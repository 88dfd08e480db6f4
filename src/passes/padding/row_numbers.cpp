#include "passes/padding/row_numbers.h"

#include <algorithm>

#include "ir/queries.h"
#include "ir/views.h"

namespace reprise::passes {
namespace {

// JAX's chains are shorter. This bounds the recursion.
constexpr int kLongestChain = 8;

bool holds_any_row(const TensorType& type, int64_t axis) {
  return is_integer(type.dtype) && bit_width(type.dtype) >= 32 && type.dims[axis] <= INT32_MAX;
}

bool is_filled_with(const Value* value, double number) {
  const Op* broadcast = defined_by(value, OpKind::kBroadcastInDim);
  return is_splat_of(broadcast != nullptr ? broadcast->operands[0] : value, number);
}

const Value* wrapped_index(const Op& op) {
  const Op* test =
      op.kind == OpKind::kSelect ? defined_by(op.operands[0], OpKind::kCompare) : nullptr;
  const bool wraps = test != nullptr && test->attributes.text("comparison_direction") == "LT" &&
                     test->operands[0] == op.operands[2] && is_filled_with(test->operands[1], 0);
  return wraps ? op.operands[2] : nullptr;
}

// Whether each element is its own position along the axis.
bool counts_along(const Value* value, int64_t axis, int steps = kLongestChain) {
  if (value->op == nullptr || steps == 0 || !holds_any_row(value->type, axis)) return false;
  const Op& op = *value->op;
  const auto counts = [&](size_t i) { return counts_along(op.operands[i], axis, steps - 1); };
  const auto counts_beside = [&](double neutral) {
    return is_filled_with(op.operands[0], neutral)
               ? counts(1)
               : is_filled_with(op.operands[1], neutral) && counts(0);
  };
  switch (op.kind) {
    case OpKind::kIota:
      return op.attributes.integer("iota_dimension") == axis;
    case OpKind::kConvert:
      return counts(0);
    case OpKind::kAdd:
      return counts_beside(0);
    case OpKind::kMultiply:
      return counts_beside(1);
    case OpKind::kSelect:
      return wrapped_index(op) != nullptr && counts(2);
    case OpKind::kBroadcastInDim: {
      const Dims& axes = op.attributes.dims("broadcast_dimensions");
      const int64_t own = std::ranges::find(axes, axis) - axes.begin();
      return own < std::ssize(axes) && op.operands[0]->type.dims[own] == value->type.dims[axis] &&
             counts_along(op.operands[0], own, steps - 1);
    }
    default:
      return false;
  }
}

}  // namespace

const Value* unwrapped_row_numbers(const Op& op) {
  const Value* index = wrapped_index(op);
  for (int64_t axis = 0; index != nullptr && axis < index->type.rank(); ++axis) {
    if (counts_along(index, axis)) return index;
  }
  return nullptr;
}

bool gathers_own_row(const Op& gather, int64_t axis, int64_t indices_axis) {
  const WindowPlacement placement = window_placement(gather);
  const Value* indices = gather.operands[1];
  if (gather.attributes.dims("slice_sizes")[axis] != 1 ||
      gather.operands[0]->type.dims[axis] != indices->type.dims[indices_axis]) {
    return false;
  }
  if (placement.indexed_axes == Dims{axis}) return counts_along(indices, indices_axis);
  const Op* vectors = defined_by(indices, OpKind::kConcatenate);
  if (vectors == nullptr ||
      vectors->attributes.integer("dimension") != placement.index_vector_axis) {
    return false;
  }
  size_t entry = 0;
  for (const Value* piece : vectors->operands) {
    const int64_t width = piece->type.dims[placement.index_vector_axis];
    if (width == 1 && placement.indexed_axes[entry] == axis)
      return counts_along(piece, indices_axis);
    entry += width;
  }
  return false;
}

}  // namespace reprise::passes
