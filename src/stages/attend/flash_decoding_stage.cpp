#include <algorithm>

#include "ir/flash_decoding.h"
#include "kernel/scalar_ops.h"
#include "stages/attend/attention_rounds.h"
#include "stages/attend/attention_warp.h"
#include "stages/attend/cache_reader.h"

namespace reprise::stages {
namespace {

using OriginKind = FlashAttention::Origin::Kind;

// Attention for few queries. The warps of a cluster take turns at a head's keys, 32 at a time, and
// then at its values, which are already under way during the softmax. Scores stay in shared memory
// in between, so the program's own ops run on each, however it spells the softmax.
class FlashDecodingStage : AttentionWarp {
 public:
  explicit FlashDecodingStage(StageWriter& writer)
      : AttentionWarp(writer),
        region_(op_.regions[0]),
        rounds_(rounds_of(attention_, region_)),
        kept_(kept_terms(attention_, region_)),
        scores_(std::ranges::find(attention_.origins, OriginKind::kProduct,
                                  &FlashAttention::Origin::kind) -
                attention_.origins.begin()),
        mix_(attention_.values()),
        queries_(op_.operands[attention_.keys() - 1]),
        sizes_(attention_, op_.operands, std::ssize(kept_)),
        rank_(begin()),
        ring_(writer, {2 * sizes_.steps, attention_.slots, sizes_.slot_bytes, sizes_.warp_bytes}),
        tables_(writer, sizes_, ring_, batch_, own_warp(), all_warps()),
        keys_(writer, attention_.keys(), tables_, ring_),
        values_(writer, mix_, tables_, ring_) {
    group_ = ring_.group;
    quarter_ = ring_.quarter;
    for (int64_t first = 0; first < attention_.rows; first += 8)
      rows_.push_back(writer.place(group_ + first, attention_.rows));
  }

  void emit() {
    writer_.allocate_shared(DType::kU8, sizes_.bytes);
    if (attention_.split > 1)
      writer_.copy_ahead({},
                         [](StageWriter& early) { FlashDecodingStage(early).open_mailboxes(); });
    const auto fill = [&](const Index& step) { copy(step); };
    // Loads arrive in order, so whatever came after the ring's would wait for all of those.
    load_own_rows(queries_, keys_.chunks());
    tables_.fill();
    ring_.start(0, attention_.slots, fill);
    settle_own_rows(queries_, keys_.has_bytes());
    if (attention_.split > 1) code_.call("rp_await_mailboxes(worker)");
    for (const AttentionRound& round : rounds_) {
      std::vector<size_t> reductions = round.results;
      std::erase(reductions, mix_);
      if (reductions.empty()) continue;
      for (const size_t result : reductions) start_totals(result);
      if (&round == rounds_.data()) {
        ring_.take(
            0, sizes_.steps, [&](const Index& step) { score(step, reductions); }, fill);
      } else {
        code_.loop(
            sizes_.steps, [&](const Index& step) { reduce_kept(step, reductions); },
            Unroll::kNever);
      }
      finish_reductions(reductions);
    }
    start_totals(mix_);
    ring_.take(
        sizes_.steps, sizes_.steps, [&](const Index& step) { mix(step); }, fill);
    finish_product();
    store_reductions();
  }

 private:
  // For each of some values of the region, the thread's elements.
  using Known = std::vector<std::pair<const Value*, Exprs>>;

  Index begin() {
    writer_.begin(attention_.batch * attention_.split, attention_.warps * kWarpThreads,
                  attention_.split);
    batch_ = floor_div(writer_.tile(), attention_.split);
    return floor_mod(writer_.tile(), attention_.split);
  }

  void open_mailboxes() {
    code_.when(code_.within(writer_.thread(), 0, 0), [&] {
      for (size_t result = 0; result < totals_.size(); ++result) {
        code_.call(expr("rp_open_mailbox(worker.shared + {}, {})", mailbox_of(result),
                        4 * attention_.rows * attention_.split));
      }
    });
    ring_.open_inbox(product_sums(), rank_, sizes_.inbox_offset);
  }

  int64_t all_warps() const { return attention_.warps * attention_.split; }
  WarpSumSizes product_sums() const {
    return {attention_.rows, features_of(op_.operands[mix_]), 1, attention_.split};
  }
  int64_t mailbox_of(size_t result) const {
    return sizes_.mailboxes_offset + kMailboxBytes * static_cast<int64_t>(result);
  }
  Index own_warp() const { return rank_ * attention_.warps + ring_.warp; }
  Index first_column(const Index& step) const {
    return (step * all_warps() + own_warp()) * kFlashChunk;
  }

  void with_columns(const Index& step, const std::function<void(const std::vector<Place>&)>& use) {
    code_.when(code_.within(first_column(step), 0, attention_.columns - 1), [&] {
      code_.forgetting([&] { use(own_columns(first_column(step) + quarter_ * kRun)); });
    });
  }

  // One where the scores matter to no result wherever it is false.
  std::optional<size_t> mask() const {
    const bool hides = std::ranges::all_of(rounds_, [&](const AttentionRound& round) {
      return round.mask == rounds_[0].mask && !round.arguments_if_masked.contains(scores_);
    });
    return hides ? rounds_[0].mask : std::nullopt;
  }

