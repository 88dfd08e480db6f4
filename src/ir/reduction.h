#pragma once

#include <optional>

#include "ir/module.h"

namespace reprise::inline ir {

// A reduction over adjacent axes, seen as one of [outer, reduced, inner] to [outer, inner].
struct ReductionShape {
  int64_t outer = 1;
  int64_t reduced = 1;
  int64_t inner = 1;

  int64_t results() const { return outer * inner; }
  // One block is quick on a shorter row: a second kernel would cost more than it saves.
  bool has_few_long_rows(int64_t multiprocessors) const {
    return inner == 1 && reduced > 16384 && outer < multiprocessors;
  }
  bool operator==(const ReductionShape&) const = default;
};

// Nothing if a kept axis lies between reduced ones. Axes of size one do not count.
std::optional<ReductionShape> reduction_shape(const Op& reduce);

}  // namespace reprise::inline ir
