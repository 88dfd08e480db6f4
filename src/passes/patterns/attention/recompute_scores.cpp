#include <algorithm>
#include <unordered_set>

#include "index/op_maps.h"
#include "ir/views.h"
#include "passes/loops/stacks.h"
#include "passes/passes.h"
#include "passes/patterns/attention/scores.h"

namespace reprise::passes {
namespace {

// A loop that stacks values of its turns, and a later one that reads them, a layer in each turn.
class ScanPair {
 public:
  ScanPair(Region& outside, Op& forward, Op& backward, const UseCounts& uses)
      : outside_(outside),
        forward_(forward),
        turn_(forward.regions[0]),
        later_(backward.regions[0]) {
    const Users readers = users_in(later_);
    for (size_t carry = 0; carry < forward.results.size(); ++carry) {
      const Value* stack = forward.result(carry);
      const Op* update = stacking_of(forward, carry, uses);
      const auto found = readers.find(stack);
      if (update == nullptr || found == readers.end() || uses.at(stack) != 1) continue;
      const Op* slice = found->second[0];
      if (slice->kind != OpKind::kDynamicSlice ||
          slice->result()->type != update->operands[1]->type)
        continue;
      if (stacks_.empty() || slice->operands[1] == stacks_[0].slice->operands[1])
        stacks_.push_back({update, slice});
    }
  }

  bool recompute(const UseCounts& uses, int64_t least_rows) {
    if (stacks_.empty()) return false;
    find_attention(uses, least_rows);
    if (of_attention_.empty()) return false;
    ValueMap replacements;
    for (const Stack& stack : stacks_) {
      Value* kept = stack.update->operands[1];
      // JAX also stacks a mask that is the same on every turn, or for all heads.
      if (of_attention_.contains(kept) || is_from_outside(storage_of(kept)) ||
          defined_by(storage_of(kept), OpKind::kBroadcastInDim) != nullptr) {
        replacements[stack.slice->result()] = again(kept);
      }
    }
    if (replacements.empty()) return false;
    replace_uses(later_, replacements);
    restore_order(later_);
    restore_order(outside_);
    return true;
  }

 private:
  struct Stack {
    const Op* update;
    const Op* slice;
  };

  // The scores that flash attention would take if they were not stacked, and their rows'
  // statistics.
  void find_attention(UseCounts uses, int64_t least_rows) {
    Users users = users_in(turn_);
    for (const Stack& stack : stacks_) {
      if (!uses.contains(stack.update->operands[1])) continue;
      std::erase(users[stack.update->operands[1]], stack.update);
      --uses[stack.update->operands[1]];
    }
    for (const auto& op : turn_.ops) {
      in_turn_.insert(op.get());
      const auto follows = [&](const Value* operand) { return of_attention_.contains(operand); };
      bool belongs = (has_operand_map(op->kind) || op->kind == OpKind::kReduce) &&
                     op->results.size() == 1 && std::ranges::any_of(op->operands, follows);
      if (op->kind == OpKind::kDotGeneral) {
        const std::optional<Scores> scores = find_scores(*op, users, uses);
        belongs = scores && scores->fill_a_kernel(least_rows);
      }
      if (belongs) of_attention_.insert(op->result());
    }
  }

  bool is_from_outside(const Value* value) const {
    const bool is_carry =
        value->index < std::ssize(turn_.arguments) && turn_.arguments[value->index].get() == value;
    return !is_carry && !in_turn_.contains(value->op);
  }

  // The same value in the later loop's turn.
  Value* again(Value* kept) {
    return builder_.again(kept, again_, [&](Value* value) {
      if (is_from_outside(value)) return value;
      const Op* op = value->op;
      const bool is_free = op != nullptr && (is_view(op->kind) || op->kind == OpKind::kIota ||
                                             op->kind == OpKind::kConstant);
      return is_free || of_attention_.contains(value) ? nullptr : from_a_stack(value);
    });
  }

  Value* from_a_stack(Value* value) {
    for (const Stack& stack : stacks_) {
      if (storage_of(stack.update->operands[1]) == value)
        return builder_.reshape(stack.slice->result(), value->type.dims);
    }
    const TensorType layer{value->type.dtype, {1, value->type.elements()}};
    const TensorType type{layer.dtype, {trip_count(forward_), layer.dims[1]}};
    const auto at = [](Builder& builder, Values operands, Value* number) {
      operands.insert(operands.end(), {number, builder.splat(number->type, 0)});
      return operands;
    };
    Builder inside(turn_);
    turn_.results.push_back(
        inside.add_one(OpKind::kDynamicUpdateSlice,
                       at(inside, {turn_.add_argument(type), inside.reshape(value, layer.dims)},
                          stacks_[0].update->operands[2]),
                       type));
    forward_.operands.push_back(Builder(outside_).splat(type, 0));
    Value* stack = forward_.add_result(type);
    return builder_.reshape(builder_.add_one(OpKind::kDynamicSlice,
                                             at(builder_, {stack}, stacks_[0].slice->operands[1]),
                                             layer, {{"slice_sizes", layer.dims}}),
                            value->type.dims);
  }

  Region& outside_;
  Op& forward_;
  Region& turn_;
  Region& later_;
  Builder builder_{later_};
  std::vector<Stack> stacks_;
  std::unordered_set<const Op*> in_turn_;
  ValueSet of_attention_;
  ValueMap again_;
};

bool may_attend(const Region& turn) {
  const auto count = [&](OpKind kind) {
    return std::ranges::count_if(turn.ops, [&](const auto& op) { return op->kind == kind; });
  };
  return count(OpKind::kExponential) > 0 && count(OpKind::kDotGeneral) > 1;
}

}  // namespace

bool recompute_stacked_scores(Region& body, int64_t least_rows) {
  bool has_any = false;
  for_each_body(body, [&](Region& region) {
    std::vector<Op*> forwards;
    std::vector<std::pair<Op*, Op*>> pairs;
    for (const auto& op : region.ops) {
      if (op->kind != OpKind::kLoop) continue;
      const Values read = forwards.empty() ? Values() : captured_values(*op);
      for (Op* forward : forwards) {
        if (std::ranges::count(read, forward, &Value::op) > 0)
          pairs.emplace_back(forward, op.get());
      }
      if (is_counted(*op) && may_attend(op->regions[0])) forwards.push_back(op.get());
    }
    for (const auto& [forward, backward] : pairs) {
      const UseCounts uses = count_uses(body);
      has_any |= ScanPair(region, *forward, *backward, uses).recompute(uses, least_rows);
    }
  });
  return has_any;
}

}  // namespace reprise::passes
