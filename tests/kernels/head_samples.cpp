#include "kernels/samples.h"

namespace reprise {
namespace {

using enum DType;

struct Decoding {
  DType dtype = kBF16;
  int64_t batch = 1;
  int64_t heads = 12;
  int64_t keys = 256;
  int64_t features = 64;
  bool heads_first = false;
  // A head takes the scores, or the weights, of its mirror image.
  bool crosses_scores = false;
  bool crosses_weights = false;
};

// Attention with one query. So that it is exact, a weight is the score less the head's highest.
Tensor attend(OpWriter& w, const Decoding& d) {
  const Dims dims = d.heads_first ? Dims{d.batch, d.heads, d.keys, d.features}
                                  : Dims{d.batch, d.keys, d.heads, d.features};
  const int64_t head_axis = d.heads_first ? 1 : 2;
  const auto cache = [&] { return w.convert(w.whole_numbers({d.dtype, dims}, -2, 2), kF32); };
  const Tensor query = w.whole_numbers({kF32, {d.batch, d.heads, d.features}}, -2, 2);
  Tensor scores =
      w.sum(w.map("multiply", {w.broadcast(query, dims, {0, head_axis, 3}), cache()}), {3});
  if (!d.heads_first) scores = w.transpose(scores, {0, 2, 1});
  scores = w.map("add", {scores, w.whole_numbers(scores.type)});
  if (d.crosses_scores) scores = w.reverse(scores, {1});
  const Tensor most = w.reduce("maximum", scores, w.scalar(kF32, -999), {2});
  Tensor weights = w.map("subtract", {scores, w.broadcast(most, scores.dims(), {0, 1})});
  weights = w.map("divide", {weights, w.splat(weights.type, 2)});
  if (d.crosses_weights) weights = w.reverse(weights, {1});
  if (!d.heads_first) weights = w.transpose(weights, {0, 2, 1});
  return w.sum(w.map("multiply", {w.broadcast(weights, dims, {0, 1, 2}), cache()}),
               {3 - head_axis});
}

KernelSample sample(const char* name, const Decoding& decoding) {
  return {name, [=](OpWriter& w) -> Tensors { return {attend(w, decoding)}; }};
}

Tensors heads_beside_an_update(OpWriter& w) {
  const TensorType type{kF32, {7, 3000}};
  const Tensor updated = w.op("dynamic_update_slice",
                              {w.splat(type, 2), w.whole_numbers({kF32, {1, 3000}}),
                               w.whole_numbers({kI32, {}}, 0, 6), w.scalar(kI32, 0)},
                              type, kUnbounded);
  return {updated, attend(w, {})};
}

}  // namespace

Samples head_samples() {
  return {sample("HeadsWithinKeys", {}),
          sample("HeadsOfABatch", {.batch = 3, .heads = 6, .keys = 100}),
          sample("HeadsBeforeKeys", {.heads = 5, .keys = 77, .features = 128, .heads_first = true}),
          sample("HeadsOfOddWidth", {.dtype = kF32, .heads = 7, .keys = 150, .features = 40}),
          sample("CrossedScores", {.crosses_scores = true}),
          sample("CrossedWeights", {.crosses_weights = true}),
          {"HeadsBesideAnUpdate", heads_beside_an_update}};
}

}  // namespace reprise
