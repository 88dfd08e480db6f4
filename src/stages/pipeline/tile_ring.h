#pragma once

#include <functional>

#include "stages/stage_writer.h"

namespace reprise::stages {

// A block's loop over steps whose tiles arrive through a ring of slots, at the start of shared
// memory. All threads both copy and compute, with one barrier for each step.
struct TileRing {
  // Gets a step, and the offset of its slot.
  using Visit = std::function<void(const Index& step, const Index& slot)>;

  StageWriter& writer;
  int64_t slots;
  int64_t slot_bytes;
  // The steps that are copied before their turn. With one slot more than those, a step must have
  // been used when the next one begins; with two more, only when the one after that does.
  int64_t ahead;
  // Whether warp groups read the tiles, by instructions that return before they are done.
  bool by_groups;
  int64_t most_steps;
  // If not empty, it holds in the second of two warp groups, which then runs half a step behind.
  // So one has the tensor cores while the other does its `meanwhile`. That needs three slots.
  Expr is_late = {};

  // Starts the first copies. They take the first `ahead` slots, so the others may still be in use.
  void start(const Expr& steps, const Visit& fill) const;
  // `meanwhile` runs while warp groups are busy with what `multiply` has started.
  void take(const Expr& steps, const Visit& fill, const Visit& multiply,
            const Visit& meanwhile) const;
};

}  // namespace reprise::stages
