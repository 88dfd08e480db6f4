#pragma once

#include "ir/module.h"
#include "plan/plan.h"
#include "plan/target.h"

namespace reprise {

// Where a loop runs: see docs/loops.md.
enum class LoopRung : uint8_t { kAuto, kThread, kBlock, kCluster, kGrid, kGraph };

// Which matmuls and convolutions are generated, of those that can be: see docs/contractions.md.
// kSwept is kAuto, with sweeps for attention of any size.
enum class Contractions : uint8_t { kAuto, kLibrary, kGenerated, kSwept };

struct CompileOptions {
  // Off, constants are treated as unknown data, so that every op runs on the device.
  bool fold_constants = true;
  // Scatters apply colliding updates in order, not through atomics. Algorithms are the target's.
  bool deterministic = false;
  // For tests and measurements. A loop that cannot take this rung runs in the graph.
  LoopRung loop_rung = LoopRung::kAuto;
  // For tests and measurements too.
  Contractions contractions = Contractions::kAuto;
};

// Compiles a verified module's entry function.
Plan compile(const Module& module, Target& target, const CompileOptions& options = {});

}  // namespace reprise
