#pragma once

#include <vector>

#include "fusion/stored_values.h"

namespace reprise::fusion {

struct Steps;

// What becomes one thunk: a kernel of independent stages, or a library call or control flow.
struct Step {
  std::vector<stages::Stage> stages;
  const Op* op = nullptr;
  std::vector<Steps> regions;
  // Stored values, each once. An operand that is only overwritten is not among the reads.
  ValueList reads;
  ValueList writes;
  // writes[i] takes over the buffer of overwritten[i].
  ValueList overwritten;
  // For each result of a case: one of `reads` that a branch hands on or updates, or else null.
  struct Origin {
    const Value* value = nullptr;
    bool in_every_branch = false;
  };
  std::vector<Origin> origins;
};

// A region's steps, in the order of their first ops. That is not always an order they can run in.
struct Steps {
  const Region* region = nullptr;
  std::vector<Step> steps;
};

struct FusedProgram {
  Steps entry;
  stages::PrivateValues privates;
};

// For a body that has been through all passes.
FusedProgram fuse(const Region& body, const FusionOptions& options);

}  // namespace reprise::fusion
