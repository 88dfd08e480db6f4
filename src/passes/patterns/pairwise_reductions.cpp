#include <algorithm>
#include <unordered_set>

#include "ir/builder.h"
#include "ir/queries.h"
#include "ir/reduction.h"
#include "passes/passes.h"

// With points x[n, 3], the forces
//
//   r = x[None] - x[:, None];  (r * f((r * r).sum(-1))[..., None]).sum(1)
//
// become one kernel that stores no pair. The inner sum is left to one thread, so it is an
// expression like any other. The outer one becomes three sums of [n, n], which share each f.
namespace reprise::passes {
namespace {

constexpr size_t kMostPairwiseOps = 64;
// A formula that others use too is computed again, if it is no longer than this.
constexpr size_t kMostRepeatedOps = 6;
// A source is small if each of its elements is used at least so often.
constexpr int64_t kLeastReuse = 8;
// A thread keeps a sum for each coordinate.
constexpr int64_t kMostCoordinates = 8;
// The rounding error of a sum in one thread grows with its length, and a tree's hardly does.
constexpr int64_t kMostSerialFloats = 512;
// Up to this length, a thread's loads of neighbouring points merge into vectors as they lie.
constexpr int64_t kLongestUntransposed = 4;
constexpr int64_t kBusyThreads = 1024;

// The elementwise ops that make a value, down to leaves of the same shape.
class Formula {
 public:
  explicit Formula(Value* root) : root_(root) { visit(root); }

  const Values& leaves() const { return leaves_; }

  // A copy may round otherwise, if it merges a product into a sum where the original cannot. That
  // does a sum no harm, but a maximum must equal one of the elements that others see.
  bool may_be_copied(UseCounts& uses, bool is_summed) const {
    UseCounts own{{root_, 1}};
    for (const Op* op : ops_) {
      for (const Value* operand : op->operands) ++own[operand];
    }
    const auto is_private = [&](const Op* op) { return uses[op->result()] <= own[op->result()]; };
    return (is_summed && ops_.size() <= kMostRepeatedOps) || std::ranges::all_of(ops_, is_private);
  }

  // The same ops on other leaves, which all have one shape.
  Value* restated(Builder& builder, const std::function<Value*(Value*)>& replace) const {
    ValueMap made;
    for (Value* leaf : leaves_) made[leaf] = replace(leaf);
    for (const Op* op : ops_) {
      Values operands;
      for (const Value* operand : op->operands) operands.push_back(made.at(operand));
      made[op->result()] = builder.add_one(
          op->kind, operands, {op->result()->type.dtype, operands[0]->type.dims}, op->attributes);
    }
    return made.at(root_);
  }

 private:
  void visit(Value* value) {
    if (!seen_.insert(value).second) return;
    const Op* op = value->op;
    const auto is_alike = [&](const Value* one) { return one->type.dims == value->type.dims; };
    if (op == nullptr || !has_trait(op->kind, kElementwise) || op->attributes.has("held") ||
        seen_.size() > kMostPairwiseOps || !std::ranges::all_of(op->operands, is_alike)) {
      leaves_.push_back(value);
      return;
    }
    for (Value* operand : op->operands) visit(operand);
    ops_.push_back(op);
  }

