#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/device.h"
#include "tune/guarded_buffers.h"
#include "tune/records.h"

namespace reprise::tune {

// Each complaint is for people.
struct Verdict {
  std::optional<std::string> wrong;
  // What this candidate, by being right, shows of those that passed before it.
  std::optional<std::string> earlier_ones_wrong;
};

// Knows the right outputs for the inputs in its buffers.
class Checker {
 public:
  virtual ~Checker() = default;
  // Of the outputs that a candidate has just left in the buffers. `run` runs it again.
  virtual Verdict check(const std::function<void()>& run) = 0;
};

// A problem as the tuner sees it, whether its candidates are a library's or generated.
class Task {
 public:
  virtual ~Task() = default;

  virtual std::string name() const = 0;
  virtual Identity identity() const = 0;
  // In the order of the heuristics.
  virtual std::vector<Algorithm> candidates() const = 0;
  // As Device::prepare().
  virtual int64_t prepare(const std::string& candidate) const = 0;
  // Or else it only guides the compiler, and need not be prepared once it is known.
  virtual bool choice_runs_later() const { return true; }
  // For GuardedBuffers::bindings().
  virtual Plan plan(const std::string& candidate, int64_t scratch_bytes) const = 0;

  virtual Fixture fixture() const = 0;
  // Computes the trusted result. The checker must not outlive the buffers.
  virtual std::unique_ptr<Checker> checker(GuardedBuffers& buffers) const = 0;
};

// Holds candidates to the outputs that are in the buffers now. An element may differ by the share
// `relative` of its own size, and of that of the output's element with this `quantile` of sizes.
std::unique_ptr<Checker> same_outputs_checker(GuardedBuffers& buffers, double relative,
                                              double quantile);

std::unique_ptr<Task> library_task(Device& device, const LibraryProblem& problem);
// These refer to their arguments.
std::unique_ptr<Task> kernel_task(Device& device, const std::string& prelude,
                                  const KernelProblem& problem);
std::unique_ptr<Task> plan_task(Device& device, const PlanProblem& problem);

}  // namespace reprise::tune
