#pragma once

#include "ir/module.h"
#include "machine/target.h"

namespace reprise::compiler {

// Has the target choose between the library and our own kernels, for a program that is nothing but
// one attention.
bool library_attends_sooner(Region alone, bool by_estimate, Target& target);

}  // namespace reprise::compiler
