#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "compiler/compiler.h"
#include "formats/programs/stablehlo_text.h"
#include "support/calls.h"

namespace reprise {

// A large GPU whose libraries take everything.
class RoomyTarget : public Target {
 public:
  Machine machine() const override { return {.multiprocessors = 132}; }
  bool accepts(const LibraryProblem& problem) override { return !failed_.contains(problem); }
  std::vector<std::optional<LibraryChoice>> choose_algorithms(
      const std::vector<LibraryProblem>& problems) override {
    std::vector<std::optional<LibraryChoice>> choices;
    for (const LibraryProblem& problem : problems) {
      if (all_algorithms_fail) failed_.insert(problem);
      choices.push_back(all_algorithms_fail ? std::nullopt
                                            : std::optional(LibraryChoice{"only", scratch_bytes}));
    }
    return choices;
  }

  bool all_algorithms_fail = false;
  int64_t scratch_bytes = 0;

 private:
  std::set<LibraryProblem> failed_;
};

// Replaces each occurrence of a placeholder, to keep long types out of the programs.
inline std::string with(std::string text, const std::string& name, const std::string& value) {
  for (size_t at = text.find(name); at != std::string::npos;
       at = text.find(name, at + value.size())) {
    text.replace(at, name.size(), value);
  }
  return text;
}

inline Plan plan_of(const std::string& text, RoomyTarget target = {},
                    const compiler::CompileOptions& options = {}) {
  return compiler::compile(formats::parse_stablehlo(text, "test.mlir"), target, options);
}

template <typename Work>
std::vector<Work> all_of_kind(const Sequence& thunks) {
  std::vector<Work> found;
  for (const Thunk& thunk : thunks) {
    if (const auto* work = std::get_if<Work>(&thunk.work)) found.push_back(*work);
  }
  return found;
}

}  // namespace reprise
