#pragma once

#include <span>
#include <string_view>

#include "machine/machine.h"

namespace reprise::inline machine {

// What the compiler must know of a model of GPU, from NVIDIA's specifications.
struct GpuModel {
  // As `explain --target` takes it.
  std::string_view key;
  std::string_view name;
  // 90 for sm_90.
  int compute_capability = 0;
  int multiprocessors = 0;
  // The most that one block may ask for.
  int shared_kib = 0;
  int megahertz = 0;
  int gigabytes_per_second = 0;
  int cache_mib = 0;

  // A whole card, which drives no display.
  Machine machine() const;
};

std::span<const GpuModel> gpu_models();
// Throws an InputError that lists the keys.
const GpuModel& gpu_model(std::string_view key);

}  // namespace reprise::inline machine
