#include <algorithm>
#include <cmath>

#include "kernel/scalar_ops.h"
#include "stages/attend/attention_rounds.h"
#include "stages/attend/attention_warp.h"
#include "stages/attend/cluster_totals.h"
#include "stages/attend/tile_products.h"
#include "stages/attend/tile_visits.h"

namespace reprise::stages {
namespace {

using OriginKind = FlashAttention::Origin::Kind;

Expr number(double x) { return literal(Array::scalar(DType::kF32, x)); }

// Flash attention over any number of columns. Each four warps keep 64 rows, and the block passes
// tiles of columns through a ring in shared memory, once for each round. With an online softmax
// there is only one.
class TiledAttentionStage : AttentionWarp {
 public:
  explicit TiledAttentionStage(StageWriter& writer)
      : AttentionWarp(writer),
        region_(op_.regions[0]),
        tiles_(attention_.tiles),
        sizes_(attention_, op_.operands),
        row_tile_(begin()),
        products_(writer, attention_, sizes_),
        ring_{writer,
              tiles_.slots,
              sizes_.slot_bytes,
              1,
              tiles_.by_groups,
              ceil_div(sizes_.column_tiles, tiles_.parts),
              products_.is_late()},
        cluster_(writer, attention_, sizes_),
        maximum_(attention_.online_maximum()) {}

  void emit() {
    writer_.allocate_shared(DType::kU8, sizes_.bytes);
    ValueSet copied;
    for (const auto& [kind, index] : attention_.origins) {
      if (kind == OriginKind::kProduct && copied.insert(op_.operands[index]).second)
        products_.copy_rows(op_.operands[index], batch_, row_tile_ * tile_rows());
    }
    load_row_values();
    TileVisits visits(writer_, attention_, sizes_, batch_, row_tile_, part_);
    const std::vector<AttentionRound> rounds = rounds_of(attention_, region_);
    for (const AttentionRound& round : rounds) {
      if (&round != rounds.data()) writer_.barrier();
      run_round(round, visits);
    }
    // A block that took no step has not waited for its own rows.
    code_.call("rp_await_staging()");
  }

 private:
  // For some of the region's arguments, the thread's elements of 32 columns.
  using Known = std::map<size_t, Exprs>;
  struct Chunk {
    std::vector<Place> columns;
    Known known;
  };

  int64_t tile_rows() const { return tiles_.groups * kGroupRows; }
  int64_t chunks() const { return tiles_.columns / kFlashChunk; }

  // Heads that run together share the cache, and their longest tiles of rows start first.
  Index begin() {
    writer_.begin(attention_.batch * sizes_.row_tiles * tiles_.parts,
                  tiles_.groups * 4 * kWarpThreads, tiles_.parts);
    const Indices block =
        delinearize(writer_.tile(), {attention_.batch / tiles_.heads_together, sizes_.row_tiles,
                                     tiles_.heads_together, tiles_.parts});
    part_ = block[3];
    Index row_tile = tiles_.last_first ? Index(sizes_.row_tiles - 1) - block[1] : block[1];
    const Indices thread = delinearize(writer_.thread(), {tiles_.groups * 4, 8, 4});
    batch_ = block[0] * tiles_.heads_together + block[2];
    group_ = thread[1];
    quarter_ = thread[2];
    for (const int half : {0, 1}) {
      const Index row = row_tile * tile_rows() + thread[0] * kFragmentRows + group_ + 8 * half;
      rows_.push_back(writer_.place(row, attention_.rows));
    }
    return row_tile;
  }

  void load_row_values() {
    for (size_t argument = 0; argument < attention_.origins.size(); ++argument) {
      const auto [kind, index] = attention_.origins[argument];
      if (kind == OriginKind::kTensor && op_.operands[index]->type.dims[2] == 1)
        row_values_[argument] = given_values(argument, std::vector<Place>(kRun));
    }
  }

