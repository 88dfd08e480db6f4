#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <string_view>

#include "base/text.h"
#include "device/cuda/loading.h"

namespace reprise::cuda {

// The graph interface opens CUDA's runtime by two names, and fails on a machine that has both. It
// opens the driver by a name that only development packages have.
inline void* open_for_cudnn_frontend(std::string_view file) {
  const std::string runtime = strf("libcudart.so.{}", CUDA_VERSION / 1000);
  if (file.starts_with("libcudart") && file != runtime) return nullptr;
  void* library = open_toolkit_library(file == runtime ? runtime : "libcuda.so.1").keep_forever();
  // The frontend would take a place that was tried in vain for a failure.
  dlerror();  // NOLINT(concurrency-mt-unsafe)
  return library;
}

}  // namespace reprise::cuda

// This header must come before any other that includes cudnn-frontend.
// NOLINTNEXTLINE(readability-identifier-naming)
#define dlopen(file, flags) reprise::cuda::open_for_cudnn_frontend(file)
#include "device/cuda/libraries/cudnn_frontend_parts.h"
#undef dlopen

#include <cudnn_frontend.h>
