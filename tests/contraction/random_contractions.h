#pragma once

#include "support/op_writer.h"

// Programs of ragged sizes on small whole numbers, whose results are exact in any order of sums.
namespace reprise {

inline constexpr uint64_t kHostSeeds = 20;

// Few results with long sums, which a large card splits among blocks.
inline bool is_deep(uint64_t seed) { return seed % 5 == 1; }
// Narrow operands as they lie in memory, large enough for warp groups.
inline bool is_broad(uint64_t seed) { return seed % 5 == 3; }

// The same small problem gets larger tiles on a card of fewer multiprocessors.
inline int random_card_size(uint64_t seed) {
  return is_deep(seed) ? 132 : is_broad(seed) ? 4 : Dice(seed).one_of({1, 2, 4, 12, 40, 132});
}

// Each has one contraction, with random layouts, producers and consumers.
TestProgram random_matmul(uint64_t seed);
// Weights of int8, with every value.
TestProgram random_quantised(uint64_t seed);
TestProgram random_window(uint64_t seed);
// Either ragged axis. Groups may be empty, or of negative sizes, and may not add up to the axis.
TestProgram random_ragged(uint64_t seed);
// Over 64 rows times quantised weights, with over 12 million products. Every third is ragged.
TestProgram random_packed(uint64_t seed);
// Two products with a reduction of rows between them.
TestProgram random_attention(uint64_t seed);

// The leading `batch` axes of both are paired.
Tensor dot(OpWriter& writer, const Tensor& lhs, int64_t lhs_axis, const Tensor& rhs,
           int64_t rhs_axis, int64_t batch, DType result);

}  // namespace reprise
