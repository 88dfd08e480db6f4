#pragma once

#include <optional>
#include <set>
#include <vector>

#include "ir/sweeps.h"

namespace reprise {

// What one sweep over the columns computes.
struct SweepRound {
  std::vector<size_t> results;
  // Those of the region's that it takes.
  std::set<size_t> arguments;
  // An argument that spares a product where it is false, and the arguments that then remain.
  std::optional<size_t> mask;
  std::set<size_t> arguments_if_masked;
};

// Each result comes after the reductions that it uses.
std::vector<SweepRound> rounds_of(const Sweeps& sweeps, const Region& region);

}  // namespace reprise
