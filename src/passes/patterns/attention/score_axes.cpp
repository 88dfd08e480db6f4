#include "passes/patterns/attention/score_axes.h"

#include <algorithm>

#include "ir/axis_rules.h"
#include "ir/queries.h"

namespace reprise::passes {

Dims order_towards(const Layout& layout, const Layout& wanted) {
  Dims order;
  for (const int64_t axis : wanted) {
    if (contains(layout, axis)) order.push_back(std::ranges::find(layout, axis) - layout.begin());
  }
  return order;
}

std::optional<Parts> ScoreAxes::split(const Layout& layout, const Dims& dims) const {
  Parts parts;
  auto next = layout.begin();
  for (const int64_t dim : dims) {
    Layout& part = parts.emplace_back();
    while (size(part) < dim && next != layout.end()) part.push_back(*next++);
    if (size(part) != dim) return std::nullopt;
  }
  return parts;
}

std::optional<size_t> ScoreAxes::side_of(const Layout& axes) const {
  for (const size_t side : {0, 1}) {
    if (std::ranges::is_permutation(axes, sides[side])) return side;
  }
  return std::nullopt;
}

std::optional<Layout> ScoreAxes::operand_layout(const Op& op, size_t operand,
                                                const Layout& layout) const {
  const TensorType& type = op.operands.at(operand)->type;
  if (has_trait(op.kind, kElementwise) || op.kind == OpKind::kReshape) {
    return type.elements() == 1 ? Layout{} : layout;
  }
  if (op.kind != OpKind::kTranspose && op.kind != OpKind::kBroadcastInDim) return std::nullopt;
  const std::optional<Parts> parts = split(layout, op.result()->type.dims);
  if (!parts) return std::nullopt;
  Dims kept(type.dims.size(), -1);
  for (int64_t axis = 0; axis < std::ssize(*parts); ++axis) {
    const AxisSource source = axis_source(op, axis, operand);
    if (source.kind == AxisSource::Kind::kRow) kept[source.axis] = axis;
  }
  std::erase(kept, -1);
  return flattened(*parts, kept);
}

Value* ScoreAxes::arrange(Builder& builder, const Matrix& matrix, size_t side) const {
  const Dims& dims = matrix.value->type.dims;
  const Dims features_last =
      concat(other_axes(std::ssize(dims), matrix.feature_axes), matrix.feature_axes);
  Value* value = builder.transpose(matrix.value, features_last);
  // Kernels copy runs of features.
  if (row_major_strides(dims)[matrix.feature_axes.back()] > 1) value = builder.held(value);
  const Layout layout = flattened(matrix.parts);
  value = builder.reshape(value, concat(pick(sizes, layout), {matrix.features()}));
  const Layout wanted = concat(batch, sides[side]);
  const Dims order = order_towards(layout, wanted);
  value = builder.transpose(value, concat(order, {std::ssize(layout)}));
  value =
      builder.broadcast(value, concat(pick(sizes, wanted), {matrix.features()}),
                        concat(order_towards(wanted, pick(layout, order)), {std::ssize(wanted)}));
  return builder.reshape(value, {size(batch), size(sides[side]), matrix.features()});
}

Value* ScoreAxes::arrange(Builder& builder, Value* tensor, const Layout& layout,
                          size_t side) const {
  const Layout wanted = concat(concat(batch, sides[side]), sides[1 - side]);
  const Dims order = order_towards(layout, wanted);
  Value* value = builder.transpose(builder.reshape(tensor, pick(sizes, layout)), order);
  // A thread reads runs of columns.
  if (contains(layout, wanted.back()) && layout.back() != wanted.back() && !is_of_positions(tensor))
    value = builder.held(value);
  value = builder.broadcast(value, pick(sizes, wanted), order_towards(wanted, pick(layout, order)));
  return builder.reshape(value, {size(batch), size(sides[side]), size(sides[1 - side])});
}

Layout flattened(const Parts& parts) { return flattened(parts, iota_dims(std::ssize(parts))); }

Layout flattened(const Parts& parts, const Dims& axes) {
  Layout layout;
  for (const int64_t axis : axes) layout = concat(layout, parts[axis]);
  return layout;
}

}  // namespace reprise::passes
