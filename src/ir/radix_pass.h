#pragma once

#include <cstdint>

// One pass of a stable radix sort, over rows that are cut into tiles of `kRadixThreads * items`.
// The region of both ops gives an element's digit, as a u32.
//
//   radix_count(rows ...) -> counts[row, tile, digit]
//   radix_move(rows ..., counts, before[row, group, digit]) -> rows ...
//
// `before` has the sum of the counts of all earlier groups of `group` tiles, and then of them all.
//
// For a radix select, the region of `radix_count` may give several digits, whose counts then lie
// side by side. A number that is too large for a digit is not counted.
namespace reprise::inline ir {

inline constexpr int kRadixBits = 8;
// One for each digit.
inline constexpr int64_t kRadixThreads = 1 << kRadixBits;

}  // namespace reprise::inline ir
