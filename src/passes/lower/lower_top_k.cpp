#include <algorithm>
#include <cmath>

#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/lower/comparators.h"
#include "passes/lower/key_sort.h"
#include "passes/lower/lower_sorts.h"
#include "passes/passes.h"

// The best k elements of a row lie in the k groups with the best maxima. So one pass over the row
// builds a tree of maxima, and a descent looks only at the children of each level's best k.
namespace reprise::passes {
namespace {

constexpr int64_t kLeastFanOut = 4;
constexpr int64_t kMostFanOut = 256;
// Of comparing two candidates, and counting the verdict.
constexpr double kInstructionsOfARank = 6;
// Of one round of selection: for each candidate, and for each row.
constexpr double kInstructionsOfALook = 8;
constexpr double kInstructionsOfARound = 40;
// Each round is a reduction, and all should fit one kernel.
constexpr int64_t kMostRounds = 4;
constexpr int64_t kCandidateBytes = 8;

// Matrices of integer keys, and of the places that they came from. A larger key is better, and then
// an earlier place.
struct Candidates {
  Value* keys;
  Value* places;
};

class TopK {
 public:
  TopK(Builder& builder, Value* keys, int64_t k, const CostModel& costs)
      : builder_(builder), keys_(keys), rows_(keys->type.dims[0]), k_(k), costs_(costs) {}

  // If the places are not needed, they may be any numbers.
  Candidates find(bool needs_places) {
    const int64_t length = keys_->type.dims[1];
    int64_t best = 0;
    for (int64_t fan_out = kLeastFanOut; fan_out <= kMostFanOut; fan_out *= 2) {
      if (tree_us(length, fan_out, needs_places) < tree_us(length, best, needs_places))
        best = fan_out;
    }
    return descend(keys_, best, needs_places);
  }

 private:
  bool is_a_root(int64_t length, int64_t fan_out) const {
    return fan_out == 0 || length <= k_ * fan_out;
  }

  int key_bits() const { return bit_width(keys_->type.dtype); }

  // Of the unsigned words that hold a key above its place, if any does. No level's padding reaches
  // past twice the row.
  std::optional<DType> word() const {
    if (key_bits() > 32) return std::nullopt;
    return key_bits() <= 16 && 2 * keys_->type.dims[1] <= 1 << 16 ? DType::kU32 : DType::kU64;
  }

  // A level takes a kernel for the maxima, and one that gathers the children.
  double tree_us(int64_t length, int64_t fan_out, bool needs_places) const {
    if (is_a_root(length, fan_out))
      return std::min({sorting_us(length, needs_places), ranking_us(length), selecting_us(length)});
    return 2 * costs_.kernel_boundary() +
           costs_.through_memory(4 * static_cast<double>(rows_ * length)) +
           tree_us(ceil_div(length, fan_out), fan_out, true) +
           tree_us(k_ * fan_out, 0, needs_places);
  }

  // Sorting and ranking first write the candidates to memory, and read them again.
  double storing_us(int64_t length) const {
    return costs_.through_memory(static_cast<double>(2 * rows_ * length * kCandidateBytes));
  }

  // Infinite if the candidates are too many or too wide for that.
  double sorting_words_us(int64_t length, bool needs_places) const {
    const DType bare = key_bits() > 32 ? DType::kU64 : DType::kU32;
    const std::optional<DType> sorted = needs_places ? word() : bare;
    return sorted ? key_sort_microseconds({rows_, length}, bit_width(*sorted), costs_) : INFINITY;
  }

  double sorting_us(int64_t length, bool needs_places) const {
    return std::min(sorting_words_us(length, needs_places),
                    sort_microseconds({rows_, length}, kCandidateBytes, costs_)) +
           storing_us(length);
  }

  // With few rows the rounds would wait for each other, and long ones would be read again.
  double selecting_us(int64_t length) const {
    if (k_ > kMostRounds || length > kLongestNetwork || costs_.multiprocessors() == 1 ||
        (k_ > 1 && (!word() || rows_ * length <= costs_.elements_of_a_launch()))) {
      return INFINITY;
    }
    const double round = kInstructionsOfALook * static_cast<double>(length) + kInstructionsOfARound;
    return costs_.kernel_boundary() + costs_.spread(static_cast<double>(rows_ * k_) * round, 0);
  }

  double ranking_us(int64_t length) const {
    const double pairs = static_cast<double>(rows_ * length) * static_cast<double>(length + k_);
    return 3 * costs_.kernel_boundary() + costs_.spread(kInstructionsOfARank * pairs, 0) +
           storing_us(length);
  }

