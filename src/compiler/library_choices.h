#pragma once

#include <map>

#include "ir/module.h"
#include "machine/target.h"

namespace reprise::compiler {

using LibraryChoices = std::map<LibraryProblem, LibraryChoice>;

// Adds a choice for each library call of the body that has none. False if some have no algorithm
// that works: the body must then be lowered again.
bool choose_algorithms(const Region& body, Target& target, LibraryChoices& choices);

}  // namespace reprise::compiler
