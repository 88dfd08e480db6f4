#include "stages/contract/tiles.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace reprise::stages {
namespace {

constexpr int64_t kMostFragments = 16;
constexpr int64_t kMostRingRegisters = 96;
constexpr int64_t kMostWarps = 8;

TileTerms terms_of(const Contraction& contraction, const Tiles& tiles, const TileSizes& sizes,
                   const TileSetting& setting) {
  const auto real = [](int64_t number) { return static_cast<double>(number); };
  const int multiprocessors = setting.machine.multiprocessors;
  const int64_t warps = sizes.threads / kWarpThreads;
  const int64_t blocks = product(sizes.grid);
  // A cluster lies within one group of about 16 multiprocessors, so large ones leave some idle.
  const int64_t usable = multiprocessors - (tiles.split > 2 ? multiprocessors / 11 : 0);
  const double waves = real(ceil_div(blocks, usable));
  const double row_kib = real(4 * kRunBytes * sizes.block_chunks) / 1024;
  const double lhs_kib = real(sizes.rows) * row_kib;
  const double rhs_kib = real(sizes.columns) * row_kib / (tiles.keeps_bytes ? 2 : 1);
  const int64_t rhs_bytes = tiles.keeps_bytes ? 1 : storage_bytes(contraction.dtype);
  const bool cuts_sectors = sizes.columns * rhs_bytes % kSectorBytes != 0;

  TileTerms terms{.launches = 1,
                  .traffic_kib = (lhs_kib + rhs_kib) * real(blocks) / multiprocessors,
                  .blocks = waves,
                  .warps = waves * real(warps)};
  (cuts_sectors ? terms.cut_staged_kib : terms.staged_kib) = waves * rhs_kib;
  if (tiles.by_groups) {
    terms.group_blocks = waves;
    terms.group_lhs_kib = waves * lhs_kib;
  } else {
    terms.warp_lhs_kib = waves * lhs_kib * real(tiles.warps_n);
    terms.lhs_fragments = waves * real(sizes.steps * tiles.fragments_m);
    terms.scheduler_products = terms.lhs_fragments * real(tiles.fragments_n * ceil_div(warps, 4));
    terms.rhs_fragments = waves * real(warps * sizes.steps * tiles.fragments_n);
  }
  const double owned = waves * real(sizes.owned_rows * sizes.columns);
  (tiles.split == 1 ? terms.block_sums : terms.cluster_sums) = real(sizes.sources) * owned;
  if (tiles.split > 1) (tiles.split > 4 ? terms.large_clusters : terms.small_clusters) = waves;
  terms.epilogue_instructions = owned * real(setting.epilogue_cost + 4);
  terms.epilogue_instructions_per_warp = terms.epilogue_instructions / real(warps);
  return terms;
}

// Without warps, fragments or blocks that would have nothing to do.
bool is_lean(const Contraction& contraction, const Tiles& tiles, const TileSizes& sizes) {
  const int64_t chunks = ceil_div(contraction.k, chunk_length(contraction.dtype));
  return (sizes.rows == kFragmentRows || sizes.rows / 2 < contraction.m) &&
         (tiles.by_groups || sizes.columns - kFragmentColumns * tiles.warps_n < contraction.n) &&
         ((tiles.warps_n == 1 && !tiles.by_groups) || sizes.columns / 2 < contraction.n) &&
         sizes.steps * sizes.sources < 2 * chunks &&
         sizes.block_chunks * (tiles.split - 1) < chunks;
}

std::vector<RankedTiles> rank(const Contraction& contraction, const TileSetting& setting,
                              bool wide) {
  const int64_t most_split =
      wide ? 1 : std::min<int64_t>(setting.machine.cluster_blocks, kMostSplit);
  const CostModel costs(setting.machine);
  std::vector<RankedTiles> ranked;
  const auto consider = [&](const Tiles& tiles) {
    const TileSizes sizes(contraction, tiles);
    if (sizes.shared_bytes > setting.machine.shared_bytes) return;
    // Two neighbouring bytes take the place of one wide element, along either axis.
    if (tiles.keeps_bytes && (tiles.fragments_n % 2 != 0 || sizes.block_chunks % 2 != 0)) return;
    if (wide ? sizes.grid[2] > 1 : !is_lean(contraction, tiles, sizes)) return;
    // A block whose share of the sum ends within a window would stage rhs element by element.
    if (setting.rhs_has_taps_last && tiles.split > 1 &&
        sizes.block_chunks % contraction.taps() != 0)
      return;
    const TileTerms terms = terms_of(contraction, tiles, sizes, setting);
    ranked.push_back({tiles, terms, costs.contraction(terms)});
  };
  Tiles t{.keeps_bytes = setting.rhs_has_bytes && !wide};
  for (t.warps_m = 1; t.warps_m <= kMostWarps; t.warps_m *= 2) {
    for (t.warps_n = 1; t.warps_m * t.warps_n <= kMostWarps; t.warps_n *= 2) {
      for (t.warps_k = 1; t.warps_m * t.warps_n * t.warps_k <= kMostWarps; t.warps_k *= 2) {
        for (t.fragments_m = 1; t.fragments_m <= 2; ++t.fragments_m) {
          for (t.fragments_n = 1; t.fragments_m * t.fragments_n <= kMostFragments;
               ++t.fragments_n) {
            for (t.split = 1; t.split <= most_split; t.split *= 2) consider(t);
          }
        }
      }
    }
  }
  if (setting.machine.warp_groups && !wide && contraction.dtype != DType::kF32 &&
      !setting.rhs_has_bytes) {
    for (const auto& [warps_m, warps_k] : {std::pair(4, 1), std::pair(4, 2), std::pair(8, 1)}) {
      for (t = {warps_m, 1, warps_k, 1, 4, 1, true}; t.fragments_n <= 8; t.fragments_n *= 2) {
        for (t.split = 1; t.split <= most_split; t.split *= 2) consider(t);
      }
    }
  }
  if (ranked.empty() && t.keeps_bytes) {
    TileSetting widened = setting;
    widened.rhs_has_bytes = false;
    return rank(contraction, widened, wide);
  }
  std::ranges::stable_sort(ranked, {}, &RankedTiles::microseconds);
  return ranked;
}

}  // namespace

