#include <algorithm>
#include <utility>

#include "ir/builder.h"
#include "ir/queries.h"
#include "ir/reduction.h"
#include "passes/lower/arg_extremum.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

// One block is quick on a column up to this long.
constexpr int64_t kShortColumn = 4096;
// From here on a column reduction is limited by bandwidth, and wants wide accesses on every SM.
constexpr int64_t kElementsPerMultiprocessor = 20'000;
constexpr int64_t kColumnsPerBlock = 256;
// What one thread takes of a reduction that must keep its order.
constexpr int64_t kOrderedPiece = 32;
// With enough results, one thread takes a whole row or column up to this long.
constexpr int64_t kLongestSerialRow = 4;
constexpr int64_t kLongestSerialColumn = 64;
// Such a row of results leaves lanes of a warp idle.
constexpr int64_t kNarrowRow = 32;

std::optional<Values> as_map(Builder& builder, const Op& op) {
  if (op.kind != OpKind::kReduce) return std::nullopt;
  const std::optional<OpKind> combiner = simple_combiner(op.regions[0]);
  const Dims& dims = op.result()->type.dims;
  if (!combiner || op.operands[0]->type.elements() != product(dims)) return std::nullopt;
  return Values{builder.map(
      *combiner, {builder.broadcast(op.operands[1], dims), builder.reshape(op.operands[0], dims)})};
}

std::optional<Values> window_as_map(Builder& builder, const Op& op) {
  const auto has_only = [&](const char* name, int64_t value) {
    return all_are(op.attributes.dims(name), value);
  };
  const std::optional<OpKind> combiner = simple_combiner(op.regions[0]);
  if (!combiner || op.operands[0]->type != op.result()->type || !has_only("window_dimensions", 1) ||
      !has_only("base_dilations", 1) || !has_only("padding_low", 0) ||
      !has_only("window_strides", 1)) {
    return std::nullopt;
  }
  return Values{builder.map(
      *combiner, {builder.broadcast(op.operands[1], op.result()->type.dims), op.operands[0]})};
}

class ReductionLowering {
 public:
  ReductionLowering(Builder& builder, Op& op, int64_t multiprocessors)
      : builder_(builder),
        op_(op),
        multiprocessors_(multiprocessors),
        inputs_(op.operands.begin(), op.operands.begin() + std::ssize(op.results)),
        axes_(op.attributes.dims("dimensions")) {
    std::sort(axes_.begin(), axes_.end());
  }

  std::optional<Values> lower() {
    if (!commutative()) {
      if (auto results = mark_commutative()) return results;
    }
    if (auto results = as_map(builder_, op_)) return results;
    if (commutative() && inputs_.size() == 1) {
      if (const Op* transpose = defined_by(inputs_[0], OpKind::kTranspose)) {
        return reduce_before(*transpose);
      }
    }
    const std::optional<ReductionShape> shape = reduction_shape(op_);
    if (!shape) return make_axes_adjacent();
    if (suits_one_thread(*shape)) {
      op_.attributes = {{"dimensions", axes_}, {"serial", int64_t{1}}};
      return std::nullopt;
    }
    const int64_t pieces = pieces_wanted(*shape);
    if (pieces <= 1) return std::nullopt;
    return split(*shape, pieces);
  }

 private:
  bool commutative() const { return op_.attributes.has("commutative"); }
  Value* initial(size_t i) const { return op_.operands[inputs_.size() + i]; }

  Values reduce(Values operands, const Dims& axes) {
    for (size_t i = 0; i < inputs_.size(); ++i) operands.push_back(initial(i));
    return builder_.reduce(operands, axes, clone_region(op_.regions[0]), op_.attributes);
  }

  // Every thread starts from the initial value. One that is not neutral is applied afterwards.
  std::optional<Values> mark_commutative() {
    const std::optional<OpKind> combiner = simple_combiner(op_.regions[0]);
    if (!combiner) {
      if (auto reducer = order_free_arg_extremum(op_)) {
        op_.regions[0] = std::move(*reducer);
        op_.attributes.set("commutative", int64_t{1});
      }
      return std::nullopt;
    }
    op_.attributes.set("commutative", int64_t{1});
    const bool idempotent =
        combiner != OpKind::kAdd && combiner != OpKind::kMultiply && combiner != OpKind::kXor;
    const double neutral = combiner == OpKind::kMultiply ? 1 : -0.0;
    if (idempotent || is_splat_of(initial(0), neutral) || is_splat_of(initial(0), 0)) {
      return std::nullopt;
    }
    Value* start = std::exchange(op_.operands[1], builder_.splat(initial(0)->type, neutral));
    Value* rest = reduce(inputs_, axes_)[0];
    return Values{builder_.map(*combiner, {builder_.broadcast(start, rest->type.dims), rest})};
  }

  // Reading in the stored order, and transposing the smaller result.
  Values reduce_before(const Op& transpose) {
    const Dims& from = transpose.attributes.dims("permutation");
    const Dims kept = pick(from, other_axes(std::ssize(from), axes_));
    Dims order;
    for (const int64_t axis : kept) {
      order.push_back(std::count_if(kept.begin(), kept.end(), [&](int64_t a) { return a < axis; }));
    }
    return {builder_.transpose(reduce({transpose.operands[0]}, pick(from, axes_))[0], order)};
  }