  void run_round(const AttentionRound& round, TileVisits& visits) {
    for (const size_t result : round.results) {
      if (is_stored(result)) continue;
      if (attention_.results[result].kept)
        keeps_any_[result] = {code_.variable("i32", "0"), code_.variable("i32", "0")};
      if (attention_.results[result].combiner) {
        start_totals(result);
      } else {
        totals_[result] = products_.declare_sums(op_.operands[result]);
      }
    }
    const std::optional<AttentionRound> blind = where_hidden(round);
    const auto take = [&](const Expr& steps, const Expr& are_hidden) {
      const auto take_seen = [&] { take_steps(round, visits, steps); };
      blind ? code_.when(
                  are_hidden, [&] { take_steps(*blind, visits, steps); }, take_seen)
            : take_seen();
      if (maximum_ && tiles_.parts > 1) share_maximum(round);
    };
    visits.take_all(take, maximum_ ? [&] { return is_dark(); } : std::function<Expr()>());
    finish_round(round);
  }

  void take_steps(const AttentionRound& round, TileVisits& visits, const Expr& steps) {
    const auto fill = [&](const Index& step, const Index& slot) {
      code_.forgetting([&] { copy_columns(round, visits.at(step).number, slot); });
    };
    std::map<size_t, Expr> scores;
    const auto multiply = [&](const Index& /*step*/, const Index& slot) {
      scores = start_scores(round, slot);
    };
    const auto finish = [&](const Index& step, const Index& slot) {
      finish_step(round, scores, visits.at(step), slot);
    };
    ring_.start(steps, fill);
    ring_.take(steps, fill, multiply, finish);
    if (runs_on()) await_mixes(round);
  }

  bool is_blind(const AttentionRound& round) const {
    return attention_.visits && attention_.visits->hides_scores && maximum_ &&
           !round.arguments.contains(attention_.visits->shown.begin()->first);
  }

  // The same round for the hidden tiles that a padded query visits, if those need no scores.
  std::optional<AttentionRound> where_hidden(AttentionRound round) const {
    if (!maximum_ || !attention_.visits || !attention_.visits->hides_scores) return std::nullopt;
    std::erase_if(round.arguments, [&](size_t argument) {
      return attention_.origins[argument].kind == OriginKind::kProduct ||
             attention_.visits->shown.contains(argument);
    });
    return round;
  }

  // Whether a step leaves its last products under way.
  bool runs_on() const { return tiles_.slots > 2; }

  void await_mixes(const AttentionRound& round) {
    for (const size_t result : round.results) {
      if (!attention_.results[result].combiner) products_.await(totals_[result], kStripFragments);
    }
  }

  // Afterwards the sums of all blocks have the same weights.
  void share_maximum(const AttentionRound& round) {
    cluster_.show(*maximum_, op_.result(*maximum_)->type.dtype, totals_[*maximum_]);
    writer_.barrier(Scope::kCluster);
    raise_maximum(round, [&] {
      for (const int half : {0, 1})
        code_.assign(totals_[*maximum_][half], across_parts(*maximum_, half));
    });
  }

  Expr across_parts(size_t result, int half) {
    return cluster_.join(result, half, op_.result(result)->type.dtype,
                         [&](auto& a, auto& b) { return combine(result, a, b); });
  }

  // Whether hidden columns may have a weight, or one of NaN, in one of the thread's rows.
  Expr is_dark() {
    Exprs rows;
    for (const Expr& total : totals_[*maximum_]) {
      rows.push_back(expr("!({0} >= {1} && {0} < {2})", as_f32(*maximum_, total),
                          number(attention_.visits->dark_below), number(INFINITY)));
    }
    return listed(rows, " || ");
  }

  Expr as_f32(size_t result, const Expr& total) const {
    return convert(op_.result(result)->type.dtype, DType::kF32, total);
  }

