#include <algorithm>
#include <map>
#include <mutex>

#include "base/disk_cache.h"
#include "base/text.h"
#include "tune/task.h"

namespace reprise::tune {
namespace {

// Each way rounds to 16 bits in places of its own, so elements err as much as the largest do.
constexpr double kToleranceOfWays = 0x1p-5;

// Integers are often indices, which should neither be all alike nor all out of range.
constexpr int kMostIndexBits = 6;

// No way is known to be right, so the later ones must agree with the first.
class FirstWayChecker final : public Checker {
 public:
  explicit FirstWayChecker(GuardedBuffers& buffers) : buffers_(buffers) {}

  Verdict check(const std::function<void()>& run) override {
    if (first_) return first_->check(run);
    first_ = same_outputs_checker(buffers_, kToleranceOfWays, 1);
    return {};
  }

 private:
  GuardedBuffers& buffers_;
  std::unique_ptr<Checker> first_;
};

class NoChecker final : public Checker {
 public:
  Verdict check(const std::function<void()>& /*run*/) override { return {}; }
};

class PlanTask final : public Task {
 public:
  PlanTask(Device& device, const PlanProblem& problem) : device_(device), problem_(problem) {}

  std::string name() const override { return problem_.name; }

  Identity identity() const override {
    return {"plan " + cache_key({problem_.text}), device_.description(),
            device_.compiler_identity()};
  }

  std::vector<Algorithm> candidates() const override {
    std::vector<Algorithm> list;
    list.reserve(problem_.ways.size());
    for (const std::string& way : problem_.ways) list.push_back({way});
    return list;
  }

  int64_t prepare(const std::string& candidate) const override {
    const auto plan = std::make_shared<const Plan>(problem_.compile(candidate, device_));
    // Its kernels stay in the device's cache.
    device_.load(plan);
    const std::scoped_lock lock(mutex_);
    plans_[candidate] = plan;
    return plan->arena_bytes;
  }

  bool choice_runs_later() const override { return false; }

  Plan plan(const std::string& candidate, int64_t /*scratch_bytes*/) const override {
    return *plans_.at(candidate);
  }

  Fixture fixture() const override {
    Fixture fixture{.outputs = problem_.outputs};
    if (problem_.ways_agree) fixture.spares = problem_.outputs;
    for (const TensorType& type : problem_.inputs) {
      const Word number = std::ssize(fixture.inputs);
      Recipe recipe{.seed = number, .lowest = is_float(type.dtype) ? -1 : 0};
      recipe.mask = (Word{1} << std::clamp(bit_width(type.dtype) - 1, 1, kMostIndexBits)) - 1;
      fixture.inputs.push_back({strf("input {}", number), type, recipe});
    }
    return fixture;
  }

  std::unique_ptr<Checker> checker(GuardedBuffers& buffers) const override {
    if (!problem_.ways_agree) return std::make_unique<NoChecker>();
    return std::make_unique<FirstWayChecker>(buffers);
  }

 private:
  Device& device_;
  const PlanProblem& problem_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::shared_ptr<const Plan>> plans_;
};

}  // namespace

std::unique_ptr<Task> plan_task(Device& device, const PlanProblem& problem) {
  return std::make_unique<PlanTask>(device, problem);
}

}  // namespace reprise::tune
