#pragma once

#include <optional>

#include "passes/loops/division.h"

// `roll` arrives as a concatenation of two slices, which needs all rows. As an op of its own it
// needs only nearby ones, as a stencil does, if the first and the last part are neighbours:
//
//   roll   result[i] = operand[(i + shift) mod length], along `axis`
namespace reprise::passes {

// False if there is none.
bool find_rolls(LoopFunction& function);

// As program_of_part(), with no `roll` left. Nothing if the rows past the ends would have to be
// both those of the other end and something else, such as a padding.
std::optional<LoopFunction> periodic_part(const LoopFunction& function, const Division& division);

}  // namespace reprise::passes
