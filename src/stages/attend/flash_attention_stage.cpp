#include <algorithm>
#include <map>

#include "ir/builder.h"
#include "ir/flash_attention.h"
#include "ir/queries.h"
#include "kernel/scalar_ops.h"
#include "stages/attend/attention_rounds.h"
#include "stages/contract/staging.h"

namespace reprise::stages {
namespace {

constexpr int64_t kRun = 8;
constexpr int64_t kWarpsOfABlock = 4;
// Every card from Ampere on has so much.
constexpr int64_t kMostSharedBytes = 96 << 10;

int64_t features_of(const Value* matrix) { return matrix->type.dims[2]; }
int64_t chunks_of(const Value* matrix) { return ceil_div(features_of(matrix), kFlashChunk); }
// The padding puts neighbouring rows in different banks.
int64_t pitch_of(const Value* matrix) { return chunks_of(matrix) * kFlashChunk * 2 + kRunBytes; }

// Rows are queries and columns are keys, or the other way round for the gradient of the keys.
// A warp keeps 16 rows in registers, and the block passes tiles of columns through shared memory.
// In a step, a thread has the terms of two rows and of 8 neighbouring columns. That is both how one
// product leaves them and how the next wants them, once shared memory has the columns shuffled.
class FlashAttentionStage {
 public:
  explicit FlashAttentionStage(StageWriter& writer)
      : writer_(writer),
        code_(writer.code),
        op_(*writer.stage.ops[0]),
        attention_(flash_attention_of(op_)),
        totals_(attention_.results.size()) {}

  void emit() {
    begin();
    const std::vector<AttentionRound> rounds = rounds_of(attention_, op_.regions[0]);
    const ValueList matrices = matrices_of(rounds);
    lay_out_shared_memory(matrices);
    if (is_resident_) copy(matrices, 0);
    for (const auto& [kind, index] : attention_.origins) {
      if (kind == FlashAttention::Origin::Kind::kProduct) load_own_rows(op_.operands[index]);
    }
    if (is_resident_) await_copies();
    for (const AttentionRound& round : rounds) {
      if (!is_resident_ && &round != rounds.data()) writer_.barrier();
      run_round(round);
    }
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
      rows_[half] = writer_.place(row, attention_.rows);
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

  static Contraction as_lhs(const Value* matrix) {
    const Dims& dims = matrix->type.dims;
    return {.dtype = matrix->type.dtype, .batch = dims[0], .m = dims[1], .k = dims[2]};
  }

  // The thread's run of a chunk's features. Where it can, it leaves gaps for the next row's banks.
  Index run_in(const Value* matrix, int64_t chunk) const {
    if (chunk / 2 * 2 + 1 == chunks_of(matrix)) return quarter_ + 4 * chunk;
    return quarter_ * 2 + (chunk / 2 * 8 + chunk % 2);
  }

  void load_own_rows(const Value* matrix) {
    const Contraction shape = as_lhs(matrix);
    Operand operand(writer_, shape, Operand::Side::kLhs, matrix);
    Exprs& words = own_rows_[matrix] = {};
    for (int64_t chunk = 0; chunk < chunks_of(matrix); ++chunk) {
      for (const Place& row : rows_) {
        const Cells cells =
            along_terms({batch_, row.position, run_in(matrix, chunk) * kRun}, shape.dtype);
        const auto from = operand.address(cells);
        const Expr loaded = from ? expr("rp_load_words({}, {})", from->pointer, from->valid)
                                 : packed_words(shape.dtype, operand.values(cells));
        words.push_back(code_.snapshot("RpWords", expr("rp_moved({})", loaded)));
      }
    }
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

  void start_totals(size_t result) {
    const Value* operand = op_.operands[result];
    const bool reduces = attention_.results[result].combiner.has_value();
    for (int64_t i = 0; i < (reduces ? 2 : features_of(operand) / kFragmentColumns); ++i) {
      totals_[result].push_back(reduces ? code_.variable(register_type(operand->type.dtype),
                                                         writer_.emitter.value(operand))
                                        : code_.variable("RpSums", "{}"));
    }
  }

  std::vector<Place> own_columns(const Index& first) {
    const int64_t width = attention_.columns % kRun == 0 ? kRun : 1;
    std::vector<Place> columns;
    for (int64_t i = 0; i < kRun; ++i) {
      const Place run = writer_.place(floor_div(first + i, width), attention_.columns / width);
      columns.push_back({run.position * width + i % width, run.valid});
    }
    return columns;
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
        multiply_terms(result, terms[result], columns, tile, step);
      }
    }
  }

  // Those of a product come as f32, since one instruction rounds and packs two.
  Expr term_of(size_t result) {
    const Value* term = op_.regions[0].results[result];
    if (attention_.results[result].combiner) return writer_.emitter.value(term);
    if (defined_by(term, OpKind::kConvert) != nullptr &&
        term->op->operands[0]->type.dtype == DType::kF32) {
      term = term->op->operands[0];
    }
    return convert(term->type.dtype, DType::kF32, writer_.emitter.value(term));
  }

  // For the upper row and then the lower.
  Exprs argument_values(size_t argument, const Index& tile, const Index& step,
                        const std::vector<Place>& columns) {
    const auto [kind, index] = attention_.origins[argument];
    if (kind == FlashAttention::Origin::Kind::kProduct) {
      return multiply_rows(index, op_.regions[0].arguments[argument]->type.dtype, tile, step);
    }
    if (kind == FlashAttention::Origin::Kind::kReduction) {
      Exprs values(kRun, totals_[index][0]);
      values.resize(2 * kRun, totals_[index][1]);
      return values;
    }
    const Value* tensor = op_.operands[index];
    Indices offsets;
    for (const Place& row : rows_) {
      for (const Place& column : columns)
        offsets.push_back(linearize({batch_, row.position, column.position}, tensor->type.dims));
    }
    return writer_.emitter.values(tensor, offsets);
  }

