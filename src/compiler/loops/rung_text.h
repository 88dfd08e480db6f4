#pragma once

#include <string>

#include "kernel/program.h"

namespace reprise::compiler {

// A loop kernel among the tuner's candidates, and in a note.
std::string name_of(const kernel::Geometry& geometry);
std::string describe(const kernel::KernelProgram& program);

}  // namespace reprise::compiler
