#pragma once

#include <bit>
#include <compare>
#include <cstdint>
#include <vector>

#include "base/tensor_type.h"

namespace reprise {

// Where a tensor of [batch, heads, positions, features] lies in a buffer, in elements. A row of
// features lies together, and starts at a multiple of 8.
struct HeadsView {
  int64_t offset = 0;
  // Of the first three axes.
  Dims strides;

  auto operator<=>(const HeadsView&) const = default;  // NOLINT(modernize-use-nullptr)
};

// softmax(scale * queries x keys) x values, as a library computes it. Neighbouring heads of the
// queries share one of the keys and the values.
struct AttentionCall {
  // In the order of the operands, of which the forward pass has the first three.
  enum Tensor : uint8_t { kQueries, kKeys, kValues, kOutputGradient, kOutput };

  int64_t heads = 1;
  int64_t key_heads = 1;
  int64_t features = 0;
  int64_t value_features = 0;
  // The bits of an f32.
  int64_t scale_bits = 0;
  // Query i sees the keys from i - most_behind to i + most_ahead, of which there is at least one.
  int64_t most_behind = 0;
  int64_t most_ahead = 0;
  // Of the first three or four operands.
  std::vector<HeadsView> views;
  // Whether the output and the gradients have their heads before their positions.
  bool heads_first = false;

  float scale() const { return std::bit_cast<float>(static_cast<uint32_t>(scale_bits)); }

  auto operator<=>(const AttentionCall&) const = default;  // NOLINT(modernize-use-nullptr)
};

}  // namespace reprise