  void copy_columns(const AttentionRound& round, const Index& tile, const Index& slot) {
    const Index first = tile * tiles_.columns;
    ValueSet copied;
    const auto copy_matrix = [&](const Value* matrix) {
      if (copied.insert(matrix).second) products_.copy_columns(matrix, batch_, first, slot);
    };
    for (const size_t argument : round.arguments) {
      const auto [kind, index] = attention_.origins[argument];
      if (kind == OriginKind::kProduct) copy_matrix(op_.operands[index + 1]);
      if (kind == OriginKind::kTensor && sizes_.table_offsets.contains(op_.operands[index]))
        copy_table(op_.operands[index], first, slot);
    }
    for (const size_t result : round.results) {
      if (attention_.results[result].combiner) continue;
      const Value* matrix = op_.operands[result];
      is_transposed(matrix) ? products_.copy_transposed(matrix, batch_, first, slot)
                            : copy_matrix(matrix);
    }
  }

  void copy_table(const Value* table, const Index& first, const Index& slot) {
    const Contraction shape = as_lhs(table);
    Operand operand(writer_, shape, Operand::Side::kLhs, table);
    const int64_t runs = tiles_.columns / run_length(shape.dtype);
    code_.when(code_.within(writer_.thread(), 0, runs - 1), [&] {
      const Index run = floor_mod(writer_.thread(), runs);
      stage_run(code_, operand, slot + sizes_.table_offsets.at(table) + run * kRunBytes,
                along_terms({batch_, 0, first + run * run_length(shape.dtype)}, shape.dtype));
    });
  }

  // An RpStrip for each argument that is a product.
  std::map<size_t, Expr> start_scores(const AttentionRound& round, const Index& slot) {
    std::vector<size_t> arguments;
    std::vector<std::array<const Value*, 2>> pairs;
    for (const size_t argument : round.arguments) {
      const auto [kind, index] = attention_.origins[argument];
      if (kind != OriginKind::kProduct) continue;
      arguments.push_back(argument);
      pairs.push_back({op_.operands[index], op_.operands[index + 1]});
    }
    const Exprs strips = products_.start_scores(pairs, slot);
    std::map<size_t, Expr> scores;
    for (size_t i = 0; i < strips.size(); ++i) scores[arguments[i]] = strips[i];
    return scores;
  }

  void finish_step(const AttentionRound& round, const std::map<size_t, Expr>& scores,
                   const TileVisits::Tile& tile, const Index& slot) {
    Exprs strips;
    for (const auto& [argument, strip] : scores) strips.push_back(strip);
    products_.await(strips, tiles_.columns / kFragmentColumns);
    if (runs_on()) await_mixes(round);
    std::vector<TileProducts::Mix> mixes;
    for (const size_t result : round.results) {
      if (attention_.results[result].combiner) continue;
      const bool is_wide =
          attention_.results[result].has_wide_terms || is_transposed(op_.operands[result]);
      mixes.push_back({op_.operands[result], Exprs((is_wide ? 4 : 2) * chunks()), totals_[result]});
      for (Expr& words : mixes.back().terms) words = code_.variable("RpWords", "");
    }
    const auto add_terms_of = [&](const Index& number, bool is_cut) {
      std::vector<Chunk> all;
      const auto chunk_at = [&](int64_t i) {
        return read_chunk(round, scores, number, slot, i, is_cut);
      };
      if (maximum_) {
        for (int64_t i = 0; i < chunks(); ++i) all.push_back(chunk_at(i));
        advance_softmax(round, all);
      }
      for (int64_t i = 0; i < chunks(); ++i)
        add_terms(round, maximum_ ? all[i] : chunk_at(i), i, mixes);
    };
    const auto whole = [&] {
      const int64_t count = attention_.columns / tiles_.columns;
      add_terms_of(code_.index(code_.value_of(tile.number), count), false);
    };
    if (tile.is_cut.is_false()) {
      whole();
    } else if (is_blind(round)) {
      add_terms_of(tile.number, true);
    } else {
      code_.when(
          tile.is_cut, [&] { add_terms_of(tile.number, true); }, whole);
    }
    products_.start_mixes(mixes, slot);
    if (!runs_on()) await_mixes(round);
  }

