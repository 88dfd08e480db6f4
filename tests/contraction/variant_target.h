#pragma once

#include "device/device.h"

namespace reprise {

// A card of any size that has a device's libraries, and keeps the variants that it is offered.
class VariantTarget : public Target {
 public:
  VariantTarget(Device& device, int multiprocessors) : size(multiprocessors), device_(device) {}

  // The host runs any kernel.
  Machine machine() const override {
    Machine machine{
        .shared_bytes = 227 << 10, .cluster_blocks = 8, .tensor_cores = true, .warp_groups = true};
    if (device_.kind() != "host") machine = device_.machine();
    machine.warp_groups &= warp_groups;
    machine.memory_bytes_per_us /= memory_slowdown;
    machine.cache_bytes = cache_bytes.value_or(machine.cache_bytes);
    machine.multiprocessors = size;
    return machine;
  }
  bool accepts(const LibraryProblem& problem) override { return device_.accepts(problem); }
  std::vector<std::optional<LibraryChoice>> choose_algorithms(
      const std::vector<LibraryProblem>& asked) override {
    return device_.choose_algorithms(asked);
  }
  bool compares_variants() const override { return true; }
  std::vector<int> choose_variants(const Plan& /*plan*/,
                                   const std::vector<KernelProblem>& asked) override {
    problems = asked;
    std::vector<int> choices;
    choices.reserve(asked.size());
    for (const KernelProblem& problem : asked) {
      choices.push_back(rivals_win && problem.rival
                            ? kRivalIsFaster
                            : static_cast<int>(variant % problem.variants.size()));
    }
    return choices;
  }

  int size;
  // The one that wins, counted round.
  size_t variant = 0;
  bool rivals_win = false;
  bool warp_groups = true;
  double memory_slowdown = 1;
  std::optional<int64_t> cache_bytes;
  std::vector<KernelProblem> problems;

 private:
  Device& device_;
};

}  // namespace reprise
