#include "device/cuda/libraries/cudnn_handle.h"

#include "device/cuda/loading.h"

void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace reprise::cuda {

void check_cudnn(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw RunError(strf("{} failed: {}", call, fe::detail::get_error_string(status)));
}

void DestroyCudnnHandle::operator()(cudnnHandle_t handle) const {
  fe::detail::destroy_handle(handle);
}

CudnnHandle create_cudnn_handle(CUstream stream) {
  [[maybe_unused]] static const void* const loaded = fe::cudnn_dlhandle =
      open_toolkit_library(strf("libcudnn.so.{}", CUDNN_MAJOR)).keep_forever();
  return attempt("start", [&] {
    cudnnHandle_t handle = nullptr;
    check_cudnn(fe::detail::create_handle(&handle), "cudnnCreate");
    CudnnHandle owner(handle);
    check_cudnn(fe::detail::set_stream(handle, stream), "cudnnSetStream");
    return owner;
  });
}

}  // namespace reprise::cuda