  Chunk read_chunk(const AttentionRound& round, const std::map<size_t, Expr>& scores,
                   const Index& tile, const Index& slot, int64_t number, bool is_cut) {
    const Index first = quarter_ * kRun + number * kFlashChunk;
    Chunk chunk{own_columns(tile * tiles_.columns + first), row_values_};
    for (size_t argument = 0; is_blind(round) && argument < attention_.origins.size(); ++argument) {
      // The mask is off, and the products are then selected away.
      const auto shown = attention_.visits->shown.find(argument);
      const bool is_mask = shown != attention_.visits->shown.end();
      if (!is_mask && attention_.origins[argument].kind != OriginKind::kProduct) continue;
      const Array value = Array::scalar(region_.arguments[argument]->type.dtype,
                                        is_mask && shown->second == 0 ? 1 : 0);
      chunk.known[argument].assign(2 * kRun, literal(value));
    }
    for (const size_t argument : round.arguments) {
      const auto [kind, index] = attention_.origins[argument];
      const DType dtype = region_.arguments[argument]->type.dtype;
      if (kind == OriginKind::kExponential || chunk.known.contains(argument)) continue;
      Exprs& values = chunk.known[argument];
      if (!is_cut && attention_.visits && attention_.visits->shown.contains(argument)) {
        values.assign(2 * kRun,
                      literal(Array::scalar(dtype, attention_.visits->shown.at(argument))));
      } else if (kind == OriginKind::kProduct) {
        for (int64_t term = 0; term < 2 * kRun; ++term) {
          const Expr sums = expr("{}.at[{}]", scores.at(argument), 4 * number + term % kRun / 2);
          values.push_back(rounded(dtype, sums, term / kRun * 2 + term % 2));
        }
      } else if (kind == OriginKind::kTensor &&
                 sizes_.table_offsets.contains(op_.operands[index])) {
        const Index start = slot + sizes_.table_offsets.at(op_.operands[index]);
        const Expr table = code_.let(strf("const {}*", storage_type(dtype)),
                                     expr("(const {}*)(worker.shared + {})", storage_type(dtype),
                                          offset_value(code_, start)));
        for (int64_t term = 0; term < 2 * kRun; ++term)
          values.push_back(code_.load(table, dtype, first + term % kRun));
      } else {
        values = given_values(argument, chunk.columns);
      }
    }
    return chunk;
  }

  // The terms of each of these results.
  std::map<size_t, Exprs> evaluate(const Chunk& chunk, const std::vector<size_t>& results) {
    std::map<size_t, Exprs> terms;
    for (int64_t term = 0; term < 2 * kRun; ++term) {
      code_.forgetting([&] {
        for (const auto& [argument, values] : chunk.known)
          code_.remember(region_.arguments[argument].get(), 0, values[term]);
        for (const size_t result : results) {
          terms[result].push_back(term_of(result));
          const std::optional<size_t> kept = attention_.results[result].kept;
          if (!kept) continue;
          const Expr& any = keeps_any_[result][term / kRun];
          const Expr keeps = writer_.emitter.value(region_.results[*kept]);
          code_.assign(any, expr("{} | ({})", any, both(chunk.columns[term % kRun].valid, keeps)));
        }
      });
    }
    return terms;
  }

  // Of a row's logits so far, and its floor.
  Expr highest(int half) {
    const DType dtype = op_.result(*maximum_)->type.dtype;
    Expr value = code_.snapshot(register_type(dtype), totals_[*maximum_][half]);
    if (const std::optional<size_t> floor = attention_.floor) {
      const Expr least = convert(region_.arguments[*floor]->type.dtype, dtype,
                                 row_values_.at(*floor)[half * kRun]);
      value = combine(*maximum_, value, code_.snapshot(register_type(dtype), least));
    }
    return code_.snapshot("float", as_f32(*maximum_, value));
  }

