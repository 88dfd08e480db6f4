#pragma once

#include "ir/flash_attention.h"
#include "machine/target.h"
#include "stages/stage.h"

namespace reprise::stages {

// With the tiles that a variant asks for, if it is one.
FlashAttention with_tiling(FlashAttention attention, const Tiling& tiling);

// A stage of flash attention with each of these tiles, the op's own first.
KernelProblem flash_variants(const Stage& stage, const PrivateValues& privates, int multiprocessors,
                             const std::vector<FlashAttention::Tiles>& ranked,
                             const ValueSet& fixed);

}  // namespace reprise::stages
