#include "compiler/compiler.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/error.h"
#include "base/nibbles.h"
#include "base/text.h"
#include "compiler/buffers.h"
#include "compiler/library_choices.h"
#include "compiler/pipeline.h"
#include "compiler/thunks.h"
#include "fusion/attention.h"
#include "fusion/fusion.h"
#include "fusion/heads.h"
#include "fusion/repeated_stages.h"
#include "fusion/schedule.h"
#include "fusion/side_by_side.h"
#include "passes/verify_lowered.h"

namespace reprise::compiler {
namespace {

// Tells the caller of each step as it ends.
class PassClock {
 public:
  explicit PassClock(const CompileOptions& options) : options_(options) {}

  void finished(std::string_view name, const Region* body = nullptr) {
    if (!options_.after_pass) return;
    options_.after_pass({name, std::chrono::duration<double>(Clock::now() - start_).count(), body});
    start_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;

  const CompileOptions& options_;
  Clock::time_point start_ = Clock::now();
};

void verify_after(const Pass& pass, const Lowering& lowering) {
  try {
    passes::verify_lowered(lowering.module, lowering.body);
  } catch (const InputError& error) {
    throw InternalError(strf("after the pass {}: {}", pass.name, error.what()));
  }
}

// Nothing if a library has beaten a generated contraction.
std::optional<Plan> plan_of(const Lowering& lowered, const LibraryChoices& choices,
                            PassClock& clock) {
  Target& target = lowered.target;
  const CostModel costs = target.costs();
  fusion::FusedProgram program =
      fusion::fuse(lowered.body, fusion::FusionOptions::for_kernels(costs));
  clock.finished("fuse");
  fusion::join_attention(program.entry, program.privates, target.machine());
  fusion::join_heads(program.entry, program.privates, costs);
  fusion::repeat_small_stages(program.entry, program.privates, target.machine());
  clock.finished("join_stages");
  fusion::schedule(program.entry);
  fusion::postpone_updates(program.entry, program.privates, target.multiprocessors());
  clock.finished("schedule");
  const Module& module = lowered.module;
  // The runtime keeps the buffers of collectives in place, which for a result takes a copy.
  const bool has_fresh_results =
      lowered.options.has_fresh_results && module.results_on_host.empty() &&
      module.grid.ranks() == 1 &&
      std::ranges::none_of(module.donations, &std::optional<int64_t>::has_value);
  const auto buffers = assign_buffers(program.entry, choices, false, has_fresh_results);
  clock.finished("assign_buffers");
  std::optional<Plan> plan = emit_plan(buffers, program.privates, lowered.loop_kernels, choices,
                                       lowered.contractions, target, lowered.origins);
  clock.finished("emit_plan");
  if (!plan) return std::nullopt;

  // Legalizing may have changed the types, though not the bytes.
  const Region& entry = module.entry().body;
  plan->arguments = types_of(entry.argument_values());
  plan->results = types_of(entry.results);
  for (std::vector<TensorType>* types : {&plan->arguments, &plan->results}) {
    if (lowered.options.packs_signature)
      std::ranges::transform(*types, types->begin(), packed_type);
  }
  plan->ranks = static_cast<int>(module.grid.ranks());
  plan->remarks = remarks_on(program.entry, lowered.attention, lowered.origins);
  return plan;
}

// `start` makes what the passes from `first_pass` on begin with.
Plan compile_from(size_t first_pass, const std::function<void(Lowering&)>& start,
                  const Module& module, Target& target, const CompileOptions& options) {
  const DebugOptions debug = DebugOptions::from_environment();
  CompileOptions settled = options;
  if (options.loop_rung == LoopRung::kAuto) settled.loop_rung = debug.loop_rung;
  if (options.contractions == Contractions::kAuto) settled.contractions = debug.contractions;

  LibraryChoices choices;
  ContractionChoices contractions(target, settled.contractions);
  PassClock clock(options);
  const auto run = [&](std::span<const Pass> passes, Lowering& lowering) {
    for (const Pass& pass : passes) {
      pass.run(lowering);
      clock.finished(pass.name, &lowering.body);
      if (debug.verify_passes) verify_after(pass, lowering);
    }
  };
  // These end: a library call without an algorithm, or a contraction that has lost, does not recur.
  for (;;) {
    Lowering early{module, target, settled, contractions};
    start(early);
    run(pipeline().first(passes_before_matmuls()).subspan(first_pass), early);
    contractions.note_early_choices();
    // A matmul that goes to the library changes only the last passes, so loops are not searched
    // again. A convolution takes its epilogue before that.
    do {
      Lowering lowering = early.clone();
      run(pipeline().subspan(passes_before_matmuls()), lowering);
      const bool are_all_served = choose_algorithms(lowering.body, target, choices);
      clock.finished("choose_algorithms");
      if (!are_all_served) break;
      if (std::optional<Plan> plan = plan_of(lowering, choices, clock)) return std::move(*plan);
    } while (contractions.early_choices_stand());
  }
}

}  // namespace

std::vector<std::string_view> pass_names() {
  std::vector<std::string_view> names;
  for (const Pass& pass : pipeline()) names.push_back(pass.name);
  return names;
}

Plan compile(const Module& module, Target& target, const CompileOptions& options) {
  return compile_from(
      0, [](Lowering& /*empty*/) {}, module, target, options);
}

Plan compile_around_loop_kernels(const Module& module, const std::vector<Kernel>& loop_kernels,
                                 Target& target, const CompileOptions& options) {
  const auto start = [&](Lowering& lowering) {
    lowering.body = clone_region(module.entry().body);
    lowering.loop_kernels = loop_kernels;
  };
  return compile_from(passes_through_loop_kernels(), start, module, target, options);
}

}  // namespace reprise::compiler
