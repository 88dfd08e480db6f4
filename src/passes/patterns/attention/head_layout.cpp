#include "passes/patterns/attention/head_layout.h"

#include <algorithm>

#include "base/text.h"

namespace reprise::passes {
namespace {

// In elements: 16 bytes.
constexpr int64_t kRowAlignment = 8;

}  // namespace

HeadLayout::HeadLayout(const ScoreAxes& axes, const PlainAttention& attention, size_t head_axes)
    : axes_(axes), side_(attention.side) {
  const auto first_head = axes.batch.end() - static_cast<std::ptrdiff_t>(head_axes);
  Layout groups = axes.sides[side_];
  std::erase(groups, attention.position);
  const Layout batch(axes.batch.begin(), first_head);
  const Layout heads(first_head, axes.batch.end());
  parts_[side_] = {batch, concat(heads, groups), {attention.position}};
  parts_[1 - side_] = {batch, heads, axes.sides[1 - side_]};
  axes_.sides[side_] = concat(groups, {attention.position});
}

Dims HeadLayout::sizes(size_t side) const {
  Dims sizes;
  for (const Layout& part : parts_[side]) sizes.push_back(axes_.size(part));
  return sizes;
}

std::vector<Located> HeadLayout::trace(const Matrix& matrix, size_t side) {
  const Indices at = coordinates(matrix, side);
  Indices by_axis(axes_.sizes.size());
  for (size_t i = 0; i < parts_[side].size(); ++i) {
    const Layout& part = parts_[side][i];
    const Indices within = delinearize(at[i], pick(axes_.sizes, part));
    for (size_t j = 0; j < part.size(); ++j) by_axis[part[j]] = within[j];
  }
  const Dims& dims = matrix.value->type.dims;
  Indices own(dims.size());
  for (size_t i = 0; i < dims.size(); ++i) {
    for (const int64_t axis : matrix.parts[i]) own[i] = own[i] * axes_.sizes[axis] + by_axis[axis];
  }
  const Indices features = delinearize(at[3], pick(dims, matrix.feature_axes));
  for (size_t i = 0; i < features.size(); ++i) own[matrix.feature_axes[i]] = features[i];
  std::vector<Located> steps{{matrix.value, linearize(own, dims)}};
  for (const Op* op = matrix.value->op; op != nullptr && is_view(op->kind);
       op = op->operands[0]->op)
    steps.push_back({op->operands[0], operand_offset(*op, 0, steps.back().offset)});
  return steps;
}

std::optional<std::pair<Value*, HeadsView>> HeadLayout::find_view(const Matrix& matrix,
                                                                  size_t side) {
  const Indices at = coordinates(matrix, side);
  std::vector<Located> steps = trace(matrix, side);
  std::ranges::reverse(steps);
  for (const Located& step : steps) {
    HeadsView view = dense_view(matrix, side);
    view.offset = step.offset.constant();
    Index strided = at[3] + view.offset;
    for (size_t i = 0; i < view.strides.size(); ++i) {
      for (const auto& [atom, coefficient] : step.offset.terms()) {
        if (Index(atom) == at[i]) view.strides[i] = coefficient;
      }
      strided = strided + at[i] * view.strides[i];
    }
    const auto fits = [](int64_t stride) { return stride > 0 && stride % kRowAlignment == 0; };
    if (strided == step.offset && view.offset % kRowAlignment == 0 &&
        std::ranges::all_of(view.strides, fits)) {
      return std::pair(step.value, view);
    }
  }
  return std::nullopt;
}

HeadsView HeadLayout::dense_view(const Matrix& matrix, size_t side) const {
  Dims strides = row_major_strides(concat(sizes(side), {matrix.features()}));
  strides.pop_back();
  return {0, strides};
}

Value* HeadLayout::copy(Builder& builder, const Matrix& matrix, size_t side) const {
  return axes_.arrange(builder, matrix, side);
}

Value* HeadLayout::as_product(Builder& builder, Value* result, const Sink& sink,
                              bool heads_first) const {
  const auto [split, order] = towards_product(sink, heads_first);
  return builder.reshape(builder.transpose(builder.reshape(result, split), order),
                         sink.op->result()->type.dims);
}

Value* HeadLayout::as_result(Builder& builder, Value* product, const Sink& sink, bool heads_first,
                             const TensorType& type) const {
  const auto [split, order] = towards_product(sink, heads_first);
  Value* parts = builder.reshape(builder.convert(product, type.dtype), pick(split, order));
  return builder.reshape(builder.transpose(parts, inverse_permutation(order)), type.dims);
}

std::pair<Dims, Dims> HeadLayout::towards_product(const Sink& sink, bool heads_first) const {
  const Layout stored = flattened(parts_[sink.side], heads_first ? Dims{0, 1, 2} : Dims{0, 2, 1});
  const TensorType& type = sink.op->result()->type;
  Dims order;
  int64_t next_feature = std::ssize(stored);
  for (int64_t i = 0; i < type.rank(); ++i) {
    if (contains(sink.feature_axes, i)) order.push_back(next_feature++);
    for (const int64_t axis : sink.parts[i])
      order.push_back(std::ranges::find(stored, axis) - stored.begin());
  }
  return {concat(pick(axes_.sizes, stored), pick(type.dims, sink.feature_axes)), order};
}

Indices HeadLayout::coordinates(const Matrix& matrix, size_t side) {
  Indices at;
  for (const int64_t size : concat(sizes(side), {matrix.features()}))
    at.push_back(pool_.variable(strf("{} of {}", at.size(), size), size));
  return at;
}

}  // namespace reprise::passes
