#include "stages/pipeline/tile_schedule.h"

#include <cmath>

#include "machine/cost_model.h"
#include "stages/pipeline/shared_tile.h"

namespace reprise::stages {

using Ragged = PipelinedDot::Ragged;

TileSchedule::TileSchedule(StageWriter& writer, const PipelinedDot& dot, const PipelineSizes& sizes)
    : writer_(writer), code_(writer.code), dot_(dot), sizes_(sizes) {
  if (dot.ragged != Ragged::kNothing) place_groups();
  row_tiles_ = dot.ragged == Ragged::kRows
                   ? code_.snapshot("i32", start_of(expr("{}", dot.batch + 1), "tile"))
                   : expr("{}", sizes.row_tiles);
  tiles_ = code_.let("i32", expr("{} * {}", row_tiles_, sizes.column_tiles));
  for (Expr* variable : {&batch_, &row_tile_, &column_tile_})
    *variable = code_.variable("i32", "0");
}

Expr TileSchedule::start_of(const Expr& group, const char* field) const {
  return expr("(i32){}[{}].{}", starts_, group, field);
}

void TileSchedule::place_groups() {
  starts_ = code_.snapshot("RpGroupStart*",
                           expr("(RpGroupStart*)(worker.shared + {})", sizes_.starts_offset));
  const Value* sizes = writer_.stage.contraction->operands[2];
  writer_.strided_loop(writer_.thread(), sizes_.threads, dot_.batch, 1, [&](const auto& places) {
    const Index& group = places[0].position;
    const Index size = writer_.emitter.clamp(sizes->type.dtype, writer_.emitter.value(sizes, group),
                                             dot_.ragged_length());
    code_.when(places[0].valid, [&] {
      code_.assign(expr("{}[{}].place", starts_, code_.value_of(group)), code_.value_of(size));
    });
  });
  writer_.barrier();
  code_.when(code_.within(writer_.thread(), 0, kWarpThreads - 1), [&] {
    code_.call(expr("rp_place_groups<{}, {}, {}>(worker, {})", dot_.batch, dot_.ragged_length(),
                    sizes_.rows, starts_));
  });
  writer_.barrier();
}

// Tiles go down the columns of a band of rows, so that those which run at once cover about a
// square, and find most of their operands in the cache.
void TileSchedule::seek(const Expr& number) {
  const auto band = static_cast<int64_t>(std::ceil(
      std::sqrt(as_real(writer_.multiprocessors * sizes_.columns) / as_real(sizes_.rows))));
  const auto named = [&](const Expr& value) { return code_.snapshot("u32", value); };
  const Expr top = named(expr("(u32){} / {} * {}", number, band * sizes_.column_tiles, band));
  const Expr within = named(expr("(u32){} % {}", number, band * sizes_.column_tiles));
  const Expr height = named(expr("{0} - {1} < {2} ? {0} - {1} : {2}", row_tiles_, top, band));
  const Expr row_tile = named(expr("{} + {} % {}", top, within, height));
  code_.assign(column_tile_, expr("{} / {}", within, height));
  if (dot_.ragged == Ragged::kRows) {
    code_.assign(batch_, expr("rp_group_of_tile<{}>({}, {})", dot_.batch, starts_, row_tile));
    code_.assign(row_tile_, expr("{} - {}", row_tile, start_of(batch_, "tile")));
  } else {
    code_.assign(batch_, expr("{} / {}", row_tile, sizes_.row_tiles / dot_.batch));
    code_.assign(row_tile_, expr("{} % {}", row_tile, sizes_.row_tiles / dot_.batch));
  }
}

ResultTile TileSchedule::current() {
  const auto named = [&](const Expr& value) { return code_.snapshot("i32", value); };
  const Expr batch = named(batch_);
  const Expr row_tile = named(row_tile_);
  ResultTile tile{
      .batch = code_.index(batch, dot_.batch),
      .first_row = code_.index(row_tile, ceil_div(dot_.m, sizes_.rows)) * sizes_.rows,
      .first_column = code_.index(named(column_tile_), sizes_.column_tiles) * sizes_.columns,
      .steps = expr("{}", sizes_.most_steps)};
  if (dot_.ragged == Ragged::kNothing) return tile;
  const Expr start = named(start_of(batch, "place"));
  const Expr end = named(start_of(expr("{} + 1", batch), "place"));
  if (dot_.ragged == Ragged::kRows) {
    tile.first_row = code_.index(expr("{} + {} * {}", start, row_tile, sizes_.rows), dot_.m);
    tile.rows = named(expr("{} - {}", end, code_.value_of(tile.first_row)));
    // The rows after the last group have no terms.
    tile.steps = named(expr("{} < {} ? {} : 0", batch, dot_.batch, sizes_.most_steps));
  } else {
    tile.first_term = code_.index(start, dot_.k);
    tile.terms = named(expr("{} - {}", end, start));
    const int64_t length = line_length(dot_.dtype);
    tile.steps = named(expr("((u32){} + {}) / {}", tile.terms, length - 1, length));
  }
  return tile;
}

}  // namespace reprise::stages
