#include "fusion/repeated_stages.h"

#include <algorithm>
#include <bit>

#include "fusion/joined_steps.h"
#include "stages/chains.h"
#include "stages/op_facts.h"

namespace reprise::fusion {
namespace {

constexpr int64_t kMostElements = 4096;
constexpr int64_t kMostBlocksPerMultiprocessor = 3;
constexpr int64_t kMostSharedBytes = 48 << 10;
constexpr double kMostInstructionsPerThread = 800;

bool pays(const stages::Stage& small, const stages::Stage& user,
          const stages::PrivateValues& privates, const Machine& machine) {
  const CostModel costs(machine);
  if (small.kind != stages::Stage::Kind::kRowReduce || small.elements > kMostElements) return false;
  // Scattered loads are quick only when they are spread over many multiprocessors.
  for (const Value* input : small.inputs) {
    if (input->type.elements() >= small.elements && !small.lockstep_inputs.contains(input))
      return false;
  }
  const int multiprocessors = costs.multiprocessors();
  const kernel::StageCode second = stages::emit_stage(user, privates, {multiprocessors});
  const int64_t waves = ceil_div(second.tiles, multiprocessors);
  if (waves > kMostBlocksPerMultiprocessor || !std::has_single_bit(unsigned(second.threads)))
    return false;
  const kernel::StageCode first =
      stages::emit_stage(small, privates, {multiprocessors, second.threads},
                         stages::feeder_tiling(small, second.threads));
  // A dot's rings fill while the small stage runs.
  const int64_t rings = user.contraction != nullptr ? second.shared_bytes : 0;
  int64_t bytes = std::max<int64_t>(first.shared_bytes, second.shared_bytes - rings);
  for (const Value* output : small.outputs)
    bytes += round_up(output->type.bytes(), kernel::kSharedLineBytes);
  return first.tiles == 1 && bytes <= kMostSharedBytes &&
         rings + bytes + 2 * kernel::kSharedLineBytes <= machine.shared_bytes &&
         first.instructions <= kMostInstructionsPerThread &&
         costs.issue(first.instructions * static_cast<double>(first.threads * waves)) <=
             costs.kernel_boundary();
}

// Each of the user's stages, which lie side by side, gets a copy of the producer's.
void feed_each(Step& user, Step& producer) {
  const std::vector<stages::Stage> dots = user.stages;
  move_into(user, producer);
  const stages::Stage feeder = user.stages[0];
  user.stages.clear();
  for (const stages::Stage& dot : dots) user.stages.insert(user.stages.end(), {feeder, dot});
}

// Whether it is the lhs of all of them, and none of their weights.
bool feeds_streamed_dots(const Step& producer, const Step& user) {
  return user.op == nullptr && std::ranges::all_of(user.stages, [&](const stages::Stage& stage) {
           if (stage.kind != stages::Stage::Kind::kStreamedDot) return false;
           const Values& operands = stage.contraction->operands;
           return std::ranges::all_of(operands, [&](const Value* operand) {
             const ValueList inputs = stages::inputs_behind(operand, stage);
             return (std::ranges::find_first_of(inputs, producer.writes) != inputs.end()) ==
                    (operand == operands[0]);
           });
         });
}

}  // namespace

void repeat_small_stages(Steps& steps, const stages::PrivateValues& privates,
                         const Machine& machine) {
  for (Step& step : steps.steps) {
    for (Steps& nested : step.regions) repeat_small_stages(nested, privates, machine);
  }
  const Users users(steps);
  for (Step& step : steps.steps) {
    Step* user = is_lone_reduction(step) ? users.only_of(step) : nullptr;
    if (user != nullptr && (is_lone_reduction(*user) || feeds_streamed_dots(step, *user)) &&
        std::ranges::all_of(user->stages, [&](const stages::Stage& one) {
          return pays(step.stages[0], one, privates, machine);
        })) {
      feed_each(*user, step);
    }
  }
  erase_empty_steps(steps);
}

}  // namespace reprise::fusion
