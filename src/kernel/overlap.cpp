#include <algorithm>
#include <map>
#include <numeric>
#include <span>
#include <utility>

#include "kernel/accesses.h"
#include "kernel/program.h"

namespace reprise::kernel {
namespace {

// What a stage waits for its first loads, in instructions.
constexpr double kInstructionsOfAStart = 16;

bool is_plain(const Task& task) {
  return task.kind == Task::Kind::kStage || task.kind == Task::Kind::kFetch ||
         task.kind == Task::Kind::kCopy;
}

// A run of tasks without control flow. Those of one level need no barrier between them, and of
// those, a strand is a set that passes values within threads.
class Run {
 public:
  Run(std::span<Task> tasks, const KernelProgram& program)
      : tasks_(tasks), program_(program), levels_(tasks.size()), strands_(tasks.size()) {
    std::iota(strands_.begin(), strands_.end(), 0);
    for (size_t i = 0; i < tasks.size(); ++i) add(i);
  }

  void overlap() {
    std::map<int, std::map<size_t, Strand>> levels;
    for (size_t i = 0; i < tasks_.size(); ++i) {
      const Task& task = tasks_[i];
      if (task.kind == Task::Kind::kFetch || task.is_repeated) continue;
      Strand& strand = levels[levels_[i]][strand_of(i)];
      strand.tasks.push_back(i);
      strand.warps = std::max(strand.warps, ceil_div(threads_of(task, program_), kWarpThreads));
      if (task.code != nullptr) {
        strand.instructions +=
            kInstructionsOfAStart + task.code->instructions * static_cast<double>(task.code->tiles);
      }
    }
    for (auto& [level, strands] : levels) share_out(strands);

    std::vector<size_t> order(tasks_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t i) { return levels_[i]; });
    Tasks sorted;
    for (const size_t i : order) sorted.push_back(std::move(tasks_[i]));
    std::ranges::move(sorted, tasks_.begin());
  }

 private:
  struct Strand {
    std::vector<size_t> tasks;
    int64_t warps = 1;
    double instructions = 0;
  };
  struct Use {
    size_t task;
    Access access;
    bool is_shared;
  };

  size_t strand_of(size_t i) {
    while (strands_[i] != i) i = strands_[i] = strands_[strands_[i]];
    return i;
  }

  std::vector<Use> uses_of(size_t i) const {
    const Task& task = tasks_[i];
    std::vector<Use> uses;
    for (const Access& access : accesses_of(task, program_.storages))
      uses.push_back({i, access, true});
    for (const bool writes : {false, true}) {
      for (const int storage : writes ? task.writes : task.reads) {
        if (program_.storages[storage].home == Storage::Home::kPrivate)
          uses.push_back({i, {storage, writes}, false});
      }
    }
    return uses;
  }

  void add(size_t i) {
    const std::vector<Use> uses = uses_of(i);
    std::vector<size_t> in_step;
    for (const Use& use : uses) {
      for (const Use& earlier : uses_[use.access.storage]) {
        if (!use.access.writes && !earlier.access.writes) continue;
        const bool waits = use.is_shared && !use.access.is_in_step_with(earlier.access);
        levels_[i] = std::max(levels_[i], levels_[earlier.task] + (waits ? 1 : 0));
        if (use.is_shared) in_step.push_back(earlier.task);
      }
    }
    // A stage follows its fetch.
    const auto [first, is_first] = first_of_stage_.try_emplace(tasks_[i].stage, i);
    if (!is_first && tasks_[i].stage >= 0)
      levels_[i] = std::max(levels_[i], levels_[first->second]);
    for (const size_t earlier : in_step) {
      if (levels_[earlier] == levels_[i]) strands_[strand_of(earlier)] = strand_of(i);
    }
    for (const Use& use : uses) uses_[use.access.storage].push_back(use);
  }

  // The longest first, each to the warps that are free soonest.
  void share_out(std::map<size_t, Strand>& strands) {
    std::vector<Strand> sorted;
    for (auto& [root, strand] : strands) sorted.push_back(std::move(strand));
    std::ranges::stable_sort(sorted, std::greater(), &Strand::instructions);
    std::vector<double> busy(program_.geometry.threads / kWarpThreads);
    for (const Strand& strand : sorted) {
      const auto free_at = [&](int64_t first) {
        return *std::max_element(busy.begin() + first, busy.begin() + first + strand.warps);
      };
      int64_t best = 0;
      for (int64_t first = 1; first + strand.warps <= std::ssize(busy); ++first) {
        if (free_at(first) < free_at(best)) best = first;
      }
      std::fill_n(busy.begin() + best, strand.warps, free_at(best) + strand.instructions);
      for (const size_t i : strand.tasks) tasks_[i].first_thread = best * kWarpThreads;
    }
  }

  std::span<Task> tasks_;
  const KernelProgram& program_;
  std::vector<int> levels_;
  std::vector<size_t> strands_;
  std::map<int, std::vector<Use>> uses_;
  std::map<int, size_t> first_of_stage_;
};

void overlap_in(Tasks& tasks, const KernelProgram& program) {
  for (Task& task : tasks) {
    for (Tasks& body : task.bodies) overlap_in(body, program);
  }
  for (auto first = tasks.begin(); first != tasks.end();) {
    const auto last = std::find_if_not(first, tasks.end(), is_plain);
    Run({first, last}, program).overlap();
    first = last == tasks.end() ? last : last + 1;
  }
}

}  // namespace

int64_t threads_of(const Task& task, const KernelProgram& program) {
  if (task.is_repeated) return program.geometry.threads;
  if (task.code != nullptr) return task.code->threads;
  return std::min(program.storages[task.writes[0]].type.elements(), program.geometry.threads);
}

void overlap_tasks(KernelProgram& program) {
  overlap_in(program.tasks, program);
  // What a thread has loaded early, it uses itself.
  std::map<int, int64_t> first_threads;
  for_each_task(program.tasks, [&](const Task& task) {
    if (task.kind == Task::Kind::kStage) first_threads[task.stage] = task.first_thread;
  });
  for_each_task(program.tasks, [&](Task& task) {
    if (task.kind == Task::Kind::kFetch) task.first_thread = first_threads.at(task.stage);
  });
}

}  // namespace reprise::kernel
