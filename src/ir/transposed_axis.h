#pragma once

#include <optional>

#include "ir/module.h"

namespace reprise::inline ir {

// Along a shorter side, a warp uses most of each sector anyway, or soon finds it in the cache.
inline constexpr int64_t kShortestTileSide = 16;

// A transpose's result seen as [outer, length, stride], where its operand is contiguous along
// `length`.
struct TransposedAxis {
  int64_t length = 1;
  int64_t stride = 1;

  bool operator==(const TransposedAxis&) const = default;
};

// Nothing if going through tiles would not pay: the innermost axis stays, or is too short.
std::optional<TransposedAxis> transposed_axis(const Op& op);

}  // namespace reprise::inline ir
