#include "device/cuda/libraries/routines.h"

#include "base/error.h"
#include "base/text.h"
#include "device/cuda/loading.h"
#include "machine/library_rules.h"

namespace reprise::cuda {

const RoutineCall& Routines::prepared(const Routine& routine) {
  context_.enter();
  if (const auto known = calls_.find(routine); known != calls_.end()) return known->second;
  if (routine.is_fft()) return calls_.emplace(routine, prepare_cufft(routine)).first->second;
  const bool solves = routine.kind == RoutineKind::kTriangularSolve;
  RoutineMaker& maker = solves ? cublas_ : cusolver_;
  if (!maker) maker = solves ? open_cublas() : open_cusolver();
  return calls_.emplace(routine, maker(routine)).first->second;
}

std::optional<int64_t> Routines::scratch_for(const Routine& routine) {
  if (!is_worth_a_gpu_call(routine)) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  try {
    return prepared(routine).scratch_bytes;
  } catch (const RunError& error) {
    context_.throw_if_lost();
    log_fallback(strf("no library does a {}: {}", routine.str(), error.what()));
    return std::nullopt;
  }
}

void Routines::issue(const CallThunk& thunk, const Bindings& bindings, CUstream stream) {
  const std::scoped_lock lock(mutex_);
  const RoutineCall& call = prepared(*thunk.routine());
  expect(thunk.scratch.bytes >= call.scratch_bytes, "a routine has too little scratch");
  call.issue({thunk, bindings}, stream);
}

}  // namespace reprise::cuda
