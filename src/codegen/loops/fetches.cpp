#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "codegen/loops/loop_program.h"

namespace reprise {
namespace {

using Home = Storage::Home;

// Of a multiprocessor's 64K, and of a thread's 255.
constexpr int64_t kKeptRegistersPerBlock = 36 << 10;
constexpr int64_t kMostKeptRegisters = 128;
constexpr int64_t kFetchedRegisters = 16;

// The order of a stage's early functions.
constexpr size_t kBeforeLoop = 0;
constexpr size_t kInTurn = 1;

void add_writes(const Task& task, std::set<int>& written) {
  const std::span<const Task> tasks(&task, 1);
  for_each_task(tasks,
                [&](const Task& one) { written.insert(one.writes.begin(), one.writes.end()); });
}

class FetchPlacer {
 public:
  FetchPlacer(LoopProgram& program, const PrivateValues& privates)
      : program_(program),
        privates_(privates),
        keepable_(std::min(kKeptRegistersPerBlock / program.geometry.threads, kMostKeptRegisters)) {
  }

  void write(Task& task, const std::vector<EarlyInputs>& early = {}) {
    Tiling tiling{.threads = task.is_repeated ? 1 : program_.geometry.threads};
    task.code = emit_stage(*task.stage, privates_, 1, tiling, early);
  }

  // Appends the fetches that go before the loop.
  void write_loop(Task& loop, Tasks& before) {
    add_writes(loop, changing_);
    Tasks& body = loop.bodies[0];
    for (Task& task : std::exchange(body, {})) {
      if (task.stage != nullptr && !task.is_repeated) {
        const auto earliest = after_addresses(task, body);
        write(task, early_inputs(task, earliest != body.end()));
        task.object = ++objects_;
        keepable_ -= task.code.early[kBeforeLoop].registers;
        fetchable_ -= task.code.early[kInTurn].registers;
        add_fetch(task, kBeforeLoop, before, before.end());
        add_fetch(task, kInTurn, body, earliest);
      }
      body.push_back(std::move(task));
    }
  }

 private:
  bool is_private(int storage) const { return program_.storages[storage].home == Home::kPrivate; }

  // Behind the last task that writes a scalar which this one reads, and behind the loop's test.
  Tasks::iterator after_addresses(const Task& task, Tasks& earlier) const {
    const auto holds_up = [&](const Task& other) {
      std::set<int> written;
      add_writes(other, written);
      return other.kind == Task::Kind::kLeaveUnless ||
             std::ranges::any_of(
                 task.reads, [&](int read) { return is_private(read) && written.contains(read); });
    };
    return std::find_if(earlier.rbegin(), earlier.rend(), holds_up).base();
  }

  std::vector<EarlyInputs> early_inputs(const Task& task, bool has_time) const {
    EarlyInputs before_loop{.registers = keepable_};
    EarlyInputs in_turn{.registers = has_time ? fetchable_ : 0};
    for (size_t i = 0; i < task.reads.size(); ++i) {
      const Storage& storage = program_.storages[task.reads[i]];
      const Value* input = task.stage->inputs[i];
      const bool is_fixed = !changing_.contains(task.reads[i]);
      if (storage.home == Home::kPrivate) {
        in_turn.known.insert(input);
        if (is_fixed) before_loop.known.insert(input);
      } else if (is_fixed && storage.home != Home::kExchange && !storage.pieces) {
        before_loop.wanted.insert(input);
        if (storage.home == Home::kArgument) in_turn.wanted.insert(input);
      }
    }
    return {before_loop, in_turn};
  }

  static void add_fetch(const Task& task, size_t function, Tasks& tasks, Tasks::iterator place) {
    const EarlyCode& early = task.code.early[function];
    if (early.registers == 0) return;
    Task fetch{.kind = Task::Kind::kFetch,
               .code = task.code,
               .object = task.object,
               .early_function = function};
    for (const size_t input : early.inputs) fetch.reads.push_back(task.reads[input]);
    tasks.insert(place, std::move(fetch));
  }

  LoopProgram& program_;
  const PrivateValues& privates_;
  std::set<int> changing_;
  int64_t keepable_;
  int64_t fetchable_ = kFetchedRegisters;
  int objects_ = 0;
};

}  // namespace

void write_stages(LoopProgram& program, const PrivateValues& privates) {
  FetchPlacer placer(program, privates);
  for (Task& task : std::exchange(program.tasks, {})) {
    if (task.kind == Task::Kind::kLoop) placer.write_loop(task, program.tasks);
    program.tasks.push_back(std::move(task));
  }
  for_each_task(program.tasks, [&](Task& task) {
    if (task.stage != nullptr && task.object == 0) placer.write(task);
  });
}

}  // namespace reprise
