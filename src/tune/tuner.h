#pragma once

#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "device/device.h"
#include "tune/options.h"
#include "tune/records.h"
#include "tune/results.h"

namespace reprise::tune {

class Inspector;
class Task;
struct Entry;

// Stands between the compiler and a device, and makes each choice by checking and timing the
// candidates. It holds no device memory between calls. A candidate that kills the device is
// recorded before DeviceLost is thrown, and denied in later processes.
class Tuner final : public Target {
 public:
  Tuner(Device& device, TuneOptions options);

  Machine machine() const override { return device_.machine(); }
  bool accepts(const LibraryProblem& problem) override;
  std::vector<std::optional<LibraryChoice>> choose_algorithms(
      const std::vector<LibraryProblem>& problems) override;
  std::optional<int64_t> scratch_for(const Routine& routine) override;
  bool compares_variants() const override;
  std::vector<int> choose_variants(const Plan& plan,
                                   const std::vector<KernelProblem>& problems) override;
  std::string choose_way(const PlanProblem& problem) override;

  // Each distinct problem so far.
  const TuningReport& report() const { return report_; }

 private:
  using Tasks = std::vector<std::unique_ptr<Task>>;

  // Valid until the next call.
  std::vector<const ProblemResult*> solve(const Tasks& tasks, bool may_run);
  void consult_rivals(const std::vector<KernelProblem>& problems, const std::vector<double>& times,
                      std::vector<int>& choices);
  void start_inspector();
  void recall(std::vector<Entry>& entries) const;
  void take_agreed(Entry& entry) const;
  void list_candidates(Entry& entry) const;
  std::optional<std::string> reason_to_deny(const Identity& identity,
                                            const Algorithm& candidate) const;
  bool times_variants() const { return options_.enabled && !options_.deterministic; }
  void build_together(const Plan& program, const std::vector<KernelProblem>& problems,
                      const Tasks& tasks);

  Device& device_;
  TuneOptions options_;
  Records records_;
  TuningReport report_;
  // From Identity::problem to a place in the report.
  std::map<std::string, size_t> solved_;
  std::map<LibraryProblem, bool> accepted_;
  double seconds_left_;
  // It is built beside whatever comes before the first trial.
  std::once_flag inspector_started_;
  std::shared_future<std::shared_ptr<Inspector>> inspector_;
  // Starts the device's compiler while the passes run. A failure shows again when a plan is loaded.
  std::future<void> warming_up_ = device_.warm_up();
};

}  // namespace reprise::tune
