#include "tune/tuner.h"

#include <fnmatch.h>

#include <chrono>
#include <cmath>
#include <set>

#include "base/parallel.h"
#include "base/text.h"
#include "device/library_call.h"
#include "tune/search.h"
#include "tune/task.h"

namespace reprise::tune {
namespace {

// Infinite if nothing was chosen, and 0 if the choice was not timed.
double chosen_time_us(const ProblemResult& result) {
  return result.chosen ? result.candidates[*result.chosen].time_us.value_or(0) : INFINITY;
}

// Whatever can change a choice, so that none is taken from a process that had other options.
std::string settings_of(const TuneOptions& options) {
  std::string settings = strf("{} scratch_limit={} candidates={} redzones={}",
                              options.deterministic ? "deterministic" : "fastest",
                              options.scratch_limit, options.candidates, options.redzones);
  for (const std::string& pattern : std::set(options.deny.begin(), options.deny.end())) {
    settings += strf(" deny={}", pattern);
  }
  return settings;
}

// Takes the time for which it lives off a budget.
class Expense {
 public:
  explicit Expense(double& seconds_left) : seconds_left_(seconds_left) {}
  ~Expense() { seconds_left_ -= std::chrono::duration<double>(Clock::now() - start_).count(); }
  Expense(const Expense&) = delete;
  Expense& operator=(const Expense&) = delete;

