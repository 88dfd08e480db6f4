#pragma once

#include "passes/patterns/attention/scores.h"

namespace reprise::passes {

// Scores that are just softmax(scale * queries x keys) within a band, and perhaps its gradient.
struct PlainAttention {
  // The side of the queries.
  size_t side = 0;
  // The score axis of their positions. Any other axis of that side is of heads that share keys.
  int64_t position = 0;
  double scale = 1;
  // As in an AttentionCall.
  int64_t most_behind = 0;
  int64_t most_ahead = 0;
  // Whether it hides by adding to the scores.
  bool adds_mask = false;
  // By side: the queries and the keys; and null, or the output's gradient and the values.
  const std::array<Matrix, 2>* factors = nullptr;
  const std::array<Matrix, 2>* gradient_factors = nullptr;
  // Each is null, or has the terms of that product. Its other operand has yet to be checked.
  const Sink* output = nullptr;
  // Of the queries, the keys and the values.
  std::array<const Sink*, 3> gradients{};
};

// Nothing also where a maximum or a sum of the scores has a use of its own.
std::optional<PlainAttention> as_plain_attention(const Scores& scores, const Users& users,
                                                 const UseCounts& uses);

}  // namespace reprise::passes
