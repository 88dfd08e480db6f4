#include "passes/loops/windows.h"

#include <algorithm>
#include <utility>

#include "ir/axis_rules.h"
#include "ir/queries.h"

namespace reprise::passes {
namespace {

Window along(Window window, int64_t axis) {
  window.axis = axis;
  return window;
}

// Two axes hold the same runs of elements if the axes in front of them have the same size in all.
std::optional<Needs> reshape_needs(const Op& op, const Window& window) {
  const Dims& from = op.operands[0]->type.dims;
  const Dims& to = op.result()->type.dims;
  const int64_t stride = row_major_strides(to)[window.axis];
  const Dims strides = row_major_strides(from);
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    if (from[axis] == 1 || from[axis] * strides[axis] != to[window.axis] * stride) continue;
    Window rows = along(window, axis);
    for (int64_t* count : {&rows.step, &rows.first, &rows.extent}) {
      if (*count * stride % strides[axis] != 0) return std::nullopt;
      *count = *count * stride / strides[axis];
    }
    return Needs{rows};
  }
  return std::nullopt;
}

}  // namespace

Window own_rows(const TensorType& type, int64_t axis, const Level& level) {
  const int64_t rows = ceil_div(type.dims[axis], level.parts);
  return {axis, rows, 0, rows};
}

std::optional<Needs> operand_needs(const Op& op, const Window& window) {
  if (op.kind == OpKind::kReshape) return reshape_needs(op, window);
  if (op.operands.empty()) {
    const bool repeats = op.kind == OpKind::kIota
                             ? op.attributes.integer("iota_dimension") != window.axis
                             : known_splat(op.result()) != nullptr;
    return repeats ? std::optional(Needs()) : std::nullopt;
  }
  Needs needs(op.operands.size());
  for (size_t i = 0; i < needs.size(); ++i) {
    const auto [kind, axis, stride, first] = axis_source(op, window.axis, i);
    if (kind == AxisSource::Kind::kMixed || stride < 0) return std::nullopt;
    if (kind == AxisSource::Kind::kWhole) continue;
    needs[i] = {axis, window.step * stride, window.first * stride + first,
                (window.extent - 1) * stride + 1};
  }
  return needs;
}

Values narrow(Builder& builder, const Op& op, const Window& window, const Level& level,
              const Values& operands, std::vector<Region> regions) {
  const int64_t axis = window.axis;
  const Needs needs = *operand_needs(op, window);
  std::vector<TensorType> types = types_of(op.result_values());
  for (TensorType& type : types) type.dims[axis] = window.extent;
  Values results =
      builder.add(op.kind, operands, types, with_rows(op, axis, window.extent), std::move(regions));
  if (op.kind == OpKind::kPad && (op.attributes.dims("edge_padding_low")[axis] > 0 ||
                                  op.attributes.dims("edge_padding_high")[axis] > 0)) {
    results[0] = fill_outside(builder, results[0], *needs[0], op.operands[0]->type.dims[axis],
                              level, operands[1]);
  }
  return results;
}

Value* slice_rows(Builder& builder, Value* value, int64_t axis, int64_t first, int64_t count) {
  Dims starts(value->type.dims.size());
  Dims sizes = value->type.dims;
  starts[axis] = first;
  sizes[axis] = count;
  return builder.slice(value, starts, sizes);
}

Value* window_of(Builder& builder, Value* whole, const Window& window, const Level& level) {
  TensorType type = whole->type;
  type.dims[window.axis] = window.extent;
  return builder.add_one(OpKind::kPart, {whole}, type,
                         {{"level", level.number},
                          {"parts", level.parts},
                          {"axis", window.axis},
                          {"step", window.step},
                          {"first", window.first}});
}

Value* fill_outside(Builder& builder, Value* rows, const Window& window, int64_t length,
                    const Level& level, Value* fill) {
  const int64_t reach = (level.parts - 1) * window.step + window.extent;
  if (window.first >= 0 && window.first + reach <= length) return rows;
  Value* place = window_of(builder, builder.iota({DType::kI32, {reach}}, 0),
                           {0, window.step, 0, window.extent}, level);
  const auto beside = [&](const char* direction, int64_t row) {
    return builder.compare(direction, place,
                           builder.splat(place->type, static_cast<double>(row - window.first)));
  };
  Value* inside = builder.map(OpKind::kAnd, {beside("GE", 0), beside("LT", length)});
  const Dims& dims = rows->type.dims;
  return builder.map(OpKind::kSelect, {builder.broadcast(inside, dims, {window.axis}), rows,
                                       builder.broadcast(fill, dims)});
}

void add_part_offset(Attributes& attributes, const Window& own, const Level& level) {
  for (const auto& [name, entry] : {std::pair("part_levels", level.number),
                                    {"part_counts", level.parts},
                                    {"part_spans", level.span},
                                    {"part_axes", own.axis},
                                    {"part_steps", own.step}}) {
    attributes.set(name, concat(attributes.has(name) ? attributes.dims(name) : Dims(), {entry}));
  }
}

}  // namespace reprise::passes
