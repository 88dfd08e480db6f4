#pragma once

#include <array>
#include <optional>
#include <vector>

#include "ir/builder.h"

namespace reprise::passes {

// How a tensor's elements lie, as a list of score axes from the outermost on. A reshape keeps it.
using Layout = Dims;
// The same list, cut up along the tensor's own axes.
using Parts = std::vector<Layout>;

// An operand of a dot: score axes, and features that the scores do not have.
struct Matrix {
  Value* value = nullptr;
  Parts parts;
  Dims feature_axes;

  int64_t features() const { return product(pick(value->type.dims, feature_axes)); }
  bool operator==(const Matrix&) const = default;
};

// The axes of attention's scores. None has a size of one.
struct ScoreAxes {
  Dims sizes;
  Layout batch;
  // Queries and keys, in either order.
  std::array<Layout, 2> sides;

  int64_t size(const Layout& layout) const { return product(pick(sizes, layout)); }
  // Nothing if the dims cut through a score axis.
  std::optional<Parts> split(const Layout& layout, const Dims& dims) const;
  // Which side consists of just these axes.
  std::optional<size_t> side_of(const Layout& axes) const;
  // For an elementwise op, a reshape, a transpose or a broadcast, given its result's.
  std::optional<Layout> operand_layout(const Op& op, size_t operand, const Layout& layout) const;

  // As [batch, side, features], repeated along the axes of the batch that it lacks.
  Value* arrange(Builder& builder, const Matrix& matrix, size_t side) const;
  // As [batch, side, other side], repeated along the axes that it lacks.
  Value* arrange(Builder& builder, Value* tensor, const Layout& layout, size_t side) const;
};

// The transpose that takes `layout` to the order which its axes have in `wanted`.
Dims order_towards(const Layout& layout, const Layout& wanted);

Layout flattened(const Parts& parts);
Layout flattened(const Parts& parts, const Dims& axes);

}  // namespace reprise::passes
