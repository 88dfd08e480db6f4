#pragma once

#include <unordered_map>

#include "ir/queries.h"
#include "machine/machine.h"
#include "passes/patterns/attention/score_axes.h"

namespace reprise::passes {

// A reduction or a dot that sums one side of the scores away. Or a reduction of whole heads, as for
// the gradient of a bias, whose terms have to be stored.
struct Sink {
  const Op* op = nullptr;
  Value* terms = nullptr;
  // The side that remains.
  size_t side = 0;
  // Of the kernel's result. Those of features are empty.
  Parts parts;
  // Of a dot: its other operand, and where that one's features are in the result.
  std::optional<Matrix> matrix;
  Dims feature_axes;
  // Whether the terms are f32 that may not be rounded to the matrix's bf16.
  bool has_wide_terms = false;
  bool is_stored = false;
  // So many leading `parts` are not the result's, but are reduced after the kernel.
  int64_t later_axes = 0;

  // Of a reduction of one side.
  std::optional<OpKind> combiner() const {
    return matrix || is_stored ? std::nullopt : simple_combiner(op->regions[0]);
  }
};

// The tensors of [batch, queries, keys] of one attention and its gradient. They come from dots over
// few features, through elementwise ops and changes of layout, and end in sinks alone. So each
// element can be computed again wherever it is needed.
struct Scores {
  ScoreAxes axes;
  std::unordered_map<const Value*, Layout> layouts;
  // Each dot's operands, by side.
  std::unordered_map<const Op*, std::array<Matrix, 2>> sources;
  std::vector<Sink> sinks;

  int64_t most_features() const;
  bool has_tf32() const;
  // Whether flash attention is the quickest way. Short attention without a gradient must have at
  // least so many rows in all.
  bool fill_a_kernel(int64_t least_rows) const;
  // Whether no kernel would leave so much of the card idle that storing the scores is quicker.
  bool occupy(const Machine& machine) const;
  bool has_one_query() const { return axes.sides[0].empty() || axes.sides[1].empty(); }
};

// Those that this dot starts, if they are a softmax's or far larger than their factors. If not,
// `culprit` may be told an op that needs them in memory.
std::optional<Scores> find_scores(const Op& dot, const Users& users, const UseCounts& uses,
                                  const Op** culprit = nullptr);

}  // namespace reprise::passes
