#pragma once

#include <atomic>
#include <memory>

#include "device/cuda/context.h"
#include "device/cuda/libraries/libraries.h"
#include "device/cuda/libraries/routines.h"
#include "device/cuda/service_kernels.h"
#include "device/devices.h"

namespace reprise::cuda {

// What the plans of one device share.
struct DeviceState {
  Context context;
  CudaOptions options;
  Libraries libraries{context};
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
