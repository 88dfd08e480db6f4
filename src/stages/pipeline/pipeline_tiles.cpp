#include "stages/pipeline/pipeline_tiles.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "machine/cost_model.h"
#include "stages/pipeline/shared_tile.h"

namespace reprise::stages {
namespace {

using Ragged = PipelinedDot::Ragged;

constexpr int64_t kLeastSlots = 3;
constexpr int64_t kMostSlots = 6;

// One multiprocessor's rates, as measured on an H200. Those of products are for endless tiles.
constexpr double kGroupProductsPerCycle = 1860;
constexpr double kWarpProductsPerCycle = 1540;
constexpr double kCopiedBytesPerCycle = 50;
constexpr double kResultBytesPerCycle = 14;
constexpr double kUnpackedWeightsPerCycle = 24;
// In each step a block waits so long for its own products and loads, however small its tile is.
constexpr double kUnpackingWaitCycles = 1350;
// Warps round each element to TF32 as they read it.
constexpr double kTf32Slowdown = 1.55;
// So many warps keep a multiprocessor busy with maps.
constexpr double kBusyWarps = 12;

constexpr Tiles shape(bool by_groups, int64_t warps_m, int64_t warps_n, int64_t rows,
                      int64_t columns, int64_t resident) {
  return {.warps_m = warps_m,
          .warps_n = warps_n,
          .fragments_m = rows / warps_m / kFragmentRows,
          .fragments_n = columns / warps_n / kFragmentColumns,
          .by_groups = by_groups,
          .resident = resident};
}

// clang-format off
constexpr std::array kShapes = {
    //    groups warps  rows columns resident
    shape(true,  8, 1,  128, 256,    1),
    shape(true,  8, 1,  256, 128,    1),
    shape(true,  8, 1,  128, 128,    2),
    shape(true,  4, 1,  128, 128,    2),
    shape(true,  8, 1,  128, 128,    1),
    shape(true,  4, 1,   64, 128,    2),
    shape(true,  4, 1,   64,  64,    3),
    shape(false, 2, 4,  128, 256,    1),
    shape(false, 2, 2,  128, 128,    2),
    shape(false, 2, 4,  128, 128,    1),
    shape(false, 1, 4,   32, 128,    2),
    shape(false, 2, 2,   64,  64,    2),
    shape(false, 2, 2,   64,  64,    1)};
// clang-format on

// Small pieces spend more of their time on reading shared memory. TF32 has half the rate, but a
// step has half the terms.
double product_cycles(const Tiles& tiles, const PipelineSizes& sizes) {
  const auto products = as_real(sizes.rows * sizes.columns * line_length(DType::kBF16));
  const auto rows = as_real(tiles.fragments_m * kFragmentRows);
  const auto columns = as_real(tiles.fragments_n * kFragmentColumns);
  return tiles.by_groups ? products / kGroupProductsPerCycle * (1 + 64 / columns)
                         : products / kWarpProductsPerCycle * (1 + 32 / rows + 32 / columns);
}

// With groups of about equal sizes.
double estimate(const PipelinedDot& dot, const PipelineEpilogue& epilogue, const Tiles& tiles,
                const Machine& machine) {
  const CostModel costs(machine);
  const PipelineSizes sizes(dot, epilogue.result, tiles);
  const int64_t groups = std::min(dot.batch, dot.ragged_length());
  const int64_t row_tiles = dot.ragged == Ragged::kRows
                                ? std::max(dot.m / sizes.rows + groups / 2, groups)
                                : sizes.row_tiles;
  const int64_t steps =
      dot.ragged == Ragged::kTerms ? sizes.most_steps / groups + 1 : sizes.most_steps;
  const int64_t turns = ceil_div(row_tiles * sizes.column_tiles, machine.multiprocessors);
  const int64_t rows = std::min(sizes.rows, ceil_div(dot.m * dot.result_batch(), row_tiles));
  const int64_t resident = std::min(tiles.resident, turns);

  const auto copied = as_real(sizes.slot_bytes - (sizes.rows - rows) * kSharedLineBytes);
  double step =
      std::max(product_cycles(tiles, sizes) * (dot.dtype == DType::kF32 ? kTf32Slowdown : 1),
               copied / kCopiedBytesPerCycle);
  if (dot.is_quantised()) {
    step = std::max(step, tiles.by_groups ? kUnpackingWaitCycles / as_real(resident) : 0) +
           as_real(sizes.columns * line_length(dot.dtype)) / kUnpackedWeightsPerCycle;
  }
  const auto results = as_real(rows * sizes.columns);
  const double rest = costs.cycles(results * epilogue.bytes / kResultBytesPerCycle) +
                      costs.issue(results * as_real(epilogue.cost)) * kBusyWarps /
                          as_real(resident * sizes.threads / kWarpThreads);
  // One block's products hide much of what another does with its results. Without that other, a
  // block that counts on it leaves the tensor cores idle between its steps.
  const double idle = resident < tiles.resident ? 1.3 : 1;
  const double turn = costs.cycles(as_real(steps) * step) * idle + rest / as_real(resident);
  // Groups of few rows are bound by reading their weights.
  const int64_t bits = dot.is_quantised() ? dot.bits : 8 * storage_bytes(dot.dtype);
  const int64_t matrices = dot.ragged == Ragged::kRows ? groups : dot.batch;
  return std::hypot(
      as_real(turns) * turn,
      costs.through_memory(as_real(dot.rhs_elements() / dot.batch * matrices * bits / 8)));
}

}  // namespace

PipelineSizes::PipelineSizes(const PipelinedDot& dot, DType result, const Tiles& tiles)
    : threads(tiles.warps_m * tiles.warps_n * kWarpThreads),
      rows(tiles.warps_m * tiles.fragments_m * kFragmentRows),
      columns(tiles.warps_n * tiles.fragments_n * kFragmentColumns),
      // Each group may end with a tile of one row.
      row_tiles(dot.ragged == Ragged::kRows ? std::min(dot.m, dot.m / rows + dot.batch + 1)
                                            : dot.batch * ceil_div(dot.m, rows)),
      column_tiles(ceil_div(dot.n, columns)),
      most_steps(ceil_div(dot.k, line_length(dot.dtype))),
      slot_bytes((rows + (dot.is_quantised() ? columns * dot.bits / 16 : columns)) *
                 kSharedLineBytes),
      // A block that is alone keeps the tensor cores busy across its barrier.
      ahead(tiles.slots - (tiles.by_groups && tiles.resident == 1 ? 2 : 1)),
      unpacked_tiles(dot.is_quantised() ? tiles.slots - ahead + 1 : 0),
      starts_offset(tiles.slots * slot_bytes + unpacked_tiles * columns * kSharedLineBytes),
      passes(next_power_of_two(
          ceil_div(rows * columns * storage_bytes(result), starts_offset - ahead * slot_bytes))),
      shared_bytes(starts_offset + (dot.ragged == Ragged::kNothing ? 0 : 8 * (dot.batch + 2))) {}

std::multimap<double, Tiles> rank_pipeline_tiles(const PipelinedDot& dot,
                                                 const PipelineEpilogue& epilogue,
                                                 const Machine& machine) {
  // Warp groups would cut TF32's bits off, where all other products round them.
  const bool has_groups = machine.warp_groups && dot.dtype != DType::kF32;
  std::multimap<double, Tiles> ranked;
  for (Tiles tiles : kShapes) {
    const auto sizes = [&] { return PipelineSizes(dot, epilogue.result, tiles); };
    const int64_t room =
        (machine.shared_bytes + kReservedSharedBytes) / tiles.resident - kReservedSharedBytes;
    tiles.slots = kMostSlots;
    while (tiles.slots > kLeastSlots && sizes().shared_bytes > room) --tiles.slots;
    // A transposed lhs lies in whole panels.
    if (tiles.by_groups == has_groups && sizes().shared_bytes <= room &&
        (!dot.lhs_transposed || sizes().rows >= line_length(dot.dtype))) {
      ranked.emplace(estimate(dot, epilogue, tiles, machine), tiles);
    }
  }
  return ranked;
}

Tiles plain_pipeline_tiles() {
  Tiles tiles = kShapes.back();
  tiles.slots = 2;
  return tiles;
}

}  // namespace reprise::stages
