#include "fusion/fusion.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "fusion/fused_op.h"
#include "fusion/group_graph.h"
#include "fusion/side_by_side.h"
#include "fusion/stored_values.h"
#include "ir/queries.h"
#include "stages/map/reordered_maps.h"
#include "stages/stage_kinds.h"

namespace reprise::fusion {
namespace {

constexpr int64_t kMostStageCost = 1200;
constexpr size_t kMostStageOps = 128;
constexpr size_t kMostStagePointers = 160;
constexpr size_t kMostStageReductions = 6;
// In a loop kernel, they may be the components of one short axis.
constexpr size_t kMostReductionsOnChip = 18;
// How many of a value's latest readers are tried as siblings.
constexpr size_t kSiblingsTried = 4;
constexpr int64_t kTinyStage = 32;

bool reduces(stages::Stage::Kind kind) {
  return kind == stages::Stage::Kind::kRowReduce || kind == stages::Stage::Kind::kColumnReduce;
}

void add_once(ValueList& list, ValueSet& seen, const Value* value) {
  if (seen.insert(value).second) list.push_back(value);
}

// The value from outside whose buffer could become that of a branch's result, or null.
const Value* origin_in(const Steps& branch, size_t result) {
  const Value* value = storage_of(branch.region->results[result]);
  for (size_t position = branch.steps.size(); position-- > 0;) {
    const auto* step = &branch.steps[position];
    const size_t i = std::ranges::find(step->writes, value) - step->writes.begin();
    if (i == step->writes.size()) continue;
    value = i < step->overwritten.size() ? step->overwritten[i]
            : i < step->origins.size()   ? step->origins[i].value
                                         : nullptr;
    if (value == nullptr) return nullptr;
  }
  return stages::is_constant_data(value) ? nullptr : value;
}

Step::Origin origin_of(const Step& choice, size_t result) {
  ValueList origins;
  for (const Steps& branch : choice.regions) origins.push_back(origin_in(branch, result));
  const auto first = std::ranges::find_if(origins, [](const Value* one) { return one != nullptr; });
  if (first == origins.end() || *first == storage_of(choice.op->operands[0])) return {};
  return {*first, std::ranges::count(origins, *first) == std::ssize(origins)};
}

// The second half of fusion: stored values that one thread or team can compute together share a
// stage, whether one uses the other or both read the same input.
class RegionFuser {
 public:
  RegionFuser(const Region& region, const ValueSet& stored, const FusionOptions& options)
      : region_(region), stored_(stored), options_(options) {}

  Steps fuse() {
    for (const auto& op : region_.ops) {
      if (stored_.contains(op->result()) && !stages::is_constant_data(op->result())) add_node(*op);
    }
    for (const Value* result : region_.results) escaping_.insert(storage_of(result));
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      for (const Value* value : nodes_[node].uses) {
        if (group_of(value) != graph_.find(node)) escaping_.insert(value);
      }
    }
    Steps result{&region_, {}};
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      const Group& group = groups_[graph_.find(node)];
      if (group.nodes[0] != node) continue;
      Step& step = result.steps.emplace_back(std::move(nodes_[node].step));
      if (step.op != nullptr) continue;
      step.stages = {make_stage(group)};
      step.reads = step.stages[0].inputs;
      step.writes = step.stages[0].outputs;
    }

    return result;
  }

 private:
  struct Node {
    FusedOp fused;
    Step step;
    ValueList uses;
  };

  struct Group {
    // Ascending, so producers come first.
    std::vector<int> nodes;
    stages::Stage::Kind kind;
    int64_t elements;
    ReductionShape shape;
    bool mergeable;
  };

  int producer_of(const Value* value) const {
    const auto found = producers_.find(value->op);
    return found == producers_.end() ? -1 : found->second;
  }

  int group_of(const Value* value) {
    const int node = producer_of(value);
    return node < 0 ? -1 : graph_.find(node);
  }

  Step thunk_step(const Op& op) {
    Step step{.op = &op};
    ValueSet seen;
    for (size_t i = overwritten_operands(op); i < op.operands.size(); ++i) {
      add_once(step.reads, seen, storage_of(op.operands[i]));
    }
    for (const Region& region : op.regions) {
      const Steps& inner = step.regions.emplace_back(RegionFuser(region, stored_, options_).fuse());
      for (const auto& argument : region.arguments) seen.insert(argument.get());
      for (const Step& nested : inner.steps)
        seen.insert(nested.writes.begin(), nested.writes.end());
      for (const Step& nested : inner.steps) {
        for (const Value* value : nested.reads) add_once(step.reads, seen, value);
        for (const Value* value : nested.overwritten) add_once(step.reads, seen, value);
      }
      for (const Value* result : region.results) add_once(step.reads, seen, storage_of(result));
    }
    for (const auto& result : op.results) {
      step.writes.push_back(result.get());
      if (op.kind == OpKind::kCase) step.origins.push_back(origin_of(step, result->index));
    }
    return step;
  }

