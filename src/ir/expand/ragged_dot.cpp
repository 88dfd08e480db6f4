#include <algorithm>

#include "ir/expand/families.h"

namespace reprise::expand {
namespace {

constexpr const char* kSides[] = {"lhs", "rhs"};

Dims axes_of(const Op& op, int side, const char* role) {
  return op.attributes.dims(std::string(kSides[side]) + "_" + role + "_dimensions");
}

void check_axes(const Op& op, const Exprs& x) {
  for (const int side : {0, 1}) {
    Dims axes = concat(axes_of(op, side, "batching"), axes_of(op, side, "contracting"));
    if (side == 1) axes = concat(axes, axes_of(op, 1, "group"));
    require(other_axes(x[side].rank(), axes).size() + axes.size() == x[side].dims().size(),
            "distinct dimensions within the operands' ranks");
  }
  for (const char* role : {"batching", "contracting"}) {
    require(pick(x[0].dims(), axes_of(op, 0, role)) == pick(x[1].dims(), axes_of(op, 1, role)),
            "batching and contracting dimensions of equal sizes");
  }
  const Dims ragged = axes_of(op, 0, "ragged");
  require(ragged.size() == 1 && ragged[0] >= 0 && ragged[0] < x[0].rank(), "one ragged dimension");
  require(x[0].dtype() == x[1].dtype(), "operands of one element type");
  require(is_integer(x[2].dtype()) && x[2].rank() >= 1, "a list of integer group sizes");
  require(op.results.size() == 1, "one result");
}

// Group sizes may differ along the batch, and along the axes of its kind before the ragged one.
Dims axes_of_sizes(const Op& op, const Expr& lhs, const Expr& sizes, const Dims& kin) {
  if (sizes.rank() == 1) return {};
  Dims axes = concat(axes_of(op, 0, "batching"),
                     Dims(kin.begin(), std::ranges::find(kin, axes_of(op, 0, "ragged")[0])));
  require(concat(pick(lhs.dims(), axes), {sizes.dim(-1)}) == sizes.dims(),
          "group sizes for each batch");
  return axes;
}

// Along the last axis.
Expr running_sums(const Expr& counts) {
  const Expr pairs = counts.insert_axis(-2).broadcast(concat(counts.dims(), {counts.dim(-1)}));
  return where(pairs.positions(-1) <= pairs.positions(-2), pairs, 0).sum(-1).drop_axis(-1);
}

// Stretches of the ragged axis, none of which has rows of two groups. With groups of 5, 0 and 7
// rows, tiles of 4 are [0, 4), [4, 5), [5, 9) and [9, 12). Any that are left over are empty.
struct Tiles {
  // The most rows of one.
  int64_t length;
  // With an element for each tile along the last axis.
  Expr group;
  Expr first;
  Expr end;
};

// A tile is as long as an average group, so the products take about twice their useful work.
// Where the sizes differ along other axes, each group has one tile of all rows.
Tiles tiles_of(const Expr& given_sizes, int64_t rows) {
  // Libraries want the rows of a transposed operand aligned.
  constexpr int64_t kAlignment = 16;
  Cursor& cursor = given_sizes.cursor();
  const int64_t groups = given_sizes.dim(-1);
  const auto most = static_cast<double>(rows);
  const Expr wanted = min(max(given_sizes, 0).to(DType::kI64), most);
  const Expr sums = running_sums(wanted);
  const Expr ends = min(sums, most).to(DType::kI32);
  const Expr firsts = min(sums - wanted, most).to(DType::kI32);
  if (given_sizes.rank() > 1) return {rows, cursor.iota({DType::kI32, {groups}}, 0), firsts, ends};

  const int64_t average = ceil_div(rows, groups);
  const int64_t length =
      average > kAlignment ? std::min(round_up(average, kAlignment), rows) : average;
  const auto step = static_cast<double>(length);
  const Expr counts = (ends - firsts + (step - 1)) / step;
  const Expr next = running_sums(counts);
  const int64_t count = std::min(rows, (rows + groups * (length - 1)) / length);
  // Each tile picks the numbers of its own group.
  const Expr tile = cursor.iota({DType::kI32, {count, groups}}, 0);
  const Expr is_own = (tile >= next - counts) & (tile < next);
  const auto own = [&](const Expr& numbers) {
    return where(is_own, numbers, 0).sum(1).drop_axis(1);
  };
  const Expr group = (tile >= next).to(DType::kI32).sum(1).drop_axis(1);
  const Expr first = own(firsts + (tile - (next - counts)) * step);
  return {length, min(group, static_cast<double>(groups - 1)), first, min(first + step, own(ends))};
}

}  // namespace

// A loop with one product for each tile.
Expr ragged_dot(const Op& op, const Exprs& x) {
  check_axes(op, x);
  Cursor& cursor = x[0].cursor();
  const Expr& lhs = x[0];
  const Dims batch = axes_of(op, 0, "batching");
  const Dims contracted = axes_of(op, 0, "contracting");
  const Dims free = other_axes(lhs.rank(), concat(batch, contracted));
  const int64_t ragged = axes_of(op, 0, "ragged")[0];
  const Dims group_axes = axes_of(op, 1, "group");
  const bool splits_rows = contains(free, ragged);
  require(group_axes.size() == (splits_rows ? 1 : 0),
          "a group dimension exactly if the ragged one is neither batching nor contracting");

  Attributes attributes = {{"precision", op.attributes.text("precision")}};
  for (const char* role : {"batching", "contracting"}) {
    attributes.set(std::string("lhs_") + role + "_dimensions", axes_of(op, 0, role));
    Dims axes = axes_of(op, 1, role);
    for (int64_t& axis : axes) axis -= splits_rows && axis > group_axes[0] ? 1 : 0;
    attributes.set(std::string("rhs_") + role + "_dimensions", axes);
  }
  const TensorType& type = op.result()->type;
  const auto dot = [&](const Expr& a, const Expr& b, DType dtype) {
    return Expr(cursor, cursor.builder->dot(a.value(), b.value(), dtype, attributes));
  };
  if (contains(batch, ragged)) return dot(lhs, x[1], type.dtype);

  const Expr& sizes = x[2];
  const int64_t groups = sizes.dim(-1);
  const Dims size_axes = axes_of_sizes(op, lhs, sizes, splits_rows ? free : contracted);
  // `places` says where each axis of the lhs lies in the tensor.
  const auto keep_group = [&](const Expr& tensor, const Dims& places, const Expr& first,
                              const Expr& end, const Expr& otherwise) {
    const auto spread = [&](const Expr& bound) {
      return Expr(cursor,
                  cursor.builder->broadcast(bound.value(), tensor.dims(), pick(places, size_axes)));
    };
    const Expr at = tensor.positions(places[ragged]);
    return where((at >= spread(first)) & (at < spread(end)), tensor, otherwise);
  };

  const Dims lhs_dims = pick(lhs.dims(), concat(batch, free));
  const Dims rhs_used =
      concat(concat(axes_of(op, 1, "batching"), axes_of(op, 1, "contracting")), group_axes);
  Dims dims = concat(lhs_dims, pick(x[1].dims(), other_axes(x[1].rank(), rhs_used)));
  if (!splits_rows) dims.insert(dims.begin(), groups);
  require(!splits_rows || x[1].dim(group_axes[0]) == groups, "a matrix for each group");
  const Dims in_result = inverse_permutation(concat(concat(batch, free), contracted));

  Dims in_rhs(lhs.rank());
  for (const char* role : {"batching", "contracting"}) {
    const Dims axes = axes_of(op, 0, role);
    for (size_t i = 0; i < axes.size(); ++i) in_rhs[axes[i]] = axes_of(op, 1, role)[i];
  }
  const Expr zeros = cursor.splat({type.dtype, dims}, 0);
  const int64_t rows = lhs.dim(ragged);
  if (rows == 0 || groups == 0) return zeros;
  const Tiles tiles = tiles_of(sizes, rows);
  // The tiles of a group that is contracted add up, in f32 at least.
  const DType sum = is_float(type.dtype) ? std::max(type.dtype, DType::kF32) : type.dtype;
  Exprs initial = {zeros};
  if (!splits_rows) initial.push_back(cursor.splat({sum, {dims.begin() + 1, dims.end()}}, 0));
  return for_loop(tiles.group.dim(0), initial, [&](const Expr& tile, const Exprs& state) {
    const auto own = [&](const Expr& numbers) { return numbers.at(-1, tile).drop_axis(-1); };
    const Expr group = own(tiles.group);
    // The last rows are taken with some before them.
    const Expr start = tiles.length == rows
                           ? group.filled(0)
                           : min(own(tiles.first), static_cast<double>(rows - tiles.length));
    const Expr first = own(tiles.first) - start;
    const Expr end = own(tiles.end) - start;
    const Expr left = lhs.at(ragged, start, tiles.length);
    if (splits_rows) {
      const int64_t axis = in_result[ragged];
      const Expr part =
          dot(left, x[1].at(group_axes[0], group).drop_axis(group_axes[0]), type.dtype);
      const Expr old = state[0].at(axis, start, tiles.length);
      return Exprs{state[0].update(axis, start, keep_group(part, in_result, first, end, old))};
    }
    // Both sides are masked, or a NaN of another group would survive its product with zero.
    const Expr right = x[1].at(in_rhs[ragged], start, tiles.length);
    const Expr part = dot(keep_group(left, iota_dims(lhs.rank()), first, end, 0),
                          keep_group(right, in_rhs, first, end, 0), sum);
    // The first tile reads its own group here, and adds the zeros that the total starts with.
    const Expr goes_on = tiles.group.at(0, max(tile - 1, 0)).drop_axis(0) == group;
    const Expr total = where(goes_on, state[1], 0) + part;
    return Exprs{state[0].update(0, group, total.to(type.dtype).insert_axis(0)), total};
  })[0];
}

}  // namespace reprise::expand
