#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "base/debug_options.h"
#include "ir/module.h"
#include "machine/target.h"
#include "plan/plan.h"

namespace reprise::compiler {

struct FinishedPass {
  std::string_view name;
  double seconds = 0;
  // Null for the steps that follow the last pass over the IR.
  const Region* body = nullptr;
};

using PassObserver = std::function<void(const FinishedPass&)>;

struct CompileOptions {
  // Off, constants are treated as unknown data, so that every op runs on the device.
  bool fold_constants = true;
  // Scatters apply colliding updates in order, not through atomics. Algorithms are the target's.
  bool deterministic = false;
  // Arguments and results of 4-bit elements hold two in a byte, so the plan has their
  // packed_type().
  bool packs_signature = false;
  // No result shares memory with an argument that the program does not donate.
  bool has_fresh_results = false;
  // Where these two are kAuto, $REPRISE_DEBUG may set them.
  LoopRung loop_rung = LoopRung::kAuto;
  Contractions contractions = Contractions::kAuto;
  // If set, it decides for all attention that both the library and flash attention can take.
  std::optional<bool> attends_by_library;
  PassObserver after_pass;
};

// Of the passes over the IR, in their order. Some run more than once.
std::vector<std::string_view> pass_names();

// Compiles a verified module's entry function.
Plan compile(const Module& module, Target& target, const CompileOptions& options = {});

// For an entry function that has been through the passes up to make_loop_kernels, which gave these.
Plan compile_around_loop_kernels(const Module& module, const std::vector<Kernel>& loop_kernels,
                                 Target& target, const CompileOptions& options);

}  // namespace reprise::compiler
