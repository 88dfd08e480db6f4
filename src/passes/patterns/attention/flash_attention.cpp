#include <algorithm>
#include <deque>
#include <unordered_set>

#include "index/op_maps.h"
#include "ir/flash_tiles.h"
#include "ir/views.h"
#include "passes/passes.h"
#include "passes/patterns/attention/flash_draft.h"
#include "passes/patterns/attention/library_attention.h"
#include "passes/patterns/attention/library_estimate.h"

namespace reprise::passes {
namespace {

// Sinks that share a kernel.
struct Group {
  const Scores* scores;
  std::vector<const Sink*> sinks;
  Values inputs;
};

class AttentionFuser {
 public:
  AttentionFuser(Region& region, const UseCounts& uses, const Machine& machine, int64_t least_rows)
      : region_(region), uses_(uses), machine_(machine), least_rows_(least_rows) {}

  void use_library(Target& target, const LibraryAttention& policy) {
    find_all([&](const Scores& scores) { return scores.fill_a_kernel(least_rows_); });
    Builder builder(region_);
    ValueMap replacements;
    for (const Scores& scores : scores_) {
      if (scores.has_tf32()) continue;
      const std::optional<PlainAttention> plain = as_plain_attention(scores, users_, uses_);
      if (!plain || (plain->gradient_factors != nullptr && !policy.takes_gradients)) continue;
      if (least_rows_ > 0 && !library_is_quicker(scores, *plain, policy)) continue;
      builder.set_location(scores.sinks[0].op->location);
      add_library_attention(builder, scores, *plain, users_, positions_, target, replacements);
    }
    if (replacements.empty()) return;
    replace_uses(region_, replacements);
    restore_order(region_);
  }

  // A softmax's gradient then needs no pass of its own over the scores for its sums.
  void take_sums_from_products() {
    find_all([&](const Scores& scores) { return pays(scores); });
    Builder builder(region_);
    ValueMap replacements;
    for (const Scores& scores : scores_) {
      for (const Sink& sum : scores.sinks) {
        if (sum.combiner() != OpKind::kAdd || sum.later_axes > 0 || is_short(scores, sum.side) ||
            FlashDraft(scores, {&sum}).sources() < 2) {
          continue;
        }
        for (const Sink& product : scores.sinks) {
          if (!product.matrix || product.later_axes > 0 || product.side != sum.side ||
              depends_on(product, sum))
            continue;
          if (Value* same =
                  FlashDraft(scores, {&sum, &product}).sum_from_product(builder, machine_))
            replacements[sum.op->result()] = same;
        }
      }
    }
    if (replacements.empty()) return;
    replace_uses(region_, replacements);
    restore_order(region_);
  }

  void use_own_kernels() {
    find_all([&](const Scores& scores) {
      return pays(scores) || (least_rows_ > 0 && has_few_rows(scores));
    });
    for (const Scores& scores : scores_) {
      for (const Sink& sink : scores.sinks) sinks_[positions_.at(sink.op)] = {&scores, &sink};
    }
    if (sinks_.empty()) return;
    for (const auto& [position, sink] : sinks_) place(*sink.first, *sink.second);
    Builder builder(region_);
    ValueMap replacements;
    for (const Group& group : groups_) {
      if (fuse(builder, *group.scores, group.sinks, replacements)) continue;
      // Products that do not fit together may fit alone.
      const bool has_reductions =
          std::ranges::any_of(group.sinks, [](auto* one) { return one->combiner().has_value(); });
      for (size_t i = 0; !has_reductions && group.sinks.size() > 1 && i < group.sinks.size(); ++i)
        fuse(builder, *group.scores, {group.sinks[i]}, replacements);
    }
    replace_uses(region_, replacements);
    restore_order(region_);
  }

 private:
  bool library_is_quicker(const Scores& scores, const PlainAttention& plain,
                          const LibraryAttention& policy) const {
    const Favourite favourite = favourite_for(scores, plain, machine_);
    if (favourite == Favourite::kSurelyOurs || is_short(scores, plain.side)) return false;
    const bool by_estimate = favourite == Favourite::kLibrary;
    return policy.is_quicker
               ? policy.is_quicker(attention_alone(scores, users_, uses_), by_estimate)
               : by_estimate;
  }

  bool fuse(Builder& builder, const Scores& scores, const std::vector<const Sink*>& sinks,
            ValueMap& replacements) const {
    if (!pays(scores) && sinks.size() < scores.sinks.size()) return false;
    FlashDraft draft(scores, sinks);
    std::vector<std::vector<const Op*>> roundings;
    for (const Sink* sink : sinks) {
      if (const auto& ops = roundings.emplace_back(rounding_of(*sink)); !ops.empty())
        draft.round_to(roundings.size() - 1, ops.back()->result()->type.dtype);
    }
    const Values results = pays(scores) ? draft.add_to(builder, machine_)
                                        : draft.add_for_few_rows(builder, uses_, machine_);
    for (size_t i = 0; i < results.size(); ++i) {
      const Op* last = sinks[i]->op;
      Value* result = results[i];
      for (const Op* op : roundings[i]) {
        last = op;
        if (is_view(op->kind)) result = builder.same_view(*op, result);
      }
      replacements[last->result()] = result;
    }
    return !results.empty();
  }

