#pragma once

#include <unordered_set>
#include <vector>

#include "ir/module.h"

namespace reprise::passes {

// A loop on its own, as the program of a kernel. The arguments are buffers in device memory, and
// each result is what its argument holds afterwards. They come in this order:
//
//   stacks    carries that the loop only updates by slices, which stay where they are
//   outputs   for the last values of other carries
//   inputs    only read
struct LoopFunction {
  Region body;
  size_t stacks = 0;
  size_t outputs = 0;

  const Op& loop() const;
  LoopFunction clone() const;
};

// How the function stands for the loop.
struct LoopOutline {
  LoopFunction function;
  // The carry of each stack and output.
  Dims carries;
  Values inputs;
};

// `wanted` says which of the loop's results are used.
LoopOutline outline_loop(const Op& loop, const std::vector<bool>& wanted);

// In x[arange(n), i], the rows become a batch axis, as `vmap` would have made them. Only so does it
// show that each row needs no other.
void batch_row_indices(LoopOutline& outline);

// The stacks, and all the values that they become as they are updated.
std::unordered_set<const Value*> stack_values(const LoopFunction& function);

// Makes each turn do the work of `copies` turns, which must divide the trip count.
void unroll(LoopFunction& function, int64_t copies);

}  // namespace reprise::passes
