#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "device/communicator.h"
#include "device/cuda/context.h"

namespace reprise::cuda {

// NCCL wants all ranks to replay a collective from the same capture, but each rank builds graphs
// whenever its own buffers move. So a plan's collectives are captured once, and its graphs take
// copies. The runtime keeps their operands in place.
class CapturedCollectives {
 public:
  explicit CapturedCollectives(const Context& context) : context_(context) {}

  // Any thread may call, in the context.
  CUgraph graph_for(const CollectiveThunk& thunk, const Bindings& bindings);

 private:
  const Context& context_;
  std::mutex mutex_;
  // A graph ends before its key does.
  std::map<
      std::tuple<std::shared_ptr<Communicator>, const CollectiveThunk*, std::byte*, std::byte*>,
      Graph>
      graphs_;
};

}  // namespace reprise::cuda
