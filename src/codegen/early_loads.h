#pragma once

#include <set>
#include <string>
#include <vector>

#include "codegen/statement.h"

namespace reprise {

// A function that makes some of a stage's loads ahead of it, into members of the stage.
struct EarlyLoads {
  std::string members;
  std::string body;
  int64_t registers = 0;
  // The elements that it loads for the stage from each pointer. One that only gives addresses has
  // 0.
  std::map<std::string, int64_t> elements;
};

// Takes the loads from the `wanted` pointers whose addresses need nothing but those and the `known`
// ones, as far as `registers` reach. Loads within a loop stay.
EarlyLoads lift_loads(std::vector<Statement>& statements, const std::set<std::string>& wanted,
                      const std::set<std::string>& known, int64_t registers);

}  // namespace reprise
