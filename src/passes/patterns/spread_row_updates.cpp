#include <algorithm>
#include <limits>

#include "index/op_maps.h"
#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

constexpr int kMostIndexSteps = 8;
// Such as a policy's actions. Comparing them all is less work than a scatter's own launch.
constexpr int64_t kFewChoices = 32;

// The one element that a scatter updates in each row along an axis.
struct RowPlaces {
  int64_t axis;
  Value* places;
};

// The element of a tensor of positions, such as an arange that JAX has guarded against negatives.
std::optional<Index> position_at(const Value* value, const Index& offset, int steps) {
  const Op* op = value->op;
  const DType dtype = value->type.dtype;
  if (op == nullptr || steps == 0 || (dtype != DType::kI32 && dtype != DType::kI64))
    return std::nullopt;
  if (is_splat_of(value, 0)) return 0;
  if (const Array* vector = known_constant(value); vector != nullptr && !known_splat(value)) {
    for (int64_t i = 0; i < vector->elements(); ++i) {
      if (vector->number(i) != static_cast<double>(i)) return std::nullopt;
    }
    return offset;
  }
  if (op->kind == OpKind::kIota)
    return delinearize(offset, value->type.dims)[op->attributes.integer("iota_dimension")];
  const auto operand = [&](const Op& of, size_t i) {
    return position_at(of.operands[i], operand_offset(of, i, offset), steps - 1);
  };
  if (is_view(op->kind) || op->kind == OpKind::kConvert) return operand(*op, 0);
  const Op* test =
      op->kind == OpKind::kSelect ? defined_by(op->operands[0], OpKind::kCompare) : nullptr;
  const bool wraps_negatives = test != nullptr && test->operands[0] == op->operands[2] &&
                               test->attributes.text("comparison_direction") == "LT" &&
                               is_splat_of(test->operands[1], 0);
  return wraps_negatives ? operand(*op, 2) : std::nullopt;
}

// As `take_along_axis` has it.
std::optional<RowPlaces> places_by_batching(const Op& op) {
  const TensorType& type = op.result()->type;
  const Dims& scattered = op.attributes.dims("scatter_dims_to_operand_dims");
  const int64_t rows = type.elements() / type.dims[scattered[0]];
  const Dims& batch = op.attributes.dims("input_batching_dims");
  const bool fits = product(pick(type.dims, batch)) == rows &&
                    op.operands[1]->type.elements() == rows && std::ranges::is_sorted(batch) &&
                    std::ranges::is_sorted(op.attributes.dims("scatter_indices_batching_dims"));
  return fits ? std::optional(RowPlaces{scattered[0], op.operands[1]}) : std::nullopt;
}

// As `x[arange(n), labels]` has it: each index but one counts along its own axis.
std::optional<RowPlaces> places_by_counting(const Op& op) {
  const Dims& dims = op.result()->type.dims;
  const Dims& scattered = op.attributes.dims("scatter_dims_to_operand_dims");
  const Op* indices = defined_by(op.operands[1], OpKind::kConcatenate);
  const int64_t rows = op.operands[2]->type.elements();
  const int64_t last = op.operands[1]->type.rank() - 1;
  if (indices == nullptr || indices->operands.size() != dims.size() ||
      scattered.size() != dims.size() || indices->attributes.integer("dimension") != last ||
      op.attributes.integer("index_vector_dim") != last ||
      op.operands[1]->type.elements() != rows * std::ssize(dims)) {
    return std::nullopt;
  }
  for (size_t own = 0; own < dims.size(); ++own) {
    const Dims others = other_axes(std::ssize(dims), {scattered[own]});
    if (product(pick(dims, others)) != rows) continue;
    IndexPool pool;
    const Index row = pool.variable("row", rows);
    Indices at = delinearize(row, pick(dims, others));
    at.insert(at.begin() + scattered[own], 0);
    bool counts = true;
    for (size_t i = 0; i < dims.size(); ++i)
      counts &=
          i == own || position_at(indices->operands[i], row, kMostIndexSteps) == at[scattered[i]];
    if (counts) return RowPlaces{scattered[own], indices->operands[own]};
  }
  return std::nullopt;
}

// Nothing unless each row along one axis of a constant fill gets exactly one element.
std::optional<RowPlaces> row_places(const Op& op) {
  if (op.kind != OpKind::kScatter || op.results.size() > 1) return std::nullopt;
  const TensorType& type = op.result()->type;
  const size_t indexed = op.attributes.dims("scatter_dims_to_operand_dims").size();
  if (known_splat(op.operands[0]) == nullptr || indexed == 0 || type.elements() == 0 ||
      op.operands[2]->type.dtype != type.dtype || !simple_combiner(op.regions[0])) {
    return std::nullopt;
  }
  const std::optional<RowPlaces> found =
      indexed == 1 ? places_by_batching(op) : places_by_counting(op);
  return found && op.operands[2]->type.elements() * type.dims[found->axis] == type.elements()
             ? found
             : std::nullopt;
}

}  // namespace

void spread_row_updates(Region& body, const CostModel& costs) {
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    const std::optional<RowPlaces> found = row_places(op);
    if (!found) return std::nullopt;
    const Dims& dims = op.result()->type.dims;
    const int64_t axis = found->axis;
    // Filling a small tensor costs no more than a launch.
    if (dims[axis] > kFewChoices && 2 * product(dims) < costs.elements_of_a_launch())
      return std::nullopt;
    const Dims others = other_axes(std::ssize(dims), {axis});
    const Dims rows = pick(dims, others);
    const bool is_narrow = op.operands[1]->type.dtype == DType::kI32 &&
                           dims[axis] <= std::numeric_limits<int32_t>::max();
    const DType index = is_narrow ? DType::kI32 : DType::kI64;
    Value* places = builder.convert(builder.reshape(found->places, rows), index);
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