  // Has `raise` change the maximum, and scales what has been summed to suit it. Gives the shifts.
  Exprs raise_maximum(const AttentionRound& round, const std::function<void()>& raise) {
    const size_t maximum = *maximum_;
    Exprs before;
    for (const int half : {0, 1}) before.push_back(highest(half));
    raise();
    Exprs shifts;
    Exprs scales;
    for (const int half : {0, 1}) {
      shifts.push_back(code_.snapshot("float", expr("rp_softmax_shift({})", highest(half))));
      const Expr scale =
          code_.let("float", expr("rp_softmax_weight({}, {})", before[half], shifts.back()));
      // A NaN must not reach the sums of a row whose terms are all selected away.
      scales.push_back(
          keeps_any_.empty() ? scale : code_.let("float", expr("{0} > 0 ? {0} : 0.0f", scale)));
    }
    for (const size_t result : round.results) {
      for (size_t i = 0; result != maximum && i < totals_[result].size(); ++i) {
        const Expr& total = totals_[result][i];
        attention_.results[result].combiner
            ? code_.assign(total, expr("{} * {}", total, scales[i]))
            : code_.call(expr("rp_rescale({}, {})", total, listed(scales)));
      }
    }
    return shifts;
  }

  // Gives the chunks their weights.
  void advance_softmax(const AttentionRound& round, std::vector<Chunk>& all) {
    const size_t maximum = *maximum_;
    std::vector<Exprs> logits;
    const Exprs shifts = raise_maximum(round, [&] {
      for (const Chunk& chunk : all) {
        logits.push_back(evaluate(chunk, {maximum}).at(maximum));
        reduce(maximum, logits.back(), chunk.columns);
      }
      for (const Expr& total : totals_[maximum])
        code_.assign(total, across_quarters(maximum, total));
    });
    for (size_t i = 0; i < all.size(); ++i) {
      Exprs& weights = all[i].known[attention_.origins.size() - 1];
      for (int64_t term = 0; term < 2 * kRun; ++term) {
        weights.push_back(
            code_.let("float", expr("rp_softmax_weight({}, {})", as_f32(maximum, logits[i][term]),
                                    shifts[term / kRun])));
      }
    }
  }

  void add_terms(const AttentionRound& round, const Chunk& chunk, int64_t number,
                 const std::vector<TileProducts::Mix>& mixes) {
    std::vector<size_t> results = round.results;
    std::erase(results, maximum_);
    auto mix = mixes.begin();
    for (const auto& [result, terms] : evaluate(chunk, results)) {
      if (attention_.results[result].combiner) {
        is_stored(result) ? store_terms(result, terms, chunk.columns)
                          : reduce(result, terms, chunk.columns);
        continue;
      }
      const Exprs rows = packed_rows(result, mix->matrix->type.dtype, terms, chunk.columns);
      for (size_t i = 0; i < rows.size(); ++i)
        code_.assign(mix->terms[rows.size() * number + i], rows[i]);
      ++mix;
    }
  }

  bool is_stored(size_t result) const {
    return attention_.results[result].combiner == OpKind::kConcatenate;
  }

  void store_terms(size_t result, const Exprs& terms, const std::vector<Place>& columns) {
    const int64_t width = attention_.columns % kRun == 0 ? kRun : 1;
    for (int64_t first = 0; first < 2 * kRun; first += width) {
      const Place& row = rows_[first / kRun];
      const Place& column = columns[first % kRun];
      code_.when(both(row.valid, column.valid), [&] {
        const Index offset =
            linearize({batch_, row.position, column.position}, op_.result(result)->type.dims);
        store(result, run_of(offset, width),
              {terms.begin() + first, terms.begin() + first + width});
      });
    }
  }

