#pragma once

#include "machine/gpu_models.h"
#include "machine/target.h"

namespace reprise::inline machine {

// Stands for a GPU that is not here, so nothing is timed: each kernel is the heuristic's choice.
// The libraries are taken to do all that they are known not to refuse, and to need no scratch.
class ModelledTarget : public Target {
 public:
  explicit ModelledTarget(const GpuModel& model) : model_(model) {}

  Machine machine() const override { return model_.machine(); }
  bool accepts(const LibraryProblem& problem) override;
  std::vector<std::optional<LibraryChoice>> choose_algorithms(
      const std::vector<LibraryProblem>& problems) override;
  std::optional<int64_t> scratch_for(const Routine& routine) override;

 private:
  GpuModel model_;
};

}  // namespace reprise::inline machine
