#include "stages/attend/tile_visits.h"

namespace reprise::stages {

TileVisits::TileVisits(StageWriter& writer, const FlashAttention& attention,
                       const FlashSizes& sizes, const Index& batch, const Index& row_tile,
                       Index part)
    : writer_(writer),
      code_(writer.code),
      attention_(attention),
      sizes_(sizes),
      part_(std::move(part)) {
  if (!attention.visits) return;
  const Value* states = writer.stage.ops[0]->operands[attention.visits->operand];
  const int64_t tiles = sizes.column_tiles;
  const auto state_of = [&](const Index& tile) {
    constexpr int64_t kCell = FlashAttention::Visits::kCell;
    const Dims& cells = states->type.dims;
    const int64_t rows = attention.tiles.groups * kGroupRows;
    const int64_t columns = attention.tiles.columns;
    const auto cell = [&](const Index& position, size_t axis) {
      return writer.place(floor_div(position, kCell), cells[axis]).position;
    };
    Indices offsets;
    for (int64_t row = 0; row < rows; row += kCell) {
      for (int64_t column = 0; column < columns; column += kCell) {
        offsets.push_back(linearize(
            {batch, cell(row_tile * rows + row, 1), cell(tile * columns + column, 2)}, cells));
      }
    }
    return code_.let("i32", listed(writer.emitter.values(states, offsets), " | "));
  };
  const auto list = [&](const Expr& total, const std::vector<Place>& places) {
    Exprs found;
    for (const Place& place : places) found.push_back(state_of(place.position));
    for (size_t i = 0; i < places.size(); ++i) {
      const Expr tile = code_.value_of(places[i].position);
      const Expr is_seen =
          code_.let("bool", both(places[i].valid, expr("({} & 1) != 0", found[i])));
      const Expr before = code_.snapshot(
          "i32", expr("rp_running_total(worker, {}, {}, {})", total, is_seen, tiles));
      code_.when(places[i].valid, [&] {
        code_.assign(word(expr("{0} ? {1} : {2} - {3} + {1}", is_seen, before, tiles - 1, tile)),
                     expr("2 * {} + ({} != 1)", tile, found[i]));
      });
    }
  };
  code_.when(code_.within(writer.thread(), 0, kWarpThreads - 1), [&] {
    const Expr total = code_.variable("u32", "0");
    writer.strided_loop(floor_mod(writer.thread(), kWarpThreads), kWarpThreads, tiles, 2,
                        [&](const std::vector<Place>& places) { list(total, places); });
    code_.when("worker.thread == 0", [&] {
      code_.assign(word(expr("{}", tiles)), total);
      code_.assign(word(expr("{}", tiles + 1)), "0");
    });
  });
  writer.barrier();
}

Expr TileVisits::word(const Expr& place) const {
  return expr("((i32*)(worker.shared + {}))[{}]", sizes_.list_offset, place);
}

void TileVisits::take_all(const std::function<void(const Expr&, const Expr&)>& take_own,
                          const std::function<Expr()>& is_dark) {
  const int64_t tiles = sizes_.column_tiles;
  const int64_t parts = attention_.tiles.parts;
  const auto take = [&](const Expr& count, const Expr& are_hidden) {
    const Expr others = code_.value_of(Index(parts - 1) - part_);
    take_own(
        parts == 1 ? count : code_.snapshot("i32", expr("({} + {}) / {}", count, others, parts)),
        are_hidden);
  };
  first_ = "0";
  if (!attention_.visits) return take(expr("{}", tiles), "false");
  const Expr seen = code_.snapshot("i32", word(expr("{}", tiles)));
  if (!is_dark) return take(seen, "false");
  first_ = code_.variable("i32", "0");
  const Expr end = code_.variable("i32", seen);
  const Expr are_hidden = code_.variable("bool", "false");
  const auto phase = [&] {
    take(code_.snapshot("i32", expr("{} - {}", end, first_)), are_hidden);
    code_.leave_if(expr("{} == {}", end, tiles));
    const Expr vote = word(expr("{}", tiles + 1));
    code_.when(is_dark(), [&] { code_.assign(vote, "1"); });
    writer_.barrier();
    code_.leave_if(expr("{} == 0", vote));
    // The others may still be reading this block's maxima.
    if (parts > 1) writer_.barrier(Scope::kCluster);
    code_.assign(are_hidden, "true");
    code_.assign(first_, end);
    code_.assign(end, expr("{}", tiles));
  };
  code_.loop_while({}, 1, phase, Unroll::kNever);
}

TileVisits::Tile TileVisits::at(const Index& own_step) {
  const Index step =
      narrowed(own_step * attention_.tiles.parts + part_, 0, sizes_.column_tiles - 1);
  Tile tile{step, "false"};
  if (attention_.visits) {
    const Expr entry = code_.snapshot("i32", word(expr("{} + {}", first_, code_.value_of(step))));
    tile = {code_.index(expr("{} >> 1", entry), sizes_.column_tiles), expr("({} & 1) != 0", entry)};
  }
  if (attention_.columns % attention_.tiles.columns == 0) return tile;
  const Expr is_last = code_.within(tile.number, sizes_.column_tiles - 1, sizes_.column_tiles);
  tile.is_cut = is_last.empty() ? is_last : expr("({} || {})", tile.is_cut, is_last);
  return tile;
}

}  // namespace reprise::stages
