#pragma once

#include "ir/flash_attention.h"
#include "machine/machine.h"

namespace reprise::passes {

// Whether a block can hold all columns, which is quickest for short sequences.
bool holds_all_columns(const FlashAttention& attention, const Values& operands,
                       const Machine& machine);

// Those that are worth timing, the likeliest first. They keep the order of the op's own.
std::vector<FlashAttention::Tiles> rank_flash_tiles(FlashAttention attention,
                                                    const Values& operands, const Machine& machine);

// Sets the op's `tiles`, but for their order. False if none fit.
bool choose_flash_tiles(FlashAttention& attention, const Values& operands, const Machine& machine);

}  // namespace reprise::passes
