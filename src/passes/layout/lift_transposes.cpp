#include <algorithm>
#include <map>
#include <utility>

#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/layout/short_axes.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

// These axes without those of size one.
Dims long_axes(const Value* value, Dims axes) {
  std::erase_if(axes, [&](int64_t axis) { return value->type.dims[axis] == 1; });
  return axes;
}

// Computes values again with their axes in another order, from as far back as maps reach.
class Reorderer {
 public:
  // `order` names each axis that is longer than one, and the result has only those.
  Value* in_order(Builder& builder, Value* value, const Dims& order) {
    const auto known = made_.find({value, order});
    if (known != made_.end()) return known->second;
    if (const auto origin = origins_.find(value); origin != origins_.end())
      return in_order(builder, origin->second.first, pick(origin->second.second, order));
    Value* made = made_[{value, order}] = make(builder, value, order);
    if (made->op != nullptr && has_trait(made->op->kind, kElementwise) &&
        !std::ranges::is_sorted(order) && value->op->kind == made->op->kind)
      origins_.try_emplace(made, value, order);
    return made;
  }

 private:
  Value* make(Builder& builder, Value* value, const Dims& order) {
    const TensorType type{value->type.dtype, pick(value->type.dims, order)};
    if (const Array* splat = known_splat(value)) return builder.splat(*splat, type.dims);
    if (std::ranges::is_sorted(order)) return builder.reshape(value, type.dims);
    const Op* op = value->op;
    const OpKind kind = op != nullptr ? op->kind : OpKind::kConstant;
    if (kind == OpKind::kTranspose)
      return in_order(builder, op->operands[0], pick(op->attributes.dims("permutation"), order));
    if (kind == OpKind::kReshape) {
      const Dims own = pick(kept_axes(*op), order);
      if (!contains(own, -1)) return in_order(builder, op->operands[0], own);
    }
    if (kind == OpKind::kBroadcastInDim) {
      const Dims& places = op->attributes.dims("broadcast_dimensions");
      Dims own;
      Dims new_places;
      for (int64_t i = 0; i < std::ssize(order); ++i) {
        const int64_t axis = std::ranges::find(places, order[i]) - places.begin();
        if (axis == std::ssize(places) || op->operands[0]->type.dims[axis] == 1) continue;
        own.push_back(axis);
        new_places.push_back(i);
      }
      return builder.broadcast(in_order(builder, op->operands[0], own), type.dims, new_places);
    }
    if (has_trait(kind, kElementwise) && !op->attributes.has("held") && builder.has_added(*op)) {
      Values operands = op->operands;
      for (Value*& operand : operands) {
        if (operand->type.rank() > 0) operand = in_order(builder, operand, order);
      }
      return builder.add_one(kind, operands, type, op->attributes);
    }
    const Dims units = other_axes(value->type.rank(), order);
    return builder.reshape(builder.transpose(value, concat(units, order)), type.dims);
  }

  std::map<std::pair<const Value*, Dims>, Value*> made_;
  // What each new map is a reordering of, so that two transposes lead back to the first.
  std::map<const Value*, std::pair<Value*, Dims>> origins_;
};

struct Work {
  int64_t mapped = 0;
  int64_t transposed = 0;
};

Work work_of(const Region& body) {
  Work work;
  for_each_op(body, [&](const Op& op) {
    if (has_trait(op.kind, kElementwise)) work.mapped += op.result()->type.elements();
    if (op.kind == OpKind::kTranspose) work.transposed += op.result()->type.elements();
  });
  return work;
}

}  // namespace

void lift_transposes(Region& body) {
  const Work before = work_of(body);
  if (before.transposed == 0) return;
  Region lifted = clone_region(body);
  for_each_body(lifted, [](Region& region) {
    Reorderer reorderer;
    // The transposes that it makes itself stay.
    bool is_busy = false;
    const auto lift = [&](Builder& builder, Op& op) -> std::optional<Values> {
      if (op.kind != OpKind::kTranspose || std::exchange(is_busy, true)) return std::nullopt;
      const Dims order = long_axes(op.operands[0], op.attributes.dims("permutation"));
      Value* moved = reorderer.in_order(builder, op.operands[0], order);
      is_busy = false;
      return Values{builder.reshape(moved, op.result()->type.dims)};
    };
    rewrite(region, lift, Reach::kThisRegion);
  });
  simplify(lifted);
  eliminate_common_subexpressions(lifted);
  eliminate_dead_code(lifted);
  const Work after = work_of(lifted);
  if (after.mapped <= before.mapped && after.transposed < before.transposed)
    body = std::move(lifted);
}

}  // namespace reprise::passes
