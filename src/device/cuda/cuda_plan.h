#pragma once

#include <atomic>
#include <memory>

#include "device/cuda/context.h"
#include "device/cuda/libraries/libraries.h"
#include "device/cuda/libraries/routines.h"
#include "device/cuda/service_kernels.h"
#include "device/devices.h"
#include "device/memory_pool.h"

namespace reprise::cuda {

// What the plans of one device share.
struct DeviceState {
  // How much freed memory is kept, so that addresses recur and graphs are found again.
  static constexpr int64_t kKeptBytes = int64_t{256} << 20;

  Context context;
  CudaOptions options;
  MemoryPool pool{options.memory_limit, kKeptBytes,
                  [this](int64_t bytes) { return context.allocate(bytes); },
                  [this] { context.drain(); }, [this] { context.gate().finish_releases(); }};
  MemoryPool pinned_pool{std::nullopt, kKeptBytes,
                         [this](int64_t bytes) { return context.allocate_pinned(bytes); }};
  Libraries libraries{context, pool};
  Routines routines{context};
  std::unique_ptr<ServiceKernels> services;
  // The cancel flag of the device's own queue.
  std::shared_ptr<uint32_t> never_cancelled;
  // See GraphCounts.
  std::atomic<int64_t> built = 0;
  std::atomic<int64_t> launched = 0;
  std::atomic<int64_t> refused = 0;
};

// The context must be current, and the services loaded.
std::unique_ptr<LoadedPlan> load_plan(DeviceState& device, std::shared_ptr<const Plan> plan);

}  // namespace reprise::cuda
