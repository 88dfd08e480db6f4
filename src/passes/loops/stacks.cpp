#include "passes/loops/stacks.h"

#include "ir/views.h"

namespace reprise::passes {
namespace {

// Whether it counts the loop's turns from zero.
bool is_turn(const Value* value, const Op& loop) {
  const Region& turn = loop.regions[0];
  if (value->op != nullptr || value->index >= std::ssize(turn.arguments) ||
      turn.arguments[value->index].get() != value) {
    return false;
  }
  const Op* next = defined_by(turn.results[value->index], OpKind::kAdd);
  return next != nullptr && next->operands[0] == value && is_splat_of(next->operands[1], 1) &&
         is_splat_of(loop.operands[value->index], 0) && bit_width(value->type.dtype) >= 32;
}

}  // namespace

bool is_at_own_layer(const Op& op, const Op& loop) {
  const bool is_update = op.kind == OpKind::kDynamicUpdateSlice;
  Dims stack = (is_update ? op.operands[1] : op.result())->type.dims;
  if (stack.empty() || stack[0] != 1) return false;
  stack[0] = trip_count(loop);
  return stack == op.operands[0]->type.dims && is_turn(op.operands[is_update ? 2 : 1], loop);
}

Op* stacking_of(const Op& loop, size_t carry, const UseCounts& uses) {
  const Region& turn = loop.regions[0];
  Op* update = defined_by(turn.results[carry], OpKind::kDynamicUpdateSlice);
  const Value* stack = turn.arguments[carry].get();
  const auto is_used_once = [&](const Value* value) {
    return uses.contains(value) && uses.at(value) == 1;
  };
  return update != nullptr && update->operands[0] == stack && is_used_once(stack) &&
                 is_used_once(update->result()) && is_at_own_layer(*update, loop)
             ? update
             : nullptr;
}

}  // namespace reprise::passes
