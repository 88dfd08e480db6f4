#include "ir/axis_rules.h"

#include <algorithm>

#include "ir/expand/expand.h"
#include "ir/queries.h"
#include "ir/views.h"

namespace reprise::inline ir {
namespace {

constexpr AxisSource kMixed{};
constexpr AxisSource kWhole{AxisSource::Kind::kWhole};

AxisSource row_of(int64_t axis, int64_t stride = 1, int64_t first = 0) {
  return {AxisSource::Kind::kRow, axis, stride, first};
}

// -1 if it is not there.
int64_t position_in(const Dims& list, int64_t item) {
  const auto found = std::find(list.begin(), list.end(), item);
  return found == list.end() ? -1 : found - list.begin();
}

void set_entry(Attributes& attributes, const std::string& name, int64_t position, int64_t entry) {
  Dims list = attributes.dims(name);
  list[position] = entry;
  attributes.set(name, list);
}

AxisSource in_gather(const Op& op, int64_t axis, size_t operand) {
  const WindowPlacement placement = window_placement(op);
  if (const int64_t place = position_in(placement.window_axes, axis); place >= 0) {
    const int64_t spanned = placement.spanned_axes[place];
    if (op.attributes.dims("slice_sizes")[spanned] != op.operands[0]->type.dims[spanned])
      return kMixed;
    return operand == 0 ? row_of(spanned) : kWhole;
  }
  int64_t in_indices =
      position_in(other_axes(op.result()->type.rank(), placement.window_axes), axis);
  if (in_indices >= placement.index_vector_axis) ++in_indices;
  if (operand == 1) return row_of(in_indices);
  const int64_t batch = position_in(placement.indices_batch_axes, in_indices);
  return batch >= 0 ? row_of(placement.operand_batch_axes[batch]) : kWhole;
}

AxisSource in_scatter(const Op& op, int64_t axis, size_t operand) {
  const WindowPlacement placement = window_placement(op);
  const TensorType& updates = op.operands.back()->type;
  AxisSource indices = kWhole;
  int64_t in_updates = 0;
  if (const int64_t batch = position_in(placement.operand_batch_axes, axis); batch >= 0) {
    indices = row_of(placement.indices_batch_axes[batch]);
    in_updates = other_axes(
        updates.rank(),
        placement.window_axes)[indices.axis - (indices.axis > placement.index_vector_axis)];
  } else {
    const int64_t place = position_in(placement.spanned_axes, axis);
    if (place < 0) return kMixed;
    in_updates = placement.window_axes[place];
    // The window spans the axis, so any start but zero is out of bounds, for any number of rows.
    if (updates.dims[in_updates] != op.result()->type.dims[axis]) return kMixed;
  }
  if (operand == op.results.size()) return indices;
  return row_of(operand < op.results.size() ? axis : in_updates);
}

AxisSource in_dot(const Op& op, int64_t axis, size_t operand) {
  const DotSide side = dot_side(op, operand);
  if (axis < std::ssize(side.batch)) return row_of(side.batch[axis]);
  const int64_t first_free =
      operand == 0 ? std::ssize(side.batch) : op.result()->type.rank() - std::ssize(side.free);
  const int64_t place = axis - first_free;
  return place >= 0 && place < std::ssize(side.free) ? row_of(side.free[place]) : kWhole;
}

bool is_untouched_by_windows(const Op& op, int64_t axis) {
  const auto is = [&](const char* name, int64_t value) {
    return op.attributes.dims(name)[axis] == value;
  };
  return is("window_dimensions", 1) && is("window_strides", 1) && is("base_dilations", 1) &&
         is("padding_low", 0) && is("padding_high", 0);
}

// A window must still be visited in the same order, unless its result cannot depend on that.
bool keeps_window_order(const Op& op, const Dims& order) {
  const std::optional<OpKind> combiner =
      op.kind == OpKind::kReduceWindow ? simple_combiner(op.regions[0]) : std::nullopt;
  if (combiner == OpKind::kMaximum || combiner == OpKind::kMinimum ||
      (combiner && is_integer(op.result()->type.dtype))) {
    return true;
  }
  Dims spanned = order;
  std::erase_if(spanned,
                [&](int64_t axis) { return op.attributes.dims("window_dimensions")[axis] == 1; });
  return std::is_sorted(spanned.begin(), spanned.end());
}

}  // namespace

AxisSource axis_source(const Op& op, int64_t axis, size_t operand) {
  const Attributes& attributes = op.attributes;
  const TensorType& type = op.operands[operand]->type;
  // Scalars, such as a select's predicate or a start, are needed whole.
  const auto row = [&](int64_t own) { return type.rank() > 0 ? row_of(own) : kWhole; };
  const auto same_if = [&](bool condition) { return condition ? row(axis) : kMixed; };
  const auto is_as_long = [&](size_t other) {
    return op.operands[other]->type.dims[axis] == op.result()->type.dims[axis];
  };
  switch (op.kind) {
    case OpKind::kBroadcastInDim: {
      const int64_t own = position_in(attributes.dims("broadcast_dimensions"), axis);
      return own < 0 || type.dims[own] == 1 ? kWhole : row_of(own);
    }
    case OpKind::kTranspose:
      return row_of(attributes.dims("permutation")[axis]);
    case OpKind::kReverse:
      return contains(attributes.dims("dimensions"), axis) ? row_of(axis, -1, type.dims[axis] - 1)
                                                           : row_of(axis);
    case OpKind::kSlice:
      return row_of(axis, attributes.dims("strides")[axis], attributes.dims("start_indices")[axis]);
    case OpKind::kPad:
      if (attributes.dims("interior_padding")[axis] != 0) return kMixed;
      return operand == 0 ? row_of(axis, 1, -attributes.dims("edge_padding_low")[axis]) : kWhole;
    case OpKind::kConcatenate:
      return same_if(attributes.integer("dimension") != axis);
    case OpKind::kPart:
      return same_if(attributes.integer("axis") != axis);
    case OpKind::kRoll:
      return row_of(axis, 1, attributes.integer("axis") == axis ? attributes.integer("shift") : 0);
    case OpKind::kDynamicSlice:
      return same_if(is_as_long(0));
    case OpKind::kDynamicUpdateSlice:
      return same_if(is_as_long(1));
    case OpKind::kGather:
      return in_gather(op, axis, operand);
    case OpKind::kScatter:
      return in_scatter(op, axis, operand);
    case OpKind::kDotGeneral:
      return in_dot(op, axis, operand);
    case OpKind::kReduce:
      return row(other_axes(op.operands[0]->type.rank(), attributes.dims("dimensions"))[axis]);
    case OpKind::kReduceWindow:
      return same_if(is_untouched_by_windows(op, axis));
    case OpKind::kSort:
      return same_if(attributes.integer("dimension") != axis);
    case OpKind::kTopK:
      return same_if(axis + 1 < type.rank());
    case OpKind::kConvolution:
      if (axis != attributes.integer("output_batch_dimension") ||
          attributes.integer("batch_group_count") != 1) {
        return kMixed;
      }
      return operand == 0 ? row_of(attributes.integer("input_batch_dimension")) : kWhole;
    case OpKind::kBatchNormInference:
      if (axis == attributes.integer("feature_index")) return row_of(operand == 0 ? axis : 0);
      return operand == 0 ? row_of(axis) : kWhole;
    case OpKind::kCholesky:
    case OpKind::kTriangularSolve:
      return same_if(axis + 2 < type.rank());
    case OpKind::kFft:
      return same_if(axis + std::ssize(attributes.dims("fft_length")) < type.rank());
    case OpKind::kMap:
      return row(axis);
    case OpKind::kCustomCall:
      return same_if(is_batch_axis_of_call(op, axis));
    case OpKind::kFactorize:
    case OpKind::kSortSteps:
    case OpKind::kMergeRuns:
      return same_if(axis == 0);
    default:
      return same_if(has_trait(op.kind, kElementwise) || op.kind == OpKind::kOptimizationBarrier);
  }
}

Attributes with_rows(const Op& op, int64_t axis, int64_t rows) {
  Attributes attributes = op.attributes;
  if (op.kind == OpKind::kSlice) {
    set_entry(attributes, "start_indices", axis, 0);
    set_entry(attributes, "limit_indices", axis, (rows - 1) * axis_source(op, axis, 0).stride + 1);
  } else if (op.kind == OpKind::kPad) {
    set_entry(attributes, "edge_padding_low", axis, 0);
    set_entry(attributes, "edge_padding_high", axis, 0);
  } else if (op.kind == OpKind::kRoll && op.attributes.integer("axis") == axis) {
    attributes.set("shift", int64_t{0});
  } else if (op.kind == OpKind::kDynamicSlice ||
             (op.kind == OpKind::kGather && contains(window_placement(op).window_axes, axis))) {
    set_entry(attributes, "slice_sizes", axis_source(op, axis, 0).axis, rows);
  }
  return attributes;
}

std::optional<Attributes> with_axes_reordered(const Op& op, const Dims& order) {
  Attributes attributes = op.attributes;
  const Dims moved_to = inverse_permutation(order);
  switch (op.kind) {
    case OpKind::kConcatenate:
      attributes.set("dimension", moved_to[op.attributes.integer("dimension")]);
      return attributes;
    case OpKind::kReverse:
      attributes.set("dimensions", pick(moved_to, op.attributes.dims("dimensions")));
      return attributes;
    case OpKind::kReduceWindow:
    case OpKind::kSelectAndScatter:
      if (!keeps_window_order(op, order)) return std::nullopt;
      [[fallthrough]];
    case OpKind::kPad:
    case OpKind::kSlice:
      // Each of their attributes has an entry for each axis.
      for (const auto& entry : op.attributes.entries()) {
        attributes.set(entry.first, pick(op.attributes.dims(entry.first), order));
      }
      return attributes;
    default:
      if (has_trait(op.kind, kElementwise)) return attributes;
      return std::nullopt;
  }
}

}  // namespace reprise::inline ir
