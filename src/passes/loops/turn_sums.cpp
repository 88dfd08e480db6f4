#include "passes/loops/turn_sums.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/text.h"
#include "ir/views.h"

namespace reprise::passes {
namespace {

// One thread has this many loads under way at a time.
constexpr int64_t kUnrolledTerms = 16;

// A sum's second operand is its zero.
Values tensor_operands(const Op& op) {
  return op.kind == OpKind::kReduce ? Values{op.operands[0]} : op.operands;
}

Dims behind_first(Dims axes) {
  for (int64_t& axis : axes) ++axis;
  return axes;
}

int64_t turns_of_a_span(const TurnSums& sums) {
  int64_t bytes = 0;
  for (const Value* increment : sums.increments) bytes += increment->type.bytes();
  for (const Op* op : sums.ops) bytes = std::max(bytes, op->result()->type.bytes());
  return std::min(sums.turns, sums.span_bytes / bytes);
}

// Does the work of `count` turns at once, with the turns as a first axis.
class Span {
 public:
  Span(Builder& builder, const TurnSums& sums, const ValueMap& stacks, Value* first, int64_t count)
      : builder_(builder), sums_(sums), stacks_(stacks), first_(first), count_(count) {}

  Value* add_to(Value* total) {
    const TensorType& type = total->type;
    const int64_t size = type.elements();
    Values increments;
    for (Value* increment : sums_.increments) {
      increments.push_back(builder_.reshape(batched(increment), {count_, 1, size}));
    }
    const int64_t terms = 1 + count_ * std::ssize(increments);
    Value* all = builder_.concatenate(
        {builder_.reshape(total, {1, size}),
         builder_.reshape(builder_.concatenate(increments, 1), {terms - 1, size})},
        0);
    Value* zero = builder_.splat({type.dtype, {}}, -0.0);
    const int64_t rounds = ceil_div(terms, kUnrolledTerms);
    all = builder_.pad(all, zero, {0, 0}, {rounds * kUnrolledTerms - terms, 0});
    all = builder_.reshape(all, {rounds, kUnrolledTerms, size});
    return builder_.reshape(
        builder_.reduce_in_order({all, zero}, {0, 1}, combiner_region(OpKind::kAdd, type.dtype))[0],
        type.dims);
  }

 private:
  Value* batched(Value* value) {
    const TensorType type{value->type.dtype, concat({count_}, value->type.dims)};
    if (!sums_.ops.contains(value->op)) {
      Values operands = {stacks_.at(value), first_};
      operands.resize(type.dims.size() + 1, builder_.splat(first_->type, 0));
      return builder_.add_one(OpKind::kDynamicSlice, operands, type, {{"slice_sizes", type.dims}});
    }
    const Op& op = *value->op;
    Values x = tensor_operands(op);
    for (Value*& operand : x) operand = batched(operand);
    switch (op.kind) {
      case OpKind::kAdd:
        return builder_.map(op.kind, x);
      case OpKind::kReshape:
        return builder_.reshape(x[0], type.dims);
      case OpKind::kTranspose:
        return builder_.transpose(x[0],
                                  concat({0}, behind_first(op.attributes.dims("permutation"))));
      case OpKind::kReduce:
        return builder_.reduce({x[0], builder_.splat({type.dtype, {}}, 0)},
                               behind_first(op.attributes.dims("dimensions")),
                               combiner_region(OpKind::kAdd, type.dtype))[0];
      default:
        return builder_.dot(x[0], x[1], type.dtype, with_batch_first(op));
    }
  }

  static Attributes with_batch_first(const Op& dot) {
    Attributes attributes = dot.attributes;
    for (const size_t operand : {0, 1}) {
      const DotSide side = dot_side(dot, operand);
      set_dot_side(attributes, operand, concat({0}, behind_first(side.batch)),
                   behind_first(side.contracted));
    }
    return attributes;
  }

  Builder& builder_;
  const TurnSums& sums_;
  const ValueMap& stacks_;
  Value* first_;
  int64_t count_;
};

}  // namespace

Values TurnSums::operands() const {
  Values found;
  for (Values pending = increments; !pending.empty();) {
    Value* value = pending.back();
    pending.pop_back();
    if (ops.contains(value->op)) {
      for (Value* operand : tensor_operands(*value->op)) pending.push_back(operand);
    } else if (std::ranges::count(found, value) == 0) {
      found.push_back(value);
    }
  }
  return found;
}

bool TurnSums::is_worth_deferring() const { return turns_of_a_span(*this) > 1; }

Value* TurnSums::add_up(Builder& builder, Value* initial, const ValueMap& stacks) const {
  const int64_t length = ceil_div(turns, ceil_div(turns, turns_of_a_span(*this)));
  const auto position = [](Builder& where, int64_t turn) {
    return where.splat({DType::kI32, {}}, static_cast<double>(turn));
  };
  Value* total = initial;
  int64_t done = 0;
  if (turns / length > 1) {
    std::vector<Region> regions(1);
    Region& span = regions[0];
    Builder inside(span);
    Value* so_far = span.add_argument(total->type);
    Value* first = span.add_argument({DType::kI32, {}});
    span.results = {Span(inside, *this, stacks, first, length).add_to(so_far),
                    inside.map(OpKind::kAdd, {first, position(inside, length)})};
    const Values start = {total, position(builder, 0)};
    total = builder.add(
        OpKind::kLoop, start, types_of(start),
        {{"trip_count", turns / length}, {"spans", int64_t{1}}, {"sums_deferred", int64_t{1}}},
        std::move(regions))[0];
    done = turns / length * length;
  }
  for (; done < turns; done += length) {
    total = Span(builder, *this, stacks, position(builder, done), std::min(length, turns - done))
                .add_to(total);
  }
  return total;
}

}  // namespace reprise::passes
