#include <algorithm>

#include "ir/streamed_dot.h"
#include "kernel/scalar_ops.h"
#include "machine/machine.h"
#include "stages/contract/codes.h"
#include "stages/contract/warp_ring.h"

namespace reprise::stages {
namespace {

// See StreamedDot. The warps of a matrix take its steps in turn, each for all of the block's
// columns. Shared memory holds their rings, the inbox of a split sum, and the tables.
class StreamedDotStage {
 public:
  explicit StreamedDotStage(StageWriter& writer)
      : writer_(writer),
        code_(writer.code),
        op_(*writer.stage.contraction),
        dot_(StreamedDot::of(op_)),
        dtype_(op_.operands[0]->type.dtype),
        sums_{dot_.m, dot_.columns, dot_.matrices, dot_.split},
        warp_bytes_(std::max(dot_.slots * dot_.slot_bytes(),
                             round_up(sums_.bytes_of_a_warp(), kSharedLineBytes))),
        block_(begin()),
        ring_(writer, {dot_.steps(), dot_.slots, dot_.slot_bytes(), warp_bytes_}),
        matrix_(floor_div(ring_.warp, dot_.warps_of_a_matrix())) {}

  void fetch() {
    if (dot_.split > 1) ring_.open_inbox(sums_, block_[2], inbox_offset());
    ring_.start(0, dot_.early_slots, [&](const Index& step) { copy_codes(step); });
    for (int64_t matrix = 0; matrix < dot_.matrices; ++matrix) {
      for (int64_t table = 0; table < dot_.tables(); ++table) fill_table(matrix, table);
    }
  }

  void emit() {
    writer_.allocate_shared(DType::kU8, tables_offset() + 4 * dot_.table_words());
    writer_.copy_ahead({op_.operands.begin() + 1, op_.operands.end()},
                       [](StageWriter& early) { StreamedDotStage(early).fetch(); });
    for (int64_t i = 0; i < row_groups() * fragments() / 2; ++i)
      fragment_sums_.push_back(code_.variable("RpSums", "{}"));
    take_steps();
    put_sums();
    if (dot_.split > 1) code_.call("rp_await_mailboxes(worker)");
    finish();
  }

 private:
  // The batch, the tile of columns, and the rank in the cluster.
  Indices begin() {
    writer_.begin(dot_.blocks(), dot_.warps * kWarpThreads, dot_.split);
    return delinearize(writer_.tile(), {dot_.batch, ceil_div(dot_.n, dot_.columns), dot_.split});
  }

  int64_t inbox_offset() const { return dot_.warps * warp_bytes_; }
  int64_t tables_offset() const { return inbox_offset() + sums_.inbox_bytes(); }
  int64_t fragments() const { return dot_.columns / kFragmentColumns; }
  int64_t runs_of_a_row() const { return dot_.columns * dot_.column_bits() / (8 * kVectorBytes); }
  // Those of 32 terms.
  int64_t chunks_of_a_step() const { return dot_.step_terms() / 32; }
  int64_t row_groups() const { return ceil_div(dot_.m, 8); }

  // Steps are numbered within a warp, turns within a block.
  Index turn_of(const Index& step) const {
    return step * dot_.warps_of_a_matrix() + floor_mod(ring_.warp, dot_.warps_of_a_matrix());
  }
  Index first_term(const Index& step) const {
    return block_[2] * dot_.block_terms() + turn_of(step) * dot_.step_terms();
  }
  Expr has_terms(const Index& step) { return code_.within(first_term(step), 0, dot_.k - 1); }

  void copy_codes(const Index& step) {
    code_.when(has_terms(step), [&] {
      for (int64_t matrix = 0; matrix < dot_.matrices; ++matrix) {
        code_.when(code_.within(matrix_, matrix, matrix),
                   [&] { copy_codes_of(op_.operands[dot_.codes_operand(matrix)], step); });
      }
    });
  }

