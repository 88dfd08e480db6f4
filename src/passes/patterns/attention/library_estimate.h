#pragma once

#include "machine/machine.h"
#include "passes/patterns/attention/plain_attention.h"

namespace reprise::passes {

// Whose kernels would be quicker.
enum class Favourite : uint8_t { kSurelyOurs, kOurs, kLibrary };

Favourite favourite_for(const Scores& scores, const PlainAttention& plain, const Machine& machine);

// The same attention as a program of its own, so that it can be timed. It has the views on either
// side too, since those decide what either way must copy.
Region attention_alone(const Scores& scores, const Users& users, const UseCounts& uses);

}  // namespace reprise::passes
