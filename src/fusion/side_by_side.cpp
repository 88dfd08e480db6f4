#include "fusion/side_by_side.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>

#include "fusion/joined_steps.h"
#include "fusion/schedule.h"
#include "ir/queries.h"
#include "ir/streamed_dot.h"
#include "stages/stage_writer.h"

namespace reprise::fusion {
namespace {

constexpr int64_t kFirstPackBytes = int64_t{256} << 10;
constexpr int64_t kMostPackBytes = int64_t{16} << 20;
constexpr size_t kMostPackPointers = 96;
constexpr int64_t kMostPackedCost = 200;
constexpr int64_t kMostPackedUpdate = 1 << 17;
constexpr int64_t kMostJoinedElements = 1 << 20;

int64_t bytes_written(const Step& step) {
  int64_t bytes = 0;
  for (const Value* value : step.writes) bytes += value->type.bytes();
  return bytes;
}

size_t pointers(const Step& step) {
  size_t count = 0;
  for (const stages::Stage& stage : step.stages)
    count += stage.inputs.size() + stage.outputs.size();
  return count;
}

void absorb(Step& pack, Step step) {
  std::ranges::move(step.stages, std::back_inserter(pack.stages));
  // The values that take over a buffer come first, in the order of those buffers.
  pack.writes.insert(step.overwritten.empty() ? pack.writes.end()
                                              : pack.writes.begin() + std::ssize(pack.overwritten),
                     step.writes.begin(), step.writes.end());
  pack.overwritten.insert(pack.overwritten.end(), step.overwritten.begin(), step.overwritten.end());
  add_reads(pack, step);
}

// Not if one reads what the other overwrites, which would take a copy.
bool can_join(const Step& pack, const Step& step) {
  const auto clobbers = [](const Step& writer, const Step& reader) {
    return std::ranges::find_first_of(writer.overwritten, reader.reads) != writer.overwritten.end();
  };
  return pointers(pack) + pointers(step) <= kMostPackPointers && !clobbers(pack, step) &&
         !clobbers(step, pack);
}

bool is_small_update(const Step& step) {
  return step.op == nullptr && step.stages[0].kind == stages::Stage::Kind::kUpdate &&
         step.stages[0].elements <= kMostPackedUpdate && step.stages[0].cost <= kMostPackedCost;
}

// What they follow from, and the shape of their clusters and blocks.
using PackKey = std::tuple<const Value*, int64_t, int64_t>;

// Packs steps of one key and one level, which is the length of the longest path to a step. Those
// cannot depend on each other. `key_of` also gets the last step of that path.
void pack_by_level(Steps& region,
                   const std::function<std::optional<PackKey>(const Step&, const Step*)>& key_of) {
  std::vector<Step>& steps = region.steps;
  std::unordered_map<const Value*, size_t> producers;
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const Value* value : steps[i].writes) producers[value] = i;
  }
  std::vector<int> levels(steps.size());
  std::vector<std::optional<PackKey>> keys(steps.size());
  for (const int i : order_of(region)) {
    const Step* latest = nullptr;
    for (const ValueList* values : {&steps[i].reads, &steps[i].overwritten}) {
      for (const Value* value : *values) {
        const auto producer = producers.find(value);
        if (producer == producers.end() || levels[producer->second] < levels[i]) continue;
        levels[i] = levels[producer->second] + 1;
        latest = &steps[producer->second];
      }
    }
    keys[i] = key_of(steps[i], latest);
  }
  std::map<std::pair<PackKey, int>, size_t> packs;
  std::vector<Step> unpacked = std::exchange(steps, {});
  for (size_t i = 0; i < unpacked.size(); ++i) {
    if (const std::optional<PackKey>& key = keys[i]) {
      const auto [entry, is_new] = packs.try_emplace({*key, levels[i]}, steps.size());
      if (!is_new && can_join(steps[entry->second], unpacked[i])) {
        absorb(steps[entry->second], std::move(unpacked[i]));
        continue;
      }
      entry->second = steps.size();
    }
    steps.push_back(std::move(unpacked[i]));
  }
}

}  // namespace

