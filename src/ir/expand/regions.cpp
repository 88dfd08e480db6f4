#include <algorithm>

#include "ir/expand/families.h"
#include "ir/queries.h"

namespace reprise::expand {

bool is_scalar_formula(const Region& region) {
  const auto is_scalar = [](const Value* value) { return value->type.rank() == 0; };
  return std::ranges::all_of(region.ops, [&](const auto& op) {
    return (op->kind == OpKind::kConstant || has_trait(op->kind, kElementwise)) &&
           is_scalar(op->result()) && std::ranges::all_of(op->operands, is_scalar);
  });
}

Expr on_whole_tensors(const Region& formula, const Exprs& x) {
  Builder& builder = x[0].builder();
  const Dims& dims = x[0].dims();
  ValueMap whole;
  for (const auto& argument : formula.arguments) whole[argument.get()] = x[argument->index].value();
  const auto look_up = [&](Value* scalar) {
    return whole.contains(scalar) ? whole[scalar] : builder.broadcast(scalar, dims);
  };
  for (const auto& op : formula.ops) {
    Values operands;
    for (Value* operand : op->operands) operands.push_back(look_up(operand));
    whole[op->result()] =
        builder.add_one(op->kind, operands, {op->result()->type.dtype, dims}, op->attributes);
  }
  return {x[0].cursor(), look_up(formula.results[0])};
}

namespace {

// The op, if the body gives op(element, carry) as both its results.
std::optional<OpKind> cumulative_combiner(const Region& body) {
  if (body.results.size() != 2 || body.results[0] != body.results[1]) return std::nullopt;
  Region combiner = clone_region(body);
  combiner.results.pop_back();
  return simple_combiner(combiner);
}

// A running sum or product, as the windows that the compiler knows for a parallel scan.
std::optional<Exprs> cumulative(const Op& op, const Expr& input, const Expr& initial) {
  const auto kind = cumulative_combiner(op.regions[0]);
  const DType dtype = input.dtype();
  const int64_t axis = op.attributes.integer("dimension");
  const int64_t length = input.dim(axis);
  if (length == 0 || (kind != OpKind::kAdd && kind != OpKind::kMultiply)) return std::nullopt;
  if (is_tiny_float(dtype)) return std::nullopt;
  // Regrouping changes how floats round, so the program must allow it.
  if (is_float(real_dtype(dtype)) && op.attributes.integer("is_associative") == 0) {
    return std::nullopt;
  }
  const bool reverse = op.attributes.integer("is_reverse") != 0;
  const Dims ones(input.rank(), 1);
  Dims window = ones;
  window[axis] = length;
  const Dims none(input.rank(), 0);
  Dims padding = none;
  padding[axis] = length - 1;
  std::vector<Region> regions;
  regions.push_back(combiner_region(*kind, dtype));
  Builder& builder = input.builder();
  const Values partial = builder.add(
      OpKind::kReduceWindow,
      {input.value(), builder.splat({dtype, {}}, kind == OpKind::kAdd ? 0 : 1)}, {input.type()},
      {{"window_dimensions", window},
       {"window_strides", ones},
       {"base_dilations", ones},
       {"window_dilations", ones},
       {"padding_low", reverse ? none : padding},
       {"padding_high", reverse ? padding : none}},
      std::move(regions));
  const Expr all = apply(*kind, {Expr(input.cursor(), partial[0]), initial.insert_axis(axis)});
  return Exprs{all, all.slice(axis, reverse ? 0 : length - 1, 1).drop_axis(axis)};
}

}  // namespace

Expr map_elements(const Op& op, const Exprs& x) {
  const Region& body = op.regions[0];
  if (is_scalar_formula(body)) return on_whole_tensors(body, x);
  const TensorType& type = op.result()->type;
  const int64_t count = type.elements();
  Cursor& cursor = x[0].cursor();
  const auto turn = [&](const Expr& i, const Exprs& state) {
    Values scalars;
    for (const Expr& input : x)
      scalars.push_back(input.reshape({count}).at(0, i).reshape({}).value());
    const Expr result(cursor, cursor.builder->splice(body, scalars)[0]);
    return Exprs{state[0].update(0, i, result.reshape({1}))};
  };
  return for_loop(count, {cursor.splat({type.dtype, {count}}, 0)}, turn)[0].reshape(type.dims);
}

Exprs scan(const Op& op, const Exprs& x) {
  const int64_t inputs = op.attributes.integer("inputs");
  if (inputs == 1 && x.size() == 2) {
    if (auto results = cumulative(op, x[0], x[1])) return *results;
  }
  const int64_t axis = op.attributes.integer("dimension");
  const int64_t length = x[0].dim(axis);
  const int64_t outputs = std::ssize(op.results) - (std::ssize(x) - inputs);
  Cursor& cursor = x[0].cursor();
  Exprs initial;
  for (int64_t i = 0; i < outputs; ++i) initial.push_back(cursor.splat(op.result(i)->type, 0));
  initial.insert(initial.end(), x.begin() + inputs, x.end());
  if (initial.empty()) return initial;
  return for_loop(length, initial, [&](const Expr& i, const Exprs& state) {
    const Expr at =
        op.attributes.integer("is_reverse") != 0 ? static_cast<double>(length - 1) - i : i;
    Exprs arguments;
    for (int64_t k = 0; k < inputs; ++k) arguments.push_back(x[k].at(axis, at).drop_axis(axis));
    arguments.insert(arguments.end(), state.begin() + outputs, state.end());
    Exprs next = cursor.wrap(cursor.builder->splice(op.regions[0], values_of(arguments)));
    for (int64_t k = 0; k < outputs; ++k) {
      next[k] = state[k].update(axis, at, next[k].insert_axis(axis));
    }
    return next;
  });
}

}  // namespace reprise::expand
