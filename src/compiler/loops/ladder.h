#pragma once

#include <functional>
#include <memory>
#include <string>

#include "compiler/compiler.h"
#include "compiler/loops/candidate.h"

namespace reprise::compiler {

// How the note of a loop that is no kernel starts. The reason follows, in a user's words.
inline constexpr std::string_view kLoopOfTheGraph = "a loop of the graph: ";

// What the choice of a rung depends on, beside the loop.
struct LoopSetting {
  const Target& target;
  // The pipeline's passes from tensor ops to those that stages are made of.
  std::function<void(Region&, Target&)> lower;
  LoopRung forced = LoopRung::kAuto;
  // Whether a block does its products on tensor cores wherever it can.
  bool forces_tensor_cores = false;
};

struct RungChoice {
  // Null if the loop stays a loop of the graph.
  std::unique_ptr<Candidate> candidate;
  double microseconds = 0;
  // Which rung, and why, for people.
  std::string note;
  // The op that keeps it from being a kernel, if one does.
  const Op* culprit = nullptr;
};

// Tries the ways to divide a loop among threads, blocks and teams, and takes the quickest by
// estimate. `wanted` says which of its results are used.
RungChoice choose_rung(const Op& loop, const std::vector<bool>& wanted, const LoopSetting& setting);

}  // namespace reprise::compiler
