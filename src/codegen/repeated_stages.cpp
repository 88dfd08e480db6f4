#include "codegen/repeated_stages.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "codegen/stage_writer.h"
#include "ir/queries.h"

namespace reprise {
namespace {

constexpr int64_t kMostElements = 4096;
constexpr int64_t kMostBlocksPerMultiprocessor = 3;
constexpr int64_t kMostSharedBytes = 48 << 10;
// What a multiprocessor issues in the time that a kernel would add, over all its threads.
constexpr double kMostInstructions = 400'000;
constexpr double kMostInstructionsPerThread = 800;

bool is_lone_reduction(const Step& step) {
  return step.stages.size() == 1 && !step.stages[0].reductions.empty();
}

bool pays(const Stage& small, const Stage& user, const PrivateValues& privates,
          int multiprocessors) {
  if (small.kind != Stage::Kind::kRowReduce || small.elements > kMostElements) return false;
  // Scattered loads are quick only when they are spread over many multiprocessors.
  for (const Value* input : small.inputs) {
    if (input->type.elements() >= small.elements && !small.lockstep_inputs.contains(input))
      return false;
  }
  const StageCode second = emit_stage(user, privates, multiprocessors, {});
  const int64_t waves = ceil_div(second.tiles, multiprocessors);
  if (waves > kMostBlocksPerMultiprocessor || !std::has_single_bit(unsigned(second.threads)))
    return false;
  const StageCode first =
      emit_stage(small, privates, multiprocessors, repeated_tiling(small, second.threads));
  int64_t bytes = std::max(first.shared_bytes, second.shared_bytes);
  for (const Value* output : small.outputs) bytes += round_up(output->type.bytes(), 16);
  return first.tiles == 1 && bytes <= kMostSharedBytes &&
         first.instructions <= kMostInstructionsPerThread &&
         first.instructions * static_cast<double>(first.threads * waves) <= kMostInstructions;
}

void move_into(Step& user, Step& small) {
  for (const Value* output : small.writes) std::erase(user.reads, output);
  for (const Value* input : small.reads) {
    if (std::ranges::count(user.reads, input) == 0) user.reads.push_back(input);
  }
  small.stages[0].is_repeated = true;
  user.stages.insert(user.stages.begin(), std::move(small.stages[0]));
  small = {};
}

}  // namespace

void repeat_small_stages(Steps& steps, const PrivateValues& privates, int multiprocessors) {
  // Null for a value with several users, or one that leaves the region.
  std::unordered_map<const Value*, Step*> only_user;
  for (Step& step : steps.steps) {
    for (Steps& nested : step.regions) repeat_small_stages(nested, privates, multiprocessors);
    for (const Value* value : step.reads)
      only_user[value] = only_user.contains(value) ? nullptr : &step;
    for (const Value* value : step.overwritten) only_user[value] = nullptr;
  }
  for (const Value* result : steps.region->results) only_user[storage_of(result)] = nullptr;

  for (Step& step : steps.steps) {
    if (!is_lone_reduction(step) || step.writes.empty()) continue;
    Step* user = only_user[step.writes[0]];
    const bool is_its_own = std::ranges::all_of(
        step.writes, [&](const Value* value) { return only_user[value] == user; });
    if (user != nullptr && is_its_own && is_lone_reduction(*user) &&
        pays(step.stages[0], user->stages[0], privates, multiprocessors)) {
      move_into(*user, step);
    }
  }
  std::erase_if(steps.steps,
                [](const Step& step) { return step.op == nullptr && step.stages.empty(); });
}

}  // namespace reprise
