#include <algorithm>
#include <map>

#include "kernel/scalar_ops.h"
#include "stages/attend/attention_rounds.h"
#include "stages/attend/attention_warp.h"
#include "stages/contract/warp_ring.h"
#include "stages/stage_kinds.h"

namespace reprise::stages {
namespace {

constexpr int64_t kWarpsOfABlock = 4;

// Rows are queries and columns are keys, or the other way round for the gradient of the keys.
// A warp keeps 16 rows in registers, and the block has all columns in shared memory.
class FlashAttentionStage : AttentionWarp {
 public:
  explicit FlashAttentionStage(StageWriter& writer) : AttentionWarp(writer) {}

  void emit() {
    begin();
    copy_columns();
    for (const auto& [kind, index] : attention_.origins) {
      if (kind != FlashAttention::Origin::Kind::kProduct) continue;
      load_own_rows(op_.operands[index], chunks_of(op_.operands[index]));
      settle_own_rows(op_.operands[index]);
    }
    code_.call("rp_await_staging()");
    writer_.barrier();
    for (const AttentionRound& round : rounds_of(attention_, op_.regions[0])) run_round(round);
  }

 private:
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

  int64_t steps() const { return ceil_div(attention_.columns, kFlashChunk); }

  Index shared_row(const Value* matrix, const Index& step, const Index& row) const {
    return (step * kFlashChunk + row) * held_pitch(matrix) + places_.at(matrix);
  }

  void copy_columns() {
    int64_t bytes = 0;
    for (const Value* matrix : attention_.column_matrices(op_.operands)) {
      places_[matrix] = bytes;
      bytes += steps() * kFlashChunk * held_pitch(matrix);
      const Contraction shape = as_lhs(matrix);
      Operand operand(writer_, shape, Operand::Side::kLhs, matrix);
      const Dims runs = {steps(), kFlashChunk, 4 * chunks_of(matrix)};
      writer_.strided_loop(writer_.thread(), threads_, product(runs), 8, [&](const auto& places) {
        for (const Place& place : places) {
          const Indices at = delinearize(place.position, runs);
          const Index column = at[0] * kFlashChunk + WarpRing::row_at(at[1]);
          code_.when(place.valid, [&] {
            stage_run(code_, operand, shared_row(matrix, at[0], at[1]) + at[2] * kRunBytes,
                      along_terms({batch_, column, at[2] * kRun}, shape.dtype));
          });
        }
      });
    }
    writer_.allocate_shared(DType::kU8, bytes);
  }

  void run_round(const AttentionRound& round) {
    for (const size_t result : round.results) start_totals(result);
    code_.loop(steps(), [&](const Index& step) {
      code_.forgetting([&] {
        const std::vector<Place> columns = own_columns(step * kFlashChunk + quarter_ * kRun);
        std::map<size_t, Exprs> arguments;
        for (const size_t argument : round.arguments)
          arguments[argument] = argument_values(argument, step, columns);
        add_terms(round, arguments, columns, step);
      });
    });
    for (const size_t result : round.results) {
      attention_.results[result].combiner ? finish_reduction(result) : store_product(result);
    }
  }

  void add_terms(const AttentionRound& round, const std::map<size_t, Exprs>& arguments,
                 const std::vector<Place>& columns, const Index& step) {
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
            shared_row(op_.operands[result], step, floor_mod(writer_.thread(), kWarpThreads));
        multiply_terms(result, op_.operands[result]->type.dtype, terms[result], columns,
                       [&](int64_t run) {
                         return expr("rp_gather_columns_16(worker, worker.shared + {})",
                                     offset_value(code_, row + run * kRunBytes));
                       });
      }
    }
  }

  // For the upper row and then the lower.
  Exprs argument_values(size_t argument, const Index& step, const std::vector<Place>& columns) {
    const FlashAttention::Origin origin = attention_.origins[argument];
    if (origin.kind != FlashAttention::Origin::Kind::kProduct)
      return given_values(argument, columns);
    const Value* matrix = op_.operands[origin.index + 1];
    return products(argument, [&](int64_t fragment, int64_t chunk) {
      const Index first = shared_row(matrix, step, group_ + 8 * fragment);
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

  int64_t threads_ = 0;
  std::map<const Value*, int64_t> places_;
};

}  // namespace

void emit_flash_attention(StageWriter& writer) {
  if (streams(writer.stage)) return emit_flash_decoding(writer);
  if (flash_attention_of(*writer.stage.ops[0]).tiles.groups > 0)
    return emit_tiled_attention(writer);
  FlashAttentionStage(writer).emit();
}

}  // namespace reprise::stages
