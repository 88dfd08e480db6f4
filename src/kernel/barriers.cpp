#include <algorithm>
#include <set>
#include <utility>

#include "kernel/accesses.h"
#include "kernel/program.h"

namespace reprise::kernel {
namespace {

using Home = Storage::Home;

// What some thread of the block may still be doing.
using Pending = std::set<Access>;

class BarrierPlacer {
 public:
  explicit BarrierPlacer(const std::vector<Storage>& storages) : storages_(storages) {}

  // A team fills in pieces, or waits, just before it first reads what its blocks have shared.
  void place_exchanges(Tasks& tasks) {
    std::set<int> unfilled;
    std::set<int> unseen;
    for (Task& task : std::exchange(tasks, {})) {
      if (reads_any(task, unfilled)) {
        tasks.push_back(
            {.kind = Task::Kind::kExchange, .writes = {unfilled.begin(), unfilled.end()}});
        unfilled.clear();
      }
      if (reads_any(task, unseen)) {
        task.wait = Task::Wait::kTeam;
        unseen.clear();
      }
      for (const int storage : task.writes) {
        if (storages_[storage].pieces) unfilled.insert(storage);
        if (storages_[storage].home == Home::kExchange) unseen.insert(storage);
      }
      for (Tasks& body : task.bodies) place_exchanges(body);
      tasks.push_back(std::move(task));
    }
  }

  // Barriers are only ever added, so one more pass over a loop sees all that can reach its start.
  Pending place_block_barriers(Tasks& tasks, Pending pending) {
    for (Task& task : tasks) {
      const std::vector<Access> accesses = accesses_of(task, storages_);
      if (task.wait == Task::Wait::kNothing && conflicts(accesses, pending)) {
        task.wait = Task::Wait::kBlock;
      }
      if (task.wait != Task::Wait::kNothing) pending.clear();
      // A stage awaits the copies into its scratch by itself.
      if (task.kind != Task::Kind::kFetch || !task.scratch)
        pending.insert(accesses.begin(), accesses.end());
      if (task.kind == Task::Kind::kLoop) {
        Tasks& body = task.bodies[0];
        pending.merge(place_block_barriers(body, pending));
        Pending at_end = place_block_barriers(body, pending);
        if (task.trip_count) {
          pending = std::move(at_end);
        } else {
          pending.merge(at_end);
          if (body[0].wait != Task::Wait::kNothing) pending.clear();
          for (const Access& test : accesses_of(body[0], storages_)) pending.insert(test);
        }
      } else if (task.kind == Task::Kind::kCase) {
        Pending after;
        for (Tasks& branch : task.bodies) after.merge(place_block_barriers(branch, pending));
        pending = std::move(after);
      } else if (task.kind == Task::Kind::kBlocks) {
        place_block_barriers(task.bodies[0], {});
      }
    }
    return pending;
  }

 private:
  static bool reads_any(const Task& task, const std::set<int>& storages) {
    bool found = std::ranges::any_of(task.reads, [&](int read) { return storages.contains(read); });
    for (const Tasks& body : task.bodies) {
      for (const Task& nested : body) found = found || reads_any(nested, storages);
    }
    return found;
  }

  bool conflicts(const Access& a, const Access& b) const {
    if (!a.writes && !b.writes) return false;
    if (a.storage == b.storage) return !a.is_in_step_with(b);
    const Storage& x = storages_[a.storage];
    const Storage& y = storages_[b.storage];
    return x.home == Home::kShared && y.home == Home::kShared &&
           x.place < y.place + y.type.bytes() && y.place < x.place + x.type.bytes();
  }

  bool conflicts(const std::vector<Access>& accesses, const Pending& pending) const {
    return std::ranges::any_of(accesses, [&](const Access& a) {
      return std::ranges::any_of(pending, [&](const Access& b) { return conflicts(a, b); });
    });
  }

  const std::vector<Storage>& storages_;
};

}  // namespace

std::vector<Access> accesses_of(const Task& task, const std::vector<Storage>& storages) {
  const auto run_length = [&](size_t parameter) -> int64_t {
    if (task.is_repeated) return 0;
    if (task.kind == Task::Kind::kCopy) return 1;
    return task.kind == Task::Kind::kStage && task.code->parameters[parameter].is_in_lockstep
               ? task.code->run_length
               : 0;
  };
  std::vector<Access> accesses;
  for (const int read : task.reads)
    accesses.push_back({read, false, run_length(accesses.size()), task.first_thread});
  for (const int write : task.writes)
    accesses.push_back({write, true, run_length(accesses.size()), task.first_thread});
  if (task.scratch) accesses.push_back({*task.scratch, true});
  std::erase_if(accesses, [&](const Access& access) {
    const Home home = storages[access.storage].home;
    return home == Home::kPrivate || home == Home::kExchange;
  });
  return accesses;
}

void place_barriers(KernelProgram& program) {
  if (program.geometry.scope == Scope::kThread) return;
  BarrierPlacer placer(program.storages);
  placer.place_exchanges(program.tasks);
  placer.place_block_barriers(program.tasks, {});
}

}  // namespace reprise::kernel
