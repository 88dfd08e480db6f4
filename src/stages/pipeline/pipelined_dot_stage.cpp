#include <algorithm>

#include "kernel/scalar_ops.h"
#include "stages/contract/staging.h"
#include "stages/pipeline/packed_tile.h"
#include "stages/pipeline/tile_ring.h"
#include "stages/pipeline/tile_schedule.h"
#include "stages/pipeline/tile_sums.h"

namespace reprise::stages {
namespace {

using Ragged = PipelinedDot::Ragged;

// The runs of results whose loads a thread has under way at once.
constexpr int64_t kRunsAtOnce = 4;

// See PipelinedDot. As many blocks as run at once take its tiles in turn. Each starts to copy the
// operands of its next tile before it computes what follows from the sums of the last.
//
// Quantised weights come one step before their part of lhs, and are unpacked while the tensor cores
// take the step before.
class PipelinedDotStage {
 public:
  explicit PipelinedDotStage(StageWriter& writer)
      : writer_(writer),
        code_(writer.code),
        result_(writer.stage.contraction->result()),
        dot_(PipelinedDot::of(*writer.stage.contraction)),
        tiles_(writer.tiling.tiles),
        sizes_(dot_, result_->type.dtype, tiles_),
        lag_(dot_.is_quantised() ? 1 : 0),
        ring_{writer,       tiles_.slots,     sizes_.slot_bytes,
              sizes_.ahead, tiles_.by_groups, sizes_.most_steps + lag_} {}

  void emit() {
    const int64_t blocks =
        std::min(sizes_.row_tiles * sizes_.column_tiles, writer_.multiprocessors * tiles_.resident);
    writer_.begin(blocks, sizes_.threads);
    writer_.allocate_shared(DType::kU8, sizes_.shared_bytes);
    TileSchedule schedule(writer_, dot_, sizes_);
    const Expr number = code_.variable("i32", code_.value_of(writer_.tile()));
    const Expr goes_on = expr("{} < {}", number, schedule.tiles());
    const auto start_next = [&] {
      code_.when(goes_on, [&] {
        schedule.seek(number);
        const ResultTile next = schedule.current();
        ring_.start(ring_steps(next), copies_for(next));
      });
    };
    const auto turn = [&] {
      const ResultTile tile = schedule.current();
      TileSums sums(writer_, tiles_);
      ring_.take(
          ring_steps(tile), copies_for(tile),
          [&](const Index& step, const Index& slot) { multiply(sums, step, slot); },
          [&](const Index& step, const Index& slot) { unpack(tile, step, slot); });
      sums.await();
      writer_.barrier();
      code_.assign(number, expr("{} + {}", number, blocks));
      start_next();
      for (int64_t pass = 0; pass < sizes_.passes; ++pass) {
        if (pass > 0) writer_.barrier();
        put_results(sums, pass);
        writer_.barrier();
        code_.forgetting([&] { finish_results(tile, pass); });
      }
    };
    start_next();
    code_.loop_while(goes_on, 1, turn, Unroll::kNever);
  }

 private:
  SharedTile lhs_tile(const Index& slot) const {
    return {dot_.dtype, sizes_.rows, !dot_.lhs_transposed, slot};
  }
  SharedTile rhs_tile(const Index& offset) const {
    return {dot_.dtype, sizes_.columns, dot_.rhs_transposed, offset};
  }
  Index rhs_offset(const Index& slot) const { return slot + sizes_.rows * kSharedLineBytes; }
  Index unpacked_offset(const Index& step) const {
    return floor_mod(step, sizes_.unpacked_tiles) * (sizes_.columns * kSharedLineBytes) +
           tiles_.slots * sizes_.slot_bytes;
  }

  Expr ring_steps(const ResultTile& tile) const {
    return lag_ == 0 ? tile.steps : expr("({0} + ({0} > 0))", tile.steps);
  }
  Expr has_lhs(const Index& step) { return code_.within(step, lag_, sizes_.most_steps); }
  Expr has_rhs(const Index& step) { return code_.within(step, 0, sizes_.most_steps - 1); }

  TileWindow window(const ResultTile& tile, Operand::Side side, const Index& step) {
    const Index done = step * line_length(dot_.dtype);
    const Index term = tile.first_term + done;
    const Expr terms = tile.terms.empty()
                           ? Expr()
                           : code_.let("i32", expr("{} - {}", tile.terms, code_.value_of(done)));
    if (side == Operand::Side::kRhs)
      return {{dot_.ragged == Ragged::kTerms ? 0 : tile.batch, tile.first_column, term}, {}, terms};
    return {
        {dot_.ragged == Ragged::kNothing ? tile.batch : 0, tile.first_row, term}, tile.rows, terms};
  }

  PackedTile packed_tile(const ResultTile& tile, const Index& step, const Index& slot) {
    const Index own = narrowed(step, 0, sizes_.most_steps - 1);
    return {writer_, dot_, sizes_.columns, window(tile, Operand::Side::kRhs, own).first,
            rhs_offset(slot)};
  }

