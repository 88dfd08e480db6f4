#include "ir/builder.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

// What choosing between the old element and the new one takes, with its index.
constexpr double kInstructionsOfAChoice = 8;

// The one axis along which the update is a single row, if it spans all the others.
std::optional<int64_t> axis_of_row(const Op& update) {
  const Dims& whole = update.result()->type.dims;
  const Dims& part = update.operands[1]->type.dims;
  std::optional<int64_t> found;
  for (int64_t axis = 0; axis < std::ssize(whole); ++axis) {
    if (part[axis] == whole[axis]) continue;
    if (found || part[axis] != 1) return std::nullopt;
    found = axis;
  }
  return found;
}

// The same elements, from the update's operands.
Value* bypass(Builder& builder, const Op& update, const CostModel& costs) {
  const TensorType& type = update.result()->type;
  const std::optional<int64_t> axis = axis_of_row(update);
  const double choosing =
      costs.spread(kInstructionsOfAChoice * static_cast<double>(type.elements()), 0);
  if (!axis || type.elements() == 0 || choosing > costs.prices().dependent_kernel) return nullptr;
  Value* start = update.operands[2 + *axis];
  if (start->type.dtype != DType::kI32 && start->type.dtype != DType::kI64) return nullptr;
  const int64_t rows = type.dims[*axis];
  start = builder.map(OpKind::kMaximum, {start, builder.splat(start->type, 0)});
  start = builder.map(OpKind::kMinimum,
                      {start, builder.splat(start->type, static_cast<double>(rows - 1))});
  Value* is_new = builder.compare("EQ", builder.iota({start->type.dtype, {rows}}, 0),
                                  builder.broadcast(start, {rows}));
  return builder.map(OpKind::kSelect,
                     {builder.broadcast(is_new, type.dims, {*axis}),
                      builder.broadcast(update.operands[1], type.dims, iota_dims(type.rank())),
                      update.operands[0]});
}

bool is_vector(const Op& dot, size_t side) {
  const DotSide operand = dot_side(dot, side);
  return operand.size(operand.free) == 1;
}

}  // namespace

void bypass_updates(Region& body, const CostModel& costs) {
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    for (size_t side = 0; op.kind == OpKind::kDotGeneral && side < 2; ++side) {
      const Op* update = defined_by(op.operands[side], OpKind::kDynamicUpdateSlice);
      if (update == nullptr || !is_vector(op, 1 - side)) continue;
      if (Value* same = bypass(builder, *update, costs)) op.operands[side] = same;
    }
    return std::nullopt;
  });
}

}  // namespace reprise::passes
