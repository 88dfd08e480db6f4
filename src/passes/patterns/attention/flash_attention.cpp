#include <algorithm>
#include <deque>
#include <unordered_set>

#include "passes/passes.h"
#include "passes/patterns/attention/flash_draft.h"
#include "passes/patterns/attention/library_attention.h"

namespace reprise::passes {
namespace {

// Those of a warp.
constexpr int64_t kLeastRowsOfAHead = 16;

// Sinks that share a kernel.
struct Group {
  const Scores* scores;
  std::vector<const Sink*> sinks;
  Values inputs;
};

Values values_used_by(const Op& op) {
  Values values = captured_values(op);
  values.insert(values.end(), op.operands.begin(), op.operands.end());
  return values;
}

// Moves each op up in front of its first user.
void restore_order(Region& region) {
  std::unordered_map<const Op*, std::unique_ptr<Op>> unplaced;
  std::vector<const Op*> pending;
  for (; !region.ops.empty(); region.ops.pop_back()) {
    pending.push_back(region.ops.back().get());
    unplaced[pending.back()] = std::move(region.ops.back());
  }
  while (!pending.empty()) {
    const Op* op = pending.back();
    const size_t count = pending.size();
    if (unplaced.contains(op)) {
      for (const Value* value : values_used_by(*op)) {
        if (unplaced.contains(value->op)) pending.push_back(value->op);
      }
      if (pending.size() > count) continue;
      region.ops.push_back(std::move(unplaced.extract(op).mapped()));
    }
    pending.pop_back();
  }
}

class AttentionFuser {
 public:
  AttentionFuser(Region& region, const UseCounts& uses, int64_t least_rows)
      : region_(region), uses_(uses), least_rows_(least_rows) {}

  void use_library(Target& target, const LibraryAttention& policy) {
    find_all();
    Builder builder(region_);
    ValueMap replacements;
    for (const Scores& scores : scores_) {
      const std::optional<PlainAttention> plain = as_plain_attention(scores, users_, uses_);
      if (!plain || (plain->gradient_factors != nullptr && !policy.takes_gradients)) continue;
      const bool is_short =
          scores.axes.size(scores.axes.sides[1 - plain->side]) <= kMostHeldColumns;
      if (least_rows_ > 0 && is_short && scores.most_features() <= kMostFlashFeatures) continue;
      builder.set_location(scores.sinks[0].op->location);
      add_library_attention(builder, scores, *plain, users_, positions_, target, replacements);
    }
    if (replacements.empty()) return;
    replace_uses(region_, replacements);
    restore_order(region_);
  }

  void use_own_kernels() {
    find_all();
    for (const Scores& scores : scores_) {
      if (scores.most_features() > kMostFlashFeatures) continue;
      for (const Sink& sink : scores.sinks) sinks_[positions_.at(sink.op)] = {&scores, &sink};
    }
    if (sinks_.empty()) return;
    for (const auto& [position, sink] : sinks_) place(*sink.first, *sink.second);
    Builder builder(region_);
    ValueMap replacements;
    for (const Group& group : groups_) {
      const Values results = FlashDraft(*group.scores, group.sinks).add_to(builder);
      for (size_t i = 0; i < results.size(); ++i)
        replacements[group.sinks[i]->op->result()] = results[i];
    }
    replace_uses(region_, replacements);
    restore_order(region_);
  }

 private:
  void find_all() {
    for (const auto& op : region_.ops) {
      positions_.emplace(op.get(), positions_.size());
      for (const Value* operand : op->operands) users_[operand].push_back(op.get());
    }
    std::unordered_set<const Op*> taken;
    for (const auto& op : region_.ops) {
      if (op->kind != OpKind::kDotGeneral || taken.contains(op.get())) continue;
      std::optional<Scores> found = find_scores(*op, users_, uses_);
      if (!found || !pays(*found)) continue;
      const Scores& scores = scores_.emplace_back(std::move(*found));
      for (const auto& source : scores.sources) taken.insert(source.first);
    }
  }

