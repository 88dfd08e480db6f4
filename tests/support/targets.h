#pragma once

#include <optional>
#include <vector>

#include "compiler/compiler.h"
#include "device/device.h"
#include "support/calls.h"

namespace reprise {

// As large as an H100, but without libraries. Its plans run on any device.
class LargeTarget : public Target {
 public:
  Machine machine() const override { return {.multiprocessors = 132}; }
  bool accepts(const LibraryProblem&) override { return false; }
  std::vector<std::optional<LibraryChoice>> choose_algorithms(
      const std::vector<LibraryProblem>& problems) override {
    return std::vector<std::optional<LibraryChoice>>(problems.size());
  }
};

// Compiles as with tuning off or, under REPRISE_TEST_TUNE=1, on.
Plan compile_for(Device& device, const Module& module,
                 const compiler::CompileOptions& options = {});

// How many thunks do such work, those in loops and branches included.
template <typename Work>
int count_thunks(const Sequence& sequence) {
  int count = 0;
  for (const Thunk& thunk : sequence) {
    count += std::holds_alternative<Work>(thunk.work) ? 1 : 0;
    if (const auto* loop = std::get_if<WhileThunk>(&thunk.work)) {
      count += count_thunks<Work>(loop->body);
    } else if (const auto* choice = std::get_if<CaseThunk>(&thunk.work)) {
      for (const Sequence& branch : choice->branches) count += count_thunks<Work>(branch);
    }
  }
  return count;
}

}  // namespace reprise
