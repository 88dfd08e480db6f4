#include <algorithm>
#include <functional>
#include <unordered_set>
#include <utility>

#include "ir/builder.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/loops/loops.h"
#include "passes/loops/turn_sums.h"

namespace reprise::passes {
namespace {

// What one loop may keep until it ends.
constexpr int64_t kMostKeptBytes = int64_t{256} << 20;
constexpr int64_t kMostSummedElements = 1 << 16;

// Gradients of weights, and totals over a batch. Adding them up on each turn would tie the lanes
// of the batch together. So the loop keeps their operands, and the same sums are made afterwards.
class SumDeferrer {
 public:
  SumDeferrer(Builder& outside, Op& loop, int64_t span_bytes)
      : outside_(outside),
        loop_(loop),
        turn_(loop.regions[0]),
        inside_(turn_),
        uses_(count_uses(turn_)),
        initial_(loop.operands),
        span_bytes_(span_bytes) {
    for (const auto& op : turn_.ops) own_ops_.insert(op.get());
    inside_.set_location(loop.location);
  }

  std::optional<Values> rewrite() {
    const size_t carries = loop_.results.size();
    for (size_t carry = 0; carry < carries; ++carry) defer(carry);
    if (totals_.empty()) return std::nullopt;
    Attributes attributes = loop_.attributes;
    attributes.set("sums_deferred", int64_t{1});
    const Values last = outside_.add(OpKind::kLoop, initial_, types_of(initial_), attributes,
                                     std::move(loop_.regions));
    Values results(last.begin(), last.begin() + static_cast<int64_t>(carries));
    for (const auto& [carry, total] : totals_) results[carry] = total(last);
    return results;
  }

 private:
  // A carry's last value, from the new loop's results.
  using Total = std::function<Value*(const Values& last)>;

  // The op of this turn that gives the value, if that has no other use.
  const Op* private_op(const Value* value) {
    return uses_[value] == 1 && own_ops_.contains(value->op) ? value->op : nullptr;
  }

  // Appends what is added to `argument` on its way to `value`, in order.
  bool find_increments(const Value* value, const Value* argument, Values& increments) {
    if (value == argument) return true;
    const Op* add = private_op(value);
    for (size_t side = 0; add != nullptr && add->kind == OpKind::kAdd && side < 2; ++side) {
      if (!find_increments(add->operands[side], argument, increments)) continue;
      increments.push_back(add->operands[1 - side]);
      return true;
    }
    return false;
  }

  // Whether it is a sum that may be over lanes. A short one for each of many rows is not.
  static bool sums_lanes(const Op& op) {
    if (op.kind != OpKind::kReduce || simple_combiner(op.regions[0]) != OpKind::kAdd ||
        !is_splat_of(op.operands[1], 0)) {
      return false;
    }
    const TensorType& terms = op.operands[0]->type;
    const int64_t results = op.result()->type.elements();
    return terms.elements() <= kMostSummedElements &&
           (contains(op.attributes.dims("dimensions"), 0) || terms.elements() >= results * results);
  }

  // Moves the ops from the value back to products and sums into `sums`. Returns whether there were
  // any.
  bool find_sums(const Value* value, TurnSums& sums) {
    const Op* op = private_op(value);
    if (op == nullptr) return false;
    bool found = op->kind == OpKind::kDotGeneral || sums_lanes(*op);
    if (op->kind == OpKind::kAdd || op->kind == OpKind::kReshape ||
        op->kind == OpKind::kTranspose || sums_lanes(*op)) {
      for (const Value* operand : op->operands) found |= find_sums(operand, sums);
    }
    if (found) sums.ops.insert(op);
    return found;
  }

