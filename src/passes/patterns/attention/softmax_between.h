#pragma once

#include "ir/queries.h"

namespace reprise::passes {

// What looks like attention to a person: a softmax between dots, whether or not find_scores() can
// take it.
struct SoftmaxBetween {
  // The tensors of the scores' size that follow from the first dot.
  ValueSet scores;
  // The first dot that takes the weights.
  const Op* mix = nullptr;
};

std::optional<SoftmaxBetween> softmax_behind(const Op& dot, const Users& users);

}  // namespace reprise::passes
