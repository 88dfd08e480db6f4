#include "contraction/random_contractions.h"

#include <array>

#include "base/text.h"
#include "convolution/convolution.h"

namespace reprise {
namespace {

DType random_dtype(Dice& dice) { return dice.one_of({DType::kBF16, DType::kF16, DType::kF32}); }

// Most allow vector loads, and few fill their tiles.
int64_t random_size(Dice& dice, int64_t least, int64_t most) {
  const int64_t size = dice.between(least, most);
  return dice.percent(65) ? round_up(size, 8) : size;
}

Tensor slice_of_larger(OpWriter& w, const TensorType& type) {
  const int64_t axis = w.dice.below(type.rank());
  Dims starts(type.rank());
  starts[axis] = w.dice.one_of<int64_t>({0, 3, 8});
  Dims limits = type.dims;
  limits[axis] += starts[axis];
  Dims dims = limits;
  dims[axis] += w.dice.one_of<int64_t>({1, 8});
  return w.op("slice", {w.whole_numbers({type.dtype, dims}, -2, 2)}, type, kUnbounded,
              {array_attribute("start_indices", starts), array_attribute("limit_indices", limits),
               array_attribute("strides", Dims(type.rank(), 1))});
}

Tensor random_operand(OpWriter& w, const TensorType& type) {
  const auto plain = [&](const Dims& dims) { return w.whole_numbers({type.dtype, dims}, -2, 2); };
  const int64_t axis = w.dice.percent(60) ? type.rank() - 1 : w.dice.below(type.rank());
  Dims part = type.dims;
  part[axis] = type.dims[axis] > 8 ? w.dice.one_of<int64_t>({5, 8, 8}) : type.dims[axis] / 2;
  Dims rest = type.dims;
  rest[axis] -= part[axis];
  switch (w.dice.below(part[axis] > 0 ? 9 : 7)) {
    case 0:
      return slice_of_larger(w, type);
    case 1:
      return w.convert(w.whole_numbers({DType::kI8, type.dims}, -2, 2), type.dtype);
    case 2:
      // A kernel's result, which must be waited for.
      return w.convert(
          w.reduce("maximum", w.whole_numbers({DType::kI32, concat(type.dims, {2})}, -2, 2),
                   w.scalar(DType::kI32, -9), {type.rank()}),
          type.dtype);
    case 3:
      return w.reverse(plain(type.dims), {w.dice.below(type.rank())});
    case 7:
      return w.concatenate({plain(part), random_operand(w, {type.dtype, rest})}, axis);
    case 8: {
      Dims low(type.rank());
      Dims high(type.rank());
      (w.dice.percent(70) ? high : low)[axis] = part[axis];
      return w.op(
          "pad", {plain(rest), w.scalar(type.dtype, w.dice.percent(80) ? 0 : 1)}, type, kUnbounded,
          {array_attribute("edge_padding_low", low), array_attribute("edge_padding_high", high),
           array_attribute("interior_padding", Dims(type.rank()))});
    }
    default:
      return plain(type.dims);
  }
}

Tensors random_consumers(OpWriter& w, Tensor y) {
  Tensors results;
  if (w.dice.percent(30)) y = w.transpose(y, w.dice.permutation(y.rank()));
  if (w.dice.percent(20)) results.push_back(y);
  if (w.dice.percent(60)) {
    const int64_t axis = w.dice.percent(70) ? y.rank() - 1 : 0;
    y = w.map("add",
              {y, w.broadcast(w.whole_numbers({y.dtype(), {y.dims()[axis]}}), y.dims(), {axis})});
  }
  if (w.dice.percent(40)) y = w.map("subtract", {y, random_operand(w, y.type)});
  if (w.dice.percent(40)) y = w.map("maximum", y, 0);
  if (w.dice.percent(15)) y = w.convert(y, DType::kI32);
  results.push_back(y);
  return results;
}

// Each type and each layout of rhs in turn.
TestProgram broad_matmul(uint64_t seed) {
  OpWriter w(seed);
  const DType dtype = seed / 5 % 2 == 0 ? DType::kBF16 : DType::kF16;
  const auto rhs_axis = static_cast<int64_t>(seed / 10 % 2);
  const int64_t k = 8 * w.dice.between(30, 50);
  Dims rhs(2, 8 * w.dice.between(7, 16));
  rhs[rhs_axis] = k;
  const Tensor lhs = random_operand(w, {dtype, {w.dice.between(100, 128), k}});
  return w.finish(random_consumers(
      w, dot(w, lhs, 1, w.whole_numbers({dtype, rhs}, -2, 2), rhs_axis, 0, dtype)));
}

Tensor ragged_dot(OpWriter& w, const Tensors& operands, const TensorType& type, int64_t ragged_axis,
                  int64_t lhs_axis, int64_t rhs_axis, const Dims& group_axes) {
  return w.op("chlo.ragged_dot", operands, type, kUnbounded,
              {strf("ragged_dot_dimension_numbers = #chlo.ragged_dot<{}, {}, {}, {}>",
                    list_field("lhs_contracting_dimensions", {lhs_axis}),
                    list_field("rhs_contracting_dimensions", {rhs_axis}),
                    list_field("lhs_ragged_dimensions", {ragged_axis}),
                    list_field("rhs_group_dimensions", group_axes))});
}

// Each type in turn. Nibbles are packed, as the halves of bytes.
Tensor random_codes(OpWriter& w, const Dims& dims, uint64_t seed) {
  constexpr std::array kTypes = {DType::kI8, DType::kI4,     DType::kF8E4M3FN, DType::kU8,
                                 DType::kU4, DType::kF8E5M2, DType::kI4};
  const DType dtype = kTypes[seed % kTypes.size()];
  if (is_float(dtype)) return w.whole_numbers({dtype, dims}, -8, 8);
  if (dtype == DType::kI8) return w.whole_numbers({dtype, dims}, -128, 127);
  if (dtype == DType::kU8) return w.whole_numbers({dtype, dims}, 0, 255);
  Dims halved = dims;
  halved.back() /= 2;
  const Tensor bytes = w.whole_numbers({DType::kU8, halved}, 0, 255);
  return w.reshape(w.op("bitcast_convert", {bytes}, {dtype, concat(halved, {2})}, 15), dims);
}

}  // namespace

Tensor dot(OpWriter& writer, const Tensor& lhs, int64_t lhs_axis, const Tensor& rhs,
           int64_t rhs_axis, int64_t batch, DType result) {
  const Dims paired = iota_dims(batch);
  const Dims dims = concat(pick(lhs.dims(), other_axes(lhs.rank(), {lhs_axis})),
                           pick(rhs.dims(), other_axes(rhs.rank(), concat(paired, {rhs_axis}))));
  return writer.op("dot_general", {lhs, rhs}, {result, dims}, kUnbounded,
                   {strf("dot_dimension_numbers = #stablehlo.dot<{}, {}, {}, {}>",
                         list_field("lhs_batching_dimensions", paired),
                         list_field("rhs_batching_dimensions", paired),
                         list_field("lhs_contracting_dimensions", {lhs_axis}),
                         list_field("rhs_contracting_dimensions", {rhs_axis}))});
}

TestProgram random_matmul(uint64_t seed) {
  if (is_broad(seed)) return broad_matmul(seed);
  OpWriter w(seed);
  const DType dtype = random_dtype(w.dice);
  const Dims batch = w.dice.percent(30) ? Dims{w.dice.between(2, 3)} : Dims{};
  const int64_t m = random_size(w.dice, 17, is_deep(seed) ? 40 : 100);
  const int64_t n = random_size(w.dice, 17, is_deep(seed) ? 24 : 80);
  const int64_t k = is_deep(seed) ? random_size(w.dice, 2500, 4000)
                                  : random_size(w.dice, 16, w.dice.percent(30) ? 700 : 150);
  const bool lhs_transposed = w.dice.percent(20);
  const bool rhs_transposed = w.dice.percent(40);
  const Tensor lhs =
      random_operand(w, {dtype, concat(batch, lhs_transposed ? Dims{k, m} : Dims{m, k})});
  const Tensor rhs =
      random_operand(w, {dtype, concat(batch, rhs_transposed ? Dims{n, k} : Dims{k, n})});
  const auto first = std::ssize(batch);
  return w.finish(random_consumers(
      w, dot(w, lhs, first + (lhs_transposed ? 0 : 1), rhs, first + (rhs_transposed ? 1 : 0), first,
             w.dice.percent(25) ? DType::kF32 : dtype)));
}

TestProgram random_quantised(uint64_t seed) {
  OpWriter w(seed);
  const DType dtype = seed % 2 == 0 ? DType::kBF16 : DType::kF16;
  const auto rhs_axis = static_cast<int64_t>(seed / 2 % 2);
  const int64_t k = is_deep(seed) ? w.dice.between(2500, 4000) : w.dice.between(100, 700);
  Dims rhs(2, w.dice.between(33, is_deep(seed) ? 48 : 150));
  rhs[rhs_axis] = k;
  rhs[1] = round_up(rhs[1], 16);
  const Tensor weights = w.convert(w.whole_numbers({DType::kI8, rhs}, -128, 127), dtype);
  const Tensor lhs = random_operand(w, {dtype, {w.dice.between(16, 50), rhs[rhs_axis]}});
  return w.finish(random_consumers(w, dot(w, lhs, 1, weights, rhs_axis, 0, DType::kF32)));
}

TestProgram random_ragged(uint64_t seed) {
  OpWriter w(seed);
  const DType dtype =
      is_broad(seed) ? w.dice.one_of({DType::kBF16, DType::kF16}) : random_dtype(w.dice);
  const bool splits_rows = seed / 2 % 3 != 0;
  const int64_t groups = is_broad(seed) ? 2 : w.dice.one_of<int64_t>({1, 2, 3, 3, 5, 37});
  const int64_t longest = is_deep(seed) && !splits_rows ? 4000 : seed % 5 == 4 ? 2 : 700;
  const int64_t length = is_broad(seed) ? w.dice.between(900, 1000) : w.dice.between(1, longest);
  const auto size = [&] {
    if (is_broad(seed)) return 8 * w.dice.between(58, 64);
    return w.dice.percent(10) ? 1 : random_size(w.dice, 1, is_deep(seed) || groups > 5 ? 70 : 270);
  };
  const int64_t other = size();
  const int64_t n = is_broad(seed) ? size() / 16 * 8 : size();

  const int64_t average = ceil_div(length, groups);
  Tensor sizes = w.whole_numbers({w.dice.one_of({DType::kI32, DType::kI64}), {groups}},
                                 groups > 2 ? -average : average / 2, 5 * average / 2);
  if (w.dice.percent(30)) sizes = w.map("maximum", sizes, 0);
  const int64_t ragged = w.dice.percent(15) ? 1 : 0;
  const Tensor lhs =
      random_operand(w, {dtype, ragged == 0 ? Dims{length, other} : Dims{other, length}});
  const Dims rhs_dims = splits_rows ? Dims{groups, other, n} : Dims{length, n};
  const Dims order = !splits_rows         ? Dims{ragged, 1 - ragged}
                     : w.dice.percent(20) ? w.dice.permutation(3)
                     : w.dice.percent(50) ? Dims{0, 2, 1}
                                          : Dims{0, 1, 2};
  const Tensor rhs = random_operand(w, {dtype, pick(rhs_dims, order)});
  const Dims places = inverse_permutation(order);
  const TensorType type{w.dice.percent(30) ? DType::kF32 : dtype,
                        splits_rows ? Dims{length, n} : Dims{groups, other, n}};
  const Tensor product =
      splits_rows
          ? ragged_dot(w, {lhs, rhs, sizes}, type, ragged, 1 - ragged, places[1], {places[0]})
          : ragged_dot(w, {lhs, rhs, sizes}, type, ragged, ragged, places[0], {});
  return w.finish(random_consumers(w, product));
}

TestProgram random_packed(uint64_t seed) {
  OpWriter w(seed);
  const DType dtype = w.dice.one_of({DType::kBF16, DType::kF16});
  const bool is_ragged = seed % 3 == 2;
  const bool terms_last = w.dice.percent(50);
  const int64_t batch = is_ragged ? w.dice.between(3, 5) : w.dice.one_of<int64_t>({1, 1, 2});
  const int64_t group = w.dice.one_of<int64_t>({32, 96, 128});
  const int64_t k = round_up(is_deep(seed) ? 2200 : w.dice.between(700, 900), group);
  const int64_t m = w.dice.between(72, 128) + (is_broad(seed) ? 128 : 0);
  const int64_t n = round_up(is_deep(seed) ? 100 : w.dice.between(250, 300), !terms_last      ? 32
                                                                             : is_broad(seed) ? 8
                                                                                              : 1);

  const Dims dims =
      terms_last ? Dims{batch, n, k / group, group} : Dims{batch, k / group, group, n};
  Tensor weights = random_codes(w, dims, seed);
  const DType arithmetic = w.dice.percent(30) ? DType::kF32 : dtype;
  weights = w.convert(weights, arithmetic);
  const Dims axes =
      w.dice.percent(60) ? other_axes(4, {terms_last ? 3 : 2}) : Dims{terms_last ? 1 : 3};
  for (const char* name : {"subtract", "multiply"}) {
    if (!w.dice.percent(65)) continue;
    const Tensor factors = w.whole_numbers({arithmetic, pick(dims, axes)}, -2, 2);
    weights = w.map(name, {weights, w.broadcast(factors, dims, axes)});
  }
  weights =
      w.reshape(w.convert(weights, dtype), terms_last ? Dims{batch, n, k} : Dims{batch, k, n});
  const int64_t axis = terms_last ? 2 : 1;
  if (!is_ragged) {
    const Tensor lhs = w.whole_numbers({dtype, {batch, m, k}}, -2, 2);
    return w.finish({dot(w, lhs, 2, weights, axis, 1, w.dice.one_of({dtype, DType::kF32}))});
  }
  const Tensors operands = {w.whole_numbers({dtype, {m, k}}, -2, 2), weights,
                            w.whole_numbers({DType::kI32, {batch}}, -10, 50)};
  return w.finish(
      random_consumers(w, ragged_dot(w, operands, {DType::kF32, {m, n}}, 0, 1, axis, {0})));
}

TestProgram random_window(uint64_t seed) {
  OpWriter w(seed);
  const DType dtype = is_broad(seed) ? DType::kBF16 : random_dtype(w.dice);
  const int64_t rank = w.dice.one_of<int64_t>({1, 2, 2, 2, 3});
  const Dims spatial = other_axes(rank + 2, {0, rank + 1});
  const Dims channels_last = concat({0, rank + 1}, spatial);
  const Dims channels_first = iota_dims(rank + 2);
  const Dims data = w.dice.percent(75) ? channels_last : channels_first;
  Convolution c{.input_axes = data,
                .kernel_axes = w.dice.one_of(
                    {channels_last, channels_first, concat({rank + 1, rank}, iota_dims(rank))}),
                .output_axes = data,
                .input_dilations = Dims(rank, 1),
                .result = dtype};
  int64_t channels = is_deep(seed) && rank < 3 ? w.dice.one_of<int64_t>({512, 600})
                                               : w.dice.one_of<int64_t>({3, 5, 8, 24, 32, 32, 64});
  // As PyTorch has its weights.
  if (is_broad(seed)) {
    c.kernel_axes = channels_first;
    channels = 64;
  }
  Dims image = {w.dice.between(1, 2), channels};
  Dims kernel = {random_size(w.dice, 9, 40), channels};
  for (int64_t axis = 0; axis < rank; ++axis) {
    image.push_back(w.dice.between(5, rank == 1 ? 40 : rank == 2 ? 9 : 5));
    kernel.push_back(w.dice.between(axis == 0 ? 2 : 1, rank == 3 ? 2 : 3));
    c.strides.push_back(w.dice.one_of<int64_t>({1, 1, 2}));
    c.kernel_dilations.push_back(w.dice.one_of<int64_t>({1, 1, 2}));
    c.padding_low.push_back(w.dice.between(0, 2));
    c.padding_high.push_back(w.dice.between(0, 2));
  }
  const Tensor x = random_operand(w, {dtype, laid_out(image, c.input_axes)});
  const TensorType weights{dtype, laid_out(kernel, c.kernel_axes)};
  return w.finish(random_consumers(w, convolve(w, c, x,
                                               w.dice.percent(70) ? w.whole_numbers(weights, -2, 2)
                                                                  : random_operand(w, weights))));
}

TestProgram random_attention(uint64_t seed) {
  OpWriter w(seed);
  const DType dtype = random_dtype(w.dice);
  const int64_t heads = w.dice.between(1, 3);
  const int64_t queries = random_size(w.dice, 17, 50);
  const int64_t keys = random_size(w.dice, 17, 100);
  const int64_t depth = random_size(w.dice, 16, 40);
  const auto projection = [&](int64_t length) {
    return w.dice.percent(50)
               ? random_operand(w, {dtype, {heads, length, depth}})
               : w.transpose(w.whole_numbers({dtype, {length, heads, depth}}, -2, 2), {1, 0, 2});
  };
  const Tensor q = projection(queries);
  const Tensor k = projection(keys);
  const Tensor v = projection(keys);
  const int64_t ending = w.dice.below(3);
  // Where the softmax has its heads, queries and keys.
  const bool keys_first = ending != 1 && w.dice.percent(30);
  const Dims axes = keys_first                                       ? Dims{0, 2, 1}
                    : ending != 1 && heads > 1 && w.dice.percent(50) ? Dims{1, 0, 2}
                                                                     : Dims{0, 1, 2};
  Tensor scores = w.convert(
      keys_first ? dot(w, k, 2, q, 2, 1, dtype) : w.transpose(dot(w, q, 2, k, 2, 1, dtype), axes),
      DType::kF32);
  const auto along_rows = [&](const Tensor& values, const Dims& dims) {
    return w.broadcast(values, dims, other_axes(3, {axes[2]}));
  };
  if (w.dice.percent(50)) {
    scores = w.map("add", {scores, w.broadcast(w.whole_numbers({DType::kF32, {queries, keys}}),
                                               scores.dims(), {axes[1], axes[2]})});
  }
  const Tensor top = w.reduce("maximum", scores, w.scalar(DType::kF32, -999), {axes[2]});
  const Tensor weights =
      w.map("maximum", w.map("subtract", {scores, along_rows(top, scores.dims())}), -20);
  const Tensor narrow = w.transpose(w.convert(weights, dtype), axes);
  if (ending == 0) return w.finish({w.transpose(dot(w, v, 1, narrow, 2, 1, dtype), {2, 0, 1})});
  const Tensor mixed = dot(w, narrow, 2, v, 1, 1, ending == 1 ? DType::kF32 : dtype);
  return w.finish({ending == 1
                       ? w.map("subtract", {mixed, along_rows(w.sum(weights, {2}), mixed.dims())})
                       : mixed});
}

}  // namespace reprise
