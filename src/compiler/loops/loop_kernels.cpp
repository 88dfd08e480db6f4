#include "compiler/loops/loop_kernels.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "compiler/loops/estimates.h"
#include "compiler/loops/rung_trial.h"
#include "ir/builder.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/loops/loops.h"

namespace reprise::compiler {
namespace {

// Timing a loop that is shorter than this would gain too little for the kernels that it builds.
constexpr double kLeastTimedUs = 100;

class LoopReplacer {
 public:
  LoopReplacer(const Region& body, const LoopSetting& setting)
      : setting_(setting), target_(setting.target), uses_(count_uses(body)) {}

  // Inner loops first, since an outer one competes with them. The region runs about so many times.
  void choose(Region& region, double repeats) {
    for (const auto& op : region.ops) {
      if (!is_control_flow(op->kind)) continue;
      op->attributes.erase("chosen");
      // A fallback runs only after a check has fired, and an opening takes a turn or two.
      const bool is_rare = op->attributes.has("is_fallback") || op->attributes.has("is_opening");
      const double runs = is_rare ? 0 : repeats;
      const double turns = op->kind == OpKind::kLoop ? expected_turns(*op) : 1;
      for (Region& nested : op->regions) choose(nested, runs * turns);
      if (op->kind != OpKind::kLoop) continue;
      if (op->attributes.has("spans")) {
        op->attributes.set("note", std::string("spans of a longer loop, one at a time"));
        continue;
      }
      if (target_.machine().longest_kernel_us > 0 && holds_a_long_loop(*op)) {
        op->attributes.set("note",
                           std::string(kLoopOfTheGraph) +
                               "an inner loop may outlast the watchdog of the GPU's display");
        continue;
      }
      choose_for(*op, runs);
    }
  }

  std::optional<Values> replace(Builder& builder, const Op& loop) {
    if (!loop.attributes.has("chosen")) return std::nullopt;
    const LoopKernel& chosen = chosen_[loop.attributes.integer("chosen")];
    return place_loop_kernel(builder, loop, chosen, chosen.candidate->kernel.program,
                             target_.multiprocessors(), kernels);
  }

  std::vector<Kernel> kernels;
  // The loops that might outlast a display's watchdog as one kernel, and the turns that would not.
  std::unordered_map<const Op*, int64_t> too_long;

 private:
  void choose_for(Op& loop, double repeats) {
    std::vector<bool> wanted;
    for (const auto& result : loop.results) wanted.push_back(uses_[result.get()] > 0);
    const auto [rungs, culprit] = choose_rung(loop, wanted, setting_);
    loop.attributes.set("note", rungs[0].note);
    const bool is_timed = rungs.size() > 1 && target_.compares_variants() &&
                          repeats * rungs[0].microseconds >= kLeastTimedUs;
    const size_t quickest = is_timed ? time_rungs(loop, wanted, rungs, chosen_, setting_) : 0;
    const Rung& rung = rungs[quickest];
    if (quickest > 0) loop.attributes.set("note", rung.note + "; but it was quickest in a trial");
    if (culprit != nullptr) {
      const auto [line, column, call] = culprit->location;
      loop.attributes.set("culprit", Dims{line, column, call});
    }
    if (rung.candidate == nullptr || is_too_long(loop, rung.microseconds)) return;
    for_each_body(loop.regions[0], [](Region& region) {
      for (const auto& inner : region.ops) inner->attributes.erase("chosen");
    });
    loop.attributes.set("nanoseconds",
                        static_cast<int64_t>(std::min(1e3 * rung.microseconds, 1e18)));
    loop.attributes.set("chosen", std::ssize(chosen_));
    chosen_.push_back({rung.candidate, std::move(wanted)});
  }

  bool holds_a_long_loop(const Op& loop) const {
    bool found = false;
    for_each_op(loop.regions[0], [&](const Op& inner) {
      found |= inner.kind == OpKind::kLoop &&
               (too_long.contains(&inner) || !is_counted(inner) || inner.attributes.has("is_span"));
    });
    return found;
  }

  bool is_too_long(const Op& loop, double microseconds) {
    const double allowed = target_.machine().longest_kernel_us;
    if (allowed == 0 || loop.attributes.has("is_span") ||
        (is_counted(loop) && microseconds <= allowed)) {
      return false;
    }
    const double turns =
        allowed / std::max(microseconds / expected_turns(loop), target_.costs().cycles(1));
    too_long[&loop] = static_cast<int64_t>(std::max(turns, 2.0));
    return true;
  }

  const LoopSetting& setting_;
  const Target& target_;
  UseCounts uses_;
  // Each has a loop whose `chosen` is its place.
  std::vector<LoopKernel> chosen_;
};

}  // namespace

std::vector<Kernel> make_loop_kernels(Region& body, const LoopSetting& setting) {
  if (setting.forced == LoopRung::kGraph) return {};
  LoopReplacer replacer(body, setting);
  replacer.choose(body, 1);
  if (!replacer.too_long.empty()) {
    rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
      const auto turns = replacer.too_long.extract(&op);
      if (!turns) return std::nullopt;
      return passes::split_by_turns(builder, op, turns.mapped());
    });
    return make_loop_kernels(body, setting);
  }
  rewrite(body, [&](Builder& builder, Op& op) { return replacer.replace(builder, op); });
  return std::move(replacer.kernels);
}

}  // namespace reprise::compiler
