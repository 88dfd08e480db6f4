#include "ir/expand/expr.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace reprise::expand {
namespace {

Dims common_dims(const Exprs& operands) {
  Dims dims;
  for (const Expr& operand : operands) {
    if (operand.is_number()) continue;
    if (operand.rank() > std::ssize(dims)) {
      dims.insert(dims.begin(), operand.rank() - dims.size(), 1);
    }
    for (int64_t back = 1; back <= operand.rank(); ++back) {
      if (operand.dim(-back) != 1) dims[dims.size() - back] = operand.dim(-back);
    }
  }
  return dims;
}

DType result_dtype(OpKind kind, DType operand) {
  switch (kind) {
    case OpKind::kCompare:
    case OpKind::kIsFinite:
      return DType::kBool;
    case OpKind::kAbs:
    case OpKind::kImag:
    case OpKind::kReal:
      return real_dtype(operand);
    case OpKind::kComplex:
      return complex_dtype(operand);
    default:
      return operand;
  }
}

Region build_region(const Exprs& like, const Turn& body) {
  Cursor& cursor = like[0].cursor();
  Region region;
  for (const Expr& expr : like) region.add_argument(expr.type());
  Builder inside(region);
  Builder* outside = std::exchange(cursor.builder, &inside);
  region.results = values_of(body(cursor.wrap(region.argument_values())));
  cursor.builder = outside;
  return region;
}

}  // namespace

Exprs Cursor::wrap(const Values& values) {
  Exprs exprs;
  for (Value* value : values) exprs.emplace_back(*this, value);
  return exprs;
}

Expr Cursor::constant(const Array& array) { return {*this, builder->constant(array)}; }

Expr Cursor::splat(const TensorType& type, double number) {
  return {*this, builder->splat(type, number)};
}

Expr Cursor::iota(const TensorType& type, int64_t axis) {
  return {*this, builder->iota(type, axis)};
}

Expr Expr::positions(int64_t axis) const {
  Dims shape(rank(), 1);
  shape[place(axis)] = dim(axis);
  return cursor_->iota({DType::kI32, shape}, place(axis));
}

Expr Expr::bitcast(DType target) const { return with(builder().bitcast(value_, target)); }

Expr Expr::broadcast(const Dims& shape) const {
  Dims axes = iota_dims(rank());
  for (int64_t& axis : axes) axis += std::ssize(shape) - rank();
  return with(builder().broadcast(value_, shape, axes));
}

Expr Expr::swap_axes(int64_t a, int64_t b) const {
  Dims order = iota_dims(rank());
  std::swap(order[place(a)], order[place(b)]);
  return transpose(order);
}

Expr Expr::insert_axis(int64_t axis) const {
  Dims shape = dims();
  shape.insert(shape.begin() + (axis < 0 ? axis + rank() + 1 : axis), 1);
  return reshape(shape);
}

Expr Expr::drop_axis(int64_t axis) const {
  return reshape(pick(dims(), other_axes(rank(), {place(axis)})));
}

Expr Expr::slice(int64_t axis, int64_t start, int64_t size) const {
  Dims starts(rank(), 0);
  Dims sizes = dims();
  starts[place(axis)] = start;
  sizes[place(axis)] = size;
  return with(builder().slice(value_, starts, sizes));
}

Expr Expr::pad_to(int64_t axis, int64_t size) const {
  Dims high(rank(), 0);
  high[place(axis)] = size - dim(axis);
  return with(builder().pad(value_, builder().splat({dtype(), {}}, 0), Dims(rank(), 0), high));
}

Values Expr::starts_with(Values operands, int64_t axis, const Expr& index) const {
  Value* zero = index.filled(0).value();
  for (int64_t i = 0; i < rank(); ++i) operands.push_back(i == place(axis) ? index.value() : zero);
  return operands;
}

Expr Expr::at(int64_t axis, const Expr& index, int64_t size) const {
  Dims sizes = dims();
  sizes[place(axis)] = size;
  return with(builder().add_one(OpKind::kDynamicSlice, starts_with({value_}, axis, index),
                                {dtype(), sizes}, {{"slice_sizes", sizes}}));
}

