#pragma once

#include <optional>
#include <vector>

#include "kernel/program.h"
#include "passes/loops/split_axes.h"

namespace reprise::compiler {

int64_t largest_divisor(int64_t number, int64_t most);

// An axis of a loop's state along which no element ever needs another.
struct LaneAxis {
  passes::CarryAxis seed;
  int64_t lanes = 1;
  // Between neighbouring lanes of the seed.
  int64_t stride = 1;
};

// Those that divide much of the work, the longest first.
std::vector<LaneAxis> find_lane_axes(const passes::LoopFunction& function);

// The work of one group of lanes.
struct LaneGroup {
  passes::LoopFunction function;
  kernel::Geometry geometry;
};

// Makes as many equal groups as it can, up to `most_groups`. The last two may overlap.
std::optional<LaneGroup> group_lanes(const passes::LoopFunction& function,
                                     const std::vector<LaneAxis>& axes, int64_t most_groups);

}  // namespace reprise::compiler
