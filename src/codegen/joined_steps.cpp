#include "codegen/joined_steps.h"

#include <algorithm>

#include "ir/queries.h"

namespace reprise {

OnlyUsers::OnlyUsers(Steps& steps) {
  for (Step& step : steps.steps) {
    for (const Value* value : step.reads) {
      const auto [entry, is_first] = users_.try_emplace(value, &step);
      if (!is_first) entry->second = nullptr;
    }
    for (const Value* value : step.overwritten) users_[value] = nullptr;
  }
  for (const Value* result : steps.region->results) users_[storage_of(result)] = nullptr;
}

Step* OnlyUsers::of(const Step& step) const {
  Step* only = nullptr;
  for (const Value* value : step.writes) {
    const auto user = users_.find(value);
    if (user == users_.end() || user->second == nullptr) return nullptr;
    if (only != nullptr && only != user->second) return nullptr;
    only = user->second;
  }
  return only;
}

void add_reads(Step& step, const Step& joined) {
  for (const Value* value : joined.reads) {
    if (std::ranges::count(step.reads, value) == 0) step.reads.push_back(value);
  }
}

void move_into(Step& user, Step& producer) {
  for (const Value* output : producer.writes) std::erase(user.reads, output);
  add_reads(user, producer);
  producer.stages[0].feeds_next = true;
  user.stages.insert(user.stages.begin(), std::move(producer.stages[0]));
  producer = {};
}

void erase_empty_steps(Steps& steps) {
  std::erase_if(steps.steps,
                [](const Step& step) { return step.op == nullptr && step.stages.empty(); });
}

ValueList inputs_behind(const Value* value, const Stage& stage) {
  ValueList inputs;
  ValueSet seen = {value};
  for (ValueList pending = {value}; !pending.empty();) {
    const Value* next = pending.back();
    pending.pop_back();
    if (std::ranges::count(stage.inputs, next) > 0) {
      inputs.push_back(next);
      continue;
    }
    for (const Value* operand : values_read_by(*next->op)) {
      if (seen.insert(operand).second) pending.push_back(operand);
    }
  }
  return inputs;
}

}  // namespace reprise
