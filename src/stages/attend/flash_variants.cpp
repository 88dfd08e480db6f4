#include "stages/attend/flash_variants.h"

#include <algorithm>

#include "base/text.h"
#include "ir/flash_tiles.h"
#include "stages/chains.h"
#include "stages/contract/tiles.h"
#include "stages/op_facts.h"

namespace reprise::stages {
namespace {

Tiling as_tiling(const FlashAttention::Tiles& tiles) {
  return {.tiles = {.warps_m = tiles.groups * kGroupRows / kFragmentRows,
                    .fragments_n = tiles.columns / kFragmentColumns,
                    .split = tiles.parts,
                    .slots = tiles.slots,
                    .resident = tiles.resident}};
}

}  // namespace

FlashAttention with_tiling(FlashAttention attention, const Tiling& tiling) {
  const Tiles& wanted = tiling.tiles;
  if (wanted.slots == 0) return attention;
  FlashAttention::Tiles& tiles = attention.tiles;
  tiles.groups = wanted.warps_m * kFragmentRows / kGroupRows;
  tiles.columns = wanted.fragments_n * kFragmentColumns;
  tiles.parts = wanted.split;
  tiles.slots = wanted.slots;
  tiles.resident = wanted.resident;
  return attention;
}

KernelProblem flash_variants(const Stage& stage, const PrivateValues& privates, int multiprocessors,
                             const std::vector<FlashAttention::Tiles>& ranked,
                             const ValueSet& fixed) {
  const Op& op = *stage.ops[0];
  const FlashAttention attention = flash_attention_of(op);
  KernelProblem problem{.name =
                            strf("flash attention {} of {}x{} to {}", attention.batch,
                                 attention.rows, attention.columns, op.results.back()->type.str())};
  for (const FlashAttention::Tiles& tiles : ranked) {
    problem.variants.push_back(
        generate_kernel({stage}, privates, multiprocessors, {as_tiling(tiles)}, fixed));
    problem.variant_names.push_back(strf("{}x{} in {} parts, {} resident, {} slots",
                                         tiles.groups * kGroupRows, tiles.columns, tiles.parts,
                                         tiles.resident, tiles.slots));
  }
  for (const Value* input : stage.inputs) problem.inputs.push_back(input->type);
  for (const Value* output : stage.outputs) problem.outputs.push_back(output->type);
  if (attention.visits) {
    // Most of the tiles that a mask leaves are whole.
    for (const Value* states : inputs_behind(op.operands[attention.visits->operand], stage)) {
      problem.typical_integers[std::ranges::find(stage.inputs, states) - stage.inputs.begin()] =
          FlashAttention::Visits::kSeen;
    }
  }
  // Without tensor cores, it could take seconds.
  problem.plain = problem.variants[0];
  return problem;
}

}  // namespace reprise::stages
