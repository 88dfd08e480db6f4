#include <algorithm>
#include <unordered_set>

#include "ir/builder.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/loops/loops.h"
#include "passes/loops/spans.h"

namespace reprise::passes {
namespace {

// Smaller weights cost a turn less than reading their products back would.
constexpr int64_t kLeastWeights = 1024;
constexpr int64_t kMostBatchedBytes = int64_t{256} << 20;

class ProductBatcher {
 public:
  // A span's products stay in the L2 cache until the loop reads them.
  ProductBatcher(const Op& loop, int64_t span_bytes)
      : turns_(trip_count(loop)), span_bytes_(span_bytes) {
    for (const Value* value : captured_values(loop)) invariant_.insert(value);
  }

  std::optional<Values> rewrite(Builder& builder, const Op& dot) {
    for (const size_t side : {0, 1}) {
      if (!has_weights(dot, 1 - side) ||
          dot.result()->type.bytes() > kMostBatchedBytes / 2 / turns_)
        continue;
      if (const Op* slice = turn_slice(dot.operands[side]))
        return batch(builder, dot, side, *slice);
      if (auto sum = split_concatenation(builder, dot, side)) return sum;
    }
    return std::nullopt;
  }

  // So that the products of a long sequence are never all in memory.
  std::optional<Values> shorten(Builder& builder, Op& loop) const {
    std::vector<const Op*> slices;
    int64_t bytes = 0;
    for (const auto& op : loop.regions[0].ops) {
      for (const size_t side : {0, 1}) {
        if (!has_weights(*op, 1 - side)) continue;
        const Op* pieces = defined_by(op->operands[side], OpKind::kConcatenate);
        for (const Value* piece :
             pieces != nullptr ? pieces->operands : Values{op->operands[side]}) {
          if (turn_slice(piece) == nullptr) continue;
          slices.push_back(turn_slice(piece));
          bytes += op->result()->type.bytes();
        }
      }
    }
    if (bytes == 0 || turns_ <= span_bytes_ / bytes) return std::nullopt;
    return split_into_spans(builder, loop, slices, span_bytes_ / bytes);
  }

 private:
  bool has_weights(const Op& dot, size_t side) const {
    return dot.kind == OpKind::kDotGeneral && dot_side(dot, side).batch.empty() &&
           invariant_.contains(dot.operands[side]) &&
           dot.operands[side]->type.elements() >= kLeastWeights;
  }

  // One entry of an invariant sequence that is not much longer than the loop.
  const Op* turn_slice(const Value* value) const {
    const Op* slice = defined_by(storage_of(value), OpKind::kDynamicSlice);
    if (slice == nullptr || !invariant_.contains(slice->operands[0])) return nullptr;
    const TensorType& sequence = slice->operands[0]->type;
    const bool is_entry = slice->result()->type.dims[0] == 1 &&
                          value->type.elements() * sequence.dims[0] == sequence.elements();
    return is_entry && sequence.dims[0] <= 2 * turns_ ? slice : nullptr;
  }

  // The sequence goes on the left, so that each turn's products lie together.
  static Values batch(Builder& builder, const Op& dot, size_t side, const Op& slice) {
    const TensorType& entry = dot.operands[side]->type;
    Value* sequence =
        builder.reshape(slice.operands[0], concat({slice.operands[0]->type.dims[0]}, entry.dims));
    Dims contracted = dot_side(dot, side).contracted;
    for (int64_t& axis : contracted) ++axis;
    Attributes attributes = dot.attributes;
    set_dot_side(attributes, 0, {}, contracted);
    set_dot_side(attributes, 1, {}, dot_side(dot, 1 - side).contracted);
    Value* all =
        builder.dot(sequence, dot.operands[1 - side], dot.result()->type.dtype, attributes);

    Dims sizes = all->type.dims;
    sizes[0] = 1;
    Values operands = {all, slice.operands[1]};
    operands.resize(sizes.size() + 1, builder.splat(slice.operands[1]->type, 0));
    Value* one = builder.add_one(OpKind::kDynamicSlice, operands, {all->type.dtype, sizes},
                                 {{"slice_sizes", sizes}});
    one = builder.reshape(one, {sizes.begin() + 1, sizes.end()});
    Dims order = iota_dims(one->type.rank());
    if (side == 1) {
      std::rotate(order.begin(), order.begin() + entry.rank() - std::ssize(contracted),
                  order.end());
    }
    return {builder.transpose(one, order)};
  }

  std::optional<Values> split_concatenation(Builder& builder, const Op& dot, size_t side) {
    const Op* pieces = defined_by(dot.operands[side], OpKind::kConcatenate);
    const Dims contracted = dot_side(dot, side).contracted;
    if (pieces == nullptr || contracted != Dims{pieces->attributes.integer("dimension")} ||
        dot.result()->type.dtype == DType::kBool ||
        std::none_of(pieces->operands.begin(), pieces->operands.end(),
                     [&](const Value* piece) { return turn_slice(piece) != nullptr; })) {
      return std::nullopt;
    }
    const DType result = dot.result()->type.dtype;
    const DType given = std::max(dot.operands[0]->type.dtype, dot.operands[1]->type.dtype);
    const DType wide =
        is_float(result) || is_float(given) ? std::max({result, given, DType::kF32}) : result;
    Value* weights = dot.operands[1 - side];
    const int64_t axis = dot_side(dot, 1 - side).contracted[0];
    Dims starts(weights->type.dims.size());
    Value* sum = nullptr;
    for (Value* piece : pieces->operands) {
      Dims sizes = weights->type.dims;
      sizes[axis] = piece->type.dims[contracted[0]];
      Values operands(2, piece);
      operands[1 - side] = builder.slice(weights, starts, sizes);
      invariant_.insert(operands[1 - side]);
      starts[axis] += sizes[axis];
      Value* term = builder.dot(operands[0], operands[1], wide, dot.attributes);
      sum = sum == nullptr ? term : builder.map(OpKind::kAdd, {sum, term});
    }
    return Values{builder.convert(sum, result)};
  }

  int64_t turns_;
  int64_t span_bytes_;
  std::unordered_set<const Value*> invariant_;
};

}  // namespace

void batch_sliced_products(Region& body, const CostModel& costs) {
  rewrite(body, [&](Builder& builder, Op& loop) -> std::optional<Values> {
    if (loop.kind != OpKind::kLoop || !is_counted(loop)) return std::nullopt;
    return ProductBatcher(loop, costs.cached_bytes()).shorten(builder, loop);
  });
  rewrite(body, [&](Builder& /*builder*/, Op& loop) -> std::optional<Values> {
    if (loop.kind != OpKind::kLoop || !is_counted(loop)) return std::nullopt;
    ProductBatcher batcher(loop, costs.cached_bytes());
    rewrite(
        loop.regions[0], [&](Builder& builder, Op& op) { return batcher.rewrite(builder, op); },
        Reach::kThisRegion);
    return std::nullopt;
  });
}

}  // namespace reprise::passes