  void finish_round(const AttentionRound& round) {
    std::vector<size_t> reductions;
    std::vector<size_t> products;
    for (const size_t result : round.results) {
      if (!is_stored(result))
        (attention_.results[result].combiner ? reductions : products).push_back(result);
    }
    // The online maximum is finished already.
    std::erase(reductions, maximum_);
    for (const size_t result : reductions) {
      for (Expr& total : totals_[result]) total = across_quarters(result, total);
    }
    if (tiles_.parts > 1) join_parts(reductions, products);
    if (maximum_) reductions.insert(reductions.begin(), *maximum_);
    for (const size_t result : reductions) {
      for (const int half : {0, 1}) {
        Expr& total = totals_[result][half];
        if (maximum_ && result != *maximum_) total = normaliser(result, half)(total);
        code_.when(both(rows_[half].valid, code_.within(part_ * 4 + quarter_, 0, 0)),
                   [&] { store(result, {offset_of(result, rows_[half])}, {total}); });
      }
    }
    int64_t first = 0;
    for (const size_t result : products) {
      tiles_.parts > 1 ? store_own_share(result, first) : store_product(result);
      first += fragments_of(result);
    }
    // No block may go on, or leave, while another reads its shared memory.
    if (tiles_.parts > 1) writer_.barrier(Scope::kCluster);
  }

  int64_t fragments_of(size_t result) const {
    return features_of_product(op_.operands[result]) / kFragmentColumns;
  }
  Expr fragment(size_t result, int64_t i) const {
    return expr("{}.at[{}]", totals_[result][i / kStripFragments], i % kStripFragments);
  }

  // Finishes the reductions in every block, and shows the products.
  void join_parts(const std::vector<size_t>& reductions, const std::vector<size_t>& products) {
    writer_.barrier();
    int64_t number = 0;
    for (const size_t result : products) {
      for (int64_t i = 0; i < fragments_of(result); ++i)
        cluster_.show_fragment(number++, fragment(result, i));
    }
    for (const size_t result : reductions)
      cluster_.show(result, op_.result(result)->type.dtype, totals_[result]);
    const size_t results = attention_.results.size();
    for (const auto& [result, any] : keeps_any_) cluster_.show(results + result, DType::kI32, any);
    writer_.barrier(Scope::kCluster);
    const auto either = [&](const Expr& a, const Expr& b) {
      return code_.snapshot("i32", expr("{} | {}", a, b));
    };
    for (const int half : {0, 1}) {
      for (const size_t result : reductions) totals_[result][half] = across_parts(result, half);
      for (auto& [result, any] : keeps_any_)
        any[half] = cluster_.join(results + result, half, DType::kI32, either);
    }
  }

  // Turns a row's sum over the online weights into the program's result.
  std::function<Expr(const Expr&)> normaliser(size_t result, int half) {
    if (!maximum_) return [](const Expr& sum) { return sum; };
    const FlashAttention::Result& own = attention_.results[result];
    Expr factor = "1.0f";
    code_.forgetting([&] {
      for (const auto& argument : region_.arguments) {
        const auto [kind, index] = attention_.origins[argument->index];
        if (kind == OriginKind::kReduction) code_.remember(argument.get(), 0, totals_[index][half]);
      }
      for (const auto& [argument, values] : row_values_)
        code_.remember(region_.arguments[argument].get(), 0, values[half * kRun]);
      if (own.factor) factor = writer_.emitter.value(region_.results[*own.factor]);
    });
    // Where all logits are minus infinity, or one is NaN, all the program's exponentials are NaN.
    Expr is_broken = expr("!({} > {})", highest(half), number(-INFINITY));
    if (own.kept) {
      Expr any = code_.snapshot("i32", keeps_any_[result][half]);
      for (const int mask : {1, 2})
        any = code_.snapshot("i32", expr("{} | {}", any, writer_.shuffle(DType::kI32, any, mask)));
      is_broken = expr("{} != 0 && {}", any, is_broken);
      if (own.selects_last) factor = expr("({} != 0 ? {} : 1.0f)", any, factor);
    }
    factor = code_.snapshot("float", expr("{} ? {} : {}", is_broken, number(NAN), factor));
    return [this, factor](const Expr& sum) {
      return code_.snapshot("float", expr("{} * {}", sum, factor));
    };
  }

