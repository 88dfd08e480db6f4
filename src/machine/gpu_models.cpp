#include "machine/gpu_models.h"

#include <array>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace reprise::inline machine {
namespace {

constexpr std::array<GpuModel, 5> kModels{{
    {"a100", "NVIDIA A100", 80, 108, 163, 1410, 2039, 40},
    {"rtx4090", "NVIDIA GeForce RTX 4090", 89, 128, 99, 2520, 1008, 72},
    {"h100", "NVIDIA H100 SXM", 90, 132, 227, 1980, 3352, 50},
    {"h200", "NVIDIA H200", 90, 132, 227, 1980, 4814, 60},
    {"b200", "NVIDIA B200", 100, 148, 227, 1965, 7672, 126},
}};

}  // namespace

std::span<const GpuModel> gpu_models() { return kModels; }

const GpuModel& gpu_model(std::string_view key) {
  std::vector<std::string_view> keys;
  for (const GpuModel& model : kModels) {
    if (model.key == key) return model;
    keys.push_back(model.key);
  }
  throw InputError(strf("there is no target '{}': expected one of {}", key, join(keys, ", ")));
}

Machine GpuModel::machine() const {
  return with_architecture({.multiprocessors = multiprocessors,
                            .shared_bytes = shared_kib << 10,
                            .cycles_per_us = static_cast<double>(megahertz),
                            .memory_bytes_per_us = 1e3 * gigabytes_per_second,
                            .cache_bytes = int64_t{cache_mib} << 20},
                           compute_capability);
}

}  // namespace reprise::inline machine
