#include "passes/lower/gated_units.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "ir/queries.h"
#include "ir/views.h"

namespace reprise::passes {
namespace {

// Between a gate's product and the op at which it meets the other: a scale, a bias and a GELU.
constexpr int kMostGateSteps = 16;

// The axis along which the two slices are the halves of their operand.
std::optional<int64_t> halved_axis(const Op& first, const Op& second) {
  if (first.kind != OpKind::kSlice || second.kind != OpKind::kSlice ||
      first.result()->type != second.result()->type) {
    return std::nullopt;
  }
  Dims dims = first.result()->type.dims;
  const Dims& whole = first.operands[0]->type.dims;
  const int64_t axis = std::ranges::mismatch(dims, whole).in1 - dims.begin();
  if (axis == std::ssize(dims)) return std::nullopt;
  const auto start = [&](const Op& op) { return op.attributes.dims("start_indices")[axis]; };
  const bool are_neighbours = std::abs(start(first) - start(second)) == dims[axis] &&
                              all_are(first.attributes.dims("strides"), 1) &&
                              all_are(second.attributes.dims("strides"), 1);
  dims[axis] *= 2;
  return are_neighbours && dims == whole ? std::optional(axis) : std::nullopt;
}

// Moves a slice up through a scale and a bias, and into the weights of a dot.
class SliceLifter {
 public:
  SliceLifter(Builder& builder, const UseCounts& uses, const Op& slice, int64_t axis,
              const std::function<Value*(Builder&, Op&)>& lower)
      : builder_(builder),
        uses_(uses),
        starts_(slice.attributes.dims("start_indices")),
        sizes_(slice.result()->type.dims),
        axis_(axis),
        lower_(lower) {}

  // Null unless a dot makes the value, and has been lowered.
  Value* lift(const Value* value, int steps) {
    const Op* op = value->op;
    if (op == nullptr || steps == 0) return nullptr;
    if (op->kind == OpKind::kDotGeneral) return half_of_dot(*op);
    if (!has_trait(op->kind, kElementwise) || op->kind == OpKind::kSelect ||
        op->kind == OpKind::kClamp) {
      return nullptr;
    }
    for (const Value* operand : op->operands) {
      Value* half = uses_.at(operand) == 1 ? lift(operand, steps - 1) : nullptr;
      if (half == nullptr) continue;
      Values operands;
      for (Value* one : op->operands)
        operands.push_back(one == operand ? half : builder_.slice(one, starts_, sizes_));
      return builder_.add_one(op->kind, operands, {value->type.dtype, sizes_}, op->attributes);
    }
    return nullptr;
  }

 private:
  Value* half_of_dot(const Op& dot) {
    const DotSide lhs = dot_side(dot, 0);
    const int64_t free = axis_ - std::ssize(lhs.batch);
    const size_t side = free < std::ssize(lhs.free) ? 0 : 1;
    const DotSide weights = dot_side(dot, side);
    const DotSide rows = dot_side(dot, 1 - side);
    if (free < 0 || weights.size(weights.free) < rows.size(rows.free)) return nullptr;
    const int64_t axis = weights.free[free - (side == 0 ? 0 : std::ssize(lhs.free))];
    Values operands = dot.operands;
    operands[side] = half_of_weights(operands[side], axis);
    builder_.set_location(dot.location);
    return lower_(
        builder_,
        *builder_.add_one(dot.kind, operands, {dot.result()->type.dtype, sizes_}, dot.attributes)
             ->op);
  }

  // A transpose stays last, since dots look through it there.
  Value* half_of_weights(Value* weights, int64_t axis) {
    if (const Op* transpose = defined_by(weights, OpKind::kTranspose)) {
      const Dims& permutation = transpose->attributes.dims("permutation");
      return builder_.transpose(half_of_weights(transpose->operands[0], permutation[axis]),
                                permutation);
    }
    Dims starts(weights->type.rank());
    Dims sizes = weights->type.dims;
    starts[axis] = starts_[axis_];
    sizes[axis] = sizes_[axis_];
    return builder_.slice(weights, starts, sizes);
  }

  Builder& builder_;
  const UseCounts& uses_;
  const Dims& starts_;
  const Dims& sizes_;
  int64_t axis_;
  const std::function<Value*(Builder&, Op&)>& lower_;
};

}  // namespace

const std::vector<const Op*>& GatedUnits::users_of(const Value* value) const {
  static const std::vector<const Op*> none;
  const auto found = users_.find(value);
  return found == users_.end() ? none : found->second;
}

bool GatedUnits::meet(const Value* gate, const Value* values) const {
  const auto maps_after = [&](const Value* start) {
    std::unordered_set<const Op*> found;
    ValueList front = {start};
    for (int step = 0; step < kMostGateSteps; ++step) {
      for (const Value* value : std::exchange(front, {})) {
        for (const Op* user : users_of(value)) {
          const bool keeps_order =
              has_trait(user->kind, kElementwise) || user->kind == OpKind::kReshape;
          if (keeps_order && found.insert(user).second) front.push_back(user->result());
        }
      }
    }
    return found;
  };
  const std::unordered_set<const Op*> maps = maps_after(gate);
  return std::ranges::any_of(maps_after(values), [&](const Op* op) { return maps.contains(op); });
}

void split_gated_dots(Region& body, const std::function<Value*(Builder&, Op&)>& lower) {
  const UseCounts uses = count_uses(body);
  for_each_body(body, [&](Region& region) {
    std::vector<const Op*> slices;
    for (const auto& op : region.ops) {
      if (op->kind == OpKind::kSlice) slices.push_back(op.get());
    }
    if (slices.size() < 2) return;
    const GatedUnits units(region);
    Builder builder(region);
    ValueMap replacements;
    for (const Op* first : slices) {
      const Value* whole = first->operands[0];
      const std::vector<const Op*>& users = units.users_of(whole);
      if (uses.at(whole) != 2 || users.size() != 2 || users[0] != first) continue;
      const std::optional<int64_t> axis = halved_axis(*first, *users[1]);
      if (!axis || !units.meet(first->result(), users[1]->result())) continue;
      ValueMap halves;
      for (const Op* slice : users) {
        Value* half = SliceLifter(builder, uses, *slice, *axis, lower).lift(whole, kMostGateSteps);
        if (half != nullptr) halves[slice->result()] = half;
      }
      if (halves.size() == 2) replacements.merge(halves);
    }
    if (replacements.empty()) return;
    replace_uses(region, replacements);
    restore_order(region);
  });
}

}  // namespace reprise::passes
