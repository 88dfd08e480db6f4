#include "tune/trial.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace reprise::tune {
namespace {

// A graph this long hides the cost of launching it.
constexpr double kGraphUs = 200;
constexpr double kMostRepeats = 16;
constexpr double kLaunchUs = 20;
constexpr int kTimings = 5;
constexpr double kLongUs = 500;
constexpr int kTimingsIfLong = 3;
// Slower than the leader by these factors, a candidate is not timed a second and a third time.
constexpr double kHopeless = 3;
constexpr double kClearlyBehind = 1.15;

std::unique_ptr<LoadedPlan> load_chain(Device& device, Plan plan, int repeats) {
  const Sequence once = plan.thunks;
  const auto length = static_cast<int>(once.size());
  for (int first = length; first < repeats * length; first += length) {
    for (Thunk thunk : once) {
      for (int& earlier : thunk.after) earlier += first;
      // Its roots wait for the whole run before.
      if (thunk.after.empty()) {
        thunk.after.resize(length);
        std::iota(thunk.after.begin(), thunk.after.end(), first - length);
      }
      plan.thunks.push_back(std::move(thunk));
    }
  }
  return device.load(std::make_shared<const Plan>(std::move(plan)));
}

// `single` has run before, so its graph is built.
double measure_us(Device& device, const Plan& plan, LoadedPlan& single, const Bindings& bindings,
                  double leader_us) {
  const auto time_us = [&](LoadedPlan& loaded) {
    return 1e6 * device.seconds_for([&] { loaded.launch(bindings); });
  };
  double least = time_us(single);
  if (least > kHopeless * leader_us + kLaunchUs) return least;

  const int repeats = static_cast<int>(std::clamp(kGraphUs / least, 1.0, kMostRepeats));
  std::unique_ptr<LoadedPlan> chain;
  if (repeats > 1) {
    chain = load_chain(device, plan, repeats);
    chain->launch(bindings);
    device.synchronize();
  }
  const int timings = least > kLongUs ? kTimingsIfLong : kTimings;
  for (int done = 1; done < timings; ++done) {
    least = std::min(least, time_us(chain ? *chain : single) / repeats);
    if (least > kClearlyBehind * leader_us) break;
  }
  return least;
}

double leader_us(const std::vector<CandidateResult>& results) {
  double least = INFINITY;
  for (const CandidateResult& one : results) least = std::min(least, one.time_us.value_or(least));
  return least;
}

void check_and_time(const Task& task, GuardedBuffers& buffers, Checker& checker,
                    std::vector<CandidateResult>& results, CandidateResult& result) {
  Device& device = buffers.inspector().device();
  const Plan plan = task.plan(result.name, result.scratch_bytes.value_or(0));
  Bindings bindings = buffers.bindings();
  std::vector<DeviceMemory> constants;
  for (const Array& constant : plan.constants) {
    bindings.constants.push_back(constants.emplace_back(device.allocate(constant.bytes())).get());
    device.upload(bindings.constants.back(), constant.data(), constant.bytes());
  }
  const std::unique_ptr<LoadedPlan> single = load_chain(device, plan, 1);
  const auto run = [&] {
    single->launch(bindings);
    device.synchronize();
  };
  const auto trespassed = [&] {
    const auto trespass = buffers.find_trespass();
    if (trespass) result.reject(Failure::kRedzoneModified, *trespass);
    return trespass.has_value();
  };

  run();
  if (trespassed()) return;
  const Verdict verdict = checker.check(run);
  for (CandidateResult& earlier : results) {
    if (verdict.earlier_ones_wrong && earlier.time_us) {
      earlier.reject(Failure::kWrongResult, *verdict.earlier_ones_wrong);
    }
  }
  if (verdict.wrong) {
    result.reject(Failure::kWrongResult, *verdict.wrong);
  } else {
    const double time_us = measure_us(device, plan, *single, bindings, leader_us(results));
    result.time_us = std::round(1e3 * time_us) / 1e3;
  }
  // Again, so that what it did in a later run is not blamed on the next candidate.
  trespassed();
}

}  // namespace

void try_candidate(const Task& task, GuardedBuffers& buffers, Checker& checker,
                   std::vector<CandidateResult>& results, int index) {
  CandidateResult& result = results[index];
  buffers.reset(result.scratch_bytes.value_or(0));
  try {
    check_and_time(task, buffers, checker, results, result);
  } catch (const DeviceLost&) {
    throw;
  } catch (const RunError& error) {
    result.reject(Failure::kLaunchFailed, error.what());
    buffers.find_trespass();
  }
}

}  // namespace reprise::tune
