#pragma once

#include "ir/module.h"
#include "machine/target.h"

namespace reprise::compiler {

// Writes out the short axes of a program that is mostly about those, if by estimate its kernels are
// then quicker. See passes/layout/short_axes.h.
void unroll_short_axes(Region& body, const Target& target);

}  // namespace reprise::compiler
