#pragma once

#include <optional>

#include "machine/cost_model.h"
#include "stages/op_facts.h"

namespace reprise::fusion {

// The first half of fusion: which values are computed once, by a stage or a thunk. All others are
// computed wherever they are used. A value that is computed once still stays out of memory if all
// its users end up in its stage.
struct StoredValues {
  // Arguments and constant arrays are among them.
  ValueSet values;
  stages::PrivateValues privates;
};

// Where the stages of a body will run.
struct FusionOptions {
  // In a loop kernel, storing a value costs little more than a barrier.
  bool on_chip = false;
  // Repeated instructions that take less time than one more stage would.
  double free_instructions = 0;
  // A stage of up to so many elements takes no longer than starting it does.
  int64_t small_stage = 0;

  // For stages that are kernels of their own.
  static FusionOptions for_kernels(const CostModel& costs);
};

StoredValues choose_stored_values(const Region& body, const FusionOptions& options);

// The shape of a reduction that many threads compute together. Nothing for any other op.
std::optional<ReductionShape> parallel_reduction(const Op& op);

// Library calls, loop kernels and control flow, which read and write whole buffers.
bool is_thunk(OpKind kind);

}  // namespace reprise::fusion
