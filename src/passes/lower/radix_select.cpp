#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "ir/expand/expr.h"
#include "ir/queries.h"
#include "ir/radix_pass.h"
#include "passes/lower/comparators.h"
#include "passes/lower/lower_sorts.h"
#include "passes/lower/radix_sort.h"
#include "passes/passes.h"

// A median reads only two places of a sorted row. Counting the keys' first digits shows with which
// digit the key at such a rank begins; counting the next digits of the keys that begin so shows the
// second, and so on. The last counts also show which tile has the element, among its equals.
namespace reprise::passes {
namespace {

using expand::Expr;
using expand::Exprs;

constexpr int64_t kItems = 16;
constexpr int64_t kTile = kItems * kRadixThreads;
constexpr int64_t kMostRanks = 8;
// Up to so many pairs of counts, a masked sum takes fewer kernels than groups would.
constexpr int64_t kMostPairs = 1 << 21;
constexpr int64_t kSmallestGroup = 32;
constexpr double kKernelsOfAPass = 4;
// Counting for one rank takes this share of the time that reading the keys does.
constexpr double kShareOfARank = 0.4;

// Along the last axis: the place at which the counts' running sum passes the rank, and the rank
// within that place. The results keep that axis, with size one.
struct Found {
  Expr place;
  Expr rank;
};

Expr held(const Expr& value) { return {value.cursor(), value.builder().held(value.value())}; }

Expr in_rows(const Expr& matrix, const Expr& places) {
  return {matrix.cursor(), matrix.builder().take_in_rows(matrix.value(), 1, places.value())};
}

// `values` has so many for each place of [row, rank].
Expr at_places(const Expr& values, const Expr& places) {
  const Expr is_chosen = values.positions(2) == places.insert_axis(-1);
  return where(is_chosen, values, 0).sum(2).drop_axis(2);
}

Found find_rank(const Expr& counts, const Expr& rank) {
  const int64_t length = counts.dim(2);
  if (length > kSmallestGroup && counts.type().elements() * length > kMostPairs) {
    const int64_t size = next_power_of_two(static_cast<int64_t>(std::sqrt(length)));
    const int64_t groups = ceil_div(length, size);
    const Expr grouped =
        counts.pad_to(2, groups * size).reshape({counts.dim(0), counts.dim(1), groups, size});
    const Found group = find_rank(held(grouped.sum(3).drop_axis(3)), rank);
    const Found within = find_rank(held(at_places(grouped, group.place)), group.rank);
    return {group.place * static_cast<double>(size) + within.place, within.rank};
  }
  const Expr pairs =
      counts.insert_axis(2).broadcast({counts.dim(0), counts.dim(1), length, length});
  const Expr sums = where(pairs.positions(3) <= pairs.positions(2), pairs, 0).sum(3).drop_axis(3);
  const Expr is_before = sums <= rank;
  return {is_before.to(DType::kI32).sum(2), rank - where(is_before, counts, 0).sum(2)};
}

class RadixSelect {
 public:
  // The keys are a matrix.
  RadixSelect(const Expr& keys, const Dims& ranks)
      : cursor_(keys.cursor()), keys_(keys), rows_(keys.dim(0)), ranks_(ranks) {}

  // Where in its row the element of each rank is, as [row, rank, 1].
  Expr places() {
    const Dims shape{rows_, std::ssize(ranks_), 1};
    Array wanted({DType::kI32, {std::ssize(ranks_), 1}});
    for (int64_t i = 0; i < wanted.elements(); ++i) wanted.set_bits(i, ranks_[i]);
    Found digit{0, cursor_.constant(wanted).broadcast(shape)};
    Expr prefixes = cursor_.splat({keys_.dtype(), shape}, 0);
    Expr counts = 0;
    const int first = bit_width(keys_.dtype()) - kRadixBits;
    for (int shift = first; shift >= 0; shift -= kRadixBits) {
      // At first all ranks have the same counts.
      counts = count_digits(shift == first ? prefixes.slice(1, 0, 1) : prefixes, shift);
      const Expr totals = held(counts.sum(1).drop_axis(1));
      digit = find_rank(totals.broadcast({rows_, shape[1], kRadixThreads}), digit.rank);
      prefixes = held(prefixes | digit.place.to(keys_.dtype()) << shift);
    }
    const Expr by_digit = counts.transpose({0, 2, 3, 1});
    const Expr of_tiles =
        at_places(by_digit.broadcast({rows_, shape[1], kRadixThreads, counts.dim(1)}), digit.place);
    const Found tile = find_rank(held(of_tiles), digit.rank);

    const Expr start = tile.place * kTile;
    const Expr places = start + cursor_.iota({DType::kI32, {1, 1, kTile}}, 2);
    const auto last = static_cast<double>(keys_.dim(1) - 1);
    // Repeats of the last element come after the one that is sought.
    const Expr is_equal = in_rows(keys_, min(places, last)) == prefixes;
    return start + find_rank(held(is_equal.to(DType::kI32)), tile.rank).place;
  }