  void find_all(const std::function<bool(const Scores&)>& is_wanted) {
    for (const auto& op : region_.ops) positions_.emplace(op.get(), positions_.size());
    users_ = users_in(region_);
    std::vector<const Op*> dots;
    for (const auto& op : region_.ops) {
      if (op->kind == OpKind::kDotGeneral) dots.push_back(op.get());
    }
    // A dot whose keys all heads share can join the scores of one that has the heads as its batch.
    std::ranges::stable_sort(dots, std::greater(), [](const Op* dot) {
      const DotSide lhs = dot_side(*dot, 0);
      return lhs.size(lhs.batch);
    });
    std::unordered_set<const Op*> taken;
    for (const Op* op : dots) {
      if (taken.contains(op)) continue;
      std::optional<Scores> found = find_scores(*op, users_, uses_);
      if (!found || !is_local(*found) || !is_wanted(*found)) continue;
      const Scores& scores = scores_.emplace_back(std::move(*found));
      for (const auto& source : scores.sources) taken.insert(source.first);
    }
  }

  // The ops that do nothing but round a product of f32, if those are its only use.
  std::vector<const Op*> rounding_of(const Sink& sink) const {
    std::vector<const Op*> ops;
    const Value* value = sink.op->result();
    while (sink.matrix && sink.later_axes == 0 && value->type.dtype == DType::kF32 &&
           users_.contains(value) && uses_.at(value) == 1) {
      const Op* user = ops.emplace_back(users_.at(value)[0]);
      if (user->kind != OpKind::kTranspose && user->kind != OpKind::kReshape &&
          user->kind != OpKind::kConvert) {
        break;
      }
      value = user->result();
    }
    return is_narrow_float(value->type.dtype) ? ops : std::vector<const Op*>();
  }

  bool is_local(const Scores& scores) const {
    return std::ranges::all_of(
        scores.sources, [&](const auto& source) { return positions_.contains(source.first); });
  }

  // One product with the keys and one with the values, for a few queries.
  static bool has_few_rows(const Scores& scores) {
    const size_t side = scores.sinks[0].side;
    return scores.sources.size() == 1 && !scores.has_tf32() &&
           std::ranges::none_of(scores.sinks, &Sink::is_stored) &&
           std::ranges::none_of(scores.sinks, &Sink::later_axes) &&
           scores.axes.size(scores.axes.sides[side]) <= kMostDecodedRows &&
           std::ranges::count(scores.sinks, side, &Sink::side) == std::ssize(scores.sinks) &&
           std::ranges::count_if(scores.sinks,
                                 [](auto& sink) { return sink.matrix.has_value(); }) == 1;
  }

  static bool is_short(const Scores& scores, size_t side) {
    return scores.axes.size(scores.axes.sides[1 - side]) <= kMostHeldColumns &&
           scores.most_features() <= kMostHeldFeatures && !scores.has_tf32();
  }

  bool pays(const Scores& scores) const {
    return scores.fill_a_kernel(least_rows_) && (least_rows_ == 0 || scores.occupy(machine_));
  }

  void place(const Scores& scores, const Sink& sink) {
    first_sinks_.emplace(&scores, &sink);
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
    const bool holds_all = is_short(*group.scores, sink.side);
    int64_t features = 0;
    for (const Sink* one : sinks) {
      if (one->matrix)
        features += round_up(one->matrix->features(), holds_all ? kFlashChunk : kStripFeatures);
    }
    const FlashDraft draft(*group.scores, sinks);
    // A gradient's terms would keep the softmax from being online.
    const bool spoils_softmax =
        (!holds_all || sink.is_stored) && !sink.combiner() &&
        draft.sources() > FlashDraft(*group.scores, {first_sinks_.at(group.scores)}).sources() &&
        std::ranges::any_of(sinks, [](auto* one) { return one->combiner().has_value(); });
    Values inputs = draft.inputs();
    const int64_t most =
        std::max(holds_all || group.scores->has_tf32() ? kMostHeldFeatures : kMostFlashFeatures,
                 round_up(group.scores->most_features(), kStripFeatures));
    if (features > most || spoils_softmax || depends_on(inputs, group)) return false;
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

  bool depends_on(const Sink& user, const Sink& sink) {
    Group alone{.sinks = {&sink}};
    group_of_ = {{sink.op, &alone}};
    const bool depends = depends_on(user.op->operands, alone);
    group_of_.clear();
    return depends;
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
  const Machine& machine_;
  int64_t least_rows_;
  std::unordered_map<const Op*, size_t> positions_;
  Users users_;
  std::deque<Scores> scores_;
  // By position.
  std::map<size_t, std::pair<const Scores*, const Sink*>> sinks_;
  // Their terms are the logits, without any gradient.
  std::unordered_map<const Scores*, const Sink*> first_sinks_;
  // In the order of their first sinks.
  std::deque<Group> groups_;
  std::unordered_map<const Op*, const Group*> group_of_;
};

}  // namespace

void use_library_attention(Region& body, Target& target, const LibraryAttention& policy) {
  const UseCounts uses = count_uses(body);
  const Machine machine = target.machine();
  // Listed first, since each call adds a branch that must keep its scores.
  std::vector<Region*> regions;
  for_each_body(body, [&](Region& region) { regions.push_back(&region); });
  for (Region* region : regions)
    AttentionFuser(*region, uses, machine, policy.least_rows).use_library(target, policy);
}

void use_flash_attention(Region& body, const Machine& machine, int64_t least_rows) {
  UseCounts uses = count_uses(body);
  for_each_body(body, [&](Region& region) {
    AttentionFuser(region, uses, machine, least_rows).take_sums_from_products();
  });
  eliminate_dead_code(body);
  uses = count_uses(body);
  for_each_body(body, [&](Region& region) {
    AttentionFuser(region, uses, machine, least_rows).use_own_kernels();
  });
}

}  // namespace reprise::passes
