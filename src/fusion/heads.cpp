#include "fusion/heads.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "fusion/joined_steps.h"
#include "stages/chains.h"

namespace reprise::fusion {
namespace {

constexpr int64_t kMostHeldBytes = 48 << 10;
constexpr int64_t kMostTurns = 16;

int64_t bytes_summed(const stages::Stage& sums) {
  int64_t bytes = 0;
  for (const Value* input : sums.inputs) {
    if (input->type.elements() >= sums.elements)
      bytes += sums.elements * storage_bytes(input->type.dtype);
  }
  return std::max(bytes, sums.elements);
}

// One multiprocessor loads a head's keys and then its values, which three kernels would spread out.
bool is_quick_to_load(const stages::Stage& sums, int64_t heads, const CostModel& costs) {
  const double bytes = 2 * static_cast<double>(bytes_summed(sums)) / static_cast<double>(heads);
  return costs.through_cache(bytes) <= 2 * costs.prices().dependent_kernel;
}

bool fit_together(const stages::Stage& sums, const stages::Stage& rows, const CostModel& costs) {
  return sums.kind == stages::Stage::Kind::kRowReduce &&
         rows.kind == stages::Stage::Kind::kRowReduce && rows.shape.outer > 1 &&
         sums.shape.outer == rows.elements && is_quick_to_load(sums, rows.shape.outer, costs) &&
         std::ranges::all_of(sums.outputs, [&](const Value* output) {
           return output->type.elements() == rows.elements;
         });
}

// The stages, told how `heads` divides the first one's results.
std::vector<stages::Stage> divided(std::vector<stages::Stage> stages, const ReductionShape& heads) {
  const int64_t count = heads.results();
  for (stages::Stage& stage : stages) {
    stage.heads = count;
    for (const Value* output : stages[0].outputs) stage.by_head[output] = heads;
    for (const Value* output : stages[1].outputs) {
      stage.by_head[output] = {count, output->type.elements() / count, 1};
    }
  }
  return stages;
}

std::optional<std::vector<stages::Stage>> find_heads(const std::vector<stages::Stage>& stages,
                                                     const stages::PrivateValues& privates,
                                                     const CostModel& costs) {
  const auto [count, length, one] = stages[1].shape;
  const int multiprocessors = costs.multiprocessors();
  if (!fit_together(stages[0], stages[1], costs) || count > multiprocessors) return std::nullopt;
  const kernel::StageCode last = stages::emit_stage(stages[2], privates, {multiprocessors});
  if (last.tiles > multiprocessors || !std::has_single_bit(unsigned(last.threads)))
    return std::nullopt;

  for (int64_t inner = 1; inner <= count; ++inner) {
    if (count % inner != 0) continue;
    const std::vector<stages::Stage> joined = divided(stages, {count / inner, length, inner});
    if (stages::feeder_tiling(joined[0], last.threads).turns > kMostTurns) break;
    const auto emit = [&](const stages::Stage& stage) {
      return stages::emit_stage(stage, privates, {multiprocessors, last.threads},
                                stages::feeder_tiling(stage, last.threads));
    };
    const kernel::StageCode second = emit(joined[1]);
    if (!second.keeps_to_heads ||
        !stages::emit_stage(joined[2], privates, {multiprocessors}).keeps_to_heads)
      continue;
    const kernel::StageCode first = emit(joined[0]);
    int64_t bytes = std::max({first.shared_bytes, second.shared_bytes, last.shared_bytes});
    for (const auto& [value, shape] : joined[1].by_head) {
      bytes += round_up(value->type.bytes() / count, 128);
    }
    const double instructions = (first.instructions + second.instructions) * last.threads;
    if (first.keeps_to_heads && bytes <= kMostHeldBytes &&
        costs.issue(instructions) <= 2 * costs.prices().kernel)
      return joined;
  }
  return std::nullopt;
}

}  // namespace

void join_heads(Steps& steps, const stages::PrivateValues& privates, const CostModel& costs) {
  for (Step& step : steps.steps) {
    for (Steps& nested : step.regions) join_heads(nested, privates, costs);
  }
  const Users users(steps);
  for (Step& first : steps.steps) {
    const std::vector<Step*> readers = users.all_of(first);
    if (!is_lone_reduction(first) || readers.empty() || readers.size() > 2) continue;
    // The last stage may read the first one's results too.
    Step* second = users.only_of(*readers.back()) == readers[0] ? readers.back() : readers[0];
    Step* third = users.only_of(*second);
    if (third == nullptr || !is_lone_reduction(*second) || !is_lone_reduction(*third) ||
        (readers.size() == 2 && std::ranges::count(readers, third) == 0))
      continue;
    const auto stages =
        find_heads({first.stages[0], second->stages[0], third->stages[0]}, privates, costs);
    if (!stages) continue;
    first.stages = {(*stages)[0]};
    second->stages = {(*stages)[1]};
    third->stages = {(*stages)[2]};
    move_into(*third, *second);
    move_into(*third, first);
  }
  erase_empty_steps(steps);
}

}  // namespace reprise::fusion
