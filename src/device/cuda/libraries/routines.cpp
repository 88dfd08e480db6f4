#include "device/cuda/libraries/routines.h"

#include "base/error.h"
#include "base/text.h"
#include "device/cuda/loading.h"
#include "machine/library_rules.h"

namespace reprise::cuda {

RoutineCall Routines::prepare(const Routine& routine) {
  const auto by = [&](RoutineMaker& maker, const auto& open) {
    if (!maker) maker = open();
    return maker(routine);
  };
  if (routine.is_fft()) return prepare_cufft(routine);
  if (routine.is_attention()) return prepare_cudnn_attention(context_, routine);
  if (routine.kind == RoutineKind::kTriangularSolve) return by(cublas_, open_cublas);
  return by(cusolver_, open_cusolver);
}

const RoutineCall& Routines::prepared(const Routine& routine) {
  context_.enter();
  if (const auto known = calls_.find(routine); known != calls_.end()) return known->second;
  return calls_.emplace(routine, prepare(routine)).first->second;
}

const RoutineCall& Routines::prepared(const CallThunk& thunk) {
  const RoutineCall& call = prepared(*thunk.routine());
  expect(thunk.scratch.bytes >= call.scratch_bytes, "a routine has too little scratch");
  return call;
}

std::optional<int64_t> Routines::scratch_for(const Routine& routine) {
  if (!is_worth_a_gpu_call(routine)) return std::nullopt;
  std::unique_lock lock(mutex_);
  try {
    // It takes about a second, for which no other call need wait.
    if (routine.is_attention() && !calls_.contains(routine)) {
      lock.unlock();
      context_.enter();
      RoutineCall call = prepare(routine);
      lock.lock();
      calls_.emplace(routine, std::move(call));
    }
    return prepared(routine).scratch_bytes;
  } catch (const RunError& error) {
    context_.throw_if_lost();
    log_fallback(strf("no library does a {}: {}", routine.str(), error.what()));
    return std::nullopt;
  }
}

void Routines::issue(const CallThunk& thunk, const Bindings& bindings, CUstream stream) {
  const std::scoped_lock lock(mutex_);
  prepared(thunk).issue({thunk, bindings}, stream);
}

bool Routines::populate(const CallThunk& thunk, const Bindings& bindings, CUgraph empty) {
  const std::scoped_lock lock(mutex_);
  const RoutineCall& call = prepared(thunk);
  if (call.populate) call.populate({thunk, bindings}, empty);
  return call.populate != nullptr;
}

}  // namespace reprise::cuda