 private:
  using Clock = std::chrono::steady_clock;
  double& seconds_left_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace

Tuner::Tuner(Device& device, TuneOptions options)
    : device_(device),
      options_(std::move(options)),
      records_(options_.cache_folder, settings_of(options_)),
      seconds_left_(options_.enabled ? options_.budget_seconds.value_or(INFINITY) : 0) {
  if (options_.candidates < 1) throw InputError("the tuner must be allowed at least one candidate");
}

// A problem that is known to have no solution is accepted too, until it has been asked for, so
// that the compiler takes the same steps with a warm cache as with a cold one.
bool Tuner::accepts(const LibraryProblem& problem) {
  if (const auto known = accepted_.find(problem); known != accepted_.end()) return known->second;
  // Untuned, a relu is cheaper to leave out than to check. A grouped convolution is not.
  if (!options_.enabled && epilogue_of(problem).relu && device_.needs_trial(problem)) return false;
  const bool stored = options_.enabled && records_.find(library_task(device_, problem)->identity());
  if (options_.enabled && !stored) start_inspector();
  return accepted_[problem] = stored || !device_.algorithms(problem).empty();
}

std::optional<int64_t> Tuner::scratch_for(const Routine& routine) {
  // The library compiles attention on one core, and the products around it will be tuned.
  if (options_.enabled && routine.is_attention()) start_inspector();
  return device_.scratch_for(routine);
}

std::vector<std::optional<LibraryChoice>> Tuner::choose_algorithms(
    const std::vector<LibraryProblem>& problems) {
  Tasks tasks;
  Tasks on_trial;
  for (const LibraryProblem& problem : problems) {
    tasks.push_back(library_task(device_, problem));
    if (device_.needs_trial(problem)) on_trial.push_back(library_task(device_, problem));
  }
  if (!options_.enabled) solve(on_trial, true);
  const std::vector<const ProblemResult*> results = solve(tasks, options_.enabled);
  std::vector<std::optional<LibraryChoice>> choices(problems.size());
  for (size_t i = 0; i < problems.size(); ++i) {
    const auto& index = results[i]->chosen;
    if (index && (results[i]->candidates[*index].time_us || !device_.needs_trial(problems[i]))) {
      const CandidateResult& chosen = results[i]->candidates[*index];
      choices[i] = {chosen.name, chosen.scratch_bytes.value_or(0)};
    } else {
      accepted_[problems[i]] = false;
    }
  }
  return choices;
}

bool Tuner::compares_variants() const { return times_variants() || !options_.deny.empty(); }

std::vector<int> Tuner::choose_variants(const Plan& plan,
                                        const std::vector<KernelProblem>& problems) {
  Tasks tasks;
  for (const KernelProblem& problem : problems) {
    tasks.push_back(kernel_task(device_, plan.prelude, problem));
  }
  // The host's compiler cannot reuse a kernel from another translation unit.
  if (times_variants() && device_.kind() != "host") build_together(plan, problems, tasks);
  const std::vector<const ProblemResult*> results = solve(tasks, times_variants());
  std::vector<int> choices(problems.size());
  std::vector<double> times;
  for (size_t i = 0; i < problems.size(); ++i) {
    times.push_back(chosen_time_us(*results[i]));
    if (const auto& index = results[i]->chosen) {
      const auto& names = problems[i].variant_names;
      const auto found = std::ranges::find(names, results[i]->candidates[*index].name);
      choices[i] = static_cast<int>(found - names.begin());
    }
  }
  consult_rivals(problems, times, choices);
  return choices;
}

std::string Tuner::choose_way(const PlanProblem& problem) {
  Tasks tasks;
  tasks.push_back(plan_task(device_, problem));
  const ProblemResult& result = *solve(tasks, times_variants())[0];
  if (result.chosen) return result.candidates[*result.chosen].name;
  // Such as one that needs more memory than a trial may have.
  const auto allowed = std::ranges::find_if(result.candidates, [](const CandidateResult& one) {
    return one.failure != Failure::kDenied;
  });
  return allowed != result.candidates.end() ? allowed->name : problem.ways[0];
}

// Where no variant is usable the rival wins, timed or not.
void Tuner::consult_rivals(const std::vector<KernelProblem>& problems,
                           const std::vector<double>& times, std::vector<int>& choices) {
  const CostModel model = costs();
  Tasks tasks;
  std::vector<size_t> searched;
  for (size_t i = 0; i < problems.size(); ++i) {
    const auto& rival = problems[i].rival;
    if (!rival) continue;
    // No library is asked to beat less.
    const double quickest =
        model.prices().library_call + model.prices().dependent_kernel + problems[i].rival_extra_us;
    if (times[i] <= quickest || !accepts(*rival)) continue;
    if (std::isinf(times[i])) {
      choices[i] = kRivalIsFaster;
    } else {
      tasks.push_back(library_task(device_, *rival));
      searched.push_back(i);
    }
  }
  const std::vector<const ProblemResult*> results = solve(tasks, true);
  for (size_t j = 0; j < searched.size(); ++j) {
    const size_t i = searched[j];
    if (chosen_time_us(*results[j]) + problems[i].rival_extra_us < times[i]) {
      choices[i] = kRivalIsFaster;
    }
  }
}

// One plan compiles on every core, and leaves each of its kernels in the device's cache.
void Tuner::build_together(const Plan& program, const std::vector<KernelProblem>& problems,
                           const Tasks& tasks) {
  Plan plan{.prelude = program.prelude};
  for (size_t i = 0; i < problems.size(); ++i) {
    const Identity identity = tasks[i]->identity();
    if (solved_.contains(identity.problem) || records_.find(identity)) continue;
    const std::vector<Kernel>& variants = problems[i].variants;
    const int64_t count =
        std::min<int64_t>(std::ssize(variants), seconds_left_ > 0 ? options_.candidates : 1);
    plan.kernels.insert(plan.kernels.end(), variants.begin(), variants.begin() + count);
    plan.kernels.push_back(problems[i].plain);
  }
  if (plan.kernels.empty()) return;
  start_inspector();
  // The program's other kernels build meanwhile.
  plan.kernels.insert(plan.kernels.end(), program.kernels.begin(), program.kernels.end());
  if (options_.progress)
    options_.progress(strf("tuning: building {} kernels", plan.kernels.size()));
  const Expense expense(seconds_left_);
  try {
    device_.load(std::make_shared<const Plan>(std::move(plan)));
  } catch (const RunError&) {
    // The variant at fault fails again on its own, where it is reported.
    return;
  }
}

std::vector<const ProblemResult*> Tuner::solve(const Tasks& tasks, bool may_run) {
  std::vector<std::string> keys;
  std::vector<Entry> entries;
  std::set<std::string> seen;
  for (const auto& task : tasks) {
    Identity identity = task->identity();
    keys.push_back(identity.problem);
    if (!solved_.contains(identity.problem) && seen.insert(identity.problem).second) {
      entries.push_back({task.get(), std::move(identity)});
    }
  }
  if (may_run && options_.enabled) recall(entries);

  std::vector<Entry*> open;
  for (Entry& entry : entries) {
    entry.result.name = entry.task->name();
    if (entry.result.from_cache) continue;
    list_candidates(entry);
    open.push_back(&entry);
  }
  const Expense expense(seconds_left_);
  if (may_run && !open.empty()) start_inspector();
  Search(inspector_, options_, records_, may_run, seconds_left_).decide(open);
  if (may_run && !open.empty()) inspector_.get()->free_workspace();
  if (options_.progress) options_.progress("");

  for (Entry& entry : entries) {
    if (may_run && options_.agree) take_agreed(entry);
    solved_[entry.identity.problem] = report_.problems.size();
    report_.problems.push_back(std::move(entry.result));
    report_.candidates_run += entry.runs;
  }
  std::vector<const ProblemResult*> results;
  results.reserve(keys.size());
  for (const std::string& key : keys) results.push_back(&report_.problems[solved_.at(key)]);
  return results;
}

void Tuner::start_inspector() {
  std::call_once(inspector_started_, [this] {
    inspector_ =
        std::async(std::launch::async, [this] { return std::make_shared<Inspector>(device_); });
  });
}

// A file may have been edited, so its choice must be allowed and usable now.
void Tuner::recall(std::vector<Entry>& entries) const {
  parallel_for(std::ssize(entries), [&](int64_t i) {
    Entry& entry = entries[i];
    std::optional<ProblemResult> stored = records_.find(entry.identity);
    if (!stored) return;
    if (stored->chosen) {
      CandidateResult& chosen = stored->candidates[*stored->chosen];
      if (reason_to_deny(entry.identity, {chosen.name})) return;
      if (entry.task->choice_runs_later())
        prepare_candidate(*entry.task, options_.scratch_limit, chosen);
      if (chosen.failure) return;
    }
    entry.result = std::move(*stored);
  });
}

// Times are taken over too, since they decide between a kernel and its rival.
void Tuner::take_agreed(Entry& entry) const {
  std::optional<ProblemResult> first = records_.offer(options_.agree, entry.identity, entry.result);
  if (!first) return;
  if (first->chosen && entry.task->choice_runs_later()) {
    CandidateResult& chosen = first->candidates[*first->chosen];
    prepare_candidate(*entry.task, options_.scratch_limit, chosen);
    if (chosen.failure) {
      throw RunError(strf("another process chose {} for {}, which this one cannot use: {}",
                          chosen.name, first->name, chosen.message));
    }
  }
  records_.store(entry.identity, entry.result = std::move(*first));
}

void Tuner::list_candidates(Entry& entry) const {
  for (const Algorithm& algorithm : entry.task->candidates()) {
    CandidateResult& candidate = entry.result.candidates.emplace_back();
    candidate.name = algorithm.name;
    if (const auto reason = reason_to_deny(entry.identity, algorithm)) {
      candidate.reject(Failure::kDenied, *reason);
    }
  }
}

std::optional<std::string> Tuner::reason_to_deny(const Identity& identity,
                                                 const Algorithm& candidate) const {
  for (const std::string& pattern : options_.deny) {
    if (pattern == candidate.name || fnmatch(pattern.c_str(), candidate.name.c_str(), 0) == 0) {
      return strf("on the deny list as '{}'", pattern);
    }
  }
  if (options_.deterministic && !candidate.deterministic) return "not deterministic";
  if (const auto error = records_.find_fatality(identity, candidate.name)) {
    return "it once killed the device: " + *error;
  }
  return std::nullopt;
}

}  // namespace reprise::tune
