#include <algorithm>
#include <limits>

#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

// Whether each row along one axis of a constant fill gets exactly one element.
bool updates_each_row_of_a_fill(const Op& op) {
  if (op.kind != OpKind::kScatter || op.results.size() > 1) return false;
  const TensorType& type = op.result()->type;
  const Dims& scattered = op.attributes.dims("scatter_dims_to_operand_dims");
  if (known_splat(op.operands[0]) == nullptr || scattered.size() != 1 ||
      op.operands[2]->type.dtype != type.dtype) {
    return false;
  }
  const int64_t rows = type.elements() / type.dims[scattered[0]];
  const Dims& batch = op.attributes.dims("input_batching_dims");
  return product(pick(type.dims, batch)) == rows && op.operands[1]->type.elements() == rows &&
         op.operands[2]->type.elements() == rows && std::ranges::is_sorted(batch) &&
         std::ranges::is_sorted(op.attributes.dims("scatter_indices_batching_dims")) &&
         simple_combiner(op.regions[0]).has_value();
}

}  // namespace

void spread_row_updates(Region& body, const CostModel& costs) {
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    if (!updates_each_row_of_a_fill(op)) return std::nullopt;
    // Filling a small tensor costs no more than a launch.
    if (2 * op.result()->type.elements() < costs.elements_of_a_launch()) return std::nullopt;
    const Dims& dims = op.result()->type.dims;
    const int64_t axis = op.attributes.dims("scatter_dims_to_operand_dims")[0];
    const Dims others = other_axes(std::ssize(dims), {axis});
    const Dims rows = pick(dims, others);
    const bool is_narrow = op.operands[1]->type.dtype == DType::kI32 &&
                           dims[axis] <= std::numeric_limits<int32_t>::max();
    const DType index = is_narrow ? DType::kI32 : DType::kI64;
    Value* places = builder.convert(builder.reshape(op.operands[1], rows), index);
    Value* updated = builder.map(
        simple_combiner(op.regions[0]).value_or(OpKind::kAdd),
        {builder.splat(*known_splat(op.operands[0]), rows), builder.reshape(op.operands[2], rows)});
    Value* is_hit = builder.compare("EQ", builder.iota({index, dims}, axis),
                                    builder.broadcast(places, dims, others));
    return Values{builder.map(OpKind::kSelect,
                              {is_hit, builder.broadcast(updated, dims, others), op.operands[0]})};
  });
}

}  // namespace reprise::passes
