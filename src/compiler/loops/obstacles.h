#pragma once

#include <optional>
#include <string>

#include "ir/module.h"
#include "machine/target.h"

namespace reprise::compiler {

// Why no kernel can hold a loop.
struct Obstacle {
  // In a user's words.
  std::string reason;
  const Op* culprit = nullptr;
};

// Nothing if a kernel might.
std::optional<Obstacle> find_obstacle(const Op& loop, const Target& target);

// Everything else is a stage, or a part of one.
bool needs_a_thunk(const Op& op);

int64_t count_ops(const Op& loop);

}  // namespace reprise::compiler