Expr Expr::update(int64_t axis, const Expr& index, const Expr& slice) const {
  return with(builder().add_one(OpKind::kDynamicUpdateSlice,
                                starts_with({value_, slice.value()}, axis, index), type()));
}

Expr Expr::reduce(OpKind combiner, double initial, int64_t axis) const {
  const Values operands = {value_, builder().splat({dtype(), {}}, initial)};
  return with(builder().reduce(operands, {place(axis)}, combiner_region(combiner, dtype()))[0])
      .insert_axis(place(axis));
}

Values values_of(const Exprs& exprs) {
  Values values;
  for (const Expr& expr : exprs) values.push_back(expr.value());
  return values;
}

Expr apply(OpKind kind, const Exprs& operands, Attributes attributes) {
  const auto first_typed = operands.begin() + (kind == OpKind::kSelect ? 1 : 0);
  const auto model = std::find_if_not(first_typed, operands.end(), std::mem_fn(&Expr::is_number));
  expect(model != operands.end(), "a formula has only numbers");
  const TensorType type{model->dtype(), common_dims(operands)};
  Builder& builder = model->builder();
  Values values;
  for (const Expr& operand : operands) {
    values.push_back(operand.is_number() ? builder.splat(type, operand.number())
                                         : operand.broadcast(type.dims).value());
  }
  return {model->cursor(),
          builder.add_one(kind, values, {result_dtype(kind, type.dtype), type.dims},
                          std::move(attributes))};
}

Expr compare(const char* direction, const Expr& a, const Expr& b) {
  return apply(OpKind::kCompare, {a, b},
               {{"comparison_direction", std::string(direction)}, {"total_order", int64_t{0}}});
}

Expr concatenate(const Exprs& pieces, int64_t axis) {
  const Expr& first = pieces[0];
  return {first.cursor(),
          first.builder().concatenate(values_of(pieces), axis < 0 ? axis + first.rank() : axis)};
}

Expr sign_bit(const Expr& a) {
  return a.bitcast(a.dtype() == DType::kF64 ? DType::kI64 : DType::kI32) < 0;
}

Expr real(const Expr& a) { return is_complex(a.dtype()) ? apply(OpKind::kReal, {a}) : a; }
Expr imag(const Expr& a) { return is_complex(a.dtype()) ? apply(OpKind::kImag, {a}) : a.filled(0); }
Expr conj(const Expr& a) { return is_complex(a.dtype()) ? apply(OpKind::kConj, {a}) : a; }

Exprs while_loop(const Exprs& initial, const std::function<Expr(const Exprs&)>& go_on,
                 const Turn& turn) {
  std::vector<Region> regions;
  regions.push_back(build_region(initial, [&](const Exprs& state) { return Exprs{go_on(state)}; }));
  regions.push_back(build_region(initial, turn));
  const Values operands = values_of(initial);
  return initial[0].cursor().wrap(initial[0].builder().add(
      OpKind::kWhile, operands, types_of(operands), {}, std::move(regions)));
}

Exprs for_loop(int64_t count, const Exprs& initial, const CountedTurn& turn, int64_t unrolled) {
  const auto counter = [&](int64_t i) {
    return initial[0].cursor().splat({DType::kI32, {}}, static_cast<double>(i));
  };
  Exprs state = initial;
  if (count <= unrolled) {
    for (int64_t i = 0; i < count; ++i) state = turn(counter(i), state);
    return state;
  }
  if (count > INT32_MAX) throw InputError("expected a dimension below 2^31");
  state.push_back(counter(0));
  state = while_loop(
      state, [&](const Exprs& now) { return now.back() < counter(count); },
      [&](const Exprs& now) {
        Exprs next = turn(now.back(), Exprs(now.begin(), now.end() - 1));
        next.push_back(now.back() + 1);
        return next;
      });
  state.pop_back();
  return state;
}

}  // namespace reprise::expand
