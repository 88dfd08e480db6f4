#include <algorithm>
#include <cmath>
#include <map>
#include <utility>
#include <vector>

#include "ir/builder.h"
#include "ir/queries.h"
#include "ir/reduction.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

bool reduces_by(const Op& op, OpKind combiner, double initial) {
  return op.kind == OpKind::kReduce && simple_combiner(op.regions[0]) == combiner &&
         is_splat_of(op.operands[1], initial) && !op.attributes.has("serial");
}

// The reduction behind a shift: a maximum, a larger one, or one with a finite stand-in for its
// infinities. Any other shift could be minus infinity beside a finite maximum.
const Op* maximum_behind(const Value* shift) {
  const Op* op = storage_of(shift)->op;
  if (op == nullptr) return nullptr;
  if (op->kind == OpKind::kSelect) {
    const Array* stand_in = known_splat(op->operands[2]);
    const bool is_finite = stand_in != nullptr && std::isfinite(stand_in->number(0));
    return is_finite ? maximum_behind(op->operands[1]) : nullptr;
  }
  if (op->kind == OpKind::kMaximum)
    return maximum_behind(op->operands[known_splat(op->operands[0]) != nullptr ? 1 : 0]);
  return reduces_by(*op, OpKind::kMaximum, -INFINITY) ? op : nullptr;
}

// Whether each of a reduction's terms gets the element that lies where its result does.
bool broadcasts_back(const Op& broadcast, const Op& reduce) {
  const Dims& dims = broadcast.result()->type.dims;
  Dims spanned;
  for (size_t i = 0; const int64_t axis : broadcast.attributes.dims("broadcast_dimensions")) {
    if (broadcast.operands[0]->type.dims[i++] > 1) spanned.push_back(axis);
  }
  Dims kept = other_axes(std::ssize(dims), reduce.attributes.dims("dimensions"));
  std::erase_if(kept, [&](int64_t axis) { return dims[axis] == 1; });
  return spanned == kept;
}

// The reduction max(x), if the op is sum(exp(x - shift)) and the shift is made of that.
const Op* maximum_of_sum(const Op& op) {
  if (!reduces_by(op, OpKind::kAdd, 0)) return nullptr;
  const Op* exponential = defined_by(op.operands[0], OpKind::kExponential);
  const Op* difference =
      exponential != nullptr ? defined_by(exponential->operands[0], OpKind::kSubtract) : nullptr;
  const Op* broadcast = difference != nullptr
                            ? defined_by(difference->operands[1], OpKind::kBroadcastInDim)
                            : nullptr;
  const Op* maximum = broadcast != nullptr ? maximum_behind(broadcast->operands[0]) : nullptr;
  if (maximum == nullptr || maximum->operands[0] != difference->operands[0] ||
      maximum->attributes.dims("dimensions") != op.attributes.dims("dimensions") ||
      !broadcasts_back(*broadcast, op)) {
    return nullptr;
  }
  return maximum;
}

// A row that one block takes has both reductions in one kernel already. A transpose is left to
// the plain maximum, which reads it in the stored order.
bool takes_two_passes(const Op& maximum, const Target& target) {
  const std::optional<ReductionShape> shape = reduction_shape(maximum);
  return shape && shape->reduced > 1 && storage_bytes(maximum.result()->type.dtype) >= 4 &&
         defined_by(maximum.operands[0], OpKind::kTranspose) == nullptr &&
         (shape->inner > 1 || shape->has_few_long_rows(target.multiprocessors()));
}

// Joins two pairs of a maximum and the sum of exp(x - that maximum).
Region online_reducer(DType dtype) {
  const TensorType scalar{dtype, {}};
  Region reducer;
  Value* a = reducer.add_argument(scalar);
  Value* a_sum = reducer.add_argument(scalar);
  Value* b = reducer.add_argument(scalar);
  Value* b_sum = reducer.add_argument(scalar);
  Builder builder(reducer);
  Value* gap = builder.map(OpKind::kAbs, {builder.map(OpKind::kSubtract, {a, b})});
  // Equal infinities have no difference.
  Value* weight = builder.map(
      OpKind::kSelect, {builder.compare("EQ", a, b), builder.splat(scalar, 1),
                        builder.map(OpKind::kExponential, {builder.map(OpKind::kNegate, {gap})})});
  Value* a_leads = builder.compare("GT", a, b);
  Value* leading = builder.map(OpKind::kSelect, {a_leads, a_sum, b_sum});
  Value* trailing = builder.map(OpKind::kSelect, {a_leads, b_sum, a_sum});
  reducer.results = {
      builder.map(OpKind::kMaximum, {a, b}),
      builder.map(OpKind::kAdd, {leading, builder.map(OpKind::kMultiply, {trailing, weight})})};
  return reducer;
}

}  // namespace

void sum_exponentials_online(Region& body, const Target& target) {
  for_each_body(body, [&](Region& region) {
    std::map<const Op*, std::vector<const Op*>> sums_of;
    for (const auto& op : region.ops) {
      const Op* maximum = maximum_of_sum(*op);
      if (maximum != nullptr && takes_two_passes(*maximum, target))
        sums_of[maximum].push_back(op.get());
    }
    // By the sum that each pair of results is for.
    std::map<const Op*, Values> pairs;
    const auto join = [&](Builder& builder, Op& op) -> std::optional<Values> {
      if (const auto sums = sums_of.extract(&op)) {
        const TensorType& type = op.operands[0]->type;
        const Values pair =
            builder.reduce({op.operands[0], builder.splat(type, 1), op.operands[1],
                            builder.splat({type.dtype, {}}, 0)},
                           op.attributes.dims("dimensions"), online_reducer(type.dtype),
                           {{"commutative", int64_t{1}}});
        for (const Op* sum : sums.mapped()) pairs[sum] = pair;
        return Values{pair[0]};
      }
      const auto pair = pairs.extract(&op);
      if (!pair) return std::nullopt;
      const Op& difference = *op.operands[0]->op->operands[0]->op;
      Value* shift =
          builder.reshape(difference.operands[1]->op->operands[0], op.result()->type.dims);
      Value* excess = builder.map(OpKind::kSubtract, {pair.mapped()[0], shift});
      return Values{builder.map(OpKind::kMultiply,
                                {pair.mapped()[1], builder.map(OpKind::kExponential, {excess})})};
    };
    rewrite(region, join, Reach::kThisRegion);
  });
}

}  // namespace reprise::passes
