#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "device/device.h"
#include "tune/inspector_abi.h"

namespace reprise::tune {

// A tensor in device memory.
struct Buffer {
  TensorType type;
  std::byte* data = nullptr;

  Elements elements() const;
};

struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

Step paint_step(Action action, std::byte* data, int64_t bytes, Word paint);
Step copy_step(const Buffer& to, const Buffer& from);
// Over all the elements of `expected`.
Step comparison_step(const Buffer& actual, const Buffer& expected, const Tolerance& tolerance);

// One kernel for every shape and type, so it is built once. It needs no prelude.
Kernel inspector_kernel(int multiprocessors);

// Fills, checks and computes on the device, where the tensors stay.
class Inspector {
 public:
  explicit Inspector(Device& device);

  Device& device() const { return device_; }

  // Performs steps that do not depend on each other, and returns what each found.
  std::vector<std::optional<int64_t>> perform(const std::vector<Step>& steps);
  std::optional<int64_t> perform(const Step& step) { return perform(std::vector{step})[0]; }

  double read(const Buffer& buffer, int64_t position);

  // Memory that serves one problem after another. Null if the device has not that much.
  std::byte* workspace(int64_t bytes);
  void free_workspace() {
    workspace_.reset();
    workspace_bytes_ = 0;
  }

 private:
  Device& device_;
  DeviceMemory steps_;
  std::unique_ptr<LoadedPlan> plan_;
  DeviceMemory workspace_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace reprise::tune
