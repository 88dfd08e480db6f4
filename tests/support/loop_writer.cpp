#include "support/loop_writer.h"

#include "base/text.h"

namespace reprise {

Tensors LoopWriter::repeat(int64_t turns, const Tensors& initial, const Turn& turn,
                           bool backwards) {
  Tensors state = {scalar(DType::kI32, 0)};
  state.insert(state.end(), initial.begin(), initial.end());
  state = loop_while(
      [&](const Tensors& now) { return compare("LT", now[0], scalar(DType::kI32, turns)); }, state,
      [&](const Tensors& now) {
        const Tensor counter =
            backwards ? map("subtract", {scalar(DType::kI32, turns - 1), now[0]}) : now[0];
        Tensors next = turn(counter, {now.begin() + 1, now.end()});
        next.insert(next.begin(), map("add", now[0], 1));
        return next;
      });
  return {state.begin() + 1, state.end()};
}

Tensors LoopWriter::loop_while(const Test& test, const Tensors& initial, const Body& body) {
  const std::string condition =
      region(initial, [&](const Tensors& now) { return Tensors{test(now)}; });
  return op("while", initial, initial, {}, {condition, region(initial, body)});
}

Tensors LoopWriter::loop_while_any(const Test& test, const Tensors& initial, const Body& body) {
  return loop_while([&](const Tensors& now) { return any_of(test(now)); }, initial,
                    [&](const Tensors& now) {
                      Tensors next = body(now);
                      const Tensor goes_on = test(now);
                      for (size_t i = 0; i < next.size(); ++i)
                        next[i] = where(goes_on, next[i], now[i]);
                      return next;
                    });
}

Tensors LoopWriter::loop_while_masked(const Test& test, const Tensors& initial, const Body& body,
                                      int64_t most_turns) {
  const size_t mask = initial.size();
  Tensors state = initial;
  state.insert(state.end(), {test(initial), zeros({})});
  state = loop_while(
      [&](const Tensors& now) {
        const Tensor has_time = compare("LT", now.back(), scalar(DType::kI32, most_turns));
        return map("and", {any_of(test(now)), has_time});
      },
      state,
      [&](const Tensors& now) {
        Tensors next = body(now);
        const Tensor goes_on = map("and", {now[mask], test(next)});
        for (size_t i = 0; i < mask; ++i) next[i] = where(now[mask], next[i], now[i]);
        next.insert(next.end(), {goes_on, map("add", now.back(), 1)});
        return next;
      });
  state.erase(state.end() - 2);
  return state;
}

Tensor LoopWriter::any_of(const Tensor& flags) {
  return reduce("or", flags, scalar(DType::kBool, 0), iota_dims(flags.rank()));
}

Tensor LoopWriter::where(const Tensor& flags, const Tensor& then, const Tensor& otherwise) {
  return map("select", {broadcast(flags, then.dims(), iota_dims(flags.rank())), then, otherwise});
}

Tensors LoopWriter::choose(const Tensor& index,
                           const std::vector<std::function<Tensors()>>& branches) {
  Strings regions;
  Tensors results;
  for (const auto& branch : branches) {
    regions.push_back(region({}, [&](const Tensors&) { return results = branch(); }));
  }
  return op("case", {index}, results, {}, regions);
}

Tensor LoopWriter::entry(const Tensor& sequence, const Tensor& index) {
  Dims sizes = sequence.dims();
  sizes[0] = 1;
  Tensors operands = {sequence, index};
  operands.resize(sizes.size() + 1, scalar(index.dtype(), 0));
  return reshape(op("dynamic_slice", operands, {sequence.dtype(), sizes}, kUnbounded,
                    {array_attribute("slice_sizes", sizes)}),
                 {sizes.begin() + 1, sizes.end()});
}

Tensor LoopWriter::with_entry(const Tensor& sequence, const Tensor& index, const Tensor& value) {
  Tensors operands = {sequence, reshape(value, concat({1}, value.dims())), index};
  operands.resize(sequence.rank() + 2, scalar(index.dtype(), 0));
  return op("dynamic_update_slice", operands, sequence.type, kUnbounded);
}

Tensor LoopWriter::scatter_entry(const Tensor& sequence, const Tensor& index, const Tensor& value,
                                 const std::string& combine) {
  const Body body = [&](const Tensors& a) {
    return Tensors{combine.empty() ? a[1] : map(combine, a)};
  };
  return op("scatter", {sequence, reshape(index, {1}), value}, sequence.type, kUnbounded,
            {strf("scatter_dimension_numbers = #stablehlo.scatter<{}, inserted_window_dims = [0], "
                  "scatter_dims_to_operand_dims = [0]>",
                  list_field("update_window_dims", iota_dims(value.rank())))},
            {combiner({sequence}, body)});
}

Tensor LoopWriter::rows(const Tensor& x, int64_t axis, int64_t first, int64_t count,
                        int64_t stride) {
  Dims starts(x.rank());
  Dims strides(x.rank(), 1);
  Dims limits = x.dims();
  TensorType type = x.type;
  starts[axis] = first;
  strides[axis] = stride;
  limits[axis] = first + (count - 1) * stride + 1;
  type.dims[axis] = count;
  return op("slice", {x}, type, kUnbounded,
            {array_attribute("start_indices", starts), array_attribute("limit_indices", limits),
             array_attribute("strides", strides)});
}

Tensor LoopWriter::pad(const Tensor& x, int64_t axis, int64_t low, int64_t high, int64_t fill) {
  const Dims none(x.rank());
  Dims lows = none;
  Dims highs = none;
  TensorType type = x.type;
  type.dims[axis] += (lows[axis] = low) + (highs[axis] = high);
  return op("pad", {x, scalar(x.dtype(), fill)}, type, kUnbounded,
            {array_attribute("edge_padding_low", lows), array_attribute("edge_padding_high", highs),
             array_attribute("interior_padding", none)});
}

Tensor LoopWriter::shift(const Tensor& x, int64_t axis, int64_t distance, int64_t fill) {
  const int64_t reach = std::abs(distance);
  return rows(pad(x, axis, reach, reach, fill), axis, reach + distance, x.dims()[axis]);
}

Tensor LoopWriter::dot(const Tensor& a, int64_t a_axis, const Tensor& b, int64_t b_axis) {
  const Dims dims = concat(pick(a.dims(), other_axes(a.rank(), {a_axis})),
                           pick(b.dims(), other_axes(b.rank(), {b_axis})));
  return op("dot_general", {a, b}, {a.dtype(), dims}, kUnbounded,
            {strf("dot_dimension_numbers = #stablehlo.dot<{}, {}>",
                  list_field("lhs_contracting_dimensions", {a_axis}),
                  list_field("rhs_contracting_dimensions", {b_axis}))});
}

Tensor LoopWriter::scan(const std::string& combine, const Tensor& x, const Tensor& initial,
                        int64_t axis, bool backwards) {
  const Dims none(x.rank());
  Dims window(x.rank(), 1);
  Dims reach = none;
  window[axis] = x.dims()[axis];
  reach[axis] = window[axis] - 1;
  return op("reduce_window", {x, initial}, x.type, kUnbounded,
            {array_attribute("window_dimensions", window),
             backwards ? padding_attribute(none, reach) : padding_attribute(reach, none)},
            {combiner(combine, x.dtype())});
}

Tensors LoopWriter::sort(const Tensors& operands, int64_t axis) {
  Tensors scalars;
  for (const Tensor& x : operands) scalars.insert(scalars.end(), 2, {"", {x.dtype(), {}}});
  const std::string less =
      region(scalars, [&](const Tensors& x) { return Tensors{compare("LT", x[0], x[1])}; });
  return op("sort", operands, operands, {integer_attribute("dimension", axis), "is_stable = true"},
            {less});
}

Tensor LoopWriter::take_along_rows(const Tensor& x, const Tensor& indices) {
  return op("gather", {x, indices}, {x.dtype(), indices.dims()}, kUnbounded,
            {"dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [1], "
             "operand_batching_dims = [0], start_indices_batching_dims = [0], "
             "start_index_map = [1], index_vector_dim = 2>",
             array_attribute("slice_sizes", {1, 1})});
}

Tensor LoopWriter::add_along_rows(const Tensor& x, const Tensor& indices, const Tensor& updates) {
  return op("scatter", {x, indices, updates}, x.type, kUnbounded,
            {"scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [1], "
             "input_batching_dims = [0], scatter_indices_batching_dims = [0], "
             "scatter_dims_to_operand_dims = [1], index_vector_dim = 2>"},
            {combiner("add", x.dtype())});
}

Tensor LoopWriter::pairs(const Tensor& rows, const Tensor& columns) {
  const Dims column = {rows.dims()[0], 1};
  return concatenate({reshape(rows, column), reshape(columns, column)}, 1);
}

Tensor LoopWriter::roll(const Tensor& x, int64_t axis, int64_t distance) {
  const int64_t length = x.dims()[axis];
  const int64_t first = (distance % length + length) % length;
  if (first == 0) return x;
  return concatenate({rows(x, axis, first, length - first), rows(x, axis, 0, first)}, axis);
}

Tensor LoopWriter::table(const Dims& entries) {
  const TensorType type{DType::kI32, {std::ssize(entries)}};
  return op("constant", {}, type, kUnbounded,
            {strf("value = dense<[{}]> : {}", join(entries, ", "), type.str())});
}

Tensor LoopWriter::take_rows(const Tensor& x, const Tensor& places) {
  return op("gather", {x, places}, {x.dtype(), {places.elements(), x.dims()[1]}}, kUnbounded,
            {"dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], "
             "start_index_map = [0], index_vector_dim = 1>",
             array_attribute("slice_sizes", {1, x.dims()[1]})});
}

Tensor LoopWriter::put_rows(const Tensor& x, const Tensor& places, const Tensor& rows,
                            const std::string& combine) {
  return op("scatter", {x, places, rows}, x.type, kUnbounded,
            {"scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], "
             "inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], "
             "index_vector_dim = 1>"},
            {combiner(combine, x.dtype())});
}

Tensors LoopWriter::top_k(const Tensor& x, int64_t count) {
  const Dims dims = {x.dims()[0], count};
  return op("chlo.top_k", {x}, Tensors{{"", {x.dtype(), dims}}, {"", {DType::kI32, dims}}},
            {integer_attribute("k", count)});
}

Tensor LoopWriter::convolve_rows(const Tensor& x, const Tensor& filter) {
  const Tensor images = reshape(x, concat(x.dims(), {1}));
  const int64_t half = filter.elements() / 2;
  return reshape(op("convolution", {images, reshape(filter, {filter.elements(), 1, 1})},
                    images.type, kUnbounded,
                    {"dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>",
                     padding_attribute({half}, {half}), integer_attribute("feature_group_count", 1),
                     integer_attribute("batch_group_count", 1)}),
                 x.dims());
}

void LoopWriter::report_if(const Tensor& condition, const Tensor& value) {
  const auto report = [&] {
    op("custom_call", {value}, Tensors{},
       {strf("call_target_name = \"{}\"", kReport), "has_side_effect = true"});
    return Tensors{};
  };
  choose(convert(condition, DType::kI32), {[] { return Tensors{}; }, report});
}

}  // namespace reprise
