#include "codegen/kernel.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "codegen/scalar_ops.h"
#include "codegen/stage_functions.h"

namespace reprise {
namespace {

constexpr std::array kKindNames = {"map", "rows", "columns", "update", "scatter", "sort", "merge"};

constexpr int64_t kTunedElementsPerMultiprocessor = 80'000;
constexpr std::array kTilings = {Tiling{}, Tiling{"shallow", 8, 1}, Tiling{"deep", 8, 4},
                                 Tiling{"narrow", 4, 2}};
constexpr Tiling kPlainTiling{"plain", 1, 0};

// Of a thread's registers, about half can hold what it loads early.
constexpr int64_t kEarlyRegistersPerBlock = 32 << 10;
constexpr int64_t kMostEarlyRegisters = 64;

class KernelWriter {
 public:
  KernelWriter(const PrivateValues& privates, int multiprocessors, const Tiling& tiling,
               const ValueSet& fixed)
      : privates_(privates), multiprocessors_(multiprocessors), tiling_(tiling), fixed_(fixed) {}

  Kernel write(const std::vector<Stage>& stages) {
    if (stages[0].is_repeated) {
      write_repeating(stages[0], stages[1]);
    } else {
      write_side_by_side(stages);
    }
    // The source need not mention the size of the launch.
    const std::string definitions = functions_.definitions();
    const std::string identity =
        strf("{} {} {}{}", kernel_.blocks, kernel_.threads, definitions, body_);
    kernel_.name = strf("{}_{}", kKindNames[static_cast<size_t>(stages.back().kind)],
                        content_digest(identity));
    kernel_.source =
        strf("namespace in_{0} {{\n{1}RP_KERNEL({0}, {2}, {3}) {{\n  RP_BEGIN();\n{4}}}\n}}\n",
             kernel_.name, definitions, kernel_.threads, arguments_, body_);
    return std::move(kernel_);
  }

 private:
  // The statements of a stage before the wait for the predecessors, and after it.
  struct Call {
    std::string early;
    std::string loads;
    std::string rest;
  };

  StageCode emit(const Stage& stage, const Tiling& tiling, int64_t registers) {
    // What follows a reduction need not wait for its own loads as well.
    EarlyInputs of_results{.registers = kMostEarlyRegisters / 4};
    for (const Value* input : stage.inputs) {
      if (!stage.reductions.empty() && input->type.elements() == stage.shape.results() &&
          !repeated_.contains(input))
        of_results.wanted.insert(input);
    }
    StageCode code = emit_stage(stage, privates_, multiprocessors_, tiling,
                                {{fixed_, {}, registers}, of_results});
    if (code.early[0].registers * code.threads > kEarlyRegistersPerBlock) {
      return emit(stage, tiling, kEarlyRegistersPerBlock / code.threads);
    }
    kernel_.synchronizes |= code.scope != Scope::kThread;
    kernel_.shared_bytes = std::max(kernel_.shared_bytes, code.shared_bytes);
    return code;
  }

  void write_side_by_side(const std::vector<Stage>& stages) {
    for (const Stage& stage : stages) {
      const StageCode code = emit(stage, tiling_, kMostEarlyRegisters);
      expect(kernel_.blocks == 0 || kernel_.threads == code.threads,
             "stages with different block sizes");
      const Call made = call(stage, code, strf("worker, block - {}", kernel_.blocks));
      kernel_.blocks += code.tiles;
      kernel_.threads = code.threads;
      const std::string test =
          &stage == &stages.back() ? "" : strf("if (block < {}) ", kernel_.blocks);
      body_ += strf("  {}{{\n    {}\n    RP_WAIT();\n    {}return {}\n  }}\n", test,
                    declare(code) + made.early, made.loads, made.rest);
    }
  }

  void write_repeating(const Stage& repeated, const Stage& user) {
    repeated_ = {repeated.outputs.begin(), repeated.outputs.end()};
    const StageCode second = emit(user, tiling_, kMostEarlyRegisters);
    kernel_.blocks = second.tiles;
    kernel_.threads = second.threads;
    const StageCode first =
        emit(repeated, repeated_tiling(repeated, second.threads), kMostEarlyRegisters / 4);
    kernel_.synchronizes = true;
    for (const Value* output : repeated.outputs) {
      offsets_[output] = kernel_.shared_bytes;
      kernel_.shared_bytes += static_cast<int>(round_up(output->type.bytes(), 16));
    }
    expect(first.tiles == 1, "a repeated stage has several tiles");
    const Call one = call(repeated, first, "worker, 0");
    body_ += "  " + declare(first);
    const Call two = call(user, second, "worker, block");
    const std::string guard =
        first.threads < second.threads ? strf("if (worker.thread < {}) ", first.threads) : "";
    body_ += strf(
        "{0}\n  {1}\n  {2}{{ {3} }}\n  RP_WAIT();\n  {6}{2}{{ {4} }}\n  rp_barrier(worker);\n  "
        "{5}\n",
        declare(second), two.early, guard, one.early, one.loads + one.rest, two.rest, two.loads);
  }

