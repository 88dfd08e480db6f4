#pragma once

#include <unordered_map>

#include "codegen/fusion.h"

// What the passes that join steps into one kernel share.
namespace reprise {

class OnlyUsers {
 public:
  explicit OnlyUsers(Steps& steps);

  // The step that reads all that this one writes. Null unless nothing else uses any of it.
  Step* of(const Step& step) const;

 private:
  // Null for a value with several users, or one that is overwritten or leaves the region.
  std::unordered_map<const Value*, Step*> users_;
};

void add_reads(Step& step, const Step& joined);
// The producer's stage comes first in its only user's kernel, and feeds it. The producer ends
// empty.
void move_into(Step& user, Step& producer);
void erase_empty_steps(Steps& steps);

// Those of a stage's inputs that one of its values is computed from.
ValueList inputs_behind(const Value* value, const Stage& stage);

}  // namespace reprise
