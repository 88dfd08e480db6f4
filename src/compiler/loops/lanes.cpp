#include "compiler/loops/lanes.h"

#include <algorithm>
#include <set>
#include <utility>

#include "ir/queries.h"
#include "machine/cost_model.h"
#include "passes/loops/division.h"

namespace reprise::compiler {
namespace {

// RpPlace has room for these, and a team's level.
constexpr size_t kMostLaneAxes = 3;
constexpr int kMostAttempts = 12;
constexpr double kMostRepeatedShare = 0.7;
// Groups that overlap cost a test for each store, so equal ones may be this much larger.
constexpr double kMostOversize = 1.125;

std::optional<passes::LoopFunction> divide_lanes(const passes::LoopFunction& function,
                                                 const passes::SplitAxes& matches,
                                                 const passes::Level& level, int64_t span = 1) {
  auto division = passes::divide(function, matches, level, passes::Coupling::kLanes);
  if (!division) return std::nullopt;
  division->widen(span);
  return passes::program_of_part(function, *division);
}

// In elements, with inner loops counted once.
double work_of_turn(const passes::LoopFunction& function) {
  double work = 0;
  for_each_op(function.loop().regions[0], [&](const Op& op) {
    if (passes::is_taken_as_needed(op) || is_control_flow(op.kind)) return;
    const Value* measure = op.kind == OpKind::kDynamicUpdateSlice ? op.operands[1] : op.result();
    if (measure->type.rank() > 0) work += static_cast<double>(measure->type.elements());
  });
  return work;
}

// A group that repeats its neighbour's lanes would read entries of theirs that are not written yet.
bool reads_a_stack(const passes::LoopFunction& function) {
  const UseCounts uses = count_uses(function.body);
  return std::ranges::any_of(passes::stack_values(function),
                             [&](const Value* stack) { return uses.at(stack) > 1; });
}

}  // namespace

int64_t largest_divisor(int64_t number, int64_t most) {
  int64_t divisor = std::min(number, most);
  while (number % divisor != 0) --divisor;
  return divisor;
}

std::vector<LaneAxis> find_lane_axes(const passes::LoopFunction& function) {
  std::vector<LaneAxis> guesses;
  for (const auto& carry : function.loop().results) {
    const Dims& dims = carry->type.dims;
    for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
      if (dims[axis] > 1) {
        guesses.push_back({{carry->index, axis}, dims[axis], row_major_strides(dims)[axis]});
      }
    }
  }
  const auto stacks = passes::stack_values(function);
  std::ranges::stable_sort(guesses, {}, [&](const LaneAxis& guess) {
    return std::pair(stacks.contains(function.loop().result(guess.seed.carry)), -guess.lanes);
  });

  std::vector<LaneAxis> axes;
  std::set<std::pair<int64_t, int64_t>> tried;
  passes::LoopFunction rest = function.clone();
  int attempts = 0;
  for (const LaneAxis& guess : guesses) {
    if (tried.contains({guess.seed.carry, guess.seed.axis})) continue;
    if (axes.size() == kMostLaneAxes || ++attempts > kMostAttempts) break;
    const passes::Level level{std::ssize(axes), guess.lanes};
    const passes::SplitAxes matches = passes::matching_axes(rest, {guess.seed}, level);
    for (const auto& carry : rest.loop().results) {
      const auto match = matches.find(carry.get());
      if (match != matches.end()) tried.emplace(carry->index, match->second);
    }
    std::optional<passes::LoopFunction> part = divide_lanes(rest, matches, level);
    // Every lane repeats what the axis does not divide.
    if (!part || work_of_turn(*part) > kMostRepeatedShare * work_of_turn(rest)) continue;
    rest = std::move(*part);
    axes.push_back(guess);
  }
  return axes;
}

std::optional<LaneGroup> group_lanes(const passes::LoopFunction& function,
                                     const std::vector<LaneAxis>& axes, int64_t most_groups) {
  LaneGroup group{function.clone(), {}};
  kernel::Geometry& geometry = group.geometry;
  Dims strides;
  for (const LaneAxis& axis : axes) {
    const int64_t most = most_groups / geometry.groups();
    const int64_t even = largest_divisor(axis.lanes, most);
    const int64_t fewest_lanes = ceil_div(axis.lanes, most);
    const bool overlaps = as_real(axis.lanes / even) > kMostOversize * as_real(fewest_lanes) &&
                          !reads_a_stack(group.function);
    const int64_t parts = overlaps ? axis.lanes : even;
    const int64_t span = overlaps ? fewest_lanes : 1;
    if (parts == 1) continue;
    const passes::Level level{std::ssize(strides), parts};
    auto part = divide_lanes(
        group.function, passes::matching_axes(group.function, {axis.seed}, level), level, span);
    if (!part) return std::nullopt;
    group.function = std::move(*part);
    geometry.lane_parts.push_back(ceil_div(parts, span));
    geometry.lane_spans.push_back(span);
    geometry.last_parts.push_back(parts - span);
    strides.push_back(axis.stride);
  }
  geometry.level_order = iota_dims(std::ssize(strides));
  std::ranges::stable_sort(geometry.level_order, std::greater(),
                           [&](int64_t level) { return strides[level]; });
  return group;
}

}  // namespace reprise::compiler
