#include "base/error.h"
#include "device/cuda/libraries/library.h"
#include "device/cuda/libraries/routines.h"

namespace reprise::cuda {
namespace {

[[noreturn]] void refuse() { throw RunError("this copy of Reprise was built without cuDNN"); }

}  // namespace

std::unique_ptr<Library> open_cudnn(const Context& /*context*/) { refuse(); }

RoutineCall prepare_cudnn_attention(const Context& /*context*/, const Routine& /*routine*/) {
  refuse();
}

}  // namespace reprise::cuda