  void copy_codes_of(const Value* codes, const Index& step) {
    const DType stored = codes->type.dtype;
    const int64_t per_element = 8 * storage_bytes(stored) / dot_.bits;
    const int64_t per_column = dot_.terms_last ? 1 : per_element;
    const int64_t per_term = dot_.terms_last ? per_element : 1;
    const Contraction shape{.dtype = stored,
                            .batch = dot_.batch,
                            .n = dot_.n / per_column,
                            .k = dot_.k / per_term,
                            .rhs_transposed = dot_.lies_by_terms()};
    Operand operand(writer_, shape, Operand::Side::kRhs, codes);
    const Index column = block_[1] * (dot_.columns / per_column);
    const Index term = floor_div(first_term(step), per_term);
    if (!dot_.lies_by_terms()) {
      return ring_.copy_rows(operand, step, runs_of_a_row(), [&](auto& row, auto& run) {
        return along_columns({block_[0], column + run * run_length(stored), term + row}, stored);
      });
    }
    for (int64_t first = 0; first < dot_.columns * kRunsOfALine; first += kWarpThreads) {
      const Indices at = delinearize(ring_.lane + first, {dot_.columns, kRunsOfALine});
      stage_run(
          code_, operand, ring_.place_of(step, kRunsOfALine, at[0], at[1]),
          along_terms({block_[0], column + at[0], term + at[1] * run_length(stored)}, stored));
    }
  }

  Expr tables() { return code_.let("u32*", expr("(u32*)(worker.shared + {})", tables_offset())); }
  Dims table_dims() const { return {dot_.block_terms() / dot_.table_terms(), dot_.columns}; }
  Index table_start(const Index& matrix, int64_t table) const {
    return (matrix * dot_.tables() + table) * product(table_dims());
  }

  void fill_table(int64_t matrix, int64_t table) {
    const Value* factors = op_.operands[dot_.codes_operand(matrix) + 1 + table];
    const DType dtype = factors->type.dtype;
    const auto fill = [&](const std::vector<Place>& places) {
      Indices offsets;
      for (const Place& place : places) {
        const Indices at = delinearize(place.position, table_dims());
        const Index term = block_[2] * dot_.block_terms() + at[0] * dot_.table_terms();
        offsets.push_back(linearize(
            {block_[0], writer_.place(floor_div(term, dot_.group), dot_.k / dot_.group).position,
             writer_.place(block_[1] * dot_.columns + at[1], dot_.n).position},
            factors->type.dims));
      }
      const Exprs values = writer_.emitter.values(factors, offsets);
      for (size_t i = 0; i < places.size(); ++i) {
        const Expr word =
            expr("({}) * {}", to_bits(dtype, values[i]), dtype == DType::kF32 ? "1u" : "0x10001u");
        code_.when(places[i].valid, [&] {
          code_.store(tables(), DType::kU32, {table_start(matrix, table) + places[i].position},
                      {word});
        });
      }
    };
    writer_.strided_loop(writer_.thread(), dot_.warps * kWarpThreads, product(table_dims()), 8,
                         fill);
  }

  void take_steps() {
    const auto fill = [&](const Index& step) {
      copy_lhs(step);
      copy_codes(step);
    };
    code_.loop(
        dot_.early_slots, [&](const Index& step) { copy_lhs(step); }, Unroll::kNever);
    code_.call("rp_close_copies()");
    ring_.start(dot_.early_slots, dot_.slots, fill);
    code_.call(expr("rp_await_copies<{}>()", dot_.slots - dot_.early_slots));
    if (dot_.tables() > 0) writer_.barrier();
    ring_.take(
        0, dot_.steps(),
        [&](const Index& step) { code_.when(has_terms(step), [&] { multiply(step); }); }, fill);
  }

  // The first of the 8 terms that the lane has of a chunk, within the step.
  Index own_term(int64_t chunk) const { return (ring_.quarter * chunks_of_a_step() + chunk) * 8; }

  Index place_of_lhs(const Index& step, const Index& row, const Index& run) {
    return ring_.place_of(step, dot_.step_terms() / 8, row, run) + dot_.step_bytes();
  }

  void copy_lhs(const Index& step) {
    const Contraction shape{.dtype = dtype_, .batch = dot_.batch, .m = dot_.m, .k = dot_.k};
    Operand lhs(writer_, shape, Operand::Side::kLhs);
    const Dims runs = {dot_.m, dot_.step_terms() / 8};
    for (int64_t first = 0; first < product(runs); first += kWarpThreads) {
      when_within(code_, ring_.lane + first, 0, product(runs) - 1, [&](const Index& item) {
        const Indices at = delinearize(item, runs);
        stage_run(code_, lhs, place_of_lhs(step, at[0], at[1]),
                  along_terms({block_[0], at[0], first_term(step) + at[1] * 8}, dtype_));
      });
    }
  }