  using Normaliser = std::function<Expr(const Expr&)>;

  // The thread's two features of a row.
  Exprs finished_pair(size_t result, const Expr& sums, int half, const Normaliser& normalised) {
    const DType dtype = op_.result(result)->type.dtype;
    Exprs pair;
    for (const int column : {0, 1}) {
      const Expr sum = normalised(expr("{}.at[{}]", sums, 2 * half + column));
      pair.push_back(code_.snapshot(register_type(dtype), convert(DType::kF32, dtype, sum)));
    }
    return pair;
  }

  void store_pair(size_t result, int half, const Index& fragment, const Exprs& pair) {
    store(result,
          run_of(offset_of(result, rows_[half]) + fragment * kFragmentColumns + quarter_ * 2, 2),
          pair);
  }

  // Pairs of 16 bits would fill only half of a sector, so a row's lanes swap them for whole
  // vectors.
  void store_product(size_t result) {
    const Value* output = op_.result(result);
    const int64_t swapped = is_narrow_float(output->type.dtype) ? fragments_of(result) / 4 * 4 : 0;
    for (const int half : {0, 1}) {
      const Normaliser normalised = normaliser(result, half);
      for (int64_t first = 0; first < swapped; first += 4) {
        Exprs sums;
        for (int64_t i = 0; i < kRun; ++i)
          sums.push_back(
              normalised(expr("{}.at[{}]", fragment(result, first + i / 2), 2 * half + i % 2)));
        const Expr words =
            code_.snapshot("RpWords", expr("rp_whole_fragment(worker, rp_narrowed<kRp_{}>({}))",
                                           dtype_name(output->type.dtype), listed(sums)));
        code_.when(rows_[half].valid, [&] {
          const Index offset =
              offset_of(result, rows_[half]) + (quarter_ + first) * kFragmentColumns;
          code_.assign(expr("*(RpWords*)({} + {})", writer_.emitter.output_pointer(output),
                            code_.value_of(offset)),
                       words);
        });
      }
      code_.when(rows_[half].valid, [&] {
        for (int64_t i = swapped; i < fragments_of(result); ++i)
          store_pair(result, half, i, finished_pair(result, fragment(result, i), half, normalised));
      });
    }
  }

  // The blocks of the cluster take the fragments in turn.
  void store_own_share(size_t result, int64_t first) {
    const std::array normalised{normaliser(result, 0), normaliser(result, 1)};
    std::vector<std::pair<Place, Expr>> shares;
    for (int64_t i = 0; i < fragments_of(result); i += tiles_.parts) {
      const Place own = writer_.place(part_ + i, fragments_of(result));
      shares.emplace_back(own, cluster_.add_up_fragment(own.position + first));
    }
    for (const auto& share : shares) {
      for (const int half : {0, 1}) {
        code_.when(both(share.first.valid, rows_[half].valid), [&] {
          store_pair(result, half, share.first.position,
                     finished_pair(result, share.second, half, normalised[half]));
        });
      }
    }
  }

  const Region& region_;
  const FlashAttention::Tiles& tiles_;
  const FlashSizes sizes_;
  // Within the cluster.
  Index part_;
  Index row_tile_;
  TileProducts products_;
  const TileRing ring_;
  ClusterTotals cluster_;
  // The result, where the softmax is online.
  const std::optional<size_t> maximum_;
  // The tensors that are the same along a row.
  Known row_values_;
  // For each result with selects, and each row: whether they have kept one of the thread's terms.
  std::map<size_t, Exprs> keeps_any_;
};

}  // namespace

void emit_tiled_attention(StageWriter& writer) { TiledAttentionStage(writer).emit(); }

}  // namespace reprise::stages
