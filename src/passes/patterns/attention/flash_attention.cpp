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

class AttentionFuser {
 public:
  AttentionFuser(Region& region, const UseCounts& uses, int64_t least_rows)
      : region_(region), uses_(uses), least_rows_(least_rows) {}

  void use_library(Target& target, const LibraryAttention& policy) {
    find_all(false);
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

  void use_own_kernels(const Machine& machine) {
    find_all(least_rows_ > 0);
    for (const Scores& scores : scores_) {
      if (scores.most_features() > most_features(scores)) continue;
      for (const Sink& sink : scores.sinks) sinks_[positions_.at(sink.op)] = {&scores, &sink};
    }
    if (sinks_.empty()) return;
    for (const auto& [position, sink] : sinks_) place(*sink.first, *sink.second);
    Builder builder(region_);
    ValueMap replacements;
    for (const Group& group : groups_) {
      FlashDraft draft(*group.scores, group.sinks);
      const bool is_whole = group.sinks.size() == group.scores->sinks.size();
      const Values results = pays(*group.scores) ? draft.add_to(builder)
                             : is_whole ? draft.add_for_few_rows(builder, uses_, machine)
                                        : Values();
      for (size_t i = 0; i < results.size(); ++i)
        replacements[group.sinks[i]->op->result()] = results[i];
    }
    replace_uses(region_, replacements);
    restore_order(region_);
  }

 private:
  void find_all(bool with_few_rows) {
    for (const auto& op : region_.ops) {
      positions_.emplace(op.get(), positions_.size());
      for (const Value* operand : op->operands) users_[operand].push_back(op.get());
    }
    std::unordered_set<const Op*> taken;
    for (const auto& op : region_.ops) {
      if (op->kind != OpKind::kDotGeneral || taken.contains(op.get())) continue;
      std::optional<Scores> found = find_scores(*op, users_, uses_);
      if (!found || !is_local(*found) || !(pays(*found) || (with_few_rows && has_few_rows(*found))))
        continue;
      const Scores& scores = scores_.emplace_back(std::move(*found));
      for (const auto& source : scores.sources) taken.insert(source.first);
    }
  }

  bool is_local(const Scores& scores) const {
    return std::ranges::all_of(
        scores.sources, [&](const auto& source) { return positions_.contains(source.first); });
  }

  // One product with the keys and one with the values, for a few queries.
  static bool has_few_rows(const Scores& scores) {
    const size_t side = scores.sinks[0].side;
    return scores.sources.size() == 1 &&
           scores.axes.size(scores.axes.sides[side]) <= kMostDecodedRows &&
           std::ranges::count(scores.sinks, side, &Sink::side) == std::ssize(scores.sinks) &&
           std::ranges::count_if(scores.sinks,
                                 [](auto& sink) { return sink.matrix.has_value(); }) == 1;
  }

  int64_t most_features(const Scores& scores) const {
    return pays(scores) ? kMostFlashFeatures : kMostDecodedFeatures;
  }

  // Or too few threads would each have too much to do.
  bool pays(const Scores& scores) const {
    const ScoreAxes& axes = scores.axes;
    return !scores.has_one_query() && std::ranges::all_of(scores.sinks, [&](const Sink& sink) {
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
    if (features > most_features(*group.scores) || depends_on(inputs, group)) return false;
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

}  // namespace

void use_library_attention(Region& body, Target& target, const LibraryAttention& policy) {
  const UseCounts uses = count_uses(body);
  for_each_body(body, [&](Region& region) {
    AttentionFuser(region, uses, policy.least_rows).use_library(target, policy);
  });
}

void use_flash_attention(Region& body, const Machine& machine, int64_t least_rows) {
  const UseCounts uses = count_uses(body);
  for_each_body(body, [&](Region& region) {
    AttentionFuser(region, uses, least_rows).use_own_kernels(machine);
  });
}

}  // namespace reprise::passes
