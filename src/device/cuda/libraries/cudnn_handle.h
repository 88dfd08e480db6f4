#pragma once

#include <memory>
#include <stdexcept>

#include "base/error.h"
#include "base/text.h"
#include "device/cuda/libraries/cudnn_frontend_parts.h"

namespace reprise::cuda {

// Throws a RunError that names the call if it failed.
void check_cudnn(cudnnStatus_t status, const char* call);

// Turns the frontend's exceptions into ours.
template <typename Step>
auto attempt(const char* name, const Step& step) {
  try {
    return step();
  } catch (const RunError&) {
    throw;
  } catch (const std::runtime_error& error) {
    throw RunError(strf("cuDNN failed to {}: {}", name, error.what()));
  }
}

struct DestroyCudnnHandle {
  void operator()(cudnnHandle_t handle) const;
};
using CudnnHandle = std::unique_ptr<cudnnContext, DestroyCudnnHandle>;

// The first call loads cuDNN. Throws a RunError.
CudnnHandle create_cudnn_handle(CUstream stream);

}  // namespace reprise::cuda