  Candidates descend(Value* keys, int64_t fan_out, bool needs_places) {
    const int64_t length = keys->type.dims[1];
    if (is_a_root(length, fan_out))
      return best_of({keys, builder_.iota({DType::kI32, keys->type.dims}, 1)}, true, needs_places);
    const int64_t groups = ceil_div(length, fan_out);
    // The padding loses even a tie, by its place.
    Value* lowest = builder_.constant(lowest_of(keys->type.dtype));
    Value* grouped =
        builder_.reshape(builder_.pad(keys, lowest, {0, 0}, {0, groups * fan_out - length}),
                         {rows_, groups, fan_out});
    Value* maxima = builder_.reduce({grouped, lowest}, {2},
                                    combiner_region(OpKind::kMaximum, keys->type.dtype))[0];
    Value* parents = descend(maxima, fan_out, true).places;

    const TensorType children{DType::kI32, {rows_, k_, fan_out}};
    Value* firsts =
        builder_.map(OpKind::kMultiply, {builder_.broadcast(parents, children.dims, {0, 1}),
                                         builder_.splat(children, static_cast<double>(fan_out))});
    Value* places = builder_.map(OpKind::kAdd, {firsts, builder_.iota(children, 2)});
    const Dims flat = {rows_, k_ * fan_out};
    return best_of({builder_.reshape(builder_.take_in_rows(grouped, 1, parents), flat),
                    builder_.reshape(places, flat)},
                   false, needs_places);
  }

  static Array lowest_of(DType dtype) {
    Array lowest({dtype, {}});
    if (is_signed(dtype)) lowest.set_bits(0, ~uint64_t{0} << (bit_width(dtype) - 1));
    return lowest;
  }

  static Value* is_better(Builder& builder, const Candidates& a, const Candidates& b) {
    return builder.map(OpKind::kSelect, {builder.compare("EQ", a.keys, b.keys),
                                         builder.compare("LT", a.places, b.places),
                                         builder.compare("GT", a.keys, b.keys)});
  }

  Candidates best_of(const Candidates& all, bool are_in_place, bool needs_places) {
    const int64_t length = all.keys->type.dims[1];
    const double sorting = sorting_us(length, needs_places);
    if (selecting_us(length) < std::min(sorting, ranking_us(length)))
      return word() ? unpacked(select_least(packed(all)), all) : the_best(all);
    // A block of a loop kernel has no idle multiprocessors to spread the pairs over.
    if (costs_.multiprocessors() > 1 && ranking_us(length) < sorting) return by_ranking(all);
    if (!needs_places)
      return {first_of(all.keys, "GT"), builder_.iota({DType::kI32, {rows_, k_}}, 1)};
    if (std::isfinite(sorting_words_us(length, true)))
      return unpacked(first_of(packed(all), "LT"), all);
    return by_sorting(all, are_in_place && length > kLongestNetwork);
  }

  Value* with(OpKind kind, Value* values, double number) {
    return builder_.map(kind, {values, builder_.splat(values->type, number)});
  }

  // Turns keys into how far they are below the highest possible one, and back.
  Value* flipped(Value* bits, DType key) {
    const int width = bit_width(bits->type.dtype) - (is_signed(key) ? 1 : 0);
    return with(OpKind::kXor, bits, std::ldexp(1, width) - 1);
  }

  // A word for each candidate. A smaller one is better.
  Value* packed(const Candidates& all) {
    const DType key = all.keys->type.dtype;
    const DType whole = word().value_or(DType::kU64);
    const DType half = whole == DType::kU32 ? DType::kU16 : DType::kU32;
    Value* ranks = builder_.convert(flipped(builder_.convert(all.keys, half), key), whole);
    return builder_.map(OpKind::kOr, {with(OpKind::kShiftLeft, ranks, bit_width(half)),
                                      builder_.convert(all.places, whole)});
  }

  Candidates unpacked(Value* words, const Candidates& like) {
    const DType key = like.keys->type.dtype;
    const DType half = words->type.dtype == DType::kU32 ? DType::kU16 : DType::kU32;
    Value* ranks = builder_.convert(with(OpKind::kShiftRightLogical, words, bit_width(half)), half);
    return {builder_.convert(flipped(ranks, key), key),
            builder_.convert(builder_.convert(words, half), DType::kI32)};
  }

  // Of the eligible values in each row, or of all.
  Value* least(Value* values, Value* eligible) {
    const DType dtype = values->type.dtype;
    Array most({dtype, {}});
    most.set_bits(0, ~uint64_t{0} >> (64 - bit_width(dtype) + (is_signed(dtype) ? 1 : 0)));
    if (eligible != nullptr) {
      values = builder_.map(OpKind::kSelect,
                            {eligible, values, builder_.splat(most, values->type.dims)});
    }
    return builder_.reduce({values, builder_.constant(most)}, {1},
                           combiner_region(OpKind::kMinimum, dtype))[0];
  }

  // Each round takes the least word that is above the last round's.
  Value* select_least(Value* words) {
    Values chosen;
    Value* is_left = nullptr;
    for (int64_t round = 0; round < k_; ++round) {
      Value* next = least(words, is_left);
      is_left = builder_.compare("GT", words, builder_.broadcast(next, words->type.dims, {0}));
      chosen.push_back(builder_.reshape(next, {rows_, 1}));
    }
    return builder_.concatenate(chosen, 1);
  }