  void defer(size_t carry) {
    Value* argument = turn_.arguments[carry].get();
    const DType dtype = argument->type.dtype;
    const bool is_wide = is_integer(dtype) || dtype == DType::kF32 || dtype == DType::kF64;
    TurnSums sums{.span_bytes = span_bytes_};
    if (!is_wide || uses_[argument] != 1 ||
        !find_increments(turn_.results[carry], argument, sums.increments)) {
      return;
    }
    for (const Value* increment : sums.increments) find_sums(increment, sums);
    if (sums.ops.empty()) return;
    if (is_integer(dtype) && sum_each_element(carry, sums)) return;
    if (!is_counted(loop_)) return;

    sums.turns = trip_count(loop_);
    const Values operands = sums.operands();
    int64_t bytes = 0;
    for (const Value* value : operands) bytes += stacks_.contains(value) ? 0 : value->type.bytes();
    if (bytes > (kMostKeptBytes - kept_bytes_) / sums.turns || !sums.is_worth_deferring()) return;
    kept_bytes_ += bytes * sums.turns;
    for (Value* value : operands) keep(value);
    turn_.results[carry] = argument;
    totals_.emplace_back(carry, [this, carry, sums, operands](const Values& last) {
      ValueMap stacks;
      for (const Value* value : operands) stacks[value] = last[stacks_.at(value)];
      return sums.add_up(outside_, initial_[carry], stacks);
    });
  }

  // Integers add up alike in any order, so a total for each element will do, whatever the turns.
  bool sum_each_element(size_t carry, const TurnSums& sums) {
    const auto is_sum = [&](const Value* increment) {
      return sums.ops.contains(increment->op) && increment->op->kind == OpKind::kReduce;
    };
    if (std::ranges::count_if(sums.increments, is_sum) != std::ssize(sums.ops)) return false;
    Value* rest = turn_.arguments[carry].get();
    std::vector<std::pair<int, Dims>> wide;
    for (Value* increment : sums.increments) {
      if (!is_sum(increment)) {
        rest = inside_.map(OpKind::kAdd, {rest, increment});
        continue;
      }
      Value* terms = increment->op->operands[0];
      Value* each = add_carry(terms->type);
      turn_.results.push_back(inside_.map(OpKind::kAdd, {each, terms}));
      wide.emplace_back(each->index, increment->op->attributes.dims("dimensions"));
    }
    turn_.results[carry] = rest;
    totals_.emplace_back(carry, [this, carry, wide](const Values& last) {
      Value* total = last[carry];
      const DType dtype = total->type.dtype;
      for (const auto& [each, axes] : wide) {
        const Values sum = outside_.reduce({last[each], outside_.splat({dtype, {}}, 0)}, axes,
                                           combiner_region(OpKind::kAdd, dtype));
        total = outside_.map(OpKind::kAdd, {total, sum[0]});
      }
      return total;
    });
    return true;
  }

  Value* add_carry(const TensorType& type) {
    initial_.push_back(outside_.splat(type, 0));
    return turn_.add_argument(type);
  }

  Value* counter() {
    if (counter_ == nullptr) {
      counter_ = add_carry({DType::kI32, {}});
      turn_.results.push_back(
          inside_.map(OpKind::kAdd, {counter_, inside_.splat(counter_->type, 1)}));
    }
    return counter_;
  }

  // Adds a carry that keeps the value of every turn.
  void keep(Value* value) {
    if (stacks_.contains(value)) return;
    Value* position = counter();
    const Dims& dims = value->type.dims;
    Value* stack = add_carry({value->type.dtype, concat({trip_count(loop_)}, dims)});
    Values operands = {stack, inside_.reshape(value, concat({1}, dims)), position};
    operands.resize(dims.size() + 3, inside_.splat(position->type, 0));
    turn_.results.push_back(inside_.add_one(OpKind::kDynamicUpdateSlice, operands, stack->type));
    stacks_[value] = stack->index;
  }

  Builder& outside_;
  Op& loop_;
  Region& turn_;
  Builder inside_;
  UseCounts uses_;
  std::unordered_set<const Op*> own_ops_;
  Values initial_;
  int64_t span_bytes_;
  Value* counter_ = nullptr;
  std::unordered_map<const Value*, size_t> stacks_;
  int64_t kept_bytes_ = 0;
  std::vector<std::pair<size_t, Total>> totals_;
};

}  // namespace

void defer_sums(Region& body, const CostModel& costs) {
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kLoop || op.attributes.has("sums_deferred")) return std::nullopt;
    return SumDeferrer(builder, op, costs.cached_bytes()).rewrite();
  });
}

}  // namespace reprise::passes
