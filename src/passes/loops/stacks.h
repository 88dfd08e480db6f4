#pragma once

#include "ir/queries.h"

// A scan keeps a value of each turn as a layer of a stack.
namespace reprise::passes {

// Whether the dynamic slice or update has the whole of the turn's layer of its stack.
bool is_at_own_layer(const Op& op, const Op& loop);

// The update by which each turn fills its layer of the carry, if nothing else in the loop uses
// that.
Op* stacking_of(const Op& loop, size_t carry, const UseCounts& uses);

// Whether the turns fill all layers of the carry, forwards or backwards, and read none.
bool overwrites_whole(const Op& loop, size_t carry, const UseCounts& uses);

}  // namespace reprise::passes
