#pragma once

#include "ir/builder.h"
#include "ir/flash_attention.h"
#include "ir/queries.h"

namespace reprise::passes {

// Turns the operands of a `flash_attention` op into those that flash decoding reads: a cache as it
// is stored, once for all the heads that share it. False if it cannot read them so.
bool prepare_decoding(Builder& builder, const UseCounts& uses, const Region& terms,
                      FlashAttention& attention, Values& operands);

}  // namespace reprise::passes
