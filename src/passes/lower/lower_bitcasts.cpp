#include "ir/builder.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

DType unsigned_like(DType dtype) { return unsigned_dtype(bit_width(dtype)).value_or(DType::kBool); }

// The pieces of a wide element lie along the last axis, lowest first.
Value* piece_shifts(Builder& builder, const TensorType& type, int piece_bits) {
  return builder.map(OpKind::kMultiply,
                     {builder.iota(type, type.rank() - 1), builder.splat(type, piece_bits)});
}

Value* split_words(Builder& builder, Value* words, const TensorType& result) {
  const TensorType spread{words->type.dtype, result.dims};
  Value* pieces = builder.map(OpKind::kShiftRightLogical,
                              {builder.broadcast(words, result.dims, iota_dims(words->type.rank())),
                               piece_shifts(builder, spread, bit_width(result.dtype))});
  if (result.dtype == DType::kBool) {
    pieces = builder.map(OpKind::kAnd, {pieces, builder.splat(spread, 1)});
  }
  return builder.convert(pieces, unsigned_like(result.dtype));
}

Value* join_pieces(Builder& builder, Value* pieces, const TensorType& result) {
  const DType word = unsigned_like(result.dtype);
  Value* wide = builder.convert(pieces, word);
  Value* placed = builder.map(
      OpKind::kShiftLeft, {wide, piece_shifts(builder, wide->type, bit_width(pieces->type.dtype))});
  return builder.reduce({placed, builder.splat({word, {}}, 0)}, {result.rank()},
                        combiner_region(OpKind::kOr, word))[0];
}

}  // namespace

void lower_bitcasts(Region& body) {
  const Rule rule = [](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kBitcastConvert) return std::nullopt;
    const TensorType& from = op.operands[0]->type;
    const TensorType& to = op.result()->type;
    if (from.rank() == to.rank()) return std::nullopt;
    Value* bits = builder.bitcast(op.operands[0], unsigned_like(from.dtype));
    bits =
        from.rank() < to.rank() ? split_words(builder, bits, to) : join_pieces(builder, bits, to);
    return Values{builder.bitcast(bits, to.dtype)};
  };
  rewrite(body, rule, Reach::kEveryRegion);
}

}  // namespace reprise::passes