  void add_node(const Op& op) {
    Node node{{.op = &op}, {}, {}};
    if (is_thunk(op.kind)) {
      node.step = thunk_step(op);
      node.uses = node.step.reads;
    } else {
      node.fused = trace_fused_op(op, stored_);
      for (const Read& read : node.fused.reads) node.uses.push_back(read.value);
    }
    for (size_t i = 0; i < overwritten_operands(op); ++i) {
      node.step.overwritten.push_back(storage_of(op.operands[i]));
      node.uses.push_back(node.step.overwritten.back());
    }
    std::vector<int> predecessors;
    for (const Value* value : node.uses) {
      if (producer_of(value) >= 0) predecessors.push_back(producer_of(value));
    }
    const int id = graph_.add(predecessors);
    producers_[&op] = id;
    const bool mergeable = !is_thunk(op.kind) && stages::stage_kind(node.fused.kind).merges &&
                           !op.attributes.has("alone");
    groups_.push_back({{id}, node.fused.kind, node.fused.elements, node.fused.shape, mergeable});
    nodes_.push_back(std::move(node));
    if (mergeable) join_neighbours(id, std::move(predecessors));
  }

  void join_neighbours(int node, std::vector<int> producers) {
    const FusedOp& fused = nodes_[node].fused;
    // The latest producer first: an earlier one often feeds it, and would close a cycle.
    std::stable_sort(producers.begin(), producers.end(),
                     [&](int a, int b) { return graph_.level(a) > graph_.level(b); });
    for (const int producer : producers) try_merge(producer, node);

    for (const Read& read : fused.reads) {
      if (read.value->type.elements() * 4 < fused.elements) continue;
      std::vector<int>& readers = readers_[read.value];
      for (size_t i = 0; i < std::min(readers.size(), kSiblingsTried); ++i) {
        const int sibling = readers[readers.size() - 1 - i];
        if (nodes_[sibling].fused.elements == fused.elements) try_merge(sibling, node);
      }
      readers.push_back(node);
    }

    // Counters, flags and fills; and small reductions of one shape.
    const bool is_tiny = fused.kind == stages::Stage::Kind::kMap &&
                         groups_[graph_.find(node)].elements <= kTinyStage;
    if (is_tiny || (reduces(fused.kind) && fused.elements <= options_.small_stage)) {
      const auto [peer, is_first] = peers_.try_emplace(
          {graph_.level(node), fused.elements, is_tiny ? 0 : fused.shape.outer}, node);
      if (!is_first && graph_.level(peer->second) == graph_.level(node))
        try_merge(peer->second, node);
      peer->second = node;
    }
  }

  void try_merge(int a, int b) {
    a = graph_.find(a);
    b = graph_.find(b);
    if (a == b || !groups_[a].mergeable || !groups_[b].mergeable) return;
    if (groups_[b].kind != stages::Stage::Kind::kMap &&
        groups_[a].kind == stages::Stage::Kind::kMap)
      std::swap(a, b);
    Group merged = groups_[a];
    const Group& other = groups_[b];
    const bool fits =
        other.kind != stages::Stage::Kind::kMap
            ? reduces(other.kind) && reduces(merged.kind) && other.shape == merged.shape
            : other.elements == merged.elements ||
                  (reduces(merged.kind) && other.elements == merged.shape.results());
    if (!fits || merged.nodes.size() + other.nodes.size() > kMostStageOps) return;
    merged.nodes.insert(merged.nodes.end(), other.nodes.begin(), other.nodes.end());
    std::sort(merged.nodes.begin(), merged.nodes.end());
    if (!is_one_stage(merged) || !is_worthwhile(merged) || !graph_.can_merge(a, b)) return;
    graph_.merge(a, b);
    groups_[a] = std::move(merged);
    groups_[b] = {};
  }

  bool holds(const Group& group, const Value* value) const {
    return std::binary_search(group.nodes.begin(), group.nodes.end(), producer_of(value));
  }

  // Whether each thread has what it needs of the group's own values.
  bool is_one_stage(const Group& group) const {
    for (const int node : group.nodes) {
      const FusedOp& fused = nodes_[node].fused;
      for (const Read& read : fused.reads) {
        if (!holds(group, read.value)) continue;
        const bool is_broadcast = read.value->type.elements() != fused.elements;
        if (!read.aligned || (is_broadcast && group.kind != stages::Stage::Kind::kRowReduce))
          return false;
      }
    }
    return true;
  }

