#include "stages/attend/tiled_results.h"

#include <array>
#include <cmath>

#include "kernel/scalar_ops.h"
#include "stages/attend/tile_products.h"

namespace reprise::stages {

TiledResults::TiledResults(StageWriter& writer)
    : AttentionWarp(writer),
      region_(op_.regions[0]),
      tiles_(attention_.tiles),
      sizes_(attention_, op_.operands),
      maximum_(attention_.online_maximum()),
      cluster_(writer, attention_, sizes_) {}

Expr TiledResults::number(double x) { return literal(Array::scalar(DType::kF32, x)); }

Expr TiledResults::as_f32(size_t result, const Expr& total) const {
  return convert(op_.result(result)->type.dtype, DType::kF32, total);
}

Expr TiledResults::highest(int half) {
  const DType dtype = op_.result(*maximum_)->type.dtype;
  Expr value = code_.snapshot(register_type(dtype), totals_[*maximum_][half]);
  if (const std::optional<size_t> floor = attention_.floor) {
    const Expr least =
        convert(region_.arguments[*floor]->type.dtype, dtype, row_values_.at(*floor)[half * kRun]);
    value = combine(*maximum_, value, code_.snapshot(register_type(dtype), least));
  }
  return code_.snapshot("float", as_f32(*maximum_, value));
}

Expr TiledResults::across_parts(size_t result, int half) {
  return cluster_.join(result, half, op_.result(result)->type.dtype,
                       [&](auto& a, auto& b) { return combine(result, a, b); });
}

bool TiledResults::is_stored(size_t result) const {
  return attention_.results[result].combiner == OpKind::kConcatenate;
}

void TiledResults::finish_round(const AttentionRound& round) {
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

int64_t TiledResults::fragments_of(size_t result) const {
  return features_of_product(op_.operands[result]) / kFragmentColumns;
}
Expr TiledResults::fragment(size_t result, int64_t i) const {
  return expr("{}.at[{}]", totals_[result][i / kStripFragments], i % kStripFragments);
}

// Finishes the reductions in every block, and shows the products.
void TiledResults::join_parts(const std::vector<size_t>& reductions,
                              const std::vector<size_t>& products) {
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
TiledResults::Normaliser TiledResults::normaliser(size_t result, int half) {
  if (!maximum_) return [](const Expr& sum) { return sum; };
  const FlashAttention::Result& own = attention_.results[result];
  Expr factor = "1.0f";
  code_.forgetting([&] {
    for (const auto& argument : region_.arguments) {
      const auto [kind, index] = attention_.origins[argument->index];
      if (kind == FlashAttention::Origin::Kind::kReduction)
        code_.remember(argument.get(), 0, totals_[index][half]);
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

// The thread's two features of a row.
Exprs TiledResults::finished_pair(size_t result, const Expr& sums, int half,
                                  const Normaliser& normalised) {
  const DType dtype = op_.result(result)->type.dtype;
  Exprs pair;
  for (const int column : {0, 1}) {
    const Expr sum = normalised(expr("{}.at[{}]", sums, 2 * half + column));
    pair.push_back(code_.snapshot(register_type(dtype), convert(DType::kF32, dtype, sum)));
  }
  return pair;
}

void TiledResults::store_pair(size_t result, int half, const Index& fragment, const Exprs& pair) {
  store(result,
        run_of(offset_of(result, rows_[half]) + fragment * kFragmentColumns + quarter_ * 2, 2),
        pair);
}

// Pairs of 16 bits would fill only half of a sector, so a row's lanes swap them for whole
// vectors.
void TiledResults::store_product(size_t result) {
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
        const Index offset = offset_of(result, rows_[half]) + (quarter_ + first) * kFragmentColumns;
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
void TiledResults::store_own_share(size_t result, int64_t first) {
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

}  // namespace reprise::stages
