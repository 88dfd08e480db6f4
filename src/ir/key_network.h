#pragma once

#include <algorithm>
#include <cstdint>

#include "base/dtype.h"
#include "base/tensor_type.h"

// A `sort_steps` with `by_key` has no comparator. Its region gives an element's unsigned key, and a
// network sorts words that hold a key above its position, `items` of them in each thread. With
// `is_bare`, the one operand differs from its keys only by a mask, so words need no positions.
namespace reprise::inline ir {

// Of a word: 32, 64, or 96 for a pair of a key and its position.
inline int bits_of_a_word(DType key, bool is_bare) {
  return std::clamp(bit_width(key) * (is_bare ? 1 : 2), 32, 96);
}

// Those that take part in sorting a row: a power of two, or whole warps.
inline int64_t threads_of_a_row(int64_t length, int64_t items) {
  constexpr int64_t kWarp = 32;
  const int64_t needed = ceil_div(length, items);
  return needed > kWarp ? round_up(needed, kWarp) : next_power_of_two(needed);
}

}  // namespace reprise::inline ir
