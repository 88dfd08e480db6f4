#include "kernels/samples.h"

namespace reprise {
namespace {

using enum DType;

// Each row less its maximum, times a matrix.
Tensors centred_product(OpWriter& w, DType dtype, int64_t rows, int64_t depth, int64_t columns) {
  const Tensor x = w.whole_numbers({dtype, {rows, depth}}, -1, 1);
  const Tensor most = w.reduce("maximum", x, w.scalar(dtype, -9), {1});
  const Tensor centred = w.map(
      "multiply",
      {w.map("subtract", {x, w.broadcast(most, x.dims(), {0})}), w.whole_numbers(x.type, -1, 1)});
  const Dims dims = {rows, depth, columns};
  const Tensor weights = w.whole_numbers({dtype, dims}, -1, 1);
  return {w.sum(w.map("multiply", {w.convert(w.broadcast(centred, dims, {0, 1}), kF32),
                                   w.convert(weights, kF32)}),
                {1})};
}

Tensors updates_side_by_side(OpWriter& w) {
  const Tensor at = w.whole_numbers({kI32, {}}, 0, 6);
  const Tensor rows = w.whole_numbers({kF32, {1, 300}});
  Tensors results;
  for (int i = 0; i < 3; ++i) {
    const TensorType type{kF32, {7, 300}};
    results.push_back(w.op("dynamic_update_slice",
                           {w.splat(type, i), w.map("add", rows, i), at, w.scalar(kI32, 0)}, type,
                           kUnbounded));
  }
  return results;
}

// The start lies before the cache, within it, or past its end.
Tensors product_with_a_new_row(OpWriter& w) {
  const TensorType type{kF32, {9, 40}};
  Tensors results;
  for (const int64_t start : {-2, 4, 11}) {
    const Tensor cache = w.op("dynamic_update_slice",
                              {w.whole_numbers(type), w.whole_numbers({kF32, {1, 40}}),
                               w.whole_numbers({kI32, {}}, start, start), w.scalar(kI32, 3)},
                              type, kUnbounded);
    results.push_back(w.op("dot_general", {cache, w.whole_numbers({kF32, {40}})}, {kF32, {9}},
                           kUnbounded,
                           {"dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = "
                            "[1], rhs_contracting_dimensions = [0]>"}));
  }
  return results;
}

Tensors update_beside_a_reduction(OpWriter& w) {
  const TensorType type{kF32, {7, 300}};
  const Tensor at = w.whole_numbers({kI32, {}}, 0, 6);
  const Tensor updated =
      w.op("dynamic_update_slice",
           {w.splat(type, 2), w.whole_numbers({kF32, {1, 300}}), at, w.scalar(kI32, 0)}, type,
           kUnbounded);
  return {updated, w.sum(w.whole_numbers({kF32, {3001, 64}}), {1})};
}

// Their sizes are no multiples of a vector.
Tensors repeated_results(OpWriter& w) {
  Tensors results;
  for (const int64_t size : {1, 15, 2051}) {
    results.insert(results.end(), 2, w.map("not", {w.whole_numbers({kI8, {size}})}));
  }
  return results;
}

}  // namespace

Samples packing_samples() {
  return {{"CentredVectorTimesMatrix",
           [](OpWriter& w) { return centred_product(w, kBF16, 1, 768, 96); }},
          {"CentredRowsTimesMatrices",
           [](OpWriter& w) { return centred_product(w, kF32, 5, 203, 70); }},
          {"UpdatesSideBySide", updates_side_by_side},
          {"ProductWithANewRow", product_with_a_new_row},
          {"UpdateBesideAReduction", update_beside_a_reduction},
          {"RepeatedResults", repeated_results}};
}

}  // namespace reprise
