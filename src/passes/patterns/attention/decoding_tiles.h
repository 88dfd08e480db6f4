#pragma once

#include "ir/flash_attention.h"
#include "machine/machine.h"

namespace reprise::passes {

// Sets the split, the warps and the slots. False if none fit, or if separate kernels are quicker.
bool choose_decoding_tiles(FlashAttention& attention, const Values& operands, int64_t kept_terms,
                           const Machine& machine);

}  // namespace reprise::passes