  // The innermost run of reduced axes goes first, which keeps the elements' order.
  Values make_axes_adjacent() {
    auto run = axes_.end() - 1;
    while (run != axes_.begin() && *(run - 1) == *run - 1) --run;
    return reduce(reduce(inputs_, {run, axes_.end()}), {axes_.begin(), run});
  }

  // Threads that shared so short a reduction would mostly be combining their parts. With few
  // columns, most of a block would be idle too.
  bool suits_one_thread(const ReductionShape& shape) const {
    const bool is_narrow = shape.inner > 1 && shape.inner < kNarrowRow;
    return commutative() && multiprocessors_ > 1 &&
           shape.reduced <= (shape.inner == 1 ? kLongestSerialRow : kLongestSerialColumn) &&
           shape.results() >= multiprocessors_ * (is_narrow ? 128 : 2048);
  }

  int64_t pieces_wanted(const ReductionShape& shape) const {
    const auto [outer, reduced, inner] = shape;
    if (!commutative()) {
      const bool busy = shape.results() >= multiprocessors_ * 256;
      return busy || reduced <= 2 * kOrderedPiece ? 1 : ceil_div(reduced, kOrderedPiece);
    }
    if (multiprocessors_ == 1) return 1;
    if (inner == 1) {
      if (!shape.has_few_long_rows(multiprocessors_)) return 1;
      return std::min(ceil_div(4 * multiprocessors_, outer), reduced / 2048);
    }
    if (reduced <= kShortColumn &&
        outer * reduced * inner <= multiprocessors_ * kElementsPerMultiprocessor) {
      return 1;
    }
    const int64_t blocks = outer * ceil_div(inner, kColumnsPerBlock);
    if (blocks >= multiprocessors_) return 1;
    const int64_t least_rows = std::max<int64_t>(32, 2048 / inner);
    return std::min(ceil_div(4 * multiprocessors_, blocks), reduced / least_rows);
  }

  Values split(const ReductionShape& shape, int64_t wanted) {
    // Pieces of equal length need no padding; if also a multiple of 8, rows can load vectors.
    const bool are_rows_aligned = shape.outer == 1 || shape.reduced % 8 == 0;
    const int64_t multiple = shape.inner == 1 && are_rows_aligned && commutative() ? 8 : 1;
    int64_t pieces = wanted;
    while (pieces > 1 && pieces * 2 > wanted && shape.reduced % (pieces * multiple) != 0) --pieces;
    if (pieces == 1 || pieces * 2 <= wanted) pieces = wanted;
    const int64_t length = round_up(ceil_div(shape.reduced, pieces), multiple);
    pieces = ceil_div(shape.reduced, length);
    const int64_t elements = shape.results() * shape.reduced;
    if (shape.reduced % length != 0 && elements > multiprocessors_ * kElementsPerMultiprocessor)
      return split_off_the_rest(shape, length);

    Values inputs;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      Value* input = builder_.reshape(inputs_[i], {shape.outer, shape.reduced, shape.inner});
      input = builder_.pad(input, initial(i), {0, 0, 0}, {0, pieces * length - shape.reduced, 0});
      inputs.push_back(builder_.reshape(input, {shape.outer, pieces, length, shape.inner}));
    }
    return combine_pieces(reduce(inputs, {2}));
  }

  // With padding, each load would be in a branch, and few would be in flight.
  Values split_off_the_rest(const ReductionShape& shape, int64_t length) {
    const auto reduce_pieces = [&](int64_t first, int64_t count, int64_t size) {
      Values inputs;
      for (Value* input : inputs_) {
        input = builder_.reshape(input, {shape.outer, shape.reduced, shape.inner});
        input = builder_.slice(input, {0, first, 0}, {shape.outer, count * size, shape.inner});
        inputs.push_back(builder_.reshape(input, {shape.outer, count, size, shape.inner}));
      }
      return reduce(inputs, {2});
    };
    const int64_t whole = shape.reduced / length;
    Values parts = reduce_pieces(0, whole, length);
    const Values rest = reduce_pieces(whole * length, 1, shape.reduced % length);
    for (size_t i = 0; i < parts.size(); ++i)
      parts[i] = builder_.concatenate({parts[i], rest[i]}, 1);
    return combine_pieces(parts);
  }

  Values combine_pieces(const Values& parts) {
    Values results = reduce(parts, {1});
    for (Value*& result : results) result = builder_.reshape(result, op_.result()->type.dims);
    return results;
  }

  Builder& builder_;
  Op& op_;
  int64_t multiprocessors_;
  Values inputs_;
  Dims axes_;
};

}  // namespace

void lower_unit_reductions(Region& body) {
  rewrite(body, [](Builder& builder, Op& op) {
    return op.kind == OpKind::kReduceWindow ? window_as_map(builder, op) : as_map(builder, op);
  });
}

void lower_reductions(Region& body, const Target& target) {
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kReduce || op.attributes.has("serial")) return std::nullopt;
    return ReductionLowering(builder, op, target.multiprocessors()).lower();
  });
}

}  // namespace reprise::passes
