#include <algorithm>
#include <map>

#include "kernel/scalar_ops.h"
#include "stages/attend/attention_rounds.h"
#include "stages/attend/attention_warp.h"
#include "stages/stage_kinds.h"

namespace reprise::stages {
namespace {

constexpr int64_t kWarpsOfABlock = 4;
// Every card from Ampere on has so much.
constexpr int64_t kMostSharedBytes = 96 << 10;

// Rows are queries and columns are keys, or the other way round for the gradient of the keys.
// A warp keeps 16 rows in registers, and the block passes tiles of columns through shared memory.
class FlashAttentionStage : AttentionWarp {
 public:
  explicit FlashAttentionStage(StageWriter& writer) : AttentionWarp(writer) {}

  void emit() {
    begin();
    const std::vector<AttentionRound> rounds = rounds_of(attention_, op_.regions[0]);
    const ValueList matrices = matrices_of(rounds);
    lay_out_shared_memory(matrices);
    if (is_resident_) copy(matrices, 0);
    for (const auto& [kind, index] : attention_.origins) {
      if (kind != FlashAttention::Origin::Kind::kProduct) continue;
      load_own_rows(op_.operands[index], chunks_of(op_.operands[index]));
      settle_own_rows(op_.operands[index]);
    }
    if (is_resident_) await_copies();
    for (const AttentionRound& round : rounds) {
      if (!is_resident_ && &round != rounds.data()) writer_.barrier();
      run_round(round);
    }
  }

 private:
  // The padding puts neighbouring rows in different banks.
  static int64_t pitch_of(const Value* matrix) {
    return chunks_of(matrix) * kFlashChunk * 2 + kRunBytes;
  }

  void begin() {
    const int64_t warps =
        std::min(kWarpsOfABlock, next_power_of_two(ceil_div(attention_.rows, kFragmentRows)));
    const int64_t tiles = ceil_div(attention_.rows, warps * kFragmentRows);
    threads_ = warps * kWarpThreads;
    writer_.begin(attention_.batch * tiles, threads_);
    const Indices block = delinearize(writer_.tile(), {attention_.batch, tiles});
    const Indices thread = delinearize(writer_.thread(), {warps, 8, 4});
    batch_ = block[0];
    group_ = thread[1];
    quarter_ = thread[2];
    for (const int half : {0, 1}) {
      const Index row = (block[1] * warps + thread[0]) * kFragmentRows + group_ + 8 * half;
      rows_.push_back(writer_.place(row, attention_.rows));
    }
  }

  void lay_out_shared_memory(const ValueList& matrices) {
    int64_t column_bytes = 0;
    for (const Value* matrix : matrices) column_bytes += pitch_of(matrix);
    int64_t held = kMostHeldColumns;
    if (held * column_bytes > kMostSharedBytes) held /= 2;
    is_resident_ = attention_.columns <= held;
    tile_columns_ = is_resident_ ? round_up(attention_.columns, kFlashChunk) : held / 2;
    int64_t bytes = 0;
    for (const Value* matrix : matrices) {
      places_[matrix] = bytes;
      bytes += (is_resident_ ? 1 : 2) * tile_columns_ * pitch_of(matrix);
    }
    writer_.allocate_shared(DType::kU8, bytes);
  }

  // Those that go through shared memory.
  ValueList matrices_of(const std::vector<AttentionRound>& rounds) const {
    ValueList matrices;
    const auto add = [&](const Value* matrix) {
      if (std::ranges::count(matrices, matrix) == 0) matrices.push_back(matrix);
    };
    for (const AttentionRound& round : rounds) {
      for (const size_t argument : round.arguments) {
        const auto [kind, index] = attention_.origins[argument];
        if (kind == FlashAttention::Origin::Kind::kProduct) add(op_.operands[index + 1]);
      }
      for (const size_t result : round.results) {
        if (!attention_.results[result].combiner) add(op_.operands[result]);
      }
    }
    return matrices;
  }

  Index shared_row(const Value* matrix, const Index& tile, const Index& row) const {
    return (floor_mod(tile, 2) * tile_columns_ + row) * pitch_of(matrix) + places_.at(matrix);
  }

  void copy(const ValueList& matrices, const Index& tile) {
    for (const Value* matrix : matrices) {
      const Contraction shape = as_lhs(matrix);
      Operand operand(writer_, shape, Operand::Side::kLhs, matrix);
      const Dims runs = {tile_columns_ / kFlashChunk, 4, 4, 2, 4 * chunks_of(matrix)};
      writer_.strided_loop(writer_.thread(), threads_, product(runs), 8, [&](const auto& places) {
        for (const Place& place : places) {
          const Indices at = delinearize(place.position, runs);
          const Index row = at[0] * kFlashChunk + at[1] * 8 + at[2] * 2 + at[3];
          const Index column =
              tile * tile_columns_ + at[0] * kFlashChunk + at[2] * 8 + at[1] * 2 + at[3];
          code_.when(place.valid, [&] {
            stage_run(code_, operand, shared_row(matrix, tile, row) + at[4] * kRunBytes,
                      along_terms({batch_, column, at[4] * kRun}, shape.dtype));
          });
        }
      });
    }
  }

  void await_copies() {
    code_.call("rp_await_staging()");
    writer_.barrier();
  }

