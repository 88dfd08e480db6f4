#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "ir/axis_rules.h"
#include "ir/builder.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

constexpr size_t kMostValuesSearched = 128;

bool is_of_a_softmax(const Op& op) {
  return has_trait(op.kind, kElementwise) || op.kind == OpKind::kTranspose ||
         op.kind == OpKind::kBroadcastInDim || op.kind == OpKind::kReshape ||
         (op.kind == OpKind::kReduce && op.results.size() == 1);
}

// Where each of `axes` is among them once they are sorted.
Dims ranks_of(const Dims& axes) {
  Dims ranks;
  for (const int64_t axis : axes) {
    ranks.push_back(std::ranges::count_if(axes, [&](int64_t other) { return other < axis; }));
  }
  return ranks;
}

// The axes of the first operand that these axes of the result run along.
Dims sources_of(const Op& op, Dims axes) {
  for (int64_t& axis : axes) axis = axis_source(op, axis, 0).axis;
  return axes;
}

// What lies between the scores, which are one dot's result, and the weights that another dot takes.
class Softmax {
 public:
  explicit Softmax(Value* weights) : weights_(weights) { search(weights); }

  // The weights' axes in the order of the scores', or nothing if this is no private softmax.
  std::optional<Dims> order_of_scores(const UseCounts& uses) const {
    const auto is_private = [&](const auto& entry) {
      return uses.contains(entry.first) && uses.at(entry.first) == entry.second;
    };
    if (dots_ != 1 || !reduces_ || !std::ranges::all_of(inner_uses_, is_private))
      return std::nullopt;
    Dims order = iota_dims(weights_->type.rank());
    for (const Value* value = weights_; value->op->kind != OpKind::kDotGeneral;) {
      const Op& op = *value->op;
      if (op.kind == OpKind::kTranspose) {
        order = pick(order, inverse_permutation(sources_of(op, iota_dims(std::ssize(order)))));
      } else if (!has_trait(op.kind, kElementwise)) {
        return std::nullopt;
      }
      const auto next = std::ranges::find_if(op.operands, [&](const Value* operand) {
        return follows_scores(operand) && operand->op->kind != OpKind::kBroadcastInDim;
      });
      if (next == op.operands.end()) return std::nullopt;
      value = *next;
    }
    return order;
  }

  bool transposes() const { return transposes_; }

  // transpose(value, order), with the transpose moved up to the scores.
  Value* transposed(Builder& builder, Value* value, const Dims& order) {
    Value*& known = transposed_[{value, order}];
    if (known != nullptr) return known;
    if (!follows_scores(value)) return known = builder.transpose(value, order);
    const Op& op = *value->op;
    if (op.kind == OpKind::kTranspose)
      return known = transposed(builder, op.operands[0], sources_of(op, order));
    if (op.kind == OpKind::kBroadcastInDim) {
      Value* rows = of_rows(builder, op.operands[0], value->type.dims, order);
      return known = builder.transpose(builder.add_one(op.kind, {rows}, value->type, op.attributes),
                                       order);
    }
    const std::optional<Attributes> attributes = with_axes_reordered(op, order);
    if (!attributes) return known = builder.transpose(value, order);
    Values operands;
    for (Value* operand : op.operands) {
      operands.push_back(operand->type.rank() == 0 ? operand : transposed(builder, operand, order));
    }
    return known = builder.add_one(op.kind, operands,
                                   {value->type.dtype, pick(value->type.dims, order)}, *attributes);
  }

 private:
  bool follows_scores(const Value* value) const { return inner_uses_.contains(value); }

  // Counts a use of the value, if it depends on the scores.
  bool search(const Value* value) {
    if (!searched_.contains(value) && value->op != nullptr &&
        searched_.size() < kMostValuesSearched) {
      const Op& op = *value->op;
      searched_.insert(value);
      bool follows =
          op.kind == OpKind::kDotGeneral && value->type.elements() == weights_->type.elements();
      dots_ += follows ? 1 : 0;
      for (size_t i = 0; is_of_a_softmax(op) && i < op.operands.size(); ++i) {
        follows |= search(op.operands[i]);
      }
      if (follows) inner_uses_[value] = 0;
      transposes_ |= follows && op.kind == OpKind::kTranspose;
      reduces_ |= follows && op.kind == OpKind::kReduce;
    }
    if (follows_scores(value)) ++inner_uses_[value];
    return follows_scores(value);
  }