  // Hidden keys are not read, but for the first, which do not wait for the mask. Hidden values are,
  // since a weight of zero does not hide an infinity.
  void copy(const Index& step) {
    when_within(code_, step, 0, sizes_.steps - 1, [&](const Index& own) {
      with_columns(own, [&](const auto& /*columns*/) {
        Expr is_seen;
        if (const auto shown = mask(); shown && step.min() >= attention_.slots) {
          is_seen = code_.snapshot(
              "bool", expr("rp_any(worker, {})", listed(tensor_values(*shown, own), " | ")));
        }
        code_.when(is_seen, [&] { keys_.copy(step, batch_, first_column(own)); });
      });
    });
    when_within(code_, step - sizes_.steps, 0, sizes_.steps - 1, [&](const Index& own) {
      with_columns(own,
                   [&](const auto& /*columns*/) { values_.copy(step, batch_, first_column(own)); });
    });
  }

  // `evaluate` runs once for each of the thread's terms.
  void for_each_term(const Known& known, const std::function<void()>& evaluate) {
    for (size_t term = 0; term < rows_.size() * kRun; ++term) {
      code_.forgetting([&] {
        for (const auto& [value, elements] : known) code_.remember(value, 0, elements[term]);
        evaluate();
      });
    }
  }

  // Gives the elements of `also`.
  std::vector<Exprs> add_up(const std::vector<size_t>& reductions, const Known& known,
                            const std::vector<Place>& columns, const ValueList& also = {}) {
    std::vector<Exprs> terms(region_.results.size());
    std::vector<Exprs> others(also.size());
    for_each_term(known, [&] {
      for (const size_t result : reductions) terms[result].push_back(term_of(result));
      for (size_t i = 0; i < also.size(); ++i) others[i].push_back(writer_.emitter.value(also[i]));
    });
    for (const size_t result : reductions) reduce(result, terms[result], columns);
    return others;
  }

  Expr words_at(int64_t offset) {
    return code_.let("u32*", expr("(u32*)(worker.shared + {})", offset));
  }

  Indices kept_places(int64_t term, const Index& step, const Place& row) const {
    return run_of(linearize({term, step, ring_.warp, row.position, quarter_ * kRun},
                            {std::ssize(kept_), sizes_.steps, attention_.warps, attention_.rows,
                             kFlashChunk}),
                  kRun);
  }

  Exprs tensor_values(size_t argument, const Index& step) {
    Exprs values;
    for (const Place& row : rows_) {
      for (const Index& column : run_of(quarter_ * kRun, kRun))
        values.push_back(
            tables_.at(attention_.origins[argument].index, row.position, step, column));
    }
    return values;
  }

  Known tensors(const Index& step) {
    Known known;
    for (const auto& argument : region_.arguments) {
      if (attention_.origins[argument->index].kind == OriginKind::kTensor)
        known.emplace_back(argument.get(), tensor_values(argument->index, step));
    }
    return known;
  }

  void score(const Index& step, const std::vector<size_t>& reductions) {
    with_columns(step, [&](const std::vector<Place>& columns) {
      Known known = tensors(step);
      known.emplace_back(region_.arguments[scores_].get(),
                         products(scores_, [&](int64_t fragment, int64_t chunk) {
                           return keys_.features(step, fragment, run_in(keys_.chunks(), chunk));
                         }));
      const std::vector<Exprs> kept = add_up(reductions, known, columns, kept_);
      for (int64_t i = 0; i < std::ssize(kept); ++i) {
        for (size_t row = 0; row < rows_.size(); ++row) {
          Exprs words;
          for (const Expr& value : std::span(kept[i]).subspan(row * kRun, kRun))
            words.push_back(to_bits(kept_[i]->type.dtype, value));
          code_.when(rows_[row].valid, [&] {
            code_.store(words_at(sizes_.kept_offset), DType::kU32, kept_places(i, step, rows_[row]),
                        words);
          });
        }
      }
    });
  }

  void reduce_kept(const Index& step, const std::vector<size_t>& reductions) {
    with_columns(step, [&](const std::vector<Place>& columns) {
      add_up(reductions, kept_values(step, columns), columns);
    });
  }

  Expr load_word(DType dtype, int64_t offset, const Index& place) {
    const Expr word = code_.load(words_at(offset), DType::kU32, place);
    return code_.let(register_type(dtype), from_bits(dtype, word));
  }

  // With the reductions that are finished.
  Known kept_values(const Index& step, const std::vector<Place>& columns) {
    Known known = tensors(step);
    for (int64_t i = 0; i < std::ssize(kept_); ++i) {
      Exprs& elements = known.emplace_back(kept_[i], Exprs()).second;
      for (const Place& row : rows_) {
        for (const Index& place : kept_places(i, step, row))
          elements.push_back(load_word(kept_[i]->type.dtype, sizes_.kept_offset, place));
      }
    }
    for (const auto& argument : region_.arguments) {
      const auto [kind, index] = attention_.origins[argument->index];
      if (kind == OriginKind::kReduction && !totals_[index].empty())
        known.emplace_back(argument.get(), given_values(argument->index, columns));
    }
    return known;
  }