  bool is_worthwhile(const Group& group) const {
    int64_t cost = 0;
    int64_t cost_per_result = 0;
    size_t reductions = 0;
    bool reorders = false;
    ValueSet pointers;
    for (const int node : group.nodes) {
      const FusedOp& fused = nodes_[node].fused;
      (fused.elements == group.elements ? cost : cost_per_result) += fused.cost;
      if (reduces(fused.kind)) reductions += fused.op->results.size();
      reorders |= fused.kind == stages::Stage::Kind::kMap &&
                  std::ranges::any_of(fused.reordered,
                                      [](const Op* op) { return stages::needs_own_order(*op); });
      for (const Read& read : fused.reads) pointers.insert(read.value);
      for (const auto& result : fused.op->results) pointers.insert(result.get());
    }
    if (cost + cost_per_result > kMostStageCost ||
        reductions > (options_.on_chip ? kMostReductionsOnChip : kMostStageReductions) ||
        pointers.size() > kMostStagePointers) {
      return false;
    }
    // A reduction reads no tiles, and every thread of a row repeats the work on its results.
    const bool repeats_much =
        group.kind == stages::Stage::Kind::kRowReduce && cost_per_result > 4 * cost + 64;
    return !reduces(group.kind) || group.elements <= options_.small_stage ||
           !(reorders || repeats_much);
  }

  stages::Stage make_stage(const Group& group) {
    stages::Stage stage{.kind = group.kind, .elements = group.elements, .shape = group.shape};
    std::unordered_map<const Op*, int> rounds;
    ValueSet seen;
    ValueSet out_of_step;
    for (const int node : group.nodes) {
      const FusedOp& fused = nodes_[node].fused;
      int round = 0;
      for (const Read& read : fused.reads) {
        if (holds(group, read.value)) {
          round = std::max(round, rounds.at(read.value->op));
          continue;
        }
        add_once(stage.inputs, seen, read.value);
        if (!read.aligned || read.value->type.elements() != group.elements)
          out_of_step.insert(read.value);
        if (multiplies(group.kind) && fused.kind == stages::Stage::Kind::kMap) {
          stage.epilogue_inputs.try_emplace(read.value, true).first->second &= read.aligned;
        }
      }
      if (multiplies(fused.kind)) stage.contraction = fused.op;
      if (reduces(fused.kind)) stage.reductions.push_back(fused.op);
      stage.ops.push_back(fused.op);
      stage.rounds.push_back(rounds[fused.op] = round + (reduces(fused.kind) ? 1 : 0));
      for (const auto& result : fused.op->results) {
        if (!group.mergeable || escaping_.contains(result.get()))
          stage.outputs.push_back(result.get());
      }
      if (fused.elements != group.elements) continue;
      stage.cost += fused.cost;
      stage.widest_run = std::min(stage.widest_run, fused.widest_run);
      for (const Op* op : fused.reordered) {
        if (std::ranges::count(stage.reordered, op) == 0) stage.reordered.push_back(op);
      }
    }
    for (const Value* input : stage.inputs) {
      if (!out_of_step.contains(input)) stage.lockstep_inputs.insert(input);
    }
    return stage;
  }

  const Region& region_;
  const ValueSet& stored_;
  const FusionOptions& options_;
  std::vector<Node> nodes_;
  // By the node that stands for the group.
  std::vector<Group> groups_;
  GroupGraph graph_;
  std::unordered_map<const Op*, int> producers_;
  std::unordered_map<const Value*, std::vector<int>> readers_;
  // The latest small stage, by level, elements and rows.
  std::map<std::tuple<int, int64_t, int64_t>, int> peers_;
  // Values that are used outside their stage.
  ValueSet escaping_;
};

void pack_siblings(Steps& steps) {
  pack_lone_gathers(steps);
  pack_around_streamed_dots(steps);
  pack_sibling_updates(steps.steps);
  for (Step& step : steps.steps) {
    for (Steps& nested : step.regions) pack_siblings(nested);
  }
}

}  // namespace

FusedProgram fuse(const Region& body, const FusionOptions& options) {
  StoredValues stored = choose_stored_values(body, options);
  Steps entry = RegionFuser(body, stored.values, options).fuse();
  if (!options.on_chip) {
    pack_independent_maps(entry.steps);
    pack_siblings(entry);
  }
  return {std::move(entry), std::move(stored.privates)};
}

}  // namespace reprise::fusion