 private:
  // Of the keys that have each prefix, as [row, tile, prefix, digit].
  Expr count_digits(const Expr& prefixes, int shift) {
    std::vector<Region> regions(1);
    Builder inside(regions[0]);
    expand::Cursor scalars{&inside};
    const TensorType key{keys_.dtype(), {}};
    const Expr own(scalars, regions[0].add_argument(key));
    Values operands{keys_.value()};
    for (int64_t i = 0; i < prefixes.dim(1); ++i) {
      operands.push_back(prefixes.slice(1, i, 1).drop_axis(1).broadcast(keys_.dims()).value());
      Expr digit = (own ^ Expr(scalars, regions[0].add_argument(key))) >> shift;
      if (bit_width(key.dtype) > 32) digit = min(digit, kRadixThreads);
      regions[0].results.push_back(digit.to(DType::kU32).value());
    }
    const int64_t tiles = ceil_div(keys_.dim(1), kTile);
    const TensorType counts{DType::kI32, {rows_, tiles, prefixes.dim(1) * kRadixThreads}};
    return cursor_
        .wrap(cursor_.builder->add(OpKind::kRadixCount, operands, {counts}, {{"items", kItems}},
                                   std::move(regions)))[0]
        .reshape({rows_, tiles, prefixes.dim(1), kRadixThreads});
  }

