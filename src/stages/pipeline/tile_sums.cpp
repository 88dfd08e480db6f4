#include "stages/pipeline/tile_sums.h"

#include "stages/contract/staging.h"

namespace reprise::stages {
namespace {

constexpr int64_t kGroupWarps = 4;
// Of one wgmma.
constexpr int64_t kGroupTerms = 16;

}  // namespace

TileSums::TileSums(StageWriter& writer, const Tiles& tiles) : code_(writer.code), tiles_(tiles) {
  const Indices at = delinearize(writer.thread(), {tiles.warps_n, tiles.warps_m, kWarpThreads});
  warp_n_ = at[0];
  warp_m_ = at[1];
  lane_ = at[2];
  if (tiles.by_groups && tiles.warps_m > kGroupWarps) {
    const Expr group = expr("rp_uniform({})", code_.value_of(floor_div(warp_m_, kGroupWarps)));
    group_ = code_.index(code_.snapshot("i32", group), tiles.warps_m / kGroupWarps);
  }
  for (int64_t i = 0; i < tiles.fragments_m; ++i)
    strips_.push_back(code_.variable(strf("RpStrip<{}>", tiles.fragments_n), "{}"));
  pin();
}

Index TileSums::first_row(const Index& warp, int64_t strip) const {
  return (warp + strip * tiles_.warps_m) * kFragmentRows;
}

Index TileSums::row(int64_t own_row) const {
  return first_row(warp_m_, own_row / 2) + floor_div(lane_, 4) + own_row % 2 * 8;
}

Exprs TileSums::pair(int64_t own_row, int64_t fragment) const {
  const auto sum = [&](int64_t i) {
    return expr("{}.at[{}].at[{}]", strips_[own_row / 2], fragment, own_row % 2 * 2 + i);
  };
  return {sum(0), sum(1)};
}

void TileSums::pin() {
  if (!tiles_.by_groups) return;
  for (const Expr& strip : strips_) {
    code_.loop(
        tiles_.fragments_n,
        [&](const Index& i) { code_.call(expr("rp_pin({}.at[{}])", strip, code_.value_of(i))); },
        Unroll::kWhole);
  }
}

void TileSums::await() {
  if (tiles_.by_groups) code_.call("rp_await_products_but<0>()");
  pin();
}

void TileSums::multiply(const SharedTile& lhs, const SharedTile& rhs) {
  tiles_.by_groups ? multiply_by_groups(lhs, rhs) : multiply_by_warps(lhs, rhs);
}

void TileSums::multiply_by_groups(const SharedTile& lhs, const SharedTile& rhs) {
  const auto run_at = [&](const SharedTile& tile, const Index& across, int64_t term) {
    return offset_value(code_, floor_div(tile.corner_of(across, term), kRunBytes));
  };
  code_.call("rp_begin_products()");
  for (int64_t term = 0; term < line_length(lhs.dtype); term += kGroupTerms) {
    for (int64_t i = 0; i < tiles_.fragments_m; ++i) {
      code_.call(expr("rp_multiply_tiles<kRp_{}, {}, {}>(worker, {}, {}, {})",
                      dtype_name(lhs.dtype), lhs.terms_last, rhs.terms_last,
                      run_at(lhs, first_row(group_ * kGroupWarps, i), term),
                      run_at(rhs, first_column(), term), strips_[i]));
    }
  }
  code_.call("rp_close_products()");
}

// Four words, in the registers where mma.sync wants them. For rhs they are 8 columns over four runs
// of terms; for lhs, 8 rows and the next 8 over one run, and then over another.
Expr TileSums::gather(const SharedTile& tile, const Index& across, int64_t term, bool is_lhs) {
  const int64_t run = run_length(tile.dtype);
  const auto place = [&](const Index& word, const Index& own_across, const Index& own_term) {
    const Index rows = is_lhs ? floor_mod(word, 2) * 8 : 0;
    const Index runs = is_lhs ? floor_div(word, 2) : word;
    return expr("worker.shared + {}",
                offset_value(code_, tile.place_of(code_, across + rows + own_across,
                                                  runs * run + own_term + term)));
  };
  const Index word = floor_div(lane_, 8);
  Expr words;
  if (tile.terms_last) {
    words = expr("rp_gather_terms(worker, {})", place(word, floor_mod(lane_, 8), 0));
  } else if (tile.dtype != DType::kF32) {
    words = expr("rp_gather_columns_16(worker, {})", place(word, 0, floor_mod(lane_, 8)));
  } else {
    Exprs loads;
    for (int64_t i = 0; i < 4; ++i)
      loads.push_back(
          expr("*(const u32*)({})", place(i, floor_div(lane_, 4), floor_mod(lane_, 4))));
    words = expr("RpWords{{{{{}}}}}", listed(loads));
  }
  return code_.snapshot("RpWords", tile.dtype == DType::kF32 ? expr("rp_tf32({})", words) : words);
}

void TileSums::multiply_by_warps(const SharedTile& lhs, const SharedTile& rhs) {
  const int64_t chunk = chunk_length(lhs.dtype);
  for (int64_t term = 0; term < line_length(lhs.dtype); term += chunk) {
    Exprs rows;
    for (int64_t i = 0; i < tiles_.fragments_m; ++i) {
      const Expr early = gather(lhs, first_row(warp_m_, i), term, true);
      const Expr late = gather(lhs, first_row(warp_m_, i), term + chunk / 2, true);
      rows.push_back(
          expr("RpWords{{{{{0}.at[0], {0}.at[2], {1}.at[0], {1}.at[2]}}}}, "
               "RpWords{{{{{0}.at[1], {0}.at[3], {1}.at[1], {1}.at[3]}}}}",
               early, late));
    }
    for (int64_t j = 0; j < tiles_.fragments_n; ++j) {
      const Expr columns = gather(rhs, first_column() + j * kFragmentColumns, term, false);
      for (int64_t i = 0; i < tiles_.fragments_m; ++i) {
        code_.call(expr("rp_multiply<kRp_{}>(worker, {}.at[{}], {}, {})", dtype_name(lhs.dtype),
                        strips_[i], j, rows[i], columns));
      }
    }
  }
}

}  // namespace reprise::stages
