#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "machine/cost_model.h"
#include "plan/library_problem.h"
#include "plan/plan.h"

namespace reprise::inline machine {

struct LibraryChoice {
  std::string algorithm;
  int64_t scratch_bytes = 0;
};

// Generated kernels that compute the same thing, up to the order of sums. Their arguments are the
// inputs and then the outputs. Any data is safe to run them on.
struct KernelProblem {
  std::string name;
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
  // Inputs whose values decide how much work there is, and about what these are.
  std::map<size_t, int64_t> typical_integers;
  // The heuristic's choice comes first.
  std::vector<Kernel> variants;
  std::vector<std::string> variant_names;
  // Without vectors or unrolling: no candidate, but what the candidates are checked against.
  Kernel plain;
  // What a library would be asked instead, and the time of the kernels that this would add or
  // spare.
  std::optional<LibraryProblem> rival;
  double rival_extra_us = 0;
};

class Target;

// Ways to compile one small program, of which a larger one is to take the quickest. It is safe to
// run on any data.
struct PlanProblem {
  std::string name;
  // Tells it from other problems.
  std::string text;
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
  // The heuristic's choice comes first.
  std::vector<std::string> ways;
  // Several threads may call it at once.
  std::function<Plan(const std::string& way, Target& target)> compile;
  // Or else a last bit may change all that follows, so their results are not compared.
  bool ways_agree = true;
};

// In place of a variant's number.
inline constexpr int kRivalIsFaster = -1;

// What the compiler asks of a device, or of a tuner that stands in front of one.
class Target {
 public:
  virtual ~Target() = default;

  virtual Machine machine() const = 0;
  int multiprocessors() const { return machine().multiprocessors; }
  CostModel costs() const { return CostModel(machine()); }

  // Whether a library offers anything for the problem. This runs nothing, and asking again is
  // cheap. It is false for a problem that choose_algorithms() has found nothing for.
  virtual bool accepts(const LibraryProblem& problem) = 0;
  // For each of these distinct, accepted problems; nothing where every algorithm fails.
  virtual std::vector<std::optional<LibraryChoice>> choose_algorithms(
      const std::vector<LibraryProblem>& problems) = 0;

  // For a RoutineOffer. It makes the routine ready for plans, and asking again is cheap. Any thread
  // may call.
  virtual std::optional<int64_t> scratch_for(const Routine& /*routine*/) { return std::nullopt; }

  // Whether the next two may pick anything but the first.
  virtual bool compares_variants() const { return false; }
  // The plan has the first variants among its kernels.
  virtual std::vector<int> choose_variants(const Plan& /*plan*/,
                                           const std::vector<KernelProblem>& problems) {
    return std::vector<int>(problems.size());
  }
  virtual std::string choose_way(const PlanProblem& problem) { return problem.ways[0]; }
};

}  // namespace reprise::inline machine
