#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "compiler/compiler.h"
#include "compiler/loops/candidate.h"

namespace reprise::compiler {

// How the note of a loop that is no kernel starts. The reason follows, in a user's words.
inline constexpr std::string_view kLoopOfTheGraph = "a loop of the graph: ";

// What the choice of a rung depends on, beside the loop.
struct LoopSetting {
  Target& target;
  // The pipeline's passes from tensor ops to those that stages are made of.
  std::function<void(Region&, Target&)> lower;
  LoopRung forced = LoopRung::kAuto;
  // Whether a block does its products on tensor cores wherever it can.
  bool forces_tensor_cores = false;
  bool is_deterministic = false;
};

// One way to run a loop.
struct Rung {
  // Null if it is a loop of the graph.
  std::shared_ptr<const Candidate> candidate;
  double microseconds = 0;
  // For the tuner's reports and its deny list.
  std::string name;
  // Which rung, and why, for people.
  std::string note;
};

struct RungChoice {
  // The quickest by estimate, and then those that the estimates do not rule out.
  std::vector<Rung> rungs;
  // The op that keeps it from being a kernel, if one does.
  const Op* culprit = nullptr;
};

// Tries the ways to divide a loop among threads, blocks and teams. `wanted` says which of its
// results are used.
RungChoice choose_rung(const Op& loop, const std::vector<bool>& wanted, const LoopSetting& setting);

}  // namespace reprise::compiler