  std::string object(const StageCode& code) {
    return functions_.name_of(code) + (code.members.empty() ? "" : "_object");
  }

  std::string declare(const StageCode& code) {
    return code.members.empty() ? "" : strf("{} {}; ", functions_.name_of(code), object(code));
  }

  Call call(const Stage& stage, const StageCode& code, const std::string& leading) {
    std::vector<std::string> pointers;
    for (const ValueList* values : {&stage.inputs, &stage.outputs}) {
      for (const Value* value : *values) {
        const auto offset = offsets_.find(value);
        pointers.push_back(strf("({}*){}", storage_type(value->type.dtype),
                                offset != offsets_.end()
                                    ? strf("(worker.shared + {})", offset->second)
                                    : strf("RP_ARGUMENT({})", arguments_++)));
      }
    }
    const auto early_call = [&](size_t function) -> std::string {
      if (code.early[function].registers == 0) return "";
      std::string text = strf("{}.early{}({}", object(code), function, leading);
      for (const size_t input : code.early[function].inputs) text += ", " + pointers[input];
      return text + "); ";
    };
    return {early_call(0), early_call(1),
            strf("{}({}, {});", object(code), leading, join(pointers, ", "))};
  }

  const PrivateValues& privates_;
  int multiprocessors_;
  const Tiling& tiling_;
  const ValueSet& fixed_;
  Kernel kernel_{.blocks = 0};
  StageFunctions functions_{"RpWorker worker, i32 tile"};
  std::string body_;
  int arguments_ = 0;
  // The outputs of a repeated stage, and their places in shared memory.
  ValueSet repeated_;
  std::unordered_map<const Value*, int> offsets_;
};

}  // namespace

std::string kernel_prelude() {
  return
#include "prelude_text.inc"
      ;
}

Kernel generate_kernel(const std::vector<Stage>& stages, const PrivateValues& privates,
                       int multiprocessors, const Tiling& tiling, const ValueSet& fixed) {
  return KernelWriter(privates, multiprocessors, tiling, fixed).write(stages);
}

Kernel generate_copies(const std::vector<int64_t>& sizes) {
  Kernel kernel{.blocks = 0, .threads = kMapThreads};
  std::string body;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const int64_t first =
        std::exchange(kernel.blocks, kernel.blocks + ceil_div(sizes[i], 16 * kMapThreads));
    body += strf(
        "  if (block < {}) return rp_copy((u8*)RP_ARGUMENT({}), (u8*)RP_ARGUMENT({}), {}, (block - "
        "{}) * {} + worker.thread);\n",
        kernel.blocks, 2 * i, 2 * i + 1, sizes[i], first, kMapThreads);
  }
  kernel.name = "copies_" + content_digest(body);
  kernel.source = strf("RP_KERNEL({}, {}, {}) {{\n  RP_BEGIN();\n  RP_WAIT();\n{}}}\n", kernel.name,
                       kernel.threads, 2 * sizes.size(), body);
  return kernel;
}

ValueList kernel_arguments(const std::vector<Stage>& stages) {
  ValueList arguments;
  for (const Stage& stage : stages) {
    arguments.insert(arguments.end(), stage.inputs.begin(), stage.inputs.end());
    arguments.insert(arguments.end(), stage.outputs.begin(), stage.outputs.end());
  }
  if (stages[0].is_repeated) {
    for (const Value* shared : stages[0].outputs) std::erase(arguments, shared);
  }
  return arguments;
}

std::optional<KernelProblem> generate_variants(const Stage& stage, const PrivateValues& privates,
                                               int multiprocessors) {
  if (stage.reductions.empty() ||
      stage.elements < multiprocessors * kTunedElementsPerMultiprocessor)
    return std::nullopt;
  KernelProblem problem;
  for (const Tiling& tiling : kTilings) {
    Kernel kernel = generate_kernel({stage}, privates, multiprocessors, tiling);
    if (std::none_of(problem.variants.begin(), problem.variants.end(),
                     [&](const Kernel& known) { return known.name == kernel.name; })) {
      problem.variants.push_back(std::move(kernel));
      problem.variant_names.emplace_back(tiling.name);
    }
  }
  if (problem.variants.size() == 1) return std::nullopt;
  problem.name = strf("reduction of {}x{}x{} along the middle axis", stage.shape.outer,
                      stage.shape.reduced, stage.shape.inner);
  for (const Value* input : stage.inputs) problem.inputs.push_back(input->type);
  for (const Value* output : stage.outputs) problem.outputs.push_back(output->type);
  problem.plain = generate_kernel({stage}, privates, multiprocessors, kPlainTiling);
  return problem;
}

}  // namespace reprise