  expand::Cursor& cursor_;
  Expr keys_;
  int64_t rows_;
  Dims ranks_;
};

double radix_select_microseconds(const Dims& matrix, int64_t ranks, const Region& key,
                                 const CostModel& costs) {
  const DType dtype = key.results[0]->type.dtype;
  const auto elements = static_cast<double>(matrix[0] * round_up(matrix[1], kTile));
  const double pass = costs.through_memory(elements * std::max(storage_bytes(dtype), 4)) *
                      (1 + kShareOfARank * static_cast<double>(ranks));
  const int passes = bit_width(dtype) / kRadixBits;
  return passes * pass + (passes + 2) * kKernelsOfAPass * costs.kernel_boundary();
}

// The places along the axis that an op reads of its first operand, if they are known and few.
std::optional<Dims> places_read(const Op& op, int64_t axis) {
  Dims places;
  if (op.kind == OpKind::kSlice) {
    const int64_t first = op.attributes.dims("start_indices")[axis];
    const int64_t limit = op.attributes.dims("limit_indices")[axis];
    if (limit - first > kMostRanks) return std::nullopt;
    for (int64_t place = first; place < limit; ++place) places.push_back(place);
    return places;
  }
  if (op.kind != OpKind::kGather || op.attributes.dims("start_index_map") != Dims{axis} ||
      op.attributes.dims("slice_sizes")[axis] != 1) {
    return std::nullopt;
  }
  const Array* indices = known_constant(op.operands[1]);
  const Array* splat = known_splat(op.operands[1]);
  const int64_t count = op.operands[1]->type.elements();
  if (indices == nullptr && splat == nullptr) return std::nullopt;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t place = splat != nullptr ? splat->integer(0) : indices->integer(i);
    if (place < 0 || place >= op.operands[0]->type.dims[axis]) return std::nullopt;
    places.push_back(place);
  }
  return places;
}

// Makes such an op read `chosen`, which has only the elements of these ranks.
void redirect(Builder& builder, Op& op, int64_t axis, const Dims& ranks, Value* chosen) {
  const Dims places = places_read(op, axis).value_or(Dims{});
  const auto position = [&](int64_t place) {
    return std::ranges::find(ranks, place) - ranks.begin();
  };
  op.operands[0] = chosen;
  if (op.kind == OpKind::kSlice) {
    for (const char* name : {"start_indices", "limit_indices"}) {
      Dims bounds = op.attributes.dims(name);
      bounds[axis] += position(places.at(0)) - places[0];
      op.attributes.set(name, bounds);
    }
    return;
  }
  Array indices(op.operands[1]->type);
  for (int64_t i = 0; i < indices.elements(); ++i) indices.set_bits(i, position(places.at(i)));
  op.operands[1] = builder.constant(indices);
}

// The ranks, in order, if the readers need only a few.
std::optional<Dims> ranks_read(const Op& sort, const std::vector<Op*>& readers, UseCounts& uses) {
  int64_t all_uses = 0;
  for (const auto& result : sort.results) all_uses += uses[result.get()];
  if (readers.empty() || all_uses != std::ssize(readers)) return std::nullopt;
  std::set<int64_t> ranks;
  for (const Op* reader : readers) {
    const std::optional<Dims> places = places_read(*reader, sort.attributes.integer("dimension"));
    if (!places) return std::nullopt;
    ranks.insert(places->begin(), places->end());
  }
  if (std::ssize(ranks) > kMostRanks) return std::nullopt;
  return Dims(ranks.begin(), ranks.end());
}

void select_instead(Builder& builder, const Op& sort, const Dims& ranks,
                    const std::vector<Op*>& readers, const CostModel& costs) {
  const TensorType& type = sort.result()->type;
  const int64_t axis = sort.attributes.integer("dimension");
  const Dims matrix{type.elements() / type.dims[axis], type.dims[axis]};
  const std::optional<Region> key = radix_key(sort.regions[0]);
  if (!key || !expand::is_scalar_formula(*key) || matrix[1] <= kTile ||
      matrix[1] > INT32_MAX - kTile) {
    return;
  }
  const Dims order = concat(other_axes(type.rank(), {axis}), {axis});
  expand::Cursor cursor{&builder};
  Exprs rows;
  int64_t bytes = 0;
  for (const Expr& operand : cursor.wrap(sort.operands)) {
    rows.push_back(operand.transpose(order).reshape(matrix));
    bytes += storage_bytes(operand.dtype());
  }
  const double sorting = std::min(sort_microseconds(matrix, bytes, costs),
                                  radix_sort_microseconds(values_of(rows), *key, costs));
  if (radix_select_microseconds(matrix, std::ssize(ranks), *key, costs) >= sorting) return;

  Expr keys = on_whole_tensors(*key, rows);
  if (row_major_strides(type.dims)[axis] > 1) keys = held(keys);
  const Expr places = RadixSelect(keys, ranks).places();
  Dims dims = pick(type.dims, order);
  dims.back() = std::ssize(ranks);
  for (Op* reader : readers) {
    const Expr chosen = in_rows(rows[reader->operands[0]->index], places);
    redirect(builder, *reader, axis, ranks,
             chosen.reshape(dims).transpose(inverse_permutation(order)).value());
  }
}

}  // namespace

void select_ranks(Region& body, const Target& target) {
  if (!target.machine().quick_barriers) return;
  std::map<const Op*, std::vector<Op*>> readers;
  rewrite(body, [&](Builder& /*builder*/, Op& op) -> std::optional<Values> {
    const Op* sort = op.operands.empty() ? nullptr : defined_by(op.operands[0], OpKind::kSort);
    if (sort != nullptr) readers[sort].push_back(&op);
    return std::nullopt;
  });
  if (readers.empty()) return;
  UseCounts uses = count_uses(body);
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kSort) return std::nullopt;
    if (const std::optional<Dims> ranks = ranks_read(op, readers[&op], uses))
      select_instead(builder, op, *ranks, readers[&op], target.costs());
    return std::nullopt;
  });
  eliminate_dead_code(body);
}

}  // namespace reprise::passes
