#include <algorithm>
#include <utility>

#include "ir/builder.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/loops/loops.h"
#include "passes/loops/stacks.h"

namespace reprise::passes {
namespace {

// stacked = update(carry, changed), where changed = update(layer) and layer = slice(old stack).
struct Restacking {
  Op* stacked = nullptr;
  Op* changed = nullptr;
  Op* layer = nullptr;
};

std::optional<Restacking> find_restacking(const Op& loop, size_t carry, const UseCounts& uses) {
  const Region& turn = loop.regions[0];
  Restacking found{stacking_of(loop, carry, uses)};
  if (found.stacked == nullptr) return std::nullopt;
  const Value* argument = turn.arguments[carry].get();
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
