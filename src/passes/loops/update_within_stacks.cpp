#include <algorithm>
#include <utility>

#include "ir/builder.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/loops/loops.h"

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

// Whether the dynamic slice or update has the whole of the turn's layer of its stack.
bool is_at_own_layer(const Op& op, const Op& loop) {
  const bool is_update = op.kind == OpKind::kDynamicUpdateSlice;
  Dims stack = (is_update ? op.operands[1] : op.result())->type.dims;
  if (stack.empty() || stack[0] != 1) return false;
  stack[0] = trip_count(loop);
  return stack == op.operands[0]->type.dims && is_turn(op.operands[is_update ? 2 : 1], loop);
}

// stacked = update(carry, changed), where changed = update(layer) and layer = slice(old stack).
struct Restacking {
  Op* stacked = nullptr;
  Op* changed = nullptr;
  Op* layer = nullptr;
};

std::optional<Restacking> find_restacking(const Op& loop, size_t carry, const UseCounts& uses) {
  const Region& turn = loop.regions[0];
  Restacking found{defined_by(turn.results[carry], OpKind::kDynamicUpdateSlice)};
  const Value* argument = turn.arguments[carry].get();
  if (found.stacked == nullptr || found.stacked->operands[0] != argument ||
      uses.at(argument) != 1 || uses.at(found.stacked->result()) != 1 ||
      !is_at_own_layer(*found.stacked, loop)) {
    return std::nullopt;
  }
  found.changed = defined_by(storage_of(found.stacked->operands[1]), OpKind::kDynamicUpdateSlice);
  if (found.changed == nullptr) return std::nullopt;
  found.layer = defined_by(storage_of(found.changed->operands[0]), OpKind::kDynamicSlice);
  if (found.layer == nullptr || !is_at_own_layer(*found.layer, loop) ||
      found.layer->operands[0]->type != argument->type ||
      concat({1}, found.changed->result()->type.dims) != found.layer->result()->type.dims ||
      bit_width(found.changed->operands.back()->type.dtype) < 32) {
    return std::nullopt;
  }
  const Values outside = captured_values(turn);
  return std::ranges::count(outside, found.layer->operands[0]) > 0 ? std::optional(found)
                                                                   : std::nullopt;
}

// The carry starts as the old stack, whose layer is still as it was when its turn comes.
void update_in_place(Op& loop, size_t carry, const Restacking& old) {
  Region& turn = loop.regions[0];
  Value* stack = turn.arguments[carry].get();
  loop.operands[carry] = std::exchange(old.layer->operands[0], stack);

  Builder builder(turn);
  builder.set_location(old.changed->location);
  Values operands = old.changed->operands;
  operands[0] = stack;
  operands[1] = builder.reshape(operands[1], concat({1}, operands[1]->type.dims));
  operands.insert(operands.begin() + 2,
                  builder.convert(old.layer->operands[1], operands.back()->type.dtype));
  turn.results[carry] = builder.add_one(OpKind::kDynamicUpdateSlice, operands, stack->type);

  operands = old.layer->operands;
  operands[0] = turn.results[carry];
  Value* layer = builder.add_one(OpKind::kDynamicSlice, operands, old.layer->result()->type,
                                 old.layer->attributes);
  replace_uses(turn,
               {{old.changed->result(), builder.reshape(layer, old.changed->result()->type.dims)}});
  restore_order(turn);
}

}  // namespace

void update_within_stacks(Region& body) {
  const UseCounts uses = count_uses(body);
  rewrite(body, [&](Builder& /*builder*/, Op& loop) -> std::optional<Values> {
    if (loop.kind != OpKind::kLoop || !is_counted(loop)) return std::nullopt;
    for (size_t carry = 0; carry < loop.results.size(); ++carry) {
      if (const auto found = find_restacking(loop, carry, uses))
        update_in_place(loop, carry, *found);
    }
    return std::nullopt;
  });
}

}  // namespace reprise::passes
