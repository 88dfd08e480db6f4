#include "stages/attend/tile_products.h"

#include "stages/attend/attention_warp.h"
#include "stages/contract/warp_ring.h"

namespace reprise::stages {

TileProducts::TileProducts(StageWriter& writer, const FlashAttention& attention,
                           const FlashSizes& sizes)
    : writer_(writer),
      code_(writer.code),
      tiles_(attention.tiles),
      sizes_(sizes),
      lane_(floor_mod(writer.thread(), kWarpThreads)),
      warp_(floor_div(writer.thread(), kWarpThreads)) {
  if (!tiles_.by_groups || tiles_.groups == 1) return;
  const Expr group = expr("rp_uniform({})", code_.value_of(floor_div(warp_, 4)));
  group_ = code_.index(code_.snapshot("i32", group), tiles_.groups);
}

SharedTile TileProducts::panel(const Value* matrix, int64_t lines, const Index& offset,
                               int64_t number) const {
  return {matrix->type.dtype, lines, true, offset + number * lines * kSharedLineBytes};
}

SharedTile TileProducts::own_panel(const Value* matrix, int64_t number) const {
  return panel(matrix, tiles_.groups * kGroupRows, sizes_.own_offsets.at(matrix), number);
}

SharedTile TileProducts::column_panel(const Value* matrix, const Index& slot,
                                      int64_t number) const {
  return panel(matrix, tiles_.columns, slot + sizes_.matrix_offsets.at(matrix), number);
}

SharedTile TileProducts::transposed_panel(const Value* matrix, const Index& slot,
                                          int64_t number) const {
  return panel(matrix, round_up(features_of_product(matrix), kStripFeatures),
               slot + sizes_.transposed_offsets.at(matrix), number);
}

void TileProducts::copy(const Value* matrix, const SharedTile& tile, const Cell& first,
                        bool shuffles) {
  const Contraction shape = as_lhs(matrix);
  Operand operand(writer_, shape, Operand::Side::kLhs, matrix);
  const Index feature = floor_mod(writer_.thread(), kRunsOfALine) * run_length(shape.dtype);
  const Index own = floor_div(writer_.thread(), kRunsOfALine);
  for (int64_t start = 0; start < tile.extent; start += own.max() + 1) {
    when_within(code_, own + start, 0, tile.extent - 1, [&](const Index& /*line*/) {
      const Index line = own + start;
      const Index row = shuffles ? floor_div(line, kFlashChunk) * kFlashChunk +
                                       WarpRing::row_at(floor_mod(line, kFlashChunk))
                                 : line;
      stage_run(
          code_, operand, tile.place_of(code_, own, feature) + start * kSharedLineBytes,
          along_terms({first.batch, first.row_or_column + row, first.term + feature}, shape.dtype));
    });
  }
}

void TileProducts::copy_rows(const Value* matrix, const Index& batch, const Index& first) {
  for (int64_t i = 0; i < FlashSizes::panels_of(matrix); ++i)
    copy(matrix, own_panel(matrix, i), {batch, first, i * line_length(matrix->type.dtype)}, false);
}

void TileProducts::copy_columns(const Value* matrix, const Index& batch, const Index& first,
                                const Index& slot) {
  for (int64_t i = 0; i < FlashSizes::panels_of(matrix); ++i)
    copy(matrix, column_panel(matrix, slot, i), {batch, first, i * line_length(matrix->type.dtype)},
         true);
}

void TileProducts::copy_transposed(const Value* matrix, const Index& batch, const Index& first,
                                   const Index& slot) {
  for (int64_t i = 0; i < FlashSizes::panels_of(matrix, tiles_.columns); ++i)
    copy(matrix, transposed_panel(matrix, slot, i), {batch, 0, first + i * kFlashChunk}, false);
}

Expr TileProducts::run_number(const SharedTile& tile, const Index& line, int64_t feature) {
  return offset_value(code_, floor_div(tile.corner_of(line, feature), kRunBytes));
}

Expr TileProducts::pointer_to(const SharedTile& tile, const Index& line, const Index& feature) {
  return expr("worker.shared + {}", offset_value(code_, tile.place_of(code_, line, feature)));
}

void TileProducts::score_by_warps(const Value* rows, const Value* columns, const Index& slot,
                                  const Expr& sums) {
  const Index row = floor_div(lane_, 4);
  for (int64_t chunk = 0; chunk < 2 * FlashSizes::panels_of(rows); ++chunk) {
    const Index feature = (floor_mod(lane_, 4) * 2 + chunk % 2) * run_length(rows->type.dtype);
    const auto words = [&](const SharedTile& tile, const Index& line) {
      return code_.snapshot("RpWords",
                            expr("*(const RpWords*)({})", pointer_to(tile, line, feature)));
    };
    const Expr upper = words(own_panel(rows, chunk / 2), warp_ * kFragmentRows + row);
    const Expr lower = words(own_panel(rows, chunk / 2), warp_ * kFragmentRows + row + 8);
    for (int64_t i = 0; i < tiles_.columns / kFragmentColumns; ++i) {
      code_.call(expr("rp_multiply<kRp_{}>(worker, {}.at[{}], {}, {}, {})",
                      dtype_name(rows->type.dtype), sums, i, upper, lower,
                      words(column_panel(columns, slot, chunk / 2), row + 8 * i)));
    }
  }
}

Exprs TileProducts::start_scores(const std::vector<std::array<const Value*, 2>>& pairs,
                                 const Index& slot) {
  const std::string type = strf("RpStrip<{}>", tiles_.columns / kFragmentColumns);
  Exprs strips;
  for (size_t i = 0; i < pairs.size(); ++i)
    strips.push_back(code_.variable(type, tiles_.by_groups ? "" : "{}"));
  if (!tiles_.by_groups) {
    for (size_t i = 0; i < pairs.size(); ++i)
      score_by_warps(pairs[i][0], pairs[i][1], slot, strips[i]);
    return strips;
  }
  const bool takes_turns = tiles_.groups == 2 && is_late().empty();
  if (takes_turns) code_.when(code_.within(group_, 1, 1), [&] { code_.call("rp_await_turn()"); });
  code_.call("rp_begin_products()");
  for (size_t i = 0; i < pairs.size(); ++i) {
    const auto [rows, columns] = pairs[i];
    const DType dtype = rows->type.dtype;
    for (int64_t feature = 0; feature < rows->type.dims[2]; feature += 2 * run_length(dtype)) {
      const int64_t number = feature / line_length(dtype);
      const int64_t within = feature % line_length(dtype);
      code_.call(expr("rp_score_tiles<kRp_{}, {}>(worker, {}, {}, {})", dtype_name(dtype),
                      feature > 0, run_number(own_panel(rows, number), group_ * kGroupRows, within),
                      run_number(column_panel(columns, slot, number), 0, within), strips[i]));
    }
  }
  code_.call("rp_close_products()");
  if (takes_turns) code_.when(code_.within(group_, 0, 0), [&] { code_.call("rp_pass_turn()"); });
  return strips;
}

Exprs TileProducts::declare_sums(const Value* matrix) {
  Exprs strips;
  for (int64_t i = 0; i < ceil_div(features_of_product(matrix), kStripFeatures); ++i)
    strips.push_back(code_.variable(strf("RpStrip<{}>", kStripFragments), "{}"));
  return strips;
}

void TileProducts::start_mixes(const std::vector<Mix>& mixes, const Index& slot) {
  if (mixes.empty()) return;
  if (tiles_.by_groups) {
    for (const Mix& mix : mixes) {
      for (const Expr& words : mix.terms) code_.call(expr("rp_pin({})", words));
      pin(mix.sums, kStripFragments);
    }
    code_.call("rp_begin_products()");
  }
  for (const Mix& mix : mixes) {
    for (int64_t pair = 0; 2 * pair < std::ssize(mix.terms); ++pair) {
      for (int64_t feature = 0; feature < features_of_product(mix.matrix);
           feature += tiles_.by_groups ? kStripFeatures : kFragmentColumns) {
        add_mix(mix, pair, feature, slot);
      }
    }
  }
  if (tiles_.by_groups) code_.call("rp_close_products()");
}

void TileProducts::add_mix(const Mix& mix, int64_t pair, int64_t feature, const Index& slot) {
  const auto dtype = dtype_name(mix.matrix->type.dtype);
  const int64_t chunk = pair * 2 * (tiles_.columns / kFlashChunk) / std::ssize(mix.terms);
  const Expr rows = expr("{}, {}", mix.terms[2 * pair], mix.terms[2 * pair + 1]);
  const Expr& strip = mix.sums[feature / kStripFeatures];
  const int64_t within = feature % kStripFeatures;
  const bool has_tf32 = is_transposed(mix.matrix);
  const SharedTile tile = has_tf32 ? transposed_panel(mix.matrix, slot, chunk)
                                   : column_panel(mix.matrix, slot, feature / kStripFeatures);
  if (tiles_.by_groups) {
    const Expr run = has_tf32 ? run_number(tile, feature, pair % 2 * kFlashChunk / 2)
                              : run_number(tile, chunk * kFlashChunk, 0);
    return code_.call(
        expr("rp_multiply_by_tile<kRp_{}>(worker, {}, {}, {})", dtype, rows, run, strip));
  }
  const Expr column =
      has_tf32 ? expr("*(const RpWords*)({})", pointer_to(tile, floor_div(lane_, 4) + feature,
                                                          floor_mod(lane_, 4) * 8 + pair % 2 * 4))
               : expr("rp_gather_columns_16(worker, {})",
                      pointer_to(tile, lane_ + chunk * kFlashChunk, within));
  code_.call(expr("rp_multiply<kRp_{}>(worker, {}.at[{}], {}, {})", dtype, strip,
                  within / kFragmentColumns, rows, column));
}

Expr TileProducts::is_late() {
  return tiles_.groups == 2 && tiles_.slots > 2 ? code_.within(group_, 1, 1) : Expr();
}

void TileProducts::pin(const Exprs& strips, int64_t fragments) {
  for (const Expr& strip : strips) {
    for (int64_t i = 0; i < fragments; ++i) code_.call(expr("rp_pin({}.at[{}])", strip, i));
  }
}

void TileProducts::await(const Exprs& strips, int64_t fragments) {
  if (!tiles_.by_groups) return;
  code_.call("rp_await_products_but<0>()");
  pin(strips, fragments);
}

}  // namespace reprise::stages
