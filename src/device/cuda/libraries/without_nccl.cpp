#include "device/cuda/libraries/nccl.h"

namespace reprise::cuda {
namespace {

constexpr const char* kAbsent =
    "collectives on GPUs need NCCL, and Reprise was built without nccl.h";

}  // namespace

std::string new_nccl_id() { throw RunError(kAbsent); }

std::unique_ptr<Transport> open_nccl(const Context& /*context*/, const Membership& /*membership*/) {
  throw RunError(kAbsent);
}

}  // namespace reprise::cuda
