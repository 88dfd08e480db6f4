#include <algorithm>
#include <vector>

#include "ir/builder.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/cleanup/fold_constants.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

// Each update of the busiest row is a gather of its own, which all rows evaluate.
constexpr size_t kMostUpdatesOfARow = 8;
constexpr int64_t kMostReadsOfAnUpdate = 4;
constexpr int64_t kMostUpdates = 1024;

// Whether each update is a whole row along one axis, at a place that is known.
bool places_known_rows(const Op& op) {
  if (op.kind != OpKind::kScatter || op.results.size() != 1 ||
      known_constant(op.operands[1]) == nullptr) {
    return false;
  }
  const WindowPlacement placement = window_placement(op);
  const TensorType& whole = op.result()->type;
  const TensorType& updates = op.operands[2]->type;
  return placement.indexed_axes.size() == 1 && placement.operand_batch_axes.empty() &&
         updates.rank() == whole.rank() && updates.dtype == whole.dtype &&
         op.operands[1]->type.elements() <= kMostUpdates &&
         placement.spanned_axes == other_axes(whole.rank(), placement.indexed_axes) &&
         pick(updates.dims, placement.window_axes) == pick(whole.dims, placement.spanned_axes);
}

// For each row of the result, the update that `positions` names.
Value* pick_updates(Builder& builder, const Op& scatter, const Array& positions) {
  const WindowPlacement placement = window_placement(scatter);
  Value* updates = scatter.operands[2];
  const Dims listed = other_axes(updates->type.rank(), placement.window_axes);
  Dims sizes = updates->type.dims;
  sizes[listed[0]] = 1;
  return builder.add_one(OpKind::kGather, {updates, builder.constant(positions)},
                         scatter.result()->type,
                         {{"offset_dims", placement.spanned_axes},
                          {"collapsed_slice_dims", listed},
                          {"operand_batching_dims", Dims{}},
                          {"start_indices_batching_dims", Dims{}},
                          {"start_index_map", listed},
                          {"index_vector_dim", int64_t{1}},
                          {"slice_sizes", sizes}});
}

std::optional<Values> as_gathers(Builder& builder, const Op& op, const CostModel& costs) {
  if (!places_known_rows(op)) return std::nullopt;
  const Region& region = op.regions[0];
  const std::optional<OpKind> combiner = simple_combiner(region);
  const TensorType& type = op.result()->type;
  const int64_t axis = window_placement(op).indexed_axes[0];
  const int64_t rows = type.dims[axis];
  const Array indices = expanded_constant(op.operands[1]);
  // In place, a scatter leaves the other rows alone.
  const bool is_filled = known_splat(op.operands[0]) != nullptr;
  if ((!combiner && region.results[0] != region.arguments[1].get()) ||
      (!is_filled && rows > indices.elements() && type.elements() > costs.elements_of_a_launch()) ||
      rows > kMostReadsOfAnUpdate * indices.elements()) {
    return std::nullopt;
  }
  std::vector<Dims> updates_of(rows);
  size_t most = 0;
  for (int64_t i = 0; i < indices.elements(); ++i) {
    const int64_t row = indices.integer(i);
    if (row < 0 || row >= rows) continue;
    updates_of[row].push_back(i);
    most = std::max(most, updates_of[row].size());
  }
  if (most > kMostUpdatesOfARow ||
      static_cast<int64_t>(most) * rows > kMostReadsOfAnUpdate * indices.elements()) {
    return std::nullopt;
  }

  Value* result = op.operands[0];
  for (size_t layer = 0; layer < most; ++layer) {
    Array positions({DType::kI32, {rows}});
    Array has_one({DType::kBool, {rows}});
    for (int64_t row = 0; row < rows; ++row) {
      if (layer >= updates_of[row].size()) continue;
      positions.set_bits(row, updates_of[row][layer]);
      has_one.set_bits(row, 1);
    }
    Value* update = pick_updates(builder, op, positions);
    if (combiner) update = builder.map(*combiner, {result, update});
    result = builder.map(
        OpKind::kSelect,
        {builder.broadcast(builder.constant(has_one), type.dims, {axis}), update, result});
  }
  return Values{result};
}

}  // namespace

void gather_instead_of_scattering(Region& body, const CostModel& costs) {
  rewrite(body, [&](Builder& builder, Op& op) { return as_gathers(builder, op, costs); });
}

}  // namespace reprise::passes