  // Or too few threads would each have too much to do.
  bool pays(const Scores& scores) const {
    const ScoreAxes& axes = scores.axes;
    const auto is_local = [&](const auto& source) { return positions_.contains(source.first); };
    return std::ranges::all_of(scores.sources, is_local) &&
           std::ranges::all_of(scores.sinks, [&](const Sink& sink) {
             const int64_t rows = axes.size(axes.sides[sink.side]);
             return least_rows_ == 0 ||
                    (rows >= kLeastRowsOfAHead && axes.size(axes.batch) * rows >= least_rows_);
           });
  }

  void place(const Scores& scores, const Sink& sink) {
    const auto latest = std::find_if(groups_.rbegin(), groups_.rend(), [&](const Group& group) {
      return group.scores == &scores && group.sinks[0]->side == sink.side;
    });
    if (latest != groups_.rend() && try_to_join(*latest, sink)) {
      group_of_[sink.op] = &*latest;
    } else {
      group_of_[sink.op] =
          &groups_.emplace_back(Group{&scores, {&sink}, FlashDraft(scores, {&sink}).inputs()});
    }
  }

  bool try_to_join(Group& group, const Sink& sink) {
    std::vector<const Sink*> sinks = group.sinks;
    sinks.push_back(&sink);
    int64_t features = 0;
    for (const Sink* one : sinks)
      features += one->matrix ? round_up(one->matrix->features(), kFlashChunk) : 0;
    Values inputs = FlashDraft(*group.scores, sinks).inputs();
    if (features > kMostFlashFeatures || depends_on(inputs, group)) return false;
    group = {group.scores, std::move(sinks), std::move(inputs)};
    return true;
  }

  // No op before this one waits for the group, even through the later sinks of another.
  size_t horizon_of(const Group& group) const {
    size_t horizon = positions_.at(group.sinks[0]->op);
    for (size_t i = groups_.size(); i-- > 0;) {
      const std::vector<const Sink*>& sinks = groups_[i].sinks;
      if (positions_.at(sinks.back()->op) > horizon)
        horizon = std::min(horizon, positions_.at(sinks[0]->op));
    }
    return horizon;
  }

  bool depends_on(Values pending, const Group& group) const {
    const size_t horizon = horizon_of(group);
    std::unordered_set<const Op*> seen;
    while (!pending.empty()) {
      const Op* op = pending.back()->op;
      pending.pop_back();
      const auto position = positions_.find(op);
      if (position == positions_.end() || position->second < horizon || !seen.insert(op).second)
        continue;
      const auto owner = group_of_.find(op);
      if (owner != group_of_.end() && owner->second == &group) return true;
      const Values used = owner != group_of_.end() ? owner->second->inputs : values_used_by(*op);
      pending.insert(pending.end(), used.begin(), used.end());
    }
    return false;
  }

  Region& region_;
  const UseCounts& uses_;
  int64_t least_rows_;
  std::unordered_map<const Op*, size_t> positions_;
  Users users_;
  std::deque<Scores> scores_;
  // By position.
  std::map<size_t, std::pair<const Scores*, const Sink*>> sinks_;
  // In the order of their first sinks.
  std::deque<Group> groups_;
  std::unordered_map<const Op*, const Group*> group_of_;
};

void for_each_body(Region& region, const std::function<void(Region&)>& visit) {
  visit(region);
  for (const auto& op : region.ops) {
    if (!is_control_flow(op->kind)) continue;
    for (Region& nested : op->regions) for_each_body(nested, visit);
  }
}

}  // namespace

void use_library_attention(Region& body, Target& target, const LibraryAttention& policy) {
  const UseCounts uses = count_uses(body);
  for_each_body(body, [&](Region& region) {
    AttentionFuser(region, uses, policy.least_rows).use_library(target, policy);
  });
}

void use_flash_attention(Region& body, int64_t least_rows) {
  const UseCounts uses = count_uses(body);
  for_each_body(
      body, [&](Region& region) { AttentionFuser(region, uses, least_rows).use_own_kernels(); });
}

}  // namespace reprise::passes