  // The same value, whose reductions of tensors with these dims take them transposed by `order`.
  Value* of_rows(Builder& builder, Value* value, const Dims& dims, const Dims& order) {
    if (!follows_scores(value) || !is_of_a_softmax(*value->op)) return value;
    Value*& known = of_rows_[value];
    if (known != nullptr) return known;
    const Op& op = *value->op;
    if (op.kind != OpKind::kReduce) {
      Values operands;
      for (Value* operand : op.operands) operands.push_back(of_rows(builder, operand, dims, order));
      return known = builder.add_one(op.kind, operands, value->type, op.attributes);
    }
    if (op.operands[0]->type.dims != dims) return known = value;
    const Dims places = inverse_permutation(order);
    const Dims kept = sources_of(op, iota_dims(value->type.rank()));
    const Dims axes = pick(places, other_axes(std::ssize(dims), kept));
    // Several axes in another order would change that of the reducer's arguments.
    if (!std::ranges::is_sorted(axes)) return known = value;
    Value* moved = builder.reduce({transposed(builder, op.operands[0], order), op.operands[1]},
                                  axes, clone_region(op.regions[0]), op.attributes)[0];
    return known = builder.transpose(moved, ranks_of(pick(places, kept)));
  }

  Value* weights_;
  std::unordered_set<const Value*> searched_;
  UseCounts inner_uses_;
  int dots_ = 0;
  bool reduces_ = false;
  bool transposes_ = false;
  std::map<std::pair<const Value*, Dims>, Value*> transposed_;
  std::unordered_map<const Value*, Value*> of_rows_;
};

// The same result from weights that are transposed by `order`, whose axes it takes as they come.
Value* dot_of_transposed(Builder& builder, const Op& dot, size_t side, Value* weights,
                         const Dims& order) {
  const Dims places = inverse_permutation(order);
  const DotSide own = dot_side(dot, side);
  const DotSide other = dot_side(dot, 1 - side);
  const Dims& batch = own.batch;
  const Dims batch_ranks = ranks_of(pick(places, batch));
  const Dims batch_order = inverse_permutation(batch_ranks);
  Attributes attributes = dot.attributes;
  set_dot_side(attributes, side, pick(pick(places, batch), batch_order),
               pick(places, own.contracted));
  set_dot_side(attributes, 1 - side, pick(other.batch, batch_order), other.contracted);
  Values operands = dot.operands;
  operands[side] = weights;

  const Dims free_ranks = ranks_of(pick(places, own.free));
  Dims back = iota_dims(dot.result()->type.rank());
  std::ranges::copy(batch_ranks, back.begin());
  const int64_t first = side == 0 ? std::ssize(batch) : std::ssize(back) - std::ssize(free_ranks);
  for (size_t i = 0; i < free_ranks.size(); ++i) back[first + i] = first + free_ranks[i];
  return builder.transpose(
      builder.dot(operands[0], operands[1], dot.result()->type.dtype, attributes), back);
}

}  // namespace

void align_attention(Region& body) {
  const UseCounts uses = count_uses(body);
  // Before any value is replaced.
  std::unordered_map<const Op*, std::pair<size_t, Dims>> orders;
  for_each_op(body, [&](const Op& op) {
    for (size_t side = 0; op.kind == OpKind::kDotGeneral && side < 2; ++side) {
      const Dims keys = dot_side(op, side).contracted;
      const Softmax softmax(op.operands[side]);
      std::optional<Dims> order = softmax.order_of_scores(uses);
      if (!order || keys.size() != 1) continue;
      std::erase(*order, keys[0]);
      order->push_back(keys[0]);
      if (softmax.transposes() || !std::ranges::is_sorted(*order)) orders[&op] = {side, *order};
    }
  });
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    const auto found = orders.extract(&op);
    if (!found) return std::nullopt;
    const auto& [side, order] = found.mapped();
    Value* weights = Softmax(op.operands[side]).transposed(builder, op.operands[side], order);
    return Values{dot_of_transposed(builder, op, side, weights, order)};
  });
}

}  // namespace reprise::passes