  Value* root_;
  std::vector<const Op*> ops_;
  Values leaves_;
  std::unordered_set<const Value*> seen_;
};

// What a broadcast repeats, without axes of size one, and the axes along which it varies.
struct Source {
  Value* value = nullptr;
  Dims axes;
};

Source source_of(Builder& builder, const Op& broadcast) {
  Value* operand = broadcast.operands[0];
  Dims axes;
  for (int64_t i = 0; i < operand->type.rank(); ++i) {
    if (operand->type.dims[i] > 1)
      axes.push_back(broadcast.attributes.dims("broadcast_dimensions")[i]);
  }
  return {builder.reshape(operand, pick(broadcast.result()->type.dims, axes)), axes};
}

bool is_small(const Value* leaf) {
  const Op* broadcast = defined_by(leaf, OpKind::kBroadcastInDim);
  return known_splat(leaf) != nullptr || defined_by(leaf, OpKind::kIota) != nullptr ||
         (broadcast != nullptr &&
          broadcast->operands[0]->type.elements() <= leaf->type.elements() / kLeastReuse);
}

// Whether it has a number for each pair, which it repeats along the last axis.
bool is_a_weight(const Value* leaf) {
  const Op* broadcast = defined_by(leaf, OpKind::kBroadcastInDim);
  if (broadcast == nullptr) return false;
  const TensorType& source = broadcast->operands[0]->type;
  const Dims& axes = broadcast->attributes.dims("broadcast_dimensions");
  const int64_t last = std::ranges::find(axes, leaf->type.rank() - 1) - axes.begin();
  return source.elements() * leaf->type.dims.back() == leaf->type.elements() &&
         (last == source.rank() || source.dims[last] == 1);
}

// Neighbouring threads differ along `fastest`, and should load neighbouring elements.
Value* with_axis_innermost(Builder& builder, Value* leaf, int64_t fastest) {
  const Op* broadcast = defined_by(leaf, OpKind::kBroadcastInDim);
  if (broadcast == nullptr) return leaf;
  const auto [source, axes] = source_of(builder, *broadcast);
  const int64_t at = std::ranges::find(axes, fastest) - axes.begin();
  if (at >= std::ssize(axes) - 1) return leaf;
  const Dims order = concat(other_axes(std::ssize(axes), {at}), {at});
  return builder.broadcast(builder.held(builder.transpose(source, order)), leaf->type.dims,
                           pick(axes, order));
}

std::optional<Values> in_one_thread(Builder& builder, const Op& op, UseCounts& uses,
                                    int multiprocessors) {
  const TensorType& input = op.operands[0]->type;
  const int64_t results = op.result()->type.elements();
  const int64_t length = input.elements() / results;
  const std::optional<OpKind> combiner = simple_combiner(op.regions[0]);
  const bool rounds =
      is_float(input.dtype) && (combiner == OpKind::kAdd || combiner == OpKind::kMultiply);
  if (length == 1 || results < multiprocessors * kBusyThreads ||
      (rounds && length > kMostSerialFloats))
    return std::nullopt;
  const Formula formula(op.operands[0]);
  if (!std::ranges::all_of(formula.leaves(), is_small) ||
      !formula.may_be_copied(uses, combiner == OpKind::kAdd))
    return std::nullopt;

  const Dims& reduced = op.attributes.dims("dimensions");
  int64_t fastest = input.rank() - 1;
  while (contains(reduced, fastest) || input.dims[fastest] == 1) --fastest;
  Value* terms =
      length <= kLongestUntransposed ? op.operands[0] : formula.restated(builder, [&](Value* leaf) {
        return with_axis_innermost(builder, leaf, fastest);
      });
  Attributes attributes{{"serial", int64_t{1}}};
  // A stage that only reads the results, such as a transpose, may have far fewer threads.
  if (length > kMostSerialFloats) attributes.set("held", int64_t{1});
  return builder.reduce({terms, op.operands[1]}, reduced, clone_region(op.regions[0]), attributes);
}

// (a0, a1 ... b0, b1 ...) -> (a0 + b0, a1 + b1 ...)
Region side_by_side(OpKind combiner, DType dtype, int64_t count) {
  Region region;
  for (int64_t i = 0; i < 2 * count; ++i) region.add_argument({dtype, {}});
  const Values x = region.argument_values();
  Builder builder(region);
  for (int64_t i = 0; i < count; ++i)
    region.results.push_back(builder.map(combiner, {x[i], x[count + i]}));
  return region;
}

Value* coordinate_of(Builder& builder, Value* leaf, int64_t coordinate) {
  const Dims dims(leaf->type.dims.begin(), leaf->type.dims.end() - 1);
  if (is_a_weight(leaf)) {
    const auto [source, axes] = source_of(builder, *leaf->op);
    return builder.broadcast(source, dims, axes);
  }
  return builder.reshape(
      builder.slice(leaf, concat(Dims(dims.size()), {coordinate}), concat(dims, {1})), dims);
}

std::optional<Values> by_coordinate(Builder& builder, const Op& op, UseCounts& uses,
                                    const CostModel& costs) {
  const TensorType& input = op.operands[0]->type;
  const TensorType& result = op.result()->type;
  const Dims& reduced = op.attributes.dims("dimensions");
  if (simple_combiner(op.regions[0]) != OpKind::kAdd || !is_splat_of(op.operands[1], 0) ||
      input.elements() <= costs.elements_of_a_launch() || contains(reduced, input.rank() - 1)) {
    return std::nullopt;
  }
  const int64_t count = input.dims.back();
  if (count == 1 || count > kMostCoordinates || input.elements() / result.elements() < kLeastReuse)
    return std::nullopt;
  const Formula formula(op.operands[0]);
  const auto fits = [](const Value* leaf) { return is_small(leaf) || is_a_weight(leaf); };
  if (!std::ranges::all_of(formula.leaves(), fits) ||
      std::ranges::none_of(formula.leaves(), is_a_weight) || !formula.may_be_copied(uses, true)) {
    return std::nullopt;
  }

  Values operands(2 * count, op.operands[1]);
  for (int64_t i = 0; i < count; ++i) {
    operands[i] =
        formula.restated(builder, [&](Value* leaf) { return coordinate_of(builder, leaf, i); });
  }
  Values sums = builder.reduce(operands, reduced, side_by_side(OpKind::kAdd, input.dtype, count),
                               {{"commutative", int64_t{1}}});
  for (Value*& sum : sums) sum = builder.reshape(sum, concat(sum->type.dims, {1}));
  return Values{builder.concatenate(sums, result.rank() - 1)};
}

}  // namespace

void fuse_pairwise_reductions(Region& body, const CostModel& costs) {
  UseCounts uses = count_uses(body);
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kReduce || op.results.size() > 1 || op.attributes.has("serial"))
      return std::nullopt;
    if (auto sums = by_coordinate(builder, op, uses, costs)) return sums;
    return in_one_thread(builder, op, uses, costs.multiprocessors());
  });
}

}  // namespace reprise::passes