  void run_round(const AttentionRound& round) {
    for (const size_t result : round.results) start_totals(result);
    const ValueList matrices = matrices_of({round});
    const int64_t tiles = ceil_div(attention_.columns, tile_columns_);
    if (!is_resident_) code_.forgetting([&] { copy(matrices, 0); });
    code_.loop(tiles, [&](const Index& tile) {
      if (!is_resident_) {
        await_copies();
        code_.when(code_.within(tile, 0, tiles - 2),
                   [&] { copy(matrices, narrowed(tile, 0, tiles - 2) + 1); });
      }
      code_.loop(tile_columns_ / kFlashChunk, [&](const Index& step) {
        code_.forgetting([&] { take_step(round, tile, step); });
      });
    });
    for (const size_t result : round.results) {
      attention_.results[result].combiner ? finish_reduction(result) : store_product(result);
    }
  }

  // Where a mask such as a causal one hides all of the warp's scores, they are not computed.
  void take_step(const AttentionRound& round, const Index& tile, const Index& step) {
    const std::vector<Place> columns =
        own_columns(tile * tile_columns_ + step * kFlashChunk + quarter_ * kRun);
    const auto add_terms_of = [&](const std::set<size_t>& wanted) {
      std::map<size_t, Exprs> arguments;
      for (const size_t argument : round.arguments) {
        arguments[argument] =
            wanted.contains(argument)
                ? argument_values(argument, tile, step, columns)
                : Exprs(2 * kRun,
                        literal(Array::scalar(op_.regions[0].arguments[argument]->type.dtype, 0)));
      }
      add_terms(round, arguments, columns, tile, step);
    };
    if (!round.mask || is_resident_) return add_terms_of(round.arguments);
    const Exprs mask = argument_values(*round.mask, tile, step, columns);
    code_.when(
        code_.snapshot("bool", expr("rp_any(worker, {})", listed(mask, " | "))),
        [&] { add_terms_of(round.arguments); }, [&] { add_terms_of(round.arguments_if_masked); });
  }

  void add_terms(const AttentionRound& round, const std::map<size_t, Exprs>& arguments,
                 const std::vector<Place>& columns, const Index& tile, const Index& step) {
    const Region& region = op_.regions[0];
    std::vector<Exprs> terms(region.results.size());
    for (int64_t term = 0; term < 2 * kRun; ++term) {
      code_.forgetting([&] {
        for (const auto& [argument, values] : arguments)
          code_.remember(region.arguments[argument].get(), 0, values[term]);
        for (const size_t result : round.results) terms[result].push_back(term_of(result));
      });
    }
    for (const size_t result : round.results) {
      if (attention_.results[result].combiner) {
        reduce(result, terms[result], columns);
      } else {
        const Index row =
            shared_row(op_.operands[result], tile,
                       step * kFlashChunk + floor_mod(writer_.thread(), kWarpThreads));
        multiply_terms(result, op_.operands[result]->type.dtype, terms[result], columns,
                       [&](int64_t run) {
                         return expr("rp_gather_columns_16(worker, worker.shared + {})",
                                     offset_value(code_, row + run * kRunBytes));
                       });
      }
    }
  }

  // For the upper row and then the lower.
  Exprs argument_values(size_t argument, const Index& tile, const Index& step,
                        const std::vector<Place>& columns) {
    const FlashAttention::Origin origin = attention_.origins[argument];
    if (origin.kind != FlashAttention::Origin::Kind::kProduct)
      return given_values(argument, columns);
    const Value* matrix = op_.operands[origin.index + 1];
    return products(argument, [&](int64_t fragment, int64_t chunk) {
      const Index first = shared_row(matrix, tile, step * kFlashChunk + group_ + 8 * fragment);
      return expr("*(const RpWords*)(worker.shared + {})",
                  offset_value(code_, first + run_in(chunks_of(matrix), chunk) * kRunBytes));
    });
  }

  void finish_reduction(size_t result) {
    for (const int half : {0, 1}) {
      Expr& total = totals_[result][half];
      total = across_quarters(result, total);
      code_.when(both(rows_[half].valid, code_.within(quarter_, 0, 0)),
                 [&] { store(result, {offset_of(result, rows_[half])}, {total}); });
    }
  }

  void store_product(size_t result) {
    const DType dtype = op_.result(result)->type.dtype;
    for (const int half : {0, 1}) {
      code_.when(rows_[half].valid, [&] {
        Index offset = offset_of(result, rows_[half]) + quarter_ * 2;
        for (const Expr& sums : totals_[result]) {
          store(result, run_of(offset, 2),
                {rounded(dtype, sums, 2L * half), rounded(dtype, sums, 2L * half + 1)});
          offset = offset + kFragmentColumns;
        }
      });
    }
  }

  // Whether all columns stay in shared memory. Or else one tile arrives while another is used.
  bool is_resident_ = false;
  int64_t tile_columns_ = 0;
  int64_t threads_ = 0;
  std::map<const Value*, int64_t> places_;
};

}  // namespace

void emit_flash_attention(StageWriter& writer) {
  if (streams(writer.stage)) return emit_flash_decoding(writer);
  FlashAttentionStage(writer).emit();
}

}  // namespace reprise::stages
