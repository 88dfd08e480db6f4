#include "fusion/schedule.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "ir/queries.h"

namespace reprise::fusion {
namespace {

constexpr int64_t kLargeBytes = 1 << 20;
// Below this, the arena gains too little for parallel branches to wait for each other.
constexpr int64_t kBytesWorthFreeing = 16 << 20;

bool is_share(const Step& step) {
  return step.op == nullptr && step.stages[0].ops[0]->kind == OpKind::kShare;
}

// It makes something large of something small, as in dequantising weights.
bool widens(const Step& step) {
  int64_t growth = 0;
  for (const Value* value : step.writes) growth += value->type.bytes();
  for (const Value* value : step.reads) growth -= value->type.bytes();
  return step.op == nullptr && step.overwritten.empty() && !step.reads.empty() &&
         growth >= kLargeBytes;
}

class Scheduler {
 public:
  Scheduler(const Steps& steps, bool is_loop)
      : steps_(steps.steps),
        waiting_(steps_.size()),
        blockers_(steps_.size()),
        consumers_(steps_.size()),
        blocked_(steps_.size()),
        exchanges_(steps_.size()) {
    std::unordered_map<const Value*, int> producers;
    for (int i = 0; i < std::ssize(steps_); ++i) {
      for (const Value* value : steps_[i].writes) producers[value] = i;
      for (const Value* value : steps_[i].reads) {
        readers_[value].push_back(i);
        ++reads_left_[value];
      }
    }
    for (const Value* result : steps.region->results) results_.insert(storage_of(result));
    for (int i = 0; i < std::ssize(steps_); ++i) {
      for (const ValueList* values : {&steps_[i].reads, &steps_[i].overwritten}) {
        for (const Value* value : *values) {
          const auto producer = producers.find(value);
          if (producer == producers.end()) continue;
          consumers_[producer->second].push_back(i);
          ++waiting_[i];
        }
      }
      for (const Value* value : steps_[i].overwritten) prefer_after_readers(i, value);
      for (const Step::Origin& origin : steps_[i].origins) prefer_after_readers(i, origin.value);
    }
    for (size_t i = 0; is_loop && i < steps.region->results.size(); ++i) {
      const auto producer = producers.find(storage_of(steps.region->results[i]));
      if (producer != producers.end()) {
        prefer_after_readers(producer->second, steps.region->arguments[i].get());
      }
    }
  }

  std::vector<int> order() {
    // A widening that could run at any time runs just before its first user, or all of them would
    // fill memory whenever the other steps would rather wait.
    std::vector<std::vector<int>> due(steps_.size());
    for (int i = 0; i < std::ssize(steps_); ++i) {
      if (waiting_[i] > 0 || consumers_[i].empty() || !blocked_[i].empty() || !widens(steps_[i]))
        continue;
      for (const int consumer : consumers_[i]) due[consumer].push_back(i);
    }
    std::vector<bool> is_put_off(steps_.size());
    for (int i = 0; i < std::ssize(steps_); ++i) {
      waiting_[i] -= static_cast<int>(due[i].size());
      for (const int widening : due[i]) is_put_off[widening] = true;
    }
    for (int i = 0; i < std::ssize(steps_); ++i) {
      if (!is_put_off[i]) offer(i);
    }
    std::vector<int> order;
    while (!ready_.empty()) {
      const int step = std::get<3>(ready_.extract(ready_.begin()).value());
      for (const int widening : due[step]) {
        if (is_put_off[widening]) order.push_back(widening);
        is_put_off[widening] = false;
      }
      order.push_back(step);
      for (const Value* value : steps_[step].reads) --reads_left_[value];
      for (const int consumer : consumers_[step]) {
        exchanges_[consumer] =
            std::max(exchanges_[consumer], exchanges_[step] + (is_share(steps_[step]) ? 1 : 0));
        --waiting_[consumer];
        offer(consumer);
      }
      for (const int writer : blocked_[step]) {
        if (--blockers_[writer] == 0 && ready_.erase({true, true, exchanges_[writer], writer}) > 0)
          offer(writer);
      }
    }
    expect(order.size() == steps_.size(), "fusion made a cycle");
    return order;
  }

 private:
  // Only one step can take a buffer over, so only the first that asks is made to wait.
  void prefer_after_readers(int writer, const Value* value) {
    for (const int reader : std::exchange(readers_[value], {})) {
      if (reader == writer) continue;
      blocked_[reader].push_back(writer);
      ++blockers_[writer];
    }
  }

  void offer(int step) {
    if (waiting_[step] > 0) return;
    const bool would_wait = blockers_[step] > 0;
    ready_.emplace(would_wait, would_wait || !frees_much(steps_[step]), exchanges_[step], step);
  }

  // It turns a large temporary into results, as an optimiser does a dense gradient. It must be the
  // last to read its arguments too, since a caller may donate them.
  bool frees_much(const Step& step) const {
    int64_t freed = 0;
    for (const Value* value : step.reads) {
      const bool is_last = reads_left_.at(value) == 1;
      if (value->op == nullptr && !is_last && value->type.bytes() >= kLargeBytes) return false;
      if (value->op != nullptr && is_last && !results_.contains(value))
        freed += value->type.bytes();
    }
    return freed >= kBytesWorthFreeing && std::ranges::all_of(step.writes, [&](const Value* value) {
             return results_.contains(value);
           });
  }

  const std::vector<Step>& steps_;
  std::vector<int> waiting_;
  std::vector<int> blockers_;
  std::vector<std::vector<int>> consumers_;
  std::vector<std::vector<int>> blocked_;
  std::unordered_map<const Value*, std::vector<int>> readers_;
  std::unordered_map<const Value*, int> reads_left_;
  ValueSet results_;
  // How many exchanges of a loop kernel each step follows. Equal ones can share a barrier.
  std::vector<int> exchanges_;
  // Steps that would rather wait come last, and those that free much come first.
  std::set<std::tuple<bool, bool, int, int>> ready_;
};

}  // namespace

std::vector<int> order_of(const Steps& steps, bool is_loop) {
  return Scheduler(steps, is_loop).order();
}

void schedule(Steps& steps, bool is_loop) {
  std::vector<Step> ordered;
  for (const int i : order_of(steps, is_loop)) ordered.push_back(std::move(steps.steps[i]));
  steps.steps = std::move(ordered);
  for (Step& step : steps.steps) {
    for (Steps& nested : step.regions) schedule(nested, step.op->kind == OpKind::kLoop);
  }
}

}  // namespace reprise::fusion
