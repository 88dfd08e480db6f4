#include "passes/lower/packed_nibbles.h"

#include <algorithm>
#include <array>
#include <map>

#include "index/op_maps.h"
#include "ir/queries.h"
#include "reference/body.h"

namespace reprise::passes {
namespace {

constexpr size_t kMostTracedValues = 96;

// Writes an element as a function of one byte, and of which of that byte's two elements it is.
class Unpacking {
 public:
  struct Traced {
    Value* scalar = nullptr;
    // Null if the element depends on no byte.
    Value* bytes = nullptr;
  };

  explicit Unpacking(Builder& builder) : outside_(builder) {}

  std::optional<Traced> trace(Value* value, const Index& offset) {
    const std::pair key{value, offset};
    if (const auto known = traced_.find(key); known != traced_.end()) return known->second;
    if (++visits_ > kMostTracedValues) return std::nullopt;
    return traced_[key] = trace_anew(value, offset);
  }

  Region function;
  std::optional<Index> half;

 private:
  std::optional<Traced> trace_anew(Value* value, const Index& offset) {
    if (const Array* splat = known_splat(value)) return Traced{inside_.splat(*splat, {})};
    const Op* op = value->op;
    const DType dtype = value->type.dtype;
    if (const Array* pair = known_constant(value); pair != nullptr && value->type.elements() == 2)
      return choice(offset, number(dtype, pair->number(0)), number(dtype, pair->number(1)));
    if (op == nullptr || op->attributes.has("held")) return stored_byte(value, offset);
    if (op->kind == OpKind::kIota) {
      const Indices at = delinearize(offset, value->type.dims);
      return choice(at[op->attributes.integer("iota_dimension")], number(dtype, 0),
                    number(dtype, 1));
    }
    if (is_view(op->kind)) {
      std::optional<Traced> inner = trace(op->operands[0], operand_offset(*op, 0, offset));
      if (inner) inner->bytes = outside_.same_view(*op, inner->bytes);
      return inner;
    }
    if (op->kind == OpKind::kConcatenate) return joined(*op, offset);
    return has_trait(op->kind, kElementwise) ? mapped(*op, offset) : stored_byte(value, offset);
  }

  Value* number(DType dtype, double value) { return inside_.splat({dtype, {}}, value); }

  std::optional<Traced> stored_byte(Value* value, const Index& offset) {
    const DType dtype = value->type.dtype;
    if (dtype != DType::kU8 && dtype != DType::kI8) return std::nullopt;
    if (!byte_place_) byte_place_ = {value, offset};
    if (*byte_place_ != std::pair(value, offset)) return std::nullopt;
    return Traced{inside_.bitcast(byte_, dtype), value};
  }

  std::optional<Traced> choice(const Index& which, Value* first, Value* second) {
    if (!half) half = which;
    if (*half != which || which.min() < 0 || which.max() > 1) return std::nullopt;
    return Traced{inside_.map(OpKind::kSelect, {is_second_, second, first})};
  }

  std::optional<Traced> mapped(const Op& op, const Index& offset) {
    Values scalars;
    Value* bytes = nullptr;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const std::optional<Traced> one = trace(op.operands[i], operand_offset(op, i, offset));
      if (!one) return std::nullopt;
      scalars.push_back(one->scalar);
      if (one->bytes != nullptr && one->bytes->type.dims == op.result()->type.dims)
        bytes = one->bytes;
    }
    return Traced{inside_.add_one(op.kind, scalars, {op.result()->type.dtype, {}}, op.attributes),
                  bytes};
  }

  std::optional<Traced> joined(const Op& op, const Index& offset) {
    if (op.operands.size() != 2 || op.operands[0]->type != op.operands[1]->type)
      return std::nullopt;
    const Dims& piece = op.operands[0]->type.dims;
    const int64_t axis = op.attributes.integer("dimension");
    Dims both = piece;
    both.insert(both.begin() + axis, 2);
    Indices at = delinearize(offset, both);
    const Index which = at[axis];
    at.erase(at.begin() + axis);
    const std::optional<Traced> first = trace(op.operands[0], linearize(at, piece));
    const std::optional<Traced> second = trace(op.operands[1], linearize(at, piece));
    if (!first || !second || first->bytes == nullptr) return std::nullopt;
    std::optional<Traced> chosen = choice(which, first->scalar, second->scalar);
    if (!chosen) return std::nullopt;
    chosen->bytes = outside_.reshape(
        outside_.broadcast(first->bytes, both, other_axes(std::ssize(both), {axis})),
        op.result()->type.dims);
    return chosen;
  }

  Builder& outside_;
  Builder inside_{function};
  Value* byte_ = function.add_argument({DType::kU8, {}});
  Value* is_second_ = function.add_argument({DType::kBool, {}});
  std::optional<std::pair<Value*, Index>> byte_place_;
  std::map<std::pair<Value*, Index>, std::optional<Traced>> traced_;
  size_t visits_ = 0;
};

// The distance at which an index of 0 and 1 changes, if it does so regularly. Or else 0.
int64_t stride_of(const Index& half, const Index& offset) {
  const int64_t count = offset.max() + 1;
  for (int64_t divisor = 1; divisor * divisor <= count; ++divisor) {
    if (count % divisor != 0) continue;
    for (const int64_t stride : {divisor, count / divisor}) {
      if (half == floor_mod(floor_div(offset, stride), 2)) return stride;
    }
  }
  return 0;
}

// Fills in the code and the order with which it gives the same numbers, if there are any.
bool match_function(const Region& function, PackedNibbles& nibbles) {
  const reference::Body body = reference::scalar_body(function, {});
  if (!body) return false;
  const auto evaluate = [&](int byte, int half) {
    const std::array<reference::Cell, 2> arguments = {unsigned(byte), unsigned(half)};
    reference::Cell result = 0;
    body(arguments.data(), &result);
    return static_cast<int32_t>(result);
  };
  NibbleOrder& order = nibbles.order;
  order.bias = -evaluate(0, 0);
  order.high_first = evaluate(1, 0) == evaluate(0, 0);
  const bool has_sign = evaluate(0xFF, 0) < evaluate(0, 0);
  nibbles.code = has_sign ? DType::kI4 : DType::kU4;
  for (int i = 0; i < 512; ++i) {
    const int nibble = i / 2 >> 4 * (i % 2 != order.high_first) & 15;
    if (evaluate(i / 2, i % 2) != (has_sign ? (nibble ^ 8) - 8 : nibble) - order.bias) return false;
  }
  return order.bias >= 0 && order.bias < 16;
}

}  // namespace

std::optional<PackedNibbles> as_packed_nibbles(Builder& builder, Value* value) {
  IndexPool pool;
  const Index offset = pool.variable("offset", value->type.elements());
  Unpacking unpacking(builder);
  const std::optional<Unpacking::Traced> traced = unpacking.trace(value, offset);
  if (!traced || traced->bytes == nullptr || !unpacking.half) return std::nullopt;
  // A number that is not whole becomes one that no nibble gives.
  Builder inside(unpacking.function);
  Value* whole = inside.convert(traced->scalar, DType::kI32);
  unpacking.function.results = {
      inside.map(OpKind::kSelect,
                 {inside.compare("EQ", inside.convert(whole, value->type.dtype), traced->scalar),
                  whole, inside.splat(whole->type, 1 << 8)})};
  PackedNibbles nibbles{.bytes = traced->bytes,
                        .order = {.stride = stride_of(*unpacking.half, offset)}};
  if (nibbles.order.stride == 0 || !match_function(unpacking.function, nibbles))
    return std::nullopt;
  return nibbles;
}

}  // namespace reprise::passes
