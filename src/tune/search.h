#pragma once

#include <chrono>
#include <cstdint>
#include <future>
#include <memory>
#include <vector>

#include "tune/options.h"
#include "tune/records.h"
#include "tune/results.h"
#include "tune/task.h"

namespace reprise::tune {

// A problem on its way to a choice.
struct Entry {
  const Task* task = nullptr;
  Identity identity;
  ProblemResult result;
  int runs = 0;
  // Whether time or memory ran out, so that another process could do better.
  bool cut_short = false;
};

// Decides problems that have no stored result.
class Search {
 public:
  // Without `may_run`, the choice is the first candidate that can be prepared. With it,
  // the inspector must be on its way.
  Search(const std::shared_future<std::shared_ptr<Inspector>>& inspector,
         const TuneOptions& options, const Records& records, bool may_run, double seconds_left);

  // Takes entries whose candidates are listed, with those that are denied marked so.
  void decide(const std::vector<Entry*>& entries);

 private:
  bool out_of_time() const;
  // How many candidates of a problem are worth having ready.
  int candidates_to_prepare() const;
  void prepare_leaders(const std::vector<Entry*>& entries);
  void run_prepared(Entry& entry);
  void run_one(Entry& entry, GuardedBuffers& buffers, Checker& checker, int index);
  void keep(const Entry& entry) const;

  const TuneOptions& options_;
  const Records& records_;
  bool may_run_;
  double seconds_left_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  const std::shared_future<std::shared_ptr<Inspector>>& inspector_;
};

// Fills in the scratch, or a failure if the candidate is unusable or needs too much.
void prepare_candidate(const Task& task, int64_t scratch_limit, CandidateResult& candidate);

}  // namespace reprise::tune
