#pragma once

#include <optional>
#include <unordered_map>

#include "passes/loops/split_axes.h"

namespace reprise::passes {

enum class Coupling : uint8_t {
  // The parts never meet, and each may take its own number of turns.
  kLanes,
  // The parts run at the same time, and exchange what they need of each other's rows.
  kTeam,
};

// Who computes what when a loop function is divided into parts.
struct Division {
  Level level;
  Coupling coupling = Coupling::kLanes;
  // What each part has of a value that it has not whole. Views are absent: each use takes the view
  // of what it needs.
  std::unordered_map<const Value*, Window> rows;
  // Values of which a part needs rows that it has not: a few of its neighbours', or else any.
  std::unordered_map<const Value*, Need> exchanged;
  // Reductions of which each part does its own rows of the input.
  std::unordered_map<const Op*, Window> partial;
  // Updates of stacks and outputs of which each part writes its own rows.
  std::unordered_map<const Op*, Window> written;

  Need rows_of(const Value* value) const;
  // For a division into single lanes: each part takes so many. That need not divide their number.
  void widen(int64_t span);
};

// Whether each use of the op's result computes it again.
bool is_taken_as_needed(const Op& op);

// `matches` gives the axes of carries and of the results of cases. Nothing if the parts would need
// more of each other than the coupling allows.
std::optional<Division> divide(const LoopFunction& function, const SplitAxes& matches,
                               const Level& level, Coupling coupling);

// The program of one part.
LoopFunction program_of_part(const LoopFunction& function, const Division& division);

}  // namespace reprise::passes
