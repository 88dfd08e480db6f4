#pragma once

#include <algorithm>
#include <numeric>

#include "ir/module.h"
#include "ir/warp_sums.h"

namespace reprise::inline ir {

inline constexpr int64_t kNibblesOfAWord = 8;

// How the nibbles of a byte or a word become elements.
struct NibbleOrder {
  // So many elements in a row take the first nibble of their bytes, and as many then the second.
  // With 0, each has a byte of its own.
  int64_t stride = 0;
  bool high_first = false;
  // What is subtracted from each.
  int64_t bias = 0;

  bool operator==(const NibbleOrder&) const = default;
};

// What a `streamed_dot` op computes: for each of its results, lhs[batch, m, k] times weights,
// summed in f32. So few rows leave it bound by reading the weights.
//
// The lhs is followed by each result's codes, zeros and scales, as far as it has them. A weight is
// (code - zero) * scale. Codes are [batch, k, n], or [batch, n, k] with `terms_last`, and the other
// two are [batch, k / group, n].
struct StreamedDot {
  static constexpr int64_t kMostRows = 32;

  int64_t batch = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  int64_t matrices = 1;
  // The type of lhs, f32 that is rounded to that, FP8, or an integer of 8 or 4 bits.
  DType code = DType::kBF16;
  // What a code takes in memory. With 4, the operand holds bytes or words, so its last axis is
  // shorter.
  int64_t bits = 16;
  NibbleOrder nibbles;
  bool terms_last = false;
  // As GPTQ stores them: words of eight terms, but as [batch, k / 8, n]. Once in shared memory,
  // they are used as those with `terms_last` are, which is then set too.
  bool words_by_columns = false;
  // 0 without scales.
  int64_t group = 0;
  bool has_zeros = false;

  // A block has so many columns, and with `split - 1` others of its cluster shares their sums.
  int64_t columns = 8;
  int64_t split = 1;
  int64_t warps = 8;
  // The steps whose codes a warp has in shared memory or under way.
  int64_t slots = 1;
  // Those that it starts to fill before the previous kernel has ended.
  int64_t early_slots = 1;

  int64_t tables() const { return (group > 0 ? 1 : 0) + (has_zeros ? 1 : 0); }
  size_t codes_operand(int64_t matrix) const { return 1 + matrix * (1 + tables()); }
  // The codes in the 16 bits that tensor cores take for an element.
  int64_t packing() const { return std::max<int64_t>(16 / bits, 1); }
  bool lies_by_terms() const { return terms_last && !words_by_columns; }
  // What each column takes of a stored row, where those do not.
  int64_t column_bits() const { return words_by_columns ? kNibblesOfAWord * bits : bits; }
  int64_t warps_of_a_matrix() const { return warps / matrices; }
  int64_t blocks() const { return batch * ceil_div(n, columns) * split; }

  // A step takes 32 rows of codes, or a line of 128 bytes from each row.
  int64_t step_terms() const { return terms_last ? 8 * kLineBytes / bits : 32; }
  int64_t step_bytes() const { return step_terms() * columns * bits / 8; }
  // With the step's part of lhs, in whole lines.
  int64_t slot_bytes() const { return step_bytes() + round_up(2 * m * step_terms(), kLineBytes); }
  // Of each warp.
  int64_t steps() const { return ceil_div(k, step_terms() * warps_of_a_matrix() * split); }
  int64_t block_terms() const { return steps() * step_terms() * warps_of_a_matrix(); }
  // A block's tables of zeros and scales have a row of words for so many terms.
  int64_t table_terms() const { return std::gcd(group, block_terms()); }
  int64_t table_words() const {
    return group == 0 ? 0 : matrices * tables() * (block_terms() / table_terms()) * columns;
  }

  bool operator==(const StreamedDot&) const = default;

  Attributes attributes() const {
    return {{"sizes", Dims{batch, m, n, k}},
            {"codes", Dims{static_cast<int64_t>(code), bits, terms_last, group, has_zeros,
                           words_by_columns}},
            {"nibbles", Dims{nibbles.stride, nibbles.high_first, nibbles.bias}},
            {"tiles", Dims{columns, split, warps, slots, early_slots}}};
  }
  static StreamedDot of(const Op& op) {
    const Dims& sizes = op.attributes.dims("sizes");
    const Dims& codes = op.attributes.dims("codes");
    const Dims& nibbles = op.attributes.dims("nibbles");
    const Dims& tiles = op.attributes.dims("tiles");
    return {.batch = sizes[0],
            .m = sizes[1],
            .n = sizes[2],
            .k = sizes[3],
            .matrices = std::ssize(op.results),
            .code = static_cast<DType>(codes[0]),
            .bits = codes[1],
            .nibbles = {nibbles[0], nibbles[1] != 0, nibbles[2]},
            .terms_last = codes[2] != 0,
            .words_by_columns = codes[5] != 0,
            .group = codes[3],
            .has_zeros = codes[4] != 0,
            .columns = tiles[0],
            .split = tiles[1],
            .warps = tiles[2],
            .slots = tiles[3],
            .early_slots = tiles[4]};
  }
};

}  // namespace reprise::inline ir
