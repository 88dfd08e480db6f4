#pragma once

#include <cstdint>
#include <unordered_set>

#include "ir/builder.h"

namespace reprise::passes {

// What each turn of a loop adds to a total, in a form that can be computed after the loop.
//
// Each turn's products and sums stay apart, and are added to the total in the loop's own order. One
// reduction over all turns would be quicker, but would pair terms that the program kept apart: with
// 1000 and -1000 on every turn, it might add up all the positive ones first, and lose what is left.
struct TurnSums {
  // Values of the turn, in the order in which it adds them.
  Values increments;
  // The ops that lead to those and leave the loop: products, sums, additions and views.
  std::unordered_set<const Op*> ops;
  int64_t turns = 0;
  // The increments of a span of turns stay in the L2 cache until they are added.
  int64_t span_bytes = 0;

  // What those ops start from, each once. The loop must keep these for every turn.
  Values operands() const;
  // Whether the ops can work on several turns at once, within the memory that they are allowed.
  bool is_worth_deferring() const;
  // `stacks` has each operand of all turns, along a new first axis.
  Value* add_up(Builder& builder, Value* initial, const ValueMap& stacks) const;
};

}  // namespace reprise::passes