void pack_independent_maps(std::vector<Step>& steps) {
  ValueSet computed;
  for (const Step& step : steps) computed.insert(step.writes.begin(), step.writes.end());

  std::optional<size_t> pack;
  int64_t packed_before = 0;
  for (Step& step : std::exchange(steps, {})) {
    const bool packable =
        step.op == nullptr && step.stages[0].kind == stages::Stage::Kind::kMap &&
        step.stages[0].cost <= kMostPackedCost && bytes_written(step) <= kMostPackBytes / 2 &&
        std::none_of(step.reads.begin(), step.reads.end(),
                     [&](const Value* value) { return computed.contains(value); });
    if (packable && pack) {
      const int64_t bytes = bytes_written(steps[*pack]);
      if (bytes + bytes_written(step) <=
              std::clamp(packed_before, kFirstPackBytes, kMostPackBytes) &&
          pointers(steps[*pack]) + pointers(step) <= kMostPackPointers) {
        absorb(steps[*pack], std::move(step));
        continue;
      }
      packed_before += bytes;
    }
    if (packable) pack = steps.size();
    steps.push_back(std::move(step));
  }
}

void pack_lone_gathers(Steps& region) {
  const auto is_alone = [](const Step& step) {
    return step.op == nullptr && step.stages[0].ops[0]->attributes.has("alone");
  };
  if (std::ranges::none_of(region.steps, is_alone)) return;
  pack_by_level(region, [&](const Step& step, const Step* /*latest*/) {
    return is_alone(step) ? std::optional(PackKey()) : std::nullopt;
  });
}

void pack_sibling_updates(std::vector<Step>& steps) {
  std::unordered_map<const Value*, size_t> producers;
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const Value* value : steps[i].writes) producers[value] = i;
  }
  // Steps that wait for the same steps cannot depend on each other.
  std::map<std::set<size_t>, size_t> packs;
  for (Step& step : std::exchange(steps, {})) {
    if (is_small_update(step)) {
      std::set<size_t> awaited;
      for (const ValueList* values : {&step.reads, &step.overwritten}) {
        for (const Value* value : *values) {
          if (producers.contains(value)) awaited.insert(producers.at(value));
        }
      }
      const auto [entry, is_new] = packs.try_emplace(awaited, steps.size());
      if (!is_new && can_join(steps[entry->second], step)) {
        absorb(steps[entry->second], std::move(step));
        continue;
      }
      entry->second = steps.size();
    }
    steps.push_back(std::move(step));
  }
}

void pack_around_streamed_dots(Steps& steps) {
  const auto streams = [](const Step& step) {
    return step.op == nullptr && step.stages[0].kind == stages::Stage::Kind::kStreamedDot;
  };
  if (std::ranges::none_of(steps.steps, streams)) return;
  pack_by_level(steps, [&](const Step& step, const Step* /*latest*/) -> std::optional<PackKey> {
    if (!streams(step)) return std::nullopt;
    const Op& dot = *step.stages[0].contraction;
    const StreamedDot tiles = StreamedDot::of(dot);
    return PackKey{storage_of(dot.operands[0]), tiles.split, tiles.warps};
  });
  pack_by_level(steps, [&](const Step& step, const Step* latest) -> std::optional<PackKey> {
    const bool is_small =
        is_small_update(step) ||
        (step.op == nullptr && step.stages[0].kind == stages::Stage::Kind::kMap &&
         step.stages[0].elements <= kMostPackedUpdate && step.stages[0].cost <= kMostPackedCost);
    if (!is_small || latest == nullptr || !streams(*latest)) return std::nullopt;
    return PackKey{latest->writes[0], 0, 0};
  });
}

void postpone_updates(Steps& steps, const stages::PrivateValues& privates, int multiprocessors) {
  ValueSet used;
  for (Step& step : steps.steps) {
    for (Steps& nested : step.regions) postpone_updates(nested, privates, multiprocessors);
    used.insert(step.reads.begin(), step.reads.end());
    used.insert(step.overwritten.begin(), step.overwritten.end());
  }
  const auto can_carry = [&](const Step& step) {
    if (!step.stages.empty() && step.stages[0].heads > 0) {
      return stages::emit_stage(step.stages.back(), privates, {multiprocessors}).threads >=
             stages::kMapThreads;
    }
    return step.stages.size() == 1 && step.stages[0].kind == stages::Stage::Kind::kRowReduce &&
           step.stages[0].elements <= kMostJoinedElements &&
           stages::emit_stage(step.stages[0], privates, {multiprocessors}).threads ==
               stages::kMapThreads;
  };
  Step* waiting = nullptr;
  for (Step& step : steps.steps) {
    if (is_small_update(step) &&
        std::ranges::none_of(step.writes, [&](auto* value) { return used.contains(value); })) {
      waiting = &step;
    } else if (waiting != nullptr && can_join(*waiting, step) && can_carry(step)) {
      absorb(*waiting, std::move(step));
      step = std::exchange(*std::exchange(waiting, nullptr), {});
    }
  }
  erase_empty_steps(steps);
}

}  // namespace reprise::fusion
