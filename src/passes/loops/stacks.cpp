#include "passes/loops/stacks.h"

#include "ir/views.h"

namespace reprise::passes {
namespace {

constexpr int kMostCountingOps = 4;

// first + step * turn
struct Count {
  double first = 0;
  double step = 0;
  bool operator==(const Count&) const = default;
};

std::optional<Count> as_count(const Value* value, const Op& loop, int ops = kMostCountingOps) {
  if (!is_integer(value->type.dtype) || bit_width(value->type.dtype) < 32) return std::nullopt;
  if (const Array* splat = known_splat(value)) return Count{splat->number(0), 0};
  const Region& turn = loop.regions[0];
  if (value->op == nullptr) {
    if (value->index >= std::ssize(turn.arguments) || turn.arguments[value->index].get() != value)
      return std::nullopt;
    const Op* next = defined_by(turn.results[value->index], OpKind::kAdd);
    const bool counts_turns = next != nullptr && next->operands[0] == value &&
                              is_splat_of(next->operands[1], 1) &&
                              is_splat_of(loop.operands[value->index], 0);
    return counts_turns ? std::optional(Count{0, 1}) : std::nullopt;
  }
  const bool adds = value->op->kind == OpKind::kAdd;
  if (ops == 0 || (!adds && value->op->kind != OpKind::kSubtract)) return std::nullopt;
  const std::optional<Count> a = as_count(value->op->operands[0], loop, ops - 1);
  const std::optional<Count> b = as_count(value->op->operands[1], loop, ops - 1);
  if (!a || !b) return std::nullopt;
  const double sign = adds ? 1 : -1;
  return Count{a->first + sign * b->first, a->step + sign * b->step};
}

// Of a dynamic slice or update that has a whole layer of a stack with one for each turn.
std::optional<Count> layer_of(const Op& op, const Op& loop) {
  const bool is_update = op.kind == OpKind::kDynamicUpdateSlice;
  Dims stack = (is_update ? op.operands[1] : op.result())->type.dims;
  if (stack.empty() || stack[0] != 1) return std::nullopt;
  stack[0] = trip_count(loop);
  if (stack != op.operands[0]->type.dims) return std::nullopt;
  return as_count(op.operands[is_update ? 2 : 1], loop);
}

// Null unless nothing else in the loop uses the carry.
Op* only_update_of(const Op& loop, size_t carry, const UseCounts& uses) {
  const Region& turn = loop.regions[0];
  Op* update = defined_by(turn.results[carry], OpKind::kDynamicUpdateSlice);
  const Value* stack = turn.arguments[carry].get();
  const auto is_used_once = [&](const Value* value) {
    return uses.contains(value) && uses.at(value) == 1;
  };
  return update != nullptr && update->operands[0] == stack && is_used_once(stack) &&
                 is_used_once(update->result())
             ? update
             : nullptr;
}

}  // namespace

bool is_at_own_layer(const Op& op, const Op& loop) { return layer_of(op, loop) == Count{0, 1}; }

Op* stacking_of(const Op& loop, size_t carry, const UseCounts& uses) {
  Op* update = only_update_of(loop, carry, uses);
  return update != nullptr && is_at_own_layer(*update, loop) ? update : nullptr;
}

bool overwrites_whole(const Op& loop, size_t carry, const UseCounts& uses) {
  const Op* update = is_counted(loop) ? only_update_of(loop, carry, uses) : nullptr;
  if (update == nullptr || update->attributes.has("guarded")) return false;
  const std::optional<Count> layer = layer_of(*update, loop);
  return layer == Count{0, 1} || layer == Count{static_cast<double>(trip_count(loop) - 1), -1};
}

}  // namespace reprise::passes
