#include "stages/persistent.h"

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "stages/stage_kinds.h"

namespace reprise::stages {
namespace {

using Home = Storage::Home;

// Leaves each thread 128 registers.
constexpr int64_t kMostThreads = 512;
constexpr int64_t kInstructionsPerThread = 24;
// Every thread repeats a scalar stage of up to this cost, which saves a barrier.
constexpr int64_t kMostRepeatedCost = 48;
// Weights may stay in so many of a multiprocessor's 64K registers, and of a thread's 255.
constexpr int64_t kKeptRegistersPerBlock = 36 << 10;
constexpr int64_t kMostKeptRegisters = 128;
constexpr int64_t kFetchedRegisters = 16;

// The order of a stage's early functions.
constexpr size_t kBeforeLoop = 0;
constexpr size_t kInTurn = 1;

// Enough for the busiest stage within the loop.
int64_t choose_threads(const PersistentProgram& draft) {
  int64_t wanted = kWarpThreads;
  for (const Task& outer : draft.program.tasks) {
    for (const Tasks& body : outer.bodies) {
      for_each_task(body, [&](const Task& task) {
        if (task.kind != Task::Kind::kStage) return;
        const Stage& stage = draft.stage_of(task);
        const int64_t per_thread = kInstructionsPerThread * (stage.reductions.empty() ? 1 : 8);
        wanted =
            std::max(wanted, std::min(stage.elements, stage.elements * stage.cost / per_thread));
      });
    }
  }
  return std::min(next_power_of_two(wanted), kMostThreads);
}

// Counters, flags and step sizes stay in the registers of every thread.
void keep_scalars_private(PersistentProgram& draft) {
  KernelProgram& program = draft.program;
  std::vector<Storage>& storages = program.storages;
  for (Storage& storage : storages) {
    if (storage.home == Home::kShared && storage.type.elements() == 1)
      storage.home = Home::kPrivate;
  }
  const auto is_private = [&](int storage) { return storages[storage].home == Home::kPrivate; };
  for (bool changed = true; std::exchange(changed, false);) {
    for_each_task(program.tasks, [&](Task& task) {
      task.is_repeated =
          !task.writes.empty() && std::ranges::all_of(task.writes, is_private) &&
          (task.kind != Task::Kind::kStage || (draft.stage_of(task).kind == Stage::Kind::kMap &&
                                               draft.stage_of(task).cost <= kMostRepeatedCost));
      for (const int storage : task.writes) {
        if (task.is_repeated || !is_private(storage)) continue;
        storages[storage].home = Home::kShared;
        changed = true;
      }
    });
  }
}

void add_writes(const Task& task, std::set<int>& written) {
  const std::span<const Task> tasks(&task, 1);
  for_each_task(tasks,
                [&](const Task& one) { written.insert(one.writes.begin(), one.writes.end()); });
}

class StageEmitter {
 public:
  StageEmitter(PersistentProgram& draft, const PrivateValues& privates, int shared_limit)
      : draft_(draft),
        program_(draft.program),
        privates_(privates),
        shared_limit_(shared_limit),
        keepable_(
            std::min(kKeptRegistersPerBlock / program_.geometry.threads, kMostKeptRegisters)) {}

  void emit_all() {
    for (Task& task : std::exchange(program_.tasks, {})) {
      if (task.kind == Task::Kind::kLoop) emit_loop(task, program_.tasks);
      program_.tasks.push_back(std::move(task));
    }
    for_each_task(program_.tasks, [&](Task& task) {
      if (task.kind == Task::Kind::kStage && task.code == nullptr) emit(task);
    });
  }

 private:
  void emit(Task& task, std::vector<EarlyInputs> early = {}) {
    const Stage& stage = draft_.stage_of(task);
    Site site{.threads = task.is_repeated ? 1 : program_.geometry.threads,
              .shared_bytes = shared_limit_,
              .early = std::move(early)};
    const auto add_homes = [&](const ValueList& values, const std::vector<int>& storages) {
      for (size_t i = 0; i < values.size(); ++i) {
        if (program_.storages[storages[i]].home >= Home::kShared) site.on_chip.insert(values[i]);
      }
    };
    site.is_in_place = std::ranges::find_first_of(task.reads, task.writes) != task.reads.end();
    add_homes(stage.inputs, task.reads);
    add_homes(stage.outputs, task.writes);
    const auto fit = stage_kind(stage.kind).fit;
    task.code = std::make_shared<StageCode>(
        emit_stage(stage, privates_, site, fit != nullptr ? fit(stage, site) : Tiling{}));
  }

  // Appends the fetches that go before the loop.
  void emit_loop(Task& loop, Tasks& before) {
    add_writes(loop, changing_);
    Tasks& body = loop.bodies[0];
    for (Task& task : std::exchange(body, {})) {
      if (task.kind == Task::Kind::kStage && !task.is_repeated) {
        const auto earliest = after_addresses(task, body);
        emit(task, early_inputs(task, earliest != body.end()));
        keepable_ -= task.code->early[kBeforeLoop].registers;
        fetchable_ -= task.code->early[kInTurn].registers;
        if (auto fetch = fetch_for(task, kBeforeLoop)) before.push_back(std::move(*fetch));
        if (auto fetch = fetch_for(task, kInTurn)) body.insert(earliest, std::move(*fetch));
      }
      body.push_back(std::move(task));
    }
  }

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
      const Value* input = draft_.stage_of(task).inputs[i];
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

  PersistentProgram& draft_;
  KernelProgram& program_;
  const PrivateValues& privates_;
  int shared_limit_;
  std::set<int> changing_;
  int64_t keepable_;
  int64_t fetchable_ = kFetchedRegisters;
};

// The threads that a stage insists on, if the team has others.
std::optional<int64_t> other_threads(const KernelProgram& program) {
  std::optional<int64_t> wanted;
  for_each_task(program.tasks, [&](const Task& task) {
    if (task.code == nullptr || task.code->fits_block_of(program.geometry.threads)) return;
    wanted = std::max<int64_t>(wanted.value_or(0), task.code->threads);
  });
  return wanted;
}

}  // namespace

std::optional<PersistentProgram> complete_persistent(const PersistentProgram& draft,
                                                     const PrivateValues& privates,
                                                     int shared_limit) {
  const bool is_thread = draft.program.geometry.scope == Scope::kThread;
  const auto with_threads = [&](int64_t threads) {
    PersistentProgram made = draft;
    made.program.geometry.threads = threads;
    if (is_thread) {
      for (Storage& storage : made.program.storages) {
        if (storage.home == Home::kShared) storage.home = Home::kPrivate;
      }
      for_each_task(made.program.tasks, [](Task& task) { task.is_repeated = true; });
    } else {
      keep_scalars_private(made);
    }
    StageEmitter(made, privates, shared_limit).emit_all();
    return made;
  };
  PersistentProgram made = with_threads(is_thread ? 1 : choose_threads(draft));
  if (const auto wanted = other_threads(made.program); wanted && !is_thread)
    made = with_threads(*wanted);
  if (other_threads(made.program)) return std::nullopt;
  const auto finished = [&](KernelProgram program) {
    lay_out_memory(program, shared_limit);
    place_barriers(program);
    return program;
  };
  if (made.program.geometry.scope == Scope::kBlock && made.program.geometry.threads > 1) {
    KernelProgram overlapped = made.program;
    overlap_tasks(overlapped);
    overlapped = finished(std::move(overlapped));
    if (overlapped.shared_bytes <= shared_limit) return {{std::move(overlapped), made.stages}};
  }
  return {{finished(std::move(made.program)), made.stages}};
}

}  // namespace reprise::stages