  // A run of every eighth row. Rows past the end repeat the last.
  Exprs own_lhs(const Index& step, int64_t chunk) {
    Exprs runs;
    for (int64_t i = 0; i < row_groups(); ++i) {
      const Index row = writer_.place(ring_.group + 8 * i, dot_.m).position;
      const Expr run =
          expr("*(const RpWords*)(worker.shared + {})",
               offset_value(code_, place_of_lhs(step, row, floor_div(own_term(chunk), 8))));
      runs.push_back(
          code_.snapshot("RpWords", dot_.terms_last && dot_.packing() > 1
                                        ? expr("rp_paired_terms<{}>({})", dot_.packing(), run)
                                        : run));
    }
    return runs;
  }

  void multiply(const Index& step) {
    std::vector<Exprs> rows;
    for (int64_t chunk = 0; chunk < chunks_of_a_step(); ++chunk)
      rows.push_back(own_lhs(step, chunk));
    for (int64_t fragment = 0; fragment < fragments(); fragment += 2) {
      for (int64_t chunk = 0; chunk < chunks_of_a_step(); ++chunk) {
        const Expr even = weights(step, fragment, chunk);
        const Expr odd = weights(step, fragment + 1, chunk);
        for (int64_t i = 0; i < row_groups(); ++i) {
          code_.call(expr("rp_multiply<kRp_{}>(worker, {}, {}, {}, {})", dtype_name(dtype_),
                          sums_of(i, fragment), even, odd, rows[chunk][i]));
        }
      }
    }
  }

  // Packed ones also belong to further chunks, or to further fragments, which so share a load.
  Expr codes_of(const Index& step, int64_t fragment, int64_t chunk) {
    if (dot_.words_by_columns) return words_of_column(step, fragment, chunk / dot_.packing());
    if (!dot_.terms_last) {
      return code_.let("RpWords", expr("rp_gather_columns_16(worker, {})",
                                       ring_.run_at(step, runs_of_a_row(), ring_.lane,
                                                    fragment / dot_.packing())));
    }
    return code_.let(
        "RpWords", expr("*(const RpWords*)({})",
                        ring_.run_at(step, kRunsOfALine, ring_.group + fragment * kFragmentColumns,
                                     ring_.quarter * 2 + chunk / dot_.packing())));
  }

  // Of a step's 32 rows of words, each lane has eight, and takes them by fours.
  Expr words_of_column(const Index& step, int64_t fragment, int64_t four) {
    constexpr int64_t kWordsOfARun = kVectorBytes / 4;
    const Index column = ring_.group + fragment * kFragmentColumns;
    Exprs words;
    for (int64_t i = 0; i < 4; ++i) {
      const Index place = WarpRing::place_of_row(ring_.quarter * 8 + (4 * four + i));
      words.push_back(
          expr("((const u32*)({}))[{}]",
               ring_.run_at(step, runs_of_a_row(), place, floor_div(column, kWordsOfARun)),
               code_.value_of(floor_mod(column, kWordsOfARun))));
    }
    return code_.let("RpWords", expr("RpWords{{{{{}}}}}", listed(words)));
  }

  // Within the block. Fragments that are read together take turns column by column.
  Index column_of(int64_t fragment, const Index& own) const {
    const int64_t together = dot_.terms_last ? 1 : dot_.packing();
    return (own + fragment / together * kFragmentColumns) * together + fragment % together;
  }

  // The lane's 8 terms of a chunk, in its group's column of the fragment.
  Expr weights(const Index& step, int64_t fragment, int64_t chunk) {
    if (dot_.code == DType::kF32) return rounded_weights(step, fragment);
    Expr codes = codes_of(step, fragment, chunk);
    if (dot_.packing() == 1) return codes;
    const int64_t part = (dot_.terms_last ? chunk : fragment) % dot_.packing();
    std::vector<Dequantiser::Factor> factors;
    for (int64_t table = 0; table < dot_.tables(); ++table) {
      const Index term = turn_of(step) * dot_.step_terms() + own_term(chunk);
      const Expr word = code_.load(tables(), DType::kU32,
                                   table_start(matrix_, table) +
                                       floor_div(term, dot_.table_terms()) * dot_.columns +
                                       column_of(fragment, ring_.group));
      factors.push_back({word, word});
    }
    const Dequantiser unpack{dot_.code, dtype_, op_.operands.back()->type.dtype, dot_.nibbles.bias};
    Exprs pairs;
    for (int64_t i = 0; i < 4; ++i) {
      // Counted in the order of a run's words, and then of a half's codes.
      const int64_t code = dot_.terms_last ? part * 4 + i : i * dot_.packing() + part;
      const int64_t place = code % dot_.packing() ^ (dot_.bits == 4 && dot_.nibbles.high_first);
      Expr word = expr("({}.at[{}] >> {})", codes, code / dot_.packing(), place * dot_.bits);
      if (dot_.bits == 8 && dot_.nibbles.stride > 0)
        word = own_nibbles(word, first_term(step) + own_term(chunk) + 2 * i, fragment);
      pairs.push_back(unpack.scaled(unpack.widened(word), factors));
    }
    return code_.snapshot("RpWords", expr("RpWords{{{{{}}}}}", listed(pairs)));
  }

