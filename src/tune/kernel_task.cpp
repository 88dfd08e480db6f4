#include <algorithm>
#include <set>

#include "base/disk_cache.h"
#include "base/error.h"
#include "base/text.h"
#include "tune/task.h"

namespace reprise::tune {
namespace {

// A reordered sum may flip a rounding to the narrowest type, whatever the output's own is.
double relative_tolerance(const KernelProblem& problem) {
  double tolerance = 0x1p-36;
  for (const auto* types : {&problem.inputs, &problem.outputs}) {
    for (const TensorType& type : *types) {
      if (type.dtype == DType::kBF16) tolerance = std::max(tolerance, 0x1p-6);
      if (type.dtype == DType::kF16) tolerance = std::max(tolerance, 0x1p-9);
      if (type.dtype == DType::kF32) tolerance = std::max(tolerance, 0x1p-12);
    }
  }
  return tolerance;
}

class KernelTask final : public Task {
 public:
  KernelTask(Device& device, const std::string& prelude, const KernelProblem& problem)
      : device_(device), prelude_(prelude), problem_(problem) {
    const std::set names(problem.variant_names.begin(), problem.variant_names.end());
    expect(names.size() == problem.variants.size(), "a variant has no name of its own");
  }

  std::string name() const override { return problem_.name; }

  Identity identity() const override {
    std::string code;
    for (size_t i = 0; i < problem_.variants.size(); ++i) {
      const Kernel& kernel = problem_.variants[i];
      code += strf("{} {} {} {}\n{}", problem_.variant_names[i], kernel.blocks, kernel.threads,
                   kernel.shared_bytes, kernel.source);
    }
    for (const auto* types : {&problem_.inputs, &problem_.outputs}) {
      for (const TensorType& type : *types) code += type.str();
    }
    return {"kernel " + cache_key({prelude_, code}), device_.description(),
            device_.compiler_identity()};
  }

  std::vector<Algorithm> candidates() const override {
    std::vector<Algorithm> list;
    list.reserve(problem_.variants.size());
    for (const std::string& name : problem_.variant_names) list.push_back({name});
    return list;
  }

  int64_t prepare(const std::string& candidate) const override {
    if (std::ranges::count(problem_.variant_names, candidate) == 0) {
      throw RunError("there is no variant " + candidate);
    }
    return 0;
  }

  Plan plan(const std::string& candidate, int64_t /*scratch_bytes*/) const override {
    const auto& names = problem_.variant_names;
    return plan_of(problem_.variants.at(std::ranges::find(names, candidate) - names.begin()));
  }

  // Positive floats, so that most logarithms and roots are finite, and small integers.
  Fixture fixture() const override {
    Fixture fixture{.outputs = problem_.outputs, .spares = problem_.outputs};
    for (const TensorType& type : problem_.inputs) {
      const Word number = std::ssize(fixture.inputs);
      fixture.inputs.push_back({strf("input {}", number),
                                type,
                                {.seed = number, .mask = type.dtype == DType::kBool ? 1 : 7}});
    }
    for (const auto& [input, typical] : problem_.typical_integers) {
      Recipe& recipe = fixture.inputs[input].recipe;
      recipe.mask = typical > 1 ? next_power_of_two(typical / 4 + 2) - 1 : 0;
      recipe.lowest = typical - recipe.mask / 2;
    }
    return fixture;
  }

  std::unique_ptr<Checker> checker(GuardedBuffers& buffers) const override {
    buffers.reset(0);
    const auto plain = device_.load(std::make_shared<const Plan>(plan_of(problem_.plain)));
    plain->launch(buffers.bindings());
    device_.synchronize();
    return same_outputs_checker(buffers, relative_tolerance(problem_), 0.5);
  }

 private:
  Plan plan_of(const Kernel& kernel) const {
    KernelThunk call;
    for (int i = 0; i < std::ssize(problem_.inputs); ++i) {
      call.arguments.push_back({Space::kArgument, i, 0, problem_.inputs[i].bytes()});
    }
    for (int i = 0; i < std::ssize(problem_.outputs); ++i) {
      call.arguments.push_back({Space::kResult, i, 0, problem_.outputs[i].bytes()});
    }
    return {.arguments = problem_.inputs,
            .results = problem_.outputs,
            .prelude = prelude_,
            .kernels = {kernel},
            .thunks = {{call, problem_.name}}};
  }

  Device& device_;
  const std::string& prelude_;
  const KernelProblem& problem_;
};

}  // namespace

std::unique_ptr<Task> kernel_task(Device& device, const std::string& prelude,
                                  const KernelProblem& problem) {
  return std::make_unique<KernelTask>(device, prelude, problem);
}

}  // namespace reprise::tune