  // Equal words cannot be told apart, so their order is no matter.
  Value* first_of(Value* words, const char* direction) {
    const TensorType word{words->type.dtype, {}};
    std::vector<Region> regions(1);
    const Values pair{regions[0].add_argument(word), regions[0].add_argument(word)};
    regions[0].results = {Builder(regions[0]).compare(direction, pair[0], pair[1])};
    Value* sorted = builder_.add(
        OpKind::kSort, {words}, {words->type},
        {{"dimension", int64_t{1}}, {"is_stable", int64_t{1}}, {"has_no_ties", int64_t{1}}},
        std::move(regions))[0];
    return builder_.slice(sorted, {0, 0}, {rows_, k_});
  }

  Candidates the_best(const Candidates& all) {
    const TensorType& type = all.keys->type;
    Value* key = builder_.reduce({all.keys, builder_.constant(lowest_of(type.dtype))}, {1},
                                 combiner_region(OpKind::kMaximum, type.dtype))[0];
    Value* ties = builder_.compare("EQ", all.keys, builder_.broadcast(key, type.dims, {0}));
    return {builder_.reshape(key, {rows_, 1}),
            builder_.reshape(least(all.places, ties), {rows_, 1})};
  }

  // A sort's ties stay in order, so a large one may compare the keys alone, which is quicker.
  Candidates by_sorting(const Candidates& all, bool by_keys_alone) {
    std::vector<Region> regions(1);
    Region& order = regions[0];
    const DType key = all.keys->type.dtype;
    for (const DType dtype : {key, key, DType::kI32, DType::kI32}) order.add_argument({dtype, {}});
    const Values x = order.argument_values();
    Builder inside(order);
    order.results = {by_keys_alone ? inside.compare("GT", x[0], x[1])
                                   : is_better(inside, {x[0], x[2]}, {x[1], x[3]})};
    Attributes attributes{{"dimension", int64_t{1}}, {"is_stable", int64_t{1}}};
    if (!by_keys_alone) attributes.set("has_no_ties", int64_t{1});
    const Values sorted =
        builder_.add(OpKind::kSort, {all.keys, all.places}, {all.keys->type, all.places->type},
                     attributes, std::move(regions));
    return {builder_.slice(sorted[0], {0, 0}, {rows_, k_}),
            builder_.slice(sorted[1], {0, 0}, {rows_, k_})};
  }

  // A candidate's rank is the number of better ones. With few rows, all pairs at once take less
  // time than a network's many steps.
  Candidates by_ranking(const Candidates& given) {
    const Candidates all{builder_.held(given.keys), builder_.held(given.places)};
    const int64_t length = all.keys->type.dims[1];
    const auto along = [&](int64_t axis) {
      const Dims pairs = {rows_, length, length};
      return Candidates{builder_.broadcast(all.keys, pairs, {0, axis}),
                        builder_.broadcast(all.places, pairs, {0, axis})};
    };
    Value* ranks = builder_.held(
        builder_.sum(builder_.convert(is_better(builder_, along(2), along(1)), DType::kI32), {2}));
    const TensorType wanted{DType::kI32, {rows_, k_, length}};
    Value* has_rank = builder_.compare("EQ", builder_.broadcast(ranks, wanted.dims, {0, 2}),
                                       builder_.iota(wanted, 1));
    Value* chosen = builder_.sum(builder_.map(OpKind::kSelect, {has_rank, builder_.iota(wanted, 2),
                                                                builder_.splat(wanted, 0)}),
                                 {2});
    return {builder_.take_in_rows(all.keys, 1, chosen),
            builder_.take_in_rows(all.places, 1, chosen)};
  }

  Builder& builder_;
  Value* keys_;
  int64_t rows_;
  int64_t k_;
  const CostModel& costs_;
};

}  // namespace

void lower_top_k(Region& body, const Target& target) {
  const CostModel costs = target.costs();
  const UseCounts uses = count_uses(body);
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kTopK) return std::nullopt;
    const TensorType& type = op.result()->type;
    const int64_t rows = type.elements() / type.dims.back();
    const DType dtype = is_tiny_float(type.dtype) ? DType::kF32 : type.dtype;
    Value* keys = builder.reshape(builder.convert(op.operands[0], dtype),
                                  {rows, op.operands[0]->type.dims.back()});
    if (is_float(dtype)) keys = to_ordered_integers(builder, keys);
    auto [values, places] =
        TopK(builder, keys, type.dims.back(), costs).find(uses.contains(op.result(1)));
    if (is_float(dtype)) values = from_ordered_integers(builder, values, dtype);
    return Values{builder.convert(builder.reshape(values, type.dims), type.dtype),
                  builder.reshape(places, type.dims)};
  });
}

}  // namespace reprise::passes