  Expr rounded_weights(const Index& step, int64_t fragment) {
    Exprs pairs;
    for (const int64_t four : {0, 1}) {
      const Expr floats =
          dot_.terms_last ? codes_of(step, fragment, four) : words_of_column(step, fragment, four);
      for (const int64_t i : {0, 2}) {
        pairs.push_back(expr("rp_narrowed<kRp_{0}>(rp_f32({1}.at[{2}]), rp_f32({1}.at[{3}]))",
                             dtype_name(dtype_), floats, i, i + 1));
      }
    }
    return code_.snapshot("RpWords", expr("RpWords{{{{{}}}}}", listed(pairs)));
  }

  // Nibbles that are no neighbours in memory each come with a copy of their byte.
  Expr own_nibbles(const Expr& bytes, const Index& term, int64_t fragment) {
    const Index column = block_[1] * dot_.columns + column_of(fragment, ring_.group);
    const auto shift = [&](const Index& own) {
      const Index offset = block_[0] * (dot_.k * dot_.n) +
                           (dot_.terms_last ? column * dot_.k + own : own * dot_.n + column);
      const Index half = floor_div(offset, dot_.nibbles.stride) + (dot_.nibbles.high_first ? 1 : 0);
      return floor_mod(half, 2) * 4;
    };
    Expr first = expr("({} >> {})", bytes, code_.value_of(shift(term)));
    if (dot_.terms_last || shift(term) == shift(term + 1)) return first;
    return expr("rp_join_halves({}, 0, {} >> {}, 1)", first, bytes,
                code_.value_of(shift(term + 1)));
  }

  // The weights are the instruction's larger operand, so the product comes out transposed: a lane
  // has two rows of its group's column, in each of two fragments.
  const Expr& sums_of(int64_t row_group, int64_t fragment) const {
    return fragment_sums_[(row_group * fragments() + fragment) / 2];
  }

  void put_sums() {
    for (int64_t i = 0; i < 2 * row_groups(); ++i) {
      Indices columns;
      Exprs values;
      for (int64_t fragment = 0; fragment < fragments(); ++fragment) {
        columns.push_back(column_of(fragment, ring_.group));
        values.push_back(expr("{}.at[{}]", sums_of(i / 2, fragment), fragment % 2 * 2 + i % 2));
      }
      ring_.put_sums(sums_, ring_.quarter * 2 + (i / 2 * 8 + i % 2), columns, values);
    }
  }

  void finish() {
    int64_t width = 4;
    while (width > 1 && (dot_.n % width != 0 || writer_.unrolling(width, 2) < 2 ||
                         sums_.owned() < width * dot_.warps * kWarpThreads / 2)) {
      width /= 2;
    }
    ring_.add_up(sums_, width, block_[2], inbox_offset(), [&](const auto& runs) {
      std::vector<Indices> offsets;
      Exprs valid;
      for (const WarpRing::Totals& run : runs) {
        const Place vector = writer_.place(
            floor_div(block_[1] * dot_.columns + run.first_column, width), dot_.n / width);
        valid.push_back(both(run.valid, vector.valid));
        offsets.push_back(run_of(
            linearize({block_[0], run.row, vector.position * width}, {dot_.batch, dot_.m, dot_.n}),
            width));
        for (int64_t i = 0; i < dot_.matrices * width; ++i) {
          const Value* result = op_.result(i / width);
          const DType dtype = result->type.dtype;
          code_.remember(result, offsets.back()[i % width],
                         code_.let(register_type(dtype),
                                   convert(DType::kF32, dtype, run.values[i / width][i % width])));
        }
      }
      writer_.write_outputs(writer_.stage.outputs, offsets, valid);
    });
  }

  StageWriter& writer_;
  CodeWriter& code_;
  const Op& op_;
  const StreamedDot dot_;
  DType dtype_;
  const WarpSumSizes sums_;
  int64_t warp_bytes_;
  Indices block_;
  WarpRing ring_;
  // The one that the warp works on.
  Index matrix_;
  Exprs fragment_sums_;
};

}  // namespace

void emit_streamed_dot(StageWriter& writer) { StreamedDotStage(writer).emit(); }

}  // namespace reprise::stages