TileSizes::TileSizes(const Contraction& contraction, const Tiles& tiles)
    : threads(kWarpThreads * tiles.warps_m * tiles.warps_n * tiles.warps_k),
      rows(kFragmentRows * tiles.fragments_m * tiles.warps_m),
      columns(kFragmentColumns * tiles.fragments_n * tiles.warps_n),
      grid{contraction.batch, ceil_div(contraction.m, rows), ceil_div(contraction.n, columns),
           tiles.split},
      // Groups take whole lines, which hold two chunks.
      steps(round_up(
          ceil_div(contraction.k, chunk_length(contraction.dtype) * tiles.warps_k * tiles.split),
          tiles.by_groups ? 2 / tiles.warps_k : 1)),
      ring(std::min(steps, kMostRingRegisters / (8 * tiles.fragments_m))),
      block_chunks(steps * tiles.warps_k),
      sources(tiles.warps_k * tiles.split),
      owned_rows(rows / tiles.split),
      pitch(columns % 16 == 0 ? columns + 8 : columns) {
  lhs_offset =
      block_chunks * columns / kFragmentColumns * kStagedBlockBytes / (tiles.keeps_bytes ? 2 : 1);
  const int64_t staged = lhs_offset + (tiles.by_groups ? block_chunks * rows * 4 * kRunBytes : 0);
  // Another block may send its sums while this one still multiplies.
  sums_offset = tiles.split > 1 ? staged : 0;
  shared_bytes = std::max(staged, sums_offset + sources * owned_rows * pitch * 4);
}

std::vector<RankedTiles> rank_tiles(const Contraction& contraction, const TileSetting& setting) {
  return rank(contraction, setting, false);
}

std::vector<RankedTiles> rank_wide_tiles(const Contraction& contraction,
                                         const TileSetting& setting) {
  return rank(contraction, setting, true);
}

std::string name_of(const Tiles& tiles) {
  return strf("{}x{} by {}x{}x{} warps{}{}", kFragmentRows * tiles.fragments_m * tiles.warps_m,
              kFragmentColumns * tiles.fragments_n * tiles.warps_n, tiles.warps_m, tiles.warps_n,
              tiles.warps_k,
              tiles.by_groups     ? " in groups"
              : tiles.keeps_bytes ? " from bytes"
                                  : "",
              tiles.split > 1 ? strf(" of {} blocks", tiles.split) : "");
}

}  // namespace reprise::stages
