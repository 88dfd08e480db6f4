#include "tune/search.h"

#include <algorithm>
#include <future>
#include <mutex>

#include "base/parallel.h"
#include "base/text.h"
#include "tune/trial.h"

namespace reprise::tune {
namespace {

bool is_unprepared(const CandidateResult& one) { return !one.failure && !one.scratch_bytes; }
bool is_ready(const CandidateResult& one) {
  return !one.failure && one.scratch_bytes && !one.time_us;
}

std::optional<int> first_ready(const std::vector<CandidateResult>& candidates) {
  const auto found = std::ranges::find_if(candidates, is_ready);
  if (found == candidates.end()) return std::nullopt;
  return static_cast<int>(found - candidates.begin());
}

struct Preparation {
  // How many of its problem's candidates are ready or ahead of it in this wave.
  int64_t rank;
  Entry* entry;
  CandidateResult* candidate;
};

// What would give each problem `wanted` ready candidates if nothing failed, leaders first.
std::vector<Preparation> next_wave(const std::vector<Entry*>& entries, int wanted) {
  std::vector<Preparation> wave;
  for (Entry* entry : entries) {
    int64_t rank = std::ranges::count_if(entry->result.candidates, is_ready);
    for (CandidateResult& candidate : entry->result.candidates) {
      if (rank < wanted && is_unprepared(candidate)) wave.push_back({rank++, entry, &candidate});
    }
  }
  std::ranges::stable_sort(wave, {}, &Preparation::rank);
  return wave;
}

}  // namespace

void prepare_candidate(const Task& task, int64_t scratch_limit, CandidateResult& candidate) {
  try {
    const int64_t bytes = task.prepare(candidate.name);
    candidate.scratch_bytes = bytes;
    if (bytes > scratch_limit) {
      candidate.reject(Failure::kScratchOverLimit,
                       strf("needs {} bytes of scratch; the limit is {}", bytes, scratch_limit));
    }
  } catch (const DeviceLost&) {
    throw;
  } catch (const RunError& error) {
    candidate.reject(Failure::kLaunchFailed, error.what());
  }
}

Search::Search(const std::shared_future<std::shared_ptr<Inspector>>& inspector,
               const TuneOptions& options, const Records& records, bool may_run,
               double seconds_left)
    : options_(options),
      records_(records),
      may_run_(may_run),
      seconds_left_(seconds_left),
      inspector_(inspector) {}

void Search::decide(const std::vector<Entry*>& entries) {
  if (!may_run_) {
    prepare_leaders(entries);
    for (Entry* entry : entries) entry->result.chosen = first_ready(entry->result.candidates);
    return;
  }
  int64_t decided = 0;
  for (std::vector<Entry*> open = entries; !open.empty();) {
    // All of it before any timing, which compilers at work on every core would disturb.
    prepare_leaders(open);
    inspector_.wait();
    std::vector<Entry*> undecided;
    for (Entry* entry : open) {
      if (options_.progress) {
        options_.progress(
            strf("tuning {}/{}: {}", decided + 1, entries.size(), entry->result.name));
      }
      run_prepared(*entry);
      if (!entry->result.chosen && entry->runs / 2 < options_.candidates &&
          std::ranges::any_of(entry->result.candidates, is_unprepared)) {
        undecided.push_back(entry);
      } else {
        keep(*entry);
        ++decided;
      }
    }
    open = std::move(undecided);
  }
}

bool Search::out_of_time() const {
  const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start_;
  return spent.count() >= seconds_left_;
}

int Search::candidates_to_prepare() const {
  return !may_run_ || options_.deterministic || out_of_time() ? 1 : options_.candidates;
}

void Search::prepare_leaders(const std::vector<Entry*>& entries) {
  for (auto wave = next_wave(entries, candidates_to_prepare()); !wave.empty();
       wave = next_wave(entries, candidates_to_prepare())) {
    std::mutex mutex;
    int64_t done = 0;
    parallel_for(std::ssize(wave), [&](int64_t i) {
      if (wave[i].rank >= candidates_to_prepare()) return;
      prepare_candidate(*wave[i].entry->task, options_.scratch_limit, *wave[i].candidate);
      const std::lock_guard lock(mutex);
      if (options_.progress) {
        options_.progress(strf("tuning: prepared {}/{} candidates", ++done, wave.size()));
      }
    });
  }
}

void Search::run_prepared(Entry& entry) {
  std::vector<CandidateResult>& candidates = entry.result.candidates;
  if (!first_ready(candidates)) return;
  int64_t most_scratch = 0;
  for (const CandidateResult& one : candidates) {
    if (is_ready(one)) most_scratch = std::max(most_scratch, one.scratch_bytes.value_or(0));
  }
  auto buffers = GuardedBuffers::build(*inspector_.get(), entry.task->fixture(), most_scratch,
                                       options_.redzones);
  if (!buffers) {
    // The choice would depend on what else is using the device.
    if (options_.deterministic) throw OutOfMemory("out of memory for tuning " + entry.result.name);
    entry.cut_short = true;
    entry.result.chosen = first_ready(candidates);
    std::ranges::find_if(candidates, is_ready)->message = "unchecked: out of memory for tuning";
    return;
  }

  const std::unique_ptr<Checker> checker = entry.task->checker(*buffers);
  while (const auto next = first_ready(candidates)) {
    run_one(entry, *buffers, *checker, *next);
    entry.result.chosen = best_candidate(candidates);
    if (entry.result.chosen && candidates_to_prepare() == 1) break;
  }
  const auto untried = [](const CandidateResult& one) { return !one.failure && !one.time_us; };
  entry.cut_short = !options_.deterministic && out_of_time() && entry.runs < options_.candidates &&
                    std::ranges::any_of(candidates, untried);
}

void Search::run_one(Entry& entry, GuardedBuffers& buffers, Checker& checker, int index) {
  ++entry.runs;
  try {
    try_candidate(*entry.task, buffers, checker, entry.result.candidates, index);
  } catch (const DeviceLost& error) {
    const std::string& name = entry.result.candidates[index].name;
    records_.store_fatality(entry.identity, name, error.what());
    const bool recorded = records_.find_fatality(entry.identity, name).has_value();
    throw DeviceLost(strf("candidate {} of {} killed the device: {}. {}", name, entry.result.name,
                          error.what(),
                          recorded ? "It is denied from now on: run again"
                                   : "The tuning cache is not writable: deny it, and run again"));
  }
}

// Failures to launch alone may be the fault of the moment.
void Search::keep(const Entry& entry) const {
  const auto misbehaved = [](const CandidateResult& one) {
    return one.failure == Failure::kWrongResult || one.failure == Failure::kRedzoneModified;
  };
  if (entry.cut_short) return;
  if (entry.result.chosen || std::ranges::any_of(entry.result.candidates, misbehaved)) {
    records_.store(entry.identity, entry.result);
  }
}

}  // namespace reprise::tune
