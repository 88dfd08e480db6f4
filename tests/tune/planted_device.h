#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/files.h"
#include "device/device.h"
#include "device/library_call.h"
#include "device/queue.h"
#include "tune/tuner.h"

namespace reprise::testing {

// The real library's first algorithm, with something done to it.
struct Plant {
  std::string name;
  // What the clock says of one run.
  double time_us = 100;
  // Statements for one thread afterwards, over `float* lhs, * out` and `char* scratch`.
  std::string afterwards;
  int64_t scratch_bytes = 0;
  bool deterministic = true;
  bool fails_to_launch = false;
  bool kills_device = false;
  // Changes the problem that the library is given.
  std::function<void(ConvolutionProblem&)> twist;
};

std::string planted_prelude();
// One thread, which sees its arguments as `void* const* p`.
Kernel planted_kernel(const std::string& body, int arguments);

// A real device with planted algorithms and a scripted clock.
class PlantedDevice final : public Device {
 public:
  PlantedDevice(Device& real, std::vector<Plant> plants)
      : real_(real), plants_(std::move(plants)) {}

  std::string kind() const override { return real_.kind(); }
  std::string description() const override { return real_.description(); }
  std::string identity() const override { return real_.identity(); }
  Machine machine() const override { return real_.machine(); }
  bool reaches(const void* address) const override { return real_.reaches(address); }
  std::unique_ptr<Queue> open_queue(std::optional<void*> native) override {
    return real_.open_queue(native);
  }
  DeviceMemory allocate(int64_t bytes) override;
  MemoryPool& memory() override { return real_.memory(); }
  void upload(std::byte* to, const std::byte* from, int64_t bytes) override {
    real_.upload(to, from, bytes);
  }
  void download(std::byte* to, const std::byte* from, int64_t bytes) override {
    real_.download(to, from, bytes);
  }
  void synchronize() override { real_.synchronize(); }

  std::unique_ptr<LoadedPlan> load(std::shared_ptr<const Plan> plan) override;
  double seconds_for(const std::function<void()>& queue_work) override;
  std::vector<Algorithm> algorithms(const LibraryProblem& problem) override;
  int64_t prepare(const LibraryProblem& problem, const std::string& algorithm) override;
  bool needs_trial(const LibraryProblem& problem) const override {
    return has_float_groups(problem);
  }
  std::string library_identity(const LibraryProblem& /*problem*/) override { return version; }

  std::string version = "planted 1";
  int64_t largest_allocation = INT64_MAX;
  // The time of a generated kernel, by its name.
  std::map<std::string, double> kernel_us;

  int listings = 0;
  int launches = 0;
  std::map<std::string, int> timings;

 private:
  class Launcher;

  const Plant& plant_named(const std::string& name) const;
  std::unique_ptr<LoadedPlan> load_plant(const Plan& plan, CallThunk call);

  Device& real_;
  std::vector<Plant> plants_;
  std::string last_launched_;
  double last_us_ = 0;
};

inline const MatmulProblem kSmallMatmul{.m = 8, .n = 16, .k = 32};

// Two spatial axes, with a 3x3 window that keeps the image's size.
ConvolutionProblem same_convolution(DType dtype, int64_t batch, int64_t side, int64_t channels);

// Runs on "host", and on "cuda" where there is a GPU, with an empty tuning cache.
class TunerTest : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  // As a new process would.
  tune::ProblemResult tune(Device& device, const LibraryProblem& problem = kSmallMatmul);
  tune::ProblemResult tune(std::vector<Plant> plants, const LibraryProblem& problem = kSmallMatmul);

  std::unique_ptr<Device> real;
  TemporaryFolder folder;
  tune::TuneOptions options{.cache_folder = folder.path()};
};

#define REPRISE_TUNER_TESTS(Fixture)                                            \
  INSTANTIATE_TEST_SUITE_P(Devices, Fixture, ::testing::Values("host", "cuda"), \
                           [](const auto& test) { return test.param; })

// The chosen candidate's name, or "none".
std::string winner(const tune::ProblemResult& result);
// For each candidate "timed", "not run", or the kind of its failure.
std::vector<std::string> outcomes(const tune::ProblemResult& result);

}  // namespace reprise::testing
