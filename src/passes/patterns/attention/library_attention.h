#pragma once

#include "machine/target.h"
#include "passes/patterns/attention/plain_attention.h"

namespace reprise::passes {

// Adds the library's calls to the end of a region, and notes what replaces each product of the
// scores. Adds nothing if the products are not those of one attention, or if the
// target declines. `positions` has the order of the region's ops.
void add_library_attention(Builder& builder, const Scores& scores, const PlainAttention& attention,
                           const Users& users,
                           const std::unordered_map<const Op*, size_t>& positions, Target& target,
                           ValueMap& replacements);

}  // namespace reprise::passes