  TileRing::Visit copies_for(const ResultTile& tile) {
    return [this, &tile](const Index& step, const Index& slot) {
      code_.when(has_lhs(step), [&] {
        Operand lhs(writer_, dot_, Operand::Side::kLhs);
        const Index own = narrowed(step - lag_, 0, sizes_.most_steps - 1);
        lhs_tile(slot).fill(writer_, lhs, window(tile, Operand::Side::kLhs, own));
      });
      code_.when(has_rhs(step), [&] {
        if (dot_.is_quantised()) return packed_tile(tile, step, slot).fill();
        Operand rhs(writer_, dot_, Operand::Side::kRhs);
        rhs_tile(rhs_offset(slot)).fill(writer_, rhs, window(tile, Operand::Side::kRhs, step));
      });
    };
  }

  void multiply(TileSums& sums, const Index& step, const Index& slot) {
    const Index rhs = dot_.is_quantised() ? unpacked_offset(step - lag_) : rhs_offset(slot);
    code_.when(has_lhs(step), [&] { sums.multiply(lhs_tile(slot), rhs_tile(rhs)); });
  }

  void unpack(const ResultTile& tile, const Index& step, const Index& slot) {
    if (!dot_.is_quantised()) return;
    code_.when(has_rhs(step),
               [&] { packed_tile(tile, step, slot).unpack(rhs_tile(unpacked_offset(step))); });
  }

  // A pass takes so many of each warp's columns.
  int64_t pass_fragments() const { return tiles_.fragments_n / sizes_.passes; }

  // In bytes. The column counts within the pass.
  Index place_of_result(const Index& row, const Index& column) {
    const DType dtype = result_->type.dtype;
    return permuted_offset(code_, dtype, tiles_.warps_n * pass_fragments(), row,
                           floor_div(column, kFragmentColumns)) +
           floor_mod(column, kFragmentColumns) * storage_bytes(dtype) +
           sizes_.ahead * sizes_.slot_bytes;
  }

  void put_results(const TileSums& sums, int64_t pass) {
    const DType dtype = result_->type.dtype;
    for (int64_t i = 0; i < sums.own_rows(); ++i) {
      for (int64_t j = 0; j < pass_fragments(); ++j) {
        const Index column = (sums.warp_column() * pass_fragments() + j) * kFragmentColumns +
                             floor_mod(writer_.thread(), 4) * 2;
        const Expr place = offset_value(code_, place_of_result(sums.row(i), column));
        const Expr pair = listed(sums.pair(i, pass * pass_fragments() + j));
        if (dtype == DType::kF32) {
          code_.assign(expr("*(RpVector<float, 2>*)(worker.shared + {})", place),
                       expr("{{{{{}}}}}", pair));
        } else {
          code_.assign(expr("*(u32*)(worker.shared + {})", place),
                       expr("rp_narrowed<kRp_{}>({})", dtype_name(dtype), pair));
        }
      }
    }
  }

  // Neighbouring threads now get neighbouring runs of a row.
  void finish_results(const ResultTile& tile, int64_t pass) {
    const DType dtype = result_->type.dtype;
    const int64_t width = writer_.vector_width(dot_.n);
    const int64_t piece = pass_fragments() * kFragmentColumns;
    const Dims runs = {sizes_.rows, tiles_.warps_n, piece / width};
    const Index batch = dot_.ragged == Ragged::kRows ? 0 : tile.batch;
    const Expr staged = expr("((const {}*)worker.shared)", storage_type(dtype));
    const auto has_row = [&](const Place& place) {
      const Index row = delinearize(place.position, runs)[0];
      return tile.rows.empty() ? code_.within(tile.first_row + row, 0, dot_.m - 1)
                               : expr("{} < {}", code_.value_of(row), tile.rows);
    };
    const auto finish = [&](const std::vector<Place>& places) {
      std::vector<Indices> offsets;
      Exprs valid;
      for (const Place& place : places) {
        const Indices at = delinearize(place.position, runs);
        const Index column = (at[1] * sizes_.passes + pass) * piece + at[2] * width;
        const Place row = writer_.place(tile.first_row + at[0], dot_.m);
        const Place vector =
            writer_.place(floor_div(tile.first_column + column, width), dot_.n / width);
        const Indices run = run_of(linearize({batch, row.position, vector.position * width},
                                             {dot_.result_batch(), dot_.m, dot_.n}),
                                   width);
        // Past an axis of one element, a place has the very offsets of an earlier one.
        if (std::ranges::count(offsets, run) > 0) continue;
        offsets.push_back(run);
        valid.push_back(both(place.valid, both(has_row(place), vector.valid)));
        const Index first =
            floor_div(place_of_result(at[0], at[1] * piece + at[2] * width), storage_bytes(dtype));
        for (int64_t i = 0; i < width; ++i)
          code_.remember(result_, run[i], code_.load(staged, dtype, first + i));
      }
      writer_.write_outputs(writer_.stage.outputs, offsets, valid);
    };
    writer_.strided_loop(writer_.thread(), sizes_.threads, product(runs),
                         writer_.unrolling(width, kRunsAtOnce),
                         [&](const std::vector<Place>& places) {
                           code_.when(has_row(places[0]), [&] { finish(places); });
                         });
  }

  StageWriter& writer_;
  CodeWriter& code_;
  const Value* result_;
  const PipelinedDot dot_;
  const Tiles tiles_;
  const PipelineSizes sizes_;
  // By how many steps lhs follows rhs.
  int64_t lag_;
  const TileRing ring_;
};

}  // namespace

void emit_pipelined_dot(StageWriter& writer) { PipelinedDotStage(writer).emit(); }

}  // namespace reprise::stages