  // The warps of a block combine their parts, and then the blocks of the cluster theirs.
  void finish_reductions(const std::vector<size_t>& reductions) {
    const auto for_each_row = [&](const std::function<void(size_t, size_t, const Index&)>& visit) {
      code_.forgetting([&] {
        for (const size_t result : reductions) {
          for (size_t row = 0; row < rows_.size(); ++row) {
            const Index number =
                rows_[row].position + static_cast<int64_t>(result) * attention_.rows;
            visit(result, row, number * sizes_.parts);
          }
        }
      });
    };
    const auto bits = [&](size_t result, const Expr& total) {
      return to_bits(op_.result(result)->type.dtype, total);
    };
    for_each_row([&](size_t result, size_t row, const Index& first) {
      const Expr own = bits(result, across_quarters(result, totals_[result][row]));
      code_.when(both(rows_[row].valid, code_.within(quarter_, 0, 0)), [&] {
        code_.store(words_at(sizes_.parts_offset), DType::kU32, {first + ring_.warp}, {own});
      });
    });
    writer_.barrier();
    for_each_row([&](size_t result, size_t row, const Index& first) {
      gather_parts(result, row, first, attention_.warps);
    });
    if (attention_.split == 1) return;
    for_each_row([&](size_t result, size_t row, const Index& first) {
      const Index block = ring_.warp * 4 + quarter_;
      const Index place = (first + attention_.warps + rank_) * 4 + sizes_.parts_offset;
      code_.when(both(rows_[row].valid, code_.within(block, 0, attention_.split - 1)), [&] {
        code_.call(expr("rp_send(worker, {}, {}, {}, {})", code_.value_of(block),
                        offset_value(code_, place), mailbox_of(result),
                        bits(result, totals_[result][row])));
      });
    });
    for (const size_t result : reductions)
      code_.call(expr("rp_receive(worker, {})", mailbox_of(result)));
    for_each_row([&](size_t result, size_t row, const Index& first) {
      gather_parts(result, row, first + attention_.warps, attention_.split);
    });
  }

  void gather_parts(size_t result, size_t row, const Index& first, int64_t count) {
    Exprs parts;
    for (const Index& part : run_of(first, count))
      parts.push_back(load_word(op_.result(result)->type.dtype, sizes_.parts_offset, part));
    totals_[result][row] =
        fold_pairwise(parts, [&](auto& a, auto& b) { return combine(result, a, b); });
  }

  // Last, since a cluster's barrier would wait for the stores.
  void store_reductions() {
    for (size_t result = 0; result < totals_.size(); ++result) {
      for (size_t row = 0; result != mix_ && row < rows_.size(); ++row) {
        code_.when(both(rows_[row].valid, code_.within(own_warp() * 4 + quarter_, 0, 0)),
                   [&] { store(result, {offset_of(result, rows_[row])}, {totals_[result][row]}); });
      }
    }
  }

  void mix(const Index& slot) {
    const Index step = slot - sizes_.steps;
    with_columns(step, [&](const std::vector<Place>& columns) {
      Exprs terms;
      for_each_term(kept_values(step, columns), [&] { terms.push_back(term_of(mix_)); });
      multiply_terms(mix_, values_.dtype(), terms, columns,
                     [&](int64_t fragment) { return values_.columns(slot, step, fragment); });
    });
  }

  void finish_product() {
    const WarpSumSizes sums = product_sums();
    for (int64_t row = 0; row < std::ssize(rows_); ++row) {
      Indices columns;
      Exprs values;
      for (int64_t i = 0; i < 2 * std::ssize(totals_[mix_]); ++i) {
        columns.push_back(values_.feature_of(i / 2, quarter_ * 2 + i % 2));
        values.push_back(expr("{}.at[{}]", totals_[mix_][i / 2], 2 * row + i % 2));
      }
      ring_.put_sums(sums, group_ + 8 * row, columns, values);
    }
    const DType dtype = op_.result(mix_)->type.dtype;
    ring_.add_up(sums, 2, rank_, sizes_.inbox_offset, [&](const auto& runs) {
      for (const WarpRing::Totals& run : runs) {
        Exprs values;
        for (const Expr& sum : run.values[0])
          values.push_back(code_.let(register_type(dtype), convert(DType::kF32, dtype, sum)));
        code_.when(run.valid, [&] {
          store(mix_, run_of(offset_of(mix_, {run.row}) + run.first_column, 2), values);
        });
      }
    });
  }

  const Region& region_;
  const std::vector<AttentionRound> rounds_;
  const ValueList kept_;
  // The argument that is the product with the keys, and the result that is that with the values.
  size_t scores_;
  size_t mix_;
  const Value* queries_;
  const DecodingSizes sizes_;
  // Within the cluster.
  Index rank_;
  WarpRing ring_;
  ColumnTables tables_;
  CacheReader keys_;
  CacheReader values_;
};

}  // namespace

void emit_flash_decoding(StageWriter& writer) { FlashDecodingStage(writer).emit(); }

}  // namespace reprise::stages
