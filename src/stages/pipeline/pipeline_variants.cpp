#include "stages/pipeline/pipeline_variants.h"

#include <algorithm>

#include "base/text.h"
#include "stages/chains.h"
#include "stages/contract/tiles.h"
#include "stages/op_facts.h"
#include "stages/pipeline/pipeline_tiles.h"

namespace reprise::stages {
namespace {

using Ragged = PipelinedDot::Ragged;

// NVRTC takes half a second for each variant.
constexpr size_t kMostPipelines = 3;
constexpr double kHopelessPipeline = 1.3;

std::string describe(const PipelinedDot& dot) {
  const std::string sizes = strf("{}x{}x{} of {}{}", dot.m, dot.n, dot.k, dtype_name(dot.dtype),
                                 dot.is_quantised() ? strf(" and {}", dtype_name(dot.code)) : "");
  if (dot.ragged == Ragged::kNothing) return strf("pipelined dot {} of {}", dot.batch, sizes);
  return strf("ragged dot {} in {} groups of {}", sizes, dot.batch,
              dot.ragged == Ragged::kRows ? "rows" : "terms");
}

}  // namespace

std::vector<Tilings> rank_pipelines(const Stage& stage, const Machine& machine) {
  PipelineEpilogue epilogue{stage.contraction->result()->type.dtype, stage.cost};
  for (const Value* output : stage.outputs) epilogue.bytes += storage_bytes(output->type.dtype);
  for (const Value* input : stage.inputs) {
    if (stage.lockstep_inputs.contains(input)) epilogue.bytes += storage_bytes(input->type.dtype);
  }
  const auto ranked = rank_pipeline_tiles(PipelinedDot::of(*stage.contraction), epilogue, machine);
  std::vector<Tilings> tilings;
  for (const auto& [microseconds, tiles] : ranked) {
    if (tilings.size() == kMostPipelines ||
        microseconds > kHopelessPipeline * ranked.begin()->first)
      break;
    tilings.push_back({{.tiles = tiles}});
  }
  return tilings;
}

KernelProblem pipeline_variants(const Stage& stage, const PrivateValues& privates,
                                int multiprocessors, const std::vector<Tilings>& tilings,
                                const ValueSet& fixed) {
  const PipelinedDot dot = PipelinedDot::of(*stage.contraction);
  KernelProblem problem{.name = describe(dot)};
  for (const Tilings& one : tilings) {
    const Tiles& tiles = one[0].tiles;
    problem.variants.push_back(generate_kernel({stage}, privates, multiprocessors, one, fixed));
    problem.variant_names.push_back(
        strf("{}, {} resident, {} slots", name_of(tiles), tiles.resident, tiles.slots));
  }
  for (const Value* input : stage.inputs) problem.inputs.push_back(input->type);
  for (const Value* output : stage.outputs) problem.outputs.push_back(output->type);
  if (dot.ragged != Ragged::kNothing) {
    for (const Value* sizes : inputs_behind(stage.contraction->operands[2], stage)) {
      problem.typical_integers[std::ranges::find(stage.inputs, sizes) - stage.inputs.begin()] =
          ceil_div(dot.ragged_length(), dot.batch);
    }
  }
  // Without tensor cores, so large a product could take seconds.
  const Tiling plain{.max_width = 1, .depth = 0, .tiles = plain_pipeline_tiles()};
  problem.plain = generate_kernel({stage}, privates, multiprocessors, {plain}, {});
  return problem;
}

}  // namespace reprise::stages
