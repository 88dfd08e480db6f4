#include <algorithm>
#include <cmath>

#include "kernel/scalar_ops.h"
#include "stages/attend/tile_products.h"
#include "stages/attend/tile_visits.h"
#include "stages/attend/tiled_results.h"

namespace reprise::stages {
namespace {

using OriginKind = FlashAttention::Origin::Kind;

// Flash attention over any number of columns. Each four warps keep 64 rows, and the block passes
// tiles of columns through a ring in shared memory, once for each round. With an online softmax
// there is only one.
class TiledAttentionStage : TiledResults {
 public:
  explicit TiledAttentionStage(StageWriter& writer)
      : TiledResults(writer),
        row_tile_(begin()),
        products_(writer, attention_, sizes_),
        ring_{writer,
              tiles_.slots,
              sizes_.slot_bytes,
              1,
              tiles_.by_groups,
              ceil_div(sizes_.column_tiles, tiles_.parts),
              products_.is_late()} {}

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

  // Whether hidden columns may have a weight, or one of NaN, in one of the thread's rows.
  Expr is_dark() {
    Exprs rows;
    for (const Expr& total : totals_[*maximum_]) {
      rows.push_back(expr("!({0} >= {1} && {0} < {2})", as_f32(*maximum_, total),
                          number(attention_.visits->dark_below), number(INFINITY)));
    }
    return listed(rows, " || ");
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

  Index row_tile_;
  TileProducts products_;
  const TileRing ring_;
};

}  // namespace

void emit_tiled_attention(StageWriter& writer) { TiledAttentionStage(writer).emit(); }

}  // namespace reprise::stages