  void multiply(const Value* matrix, const Expr& sums, const Expr& upper, const Expr& lower,
                const Expr& column) {
    code_.call(expr("rp_multiply<kRp_{}>(worker, {}, {}, {}, {})", dtype_name(matrix->type.dtype),
                    sums, upper, lower, column));
  }

  Exprs multiply_rows(size_t operand, DType dtype, const Index& tile, const Index& step) {
    const Exprs& own = own_rows_.at(op_.operands[operand]);
    const Value* matrix = op_.operands[operand + 1];
    Exprs fragments(4);
    for (Expr& sums : fragments) sums = code_.variable("RpSums", "{}");
    for (int64_t chunk = 0; chunk < chunks_of(matrix); ++chunk) {
      for (int64_t i = 0; i < 4; ++i) {
        const Index offset = shared_row(matrix, tile, step * kFlashChunk + group_ + 8 * i) +
                             run_in(matrix, chunk) * kRunBytes;
        multiply(matrix, fragments[i], own[2 * chunk], own[2 * chunk + 1],
                 expr("*(const RpWords*)(worker.shared + {})", offset_value(code_, offset)));
      }
    }
    Exprs values;
    for (int64_t term = 0; term < 2 * kRun; ++term)
      values.push_back(rounded(dtype, fragments[term % kRun / 2], term / kRun * 2 + term % 2));
    return values;
  }

  Expr rounded(DType dtype, const Expr& sums, int64_t i) {
    return code_.snapshot(register_type(dtype),
                          convert(DType::kF32, dtype, expr("{}.at[{}]", sums, i)));
  }

  Expr combine(size_t result, const Expr& a, const Expr& b) {
    const Region combiner = combiner_region(
        attention_.results[result].combiner.value_or(OpKind::kAdd), op_.result(result)->type.dtype);
    return writer_.emitter.apply(combiner, {a, b})[0];
  }

  void reduce(size_t result, const Exprs& terms, const std::vector<Place>& columns) {
    const Expr initial = writer_.emitter.value(op_.operands[result]);
    const char* type = register_type(op_.result(result)->type.dtype);
    for (const int half : {0, 1}) {
      Exprs tree;
      for (int64_t i = 0; i < kRun; ++i)
        tree.push_back(where(columns[i], type, terms[half * kRun + i], initial));
      for (size_t i = 0; i + 1 < tree.size(); i += 2)
        tree.push_back(combine(result, tree[i], tree[i + 1]));
      const Expr& total = totals_[result][half];
      code_.assign(total, combine(result, code_.snapshot(type, total), tree.back()));
    }
  }

  Expr where(const Place& column, const char* type, const Expr& term, const Expr& otherwise) {
    if (column.valid.empty()) return term;
    return code_.let(type, expr("{} ? {} : {}", column.valid, term, otherwise));
  }

  void multiply_terms(size_t result, Exprs terms, const std::vector<Place>& columns,
                      const Index& tile, const Index& step) {
    const Value* matrix = op_.operands[result];
    for (size_t i = 0; i < terms.size(); ++i)
      terms[i] = where(columns[i % kRun], "float", terms[i], "0.0f");
    Exprs halves;
    for (const auto first : {terms.begin(), terms.begin() + kRun}) {
      halves.push_back(
          code_.snapshot("RpWords", expr("rp_narrowed<kRp_{}>({})", dtype_name(matrix->type.dtype),
                                         listed(Exprs(first, first + kRun)))));
    }
    const Index row =
        shared_row(matrix, tile, step * kFlashChunk + floor_mod(writer_.thread(), kWarpThreads));
    for (int64_t i = 0; i < std::ssize(totals_[result]); ++i) {
      multiply(matrix, totals_[result][i], halves[0], halves[1],
               expr("rp_gather_columns_16(worker, worker.shared + {})",
                    offset_value(code_, row + i * kRunBytes)));
    }
  }

  Index offset_of(size_t result, const Place& row) const {
    const Indices at = delinearize(batch_ * attention_.rows + row.position, attention_.row_dims);
    Index offset;
    for (size_t i = 0; i < at.size(); ++i)
      offset = offset + at[i] * attention_.results[result].strides[i];
    return offset;
  }

  void store(size_t result, const Indices& offsets, const Exprs& values) {
    const Value* output = op_.result(result);
    code_.store(writer_.emitter.output_pointer(output), output->type.dtype, offsets, values);
  }

  void finish_reduction(size_t result) {
    const DType dtype = op_.result(result)->type.dtype;
    for (const int half : {0, 1}) {
      Expr& total = totals_[result][half];
      total = code_.snapshot(register_type(dtype), total);
      for (const int mask : {1, 2})
        total = combine(result, total, writer_.shuffle(dtype, total, mask));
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

  StageWriter& writer_;
  CodeWriter& code_;
  const Op& op_;
  const FlashAttention attention_;
  // Whether all columns stay in shared memory. Or else one tile arrives while another is used.
  bool is_resident_ = false;
  int64_t tile_columns_ = 0;
  int64_t threads_ = 0;
  Index batch_;
  // Lane 4 * group + quarter.
  Index group_;
  Index quarter_;
  std::array<Place, 2> rows_;
  // For each chunk, the upper row's words and the lower's.
  std::map<const Value*, Exprs> own_rows_;
  std::map<const Value*, int64_t> places_;
  // Of each result: a reduction's two rows, or a product's fragments.
  std::vector<Exprs> totals_;
};

}  // namespace

void emit_flash_attention(StageWriter& writer) { FlashAttentionStage(writer).emit(); }

}  // namespace reprise::stages
