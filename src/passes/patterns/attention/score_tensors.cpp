#include "passes/patterns/attention/score_tensors.h"

#include <algorithm>
#include <span>

#include "index/op_maps.h"
#include "ir/flash_tiles.h"
#include "ir/queries.h"
#include "passes/patterns/attention/diagonals.h"

namespace reprise::passes {
namespace {

// Enough for a causal mask with a window, two paddings and segments.
constexpr int kMostRecomputedOps = 16;

bool is_cheap_map(const Op& op) {
  return has_trait(op.kind, kElementwise) && has_trait(op.kind, kExact) &&
         op.kind != OpKind::kDivide && op.kind != OpKind::kRemainder && !op.attributes.has("held");
}

constexpr int64_t kCell = FlashAttention::Visits::kCell;

// Of a table in the plan. Beside attention that has more, the search is cheap.
constexpr int64_t kMostKnownCells = 1 << 18;

// For each cell along a side, the least and the greatest position along one of that side's axes.
std::vector<std::pair<int64_t, int64_t>> spans_of_cells(const ScoreAxes& axes, size_t side,
                                                        int64_t axis) {
  const Layout& layout = axes.sides[side];
  const int64_t stride = axes.size({std::ranges::find(layout, axis) + 1, layout.end()});
  const int64_t length = axes.size(layout);
  std::vector spans(ceil_div(length, kCell), std::pair(axes.sizes[axis], int64_t{0}));
  for (int64_t i = 0; i < length; ++i) {
    const int64_t position = i / stride % axes.sizes[axis];
    auto& [least, most] = spans[i / kCell];
    least = std::min(least, position);
    most = std::max(most, position);
  }
  return spans;
}

Dims cell_counts(const FlashAttention& attention) {
  return {attention.batch, ceil_div(attention.rows, kCell), ceil_div(attention.columns, kCell)};
}

}  // namespace

ScoreTensors::ScoreTensors(Builder& builder, const ScoreAxes& axes, size_t side)
    : builder_(builder),
      axes_(axes),
      side_(side),
      order_(concat(concat(axes.batch, axes.sides[side]), axes.sides[1 - side])) {}

Layout ScoreTensors::ordered(const Layout& a, const Layout& b) const {
  Layout layout = order_;
  std::erase_if(layout, [&](int64_t axis) { return !contains(a, axis) && !contains(b, axis); });
  return layout;
}

bool ScoreTensors::varies_along(const ScoreTensor& tensor, size_t side) const {
  return std::ranges::find_first_of(tensor.layout, axes_.sides[side]) != tensor.layout.end();
}

// Of tensors with fewer than so many axes.
bool ScoreTensors::is_made_of_less(const Value* value, const Layout& layout, size_t axes,
                                   int& steps) const {
  const Op* op = value->op;
  if (layout.size() < axes || known_splat(value) != nullptr) return true;
  if (op == nullptr || !(is_view(op->kind) || op->kind == OpKind::kIota || is_cheap_map(*op)))
    return false;
  if (is_cheap_map(*op) && ++steps > kMostRecomputedOps) return false;
  for (size_t i = 0; i < op->operands.size(); ++i) {
    const std::optional<Layout> inner = axes_.operand_layout(*op, i, layout);
    if (!inner || !is_made_of_less(op->operands[i], *inner, axes, steps)) return false;
  }
  return true;
}

ScoreTensor ScoreTensors::arrange(Value* value, const Layout& layout) {
  if (const Array* splat = known_splat(value)) return {builder_.splat(*splat, {})};
  const Op* op = value->op;
  const DType dtype = value->type.dtype;
  if (op != nullptr && is_view(op->kind)) {
    if (const auto inner = axes_.operand_layout(*op, 0, layout))
      return arrange(op->operands[0], *inner);
  }
  if (int steps = 0; op != nullptr && is_cheap_map(*op) && layout.size() > 1 &&
                     is_made_of_less(value, layout, layout.size(), steps)) {
    std::vector<ScoreTensor> operands;
    for (size_t i = 0; i < op->operands.size(); ++i)
      operands.push_back(arrange(op->operands[i], axes_.operand_layout(*op, i, layout).value()));
    return map(op->kind, operands, dtype, op->attributes);
  }
  Layout own = layout;
  const std::optional<Parts> parts = axes_.split(layout, value->type.dims);
  const bool counts = op != nullptr && op->kind == OpKind::kIota && parts;
  if (counts) {
    own = (*parts)[op->attributes.integer("iota_dimension")];
    value = builder_.iota({dtype, {axes_.size(own)}}, 0);
  }
  value = builder_.transpose(builder_.reshape(value, pick(axes_.sizes, own)),
                             order_towards(own, order_));
  // A thread reads runs of columns.
  if (!counts && contains(own, order_.back()) && own.back() != order_.back())
    value = builder_.held(value);
  return {value, ordered(own)};
}

Value* ScoreTensors::spread(const ScoreTensor& tensor, const Layout& layout) {
  return builder_.broadcast(tensor.value, pick(axes_.sizes, layout),
                            order_towards(layout, tensor.layout));
}

ScoreTensor ScoreTensors::map(OpKind kind, const std::vector<ScoreTensor>& operands, DType dtype,
                              Attributes attributes) {
  ScoreTensor result;
  for (const ScoreTensor& operand : operands)
    result.layout = ordered(result.layout, operand.layout);
  Values values;
  for (const ScoreTensor& operand : operands) values.push_back(spread(operand, result.layout));
  if (varies_along(result, 0) && varies_along(result, 1)) attributes.set("recomputed", int64_t{1});
  result.value =
      builder_.add_one(kind, values, {dtype, pick(axes_.sizes, result.layout)}, attributes);
  return result;
}

ScoreTensor ScoreTensors::number(DType dtype, double value) {
  return {builder_.splat({dtype, {}}, value)};
}

ScoreTensor ScoreTensors::compare(const char* direction, const ScoreTensor& tensor, double value) {
  const DType dtype = tensor.value->type.dtype == DType::kF64 ? DType::kF64 : DType::kF32;
  return map(OpKind::kCompare, {map(OpKind::kConvert, {tensor}, dtype), number(dtype, value)},
             DType::kBool,
             {{"comparison_direction", std::string(direction)}, {"total_order", int64_t{0}}});
}

Value* ScoreTensors::as_operand(const ScoreTensor& tensor) {
  Layout layout = axes_.batch;
  Dims dims = {axes_.size(layout)};
  for (const size_t side : {side_, 1 - side_}) {
    const Layout axes = varies_along(tensor, side) ? axes_.sides[side] : Layout();
    layout = concat(layout, axes);
    dims.push_back(axes_.size(axes));
  }
  return builder_.reshape(spread(tensor, layout), dims);
}

// The or of each run of so many along an axis, which that cuts in two, and of these further axes.
Value* ScoreTensors::joined_along(Value* bits, int64_t axis, int64_t length, const Dims& further) {
  Value* zero = builder_.splat({DType::kI32, {}}, 0);
  Dims dims = bits->type.dims;
  Dims padding(3);
  padding[axis] = round_up(dims[axis], length) - dims[axis];
  dims[axis] = ceil_div(dims[axis], length);
  dims.insert(dims.begin() + axis + 1, length);
  return builder_.reduce({builder_.reshape(builder_.pad(bits, zero, Dims(3), padding), dims), zero},
                         concat({axis + 1}, further), combiner_region(OpKind::kOr, DType::kI32))[0];
}

// The or of each cell's bits, as [batch, cells of rows, cells of columns].
Value* ScoreTensors::joined_by_cells(const FlashAttention& attention, const ScoreTensor& bits) {
  if (Value* known = known_cells(attention, bits)) return known;
  Layout batch = axes_.batch;
  std::erase_if(batch, [&](int64_t axis) { return !contains(bits.layout, axis); });
  ScoreAxes fewer = axes_;
  fewer.batch = batch;
  Value* value = ScoreTensors(builder_, fewer, side_).as_operand(bits);
  for (const int64_t axis : {2, 1}) {
    if (value->type.dims[axis] > 1) value = joined_along(value, axis, kCell);
  }
  const Dims cells = pick(cell_counts(attention), {1, 2});
  const auto rank = std::ssize(axes_.batch);
  value = builder_.reshape(
      value, concat(pick(axes_.sizes, batch), {value->type.dims[1], value->type.dims[2]}));
  value = builder_.broadcast(value, concat(pick(axes_.sizes, axes_.batch), cells),
                             concat(order_towards(axes_.batch, batch), {rank, rank + 1}));
  return builder_.reshape(value, cell_counts(attention));
}

// The same as a constant, if the bits depend only on how far a row is ahead of its column. Or null.
Value* ScoreTensors::known_cells(const FlashAttention& attention, const ScoreTensor& bits) {
  const Dims counts = cell_counts(attention);
  if (bits.layout.size() != 2 || !varies_along(bits, 0) || !varies_along(bits, 1) ||
      counts[1] * counts[2] > kMostKnownCells) {
    return nullptr;
  }
  const int64_t row = bits.layout[0];
  const int64_t column = bits.layout[1];
  const std::optional<Array> diagonals = diagonals_of(bits.value, bits.layout, axes_, row, column);
  if (!diagonals) return nullptr;
  const auto rows = spans_of_cells(axes_, side_, row);
  const auto columns = spans_of_cells(axes_, 1 - side_, column);
  Array cells({DType::kI32, {counts[1], counts[2]}});
  for (int64_t i = 0; i < cells.elements(); ++i) cells.set_bits(i, 0);
  const int64_t main = axes_.sizes[column] - 1;
  for (const uint64_t bit : {FlashAttention::Visits::kSeen, FlashAttention::Visits::kCut}) {
    // How many diagonals before each have the bit.
    Dims before = {0};
    for (int64_t i = 0; i < diagonals->elements(); ++i)
      before.push_back(before.back() + ((diagonals->bits(i) & bit) != 0 ? 1 : 0));
    for (int64_t i = 0; i < cells.elements(); ++i) {
      const auto [top, bottom] = rows[i / counts[2]];
      const auto [left, right] = columns[i % counts[2]];
      if (before[main + bottom - left + 1] > before[main + top - right])
        cells.set_bits(i, cells.bits(i) | bit);
    }
  }
  return builder_.broadcast(builder_.constant(cells), counts, {1, 2});
}

// Those that are cheaper to search one by one: padding on each side, or positions and anything
// else.
void ScoreTensors::add_conjuncts(const ScoreTensor& shown, std::vector<ScoreTensor>& conjuncts) {
  const Op* both = defined_by(shown.value, OpKind::kAnd);
  if (both == nullptr || !varies_along(shown, 0) || !varies_along(shown, 1) ||
      (shown.layout.size() == 2 && is_of_positions(shown.value))) {
    return conjuncts.push_back(shown);
  }
  for (Value* operand : both->operands) add_conjuncts(arrange(operand, shown.layout), conjuncts);
}

Value* ScoreTensors::cells_of(const FlashAttention& attention, const ScoreTensor& hidden,
                              const ScoreTensor& changed) {
  using Visits = FlashAttention::Visits;
  const auto choose = [&](const ScoreTensor& predicate, double bits, const ScoreTensor& other) {
    return map(OpKind::kSelect, {predicate, number(DType::kI32, bits), other}, DType::kI32);
  };
  const ScoreTensor bits =
      choose(hidden, Visits::kCut,
             choose(changed, Visits::kSeen | Visits::kCut, number(DType::kI32, Visits::kSeen)));
  return joined_by_cells(attention, bits);
}

Value* ScoreTensors::join(OpKind kind, Value* a, Value* b) {
  return builder_.add_one(kind, {a, b}, a->type, {{"recomputed", int64_t{1}}});
}

Value* ScoreTensors::visits(const FlashAttention& attention,
                            const std::vector<SoftmaxTerms::Mask>& masks, const Tensors& tensors) {
  Values all;
  for (const SoftmaxTerms::Mask& mask : masks) {
    const ScoreTensor& tensor = tensors.at(mask.argument);
    if (tensor.value->type.dtype != DType::kBool) {
      all.push_back(
          cells_of(attention, compare("LE", tensor, mask.hides_from), compare("NE", tensor, 0)));
      continue;
    }
    std::vector<ScoreTensor> conjuncts;
    add_conjuncts(mask.shown != 0 ? tensor : map(OpKind::kNot, {tensor}, DType::kBool), conjuncts);
    for (const ScoreTensor& shown : conjuncts) {
      const ScoreTensor hidden = map(OpKind::kNot, {shown}, DType::kBool);
      all.push_back(cells_of(attention, hidden, hidden));
    }
  }
  // A cell is seen only through all masks, and is cut by any.
  Value* cut = builder_.splat(all[0]->type, FlashAttention::Visits::kCut);
  Value* states = all[0];
  for (Value* other : std::span(all).subspan(1)) {
    states = join(OpKind::kOr, join(OpKind::kAnd, states, other),
                  join(OpKind::kAnd, join(OpKind::kOr, states, other), cut));
  }
  return states;
}

static_assert(FlashAttention::Visits::kSeen == 1, "a predicate becomes that bit");

Value* ScoreTensors::cells_outside(const FlashAttention& attention, const ScoreTensor& tensor,
                                   double least, double most) {
  const ScoreTensor is_within =
      map(OpKind::kAnd, {compare("GE", tensor, least), compare("LE", tensor, most)}, DType::kBool);
  return joined_by_cells(
      attention,
      map(OpKind::kConvert, {map(OpKind::kNot, {is_within}, DType::kBool)}, DType::kI32));
}

Value* ScoreTensors::cells_outside(const FlashAttention& attention, const Matrix& matrix,
                                   size_t side, double bound) {
  const int64_t axis = side == side_ ? 1 : 2;
  Value* bits = builder_.convert(exceeds(builder_, axes_.arrange(builder_, matrix, side), bound),
                                 DType::kI32);
  bits = joined_along(bits, 1, kCell, {3});
  return builder_.broadcast(bits, cell_counts(attention), {0, axis});
}

}  // namespace reprise::passes
