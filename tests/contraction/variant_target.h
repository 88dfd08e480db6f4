#pragma once

#include "device/device.h"

namespace reprise {

// A card of any size that has a device's libraries, and keeps the variants that it is offered.
class VariantTarget : public Target {
 public:
  VariantTarget(Device& device, int multiprocessors)
      : device_(device), multiprocessors_(multiprocessors) {}

  int multiprocessors() const override { return multiprocessors_; }
  // The host runs any kernel.
  KernelLimits kernel_limits() const override {
    if (device_.kind() != "host") return device_.kernel_limits();
    return {
        .shared_bytes = 227 << 10, .cluster_blocks = 8, .tensor_cores = true, .warp_groups = true};
  }
  bool accepts(const LibraryProblem& problem) override { return device_.accepts(problem); }
  std::vector<std::optional<LibraryChoice>> choose_algorithms(
      const std::vector<LibraryProblem>& asked) override {
    return device_.choose_algorithms(asked);
  }
  bool compares_variants() const override { return true; }
  std::vector<int> choose_variants(const std::string& /*prelude*/,
                                   const std::vector<KernelProblem>& asked) override {
    problems = asked;
    return std::vector<int>(asked.size());
  }

  std::vector<KernelProblem> problems;

 private:
  Device& device_;
  int multiprocessors_;
};

}  // namespace reprise
