#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include "device/cuda/context.h"
#include "device/routine_call.h"

namespace reprise::cuda {

struct RoutineCall {
  int64_t scratch_bytes = 0;
  // For one thread at a time. Unless the routine can be captured, it may wait for the stream.
  std::function<void(const RoutineOperands&, CUstream)> issue;
  // If set, puts the work into an empty graph, with no capture. The caller holds the capture
  // stream.
  std::function<void(const RoutineOperands&, CUgraph)> populate = nullptr;
};

// Each loads its library on first use, and throws a RunError if that is absent or declines. The
// context must be current.
using RoutineMaker = std::function<RoutineCall(const Routine&)>;
RoutineCall prepare_cufft(const Routine& routine);
RoutineMaker open_cublas();
RoutineMaker open_cusolver();
// Several threads may call this one at once.
RoutineCall prepare_cudnn_attention(const Context& context, const Routine& routine);

// The routines that have been prepared on one GPU. Any thread may call.
class Routines {
 public:
  explicit Routines(const Context& context) : context_(context) {}

  // For a RoutineOffer.
  std::optional<int64_t> scratch_for(const Routine& routine);
  // Throws a RunError if it cannot be prepared.
  void issue(const CallThunk& thunk, const Bindings& bindings, CUstream stream);
  // Gives false for a routine that must be captured instead.
  bool populate(const CallThunk& thunk, const Bindings& bindings, CUgraph empty);

 private:
  // The mutex must be held.
  const RoutineCall& prepared(const Routine& routine);
  const RoutineCall& prepared(const CallThunk& thunk);
  RoutineCall prepare(const Routine& routine);

  const Context& context_;
  std::mutex mutex_;
  RoutineMaker cublas_;
  RoutineMaker cusolver_;
  std::map<Routine, RoutineCall> calls_;
};

}  // namespace reprise::cuda
