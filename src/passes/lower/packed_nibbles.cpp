#include "passes/lower/packed_nibbles.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>

#include "index/op_maps.h"
#include "ir/queries.h"
#include "machine/cost_model.h"
#include "reference/body.h"

namespace reprise::passes {
namespace {

constexpr size_t kMostTracedValues = 96;

// Writes an element as a function of one stored byte, and of its place among that byte's elements.
// Words have too many values to try, so there it is a function of the nibble at its place, which
// the program must take by a shift and a mask.
class Unpacking {
 public:
  struct Traced {
    Value* scalar = nullptr;
    // Null if the element depends on no byte or word.
    Value* stored = nullptr;
    // Null, or whether it takes no other nibble of its word.
    Value* is_own = nullptr;
  };

  Unpacking(Builder& builder, int64_t places) : outside_(builder), places_(places) {}

  std::optional<Traced> trace(Value* value, const Index& offset) {
    const std::pair key{value, offset};
    if (const auto known = traced_.find(key); known != traced_.end()) return known->second;
    if (++visits_ > kMostTracedValues) return std::nullopt;
    return traced_[key] = trace_anew(value, offset);
  }

  Region function;
  std::optional<Index> place;

 private:
  std::optional<Traced> trace_anew(Value* value, const Index& offset) {
    if (const Array* splat = known_splat(value)) return Traced{inside_.splat(*splat, {})};
    const Op* op = value->op;
    const DType dtype = value->type.dtype;
    if (const Array* list = known_constant(value); list != nullptr && list->elements() == places_)
      return choice(offset, [&](int64_t i) { return number(dtype, list->number(i)); });
    if (op == nullptr || op->attributes.has("held")) return stored_byte(value, offset);
    if (op->kind == OpKind::kIota) {
      const Indices at = delinearize(offset, value->type.dims);
      return choice(at[op->attributes.integer("iota_dimension")],
                    [&](int64_t i) { return number(dtype, as_real(i)); });
    }
    if (is_view(op->kind)) {
      std::optional<Traced> inner = trace(op->operands[0], operand_offset(*op, 0, offset));
      if (inner) inner->stored = outside_.same_view(*op, inner->stored);
      return inner;
    }
    if (op->kind == OpKind::kConcatenate) return joined(*op, offset);
    if (places_ == kNibblesOfAWord && op->kind == OpKind::kAnd && is_splat_of(op->operands[1], 15))
      return nibble_of_word(op->operands[0], offset);
    return has_trait(op->kind, kElementwise) ? mapped(*op, offset) : stored_byte(value, offset);
  }

  Value* number(DType dtype, double value) { return inside_.splat({dtype, {}}, value); }

  // Whether every use is of this one element.
  bool is_the_source(Value* value, const Index& offset) {
    if (!source_) source_ = {value, offset};
    return *source_ == std::pair(value, offset);
  }

  bool is_the_word(Value* words, const Index& offset) {
    const Op* op = words->op;
    return op != nullptr && is_view(op->kind)
               ? is_the_word(op->operands[0], operand_offset(*op, 0, offset))
               : is_the_source(words, offset);
  }

  std::optional<Traced> stored_byte(Value* value, const Index& offset) {
    const DType dtype = value->type.dtype;
    if (places_ != 2 || (dtype != DType::kU8 && dtype != DType::kI8) ||
        !is_the_source(value, offset))
      return std::nullopt;
    return Traced{inside_.bitcast(bits_, dtype), value};
  }

  std::optional<Traced> nibble_of_word(Value* shifted, const Index& offset) {
    const DType dtype = shifted->type.dtype;
    const Op* shift = shifted->op;
    if (shift == nullptr || !is_integer(dtype) || bit_width(dtype) != 32 ||
        (shift->kind != OpKind::kShiftRightLogical &&
         shift->kind != OpKind::kShiftRightArithmetic)) {
      return std::nullopt;
    }
    const std::optional<Traced> distance = trace(shift->operands[1], offset);
    if (!distance || distance->stored != nullptr || !is_the_word(shift->operands[0], offset))
      return std::nullopt;
    Value* own = inside_.map(OpKind::kMultiply, {inside_.convert(place_, dtype), number(dtype, 4)});
    return Traced{inside_.convert(bits_, dtype), shift->operands[0],
                  inside_.compare("EQ", distance->scalar, own)};
  }

  std::optional<Traced> choice(const Index& which, const std::function<Value*(int64_t)>& at) {
    if (!place) place = which;
    if (*place != which || which.min() < 0 || which.max() >= places_) return std::nullopt;
    Value* chosen = at(0);
    for (int64_t i = 1; i < places_; ++i) {
      Value* is_here = inside_.compare("EQ", place_, number(DType::kU8, as_real(i)));
      chosen = inside_.map(OpKind::kSelect, {is_here, at(i), chosen});
    }
    return Traced{chosen};
  }

  std::optional<Traced> mapped(const Op& op, const Index& offset) {
    Values scalars;
    Traced all;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const std::optional<Traced> one = trace(op.operands[i], operand_offset(op, i, offset));
      if (!one) return std::nullopt;
      scalars.push_back(one->scalar);
      if (one->stored != nullptr && one->stored->type.dims == op.result()->type.dims)
        all.stored = one->stored;
      if (one->is_own != nullptr)
        all.is_own = inside_.map(OpKind::kAnd, {one->is_own, or_true(all.is_own)});
    }
    all.scalar = inside_.add_one(op.kind, scalars, {op.result()->type.dtype, {}}, op.attributes);
    return all;
  }

  Value* or_true(Value* condition) {
    return condition != nullptr ? condition : number(DType::kBool, 1);
  }

  std::optional<Traced> joined(const Op& op, const Index& offset) {
    const TensorType& piece = op.operands[0]->type;
    if (std::ssize(op.operands) != places_) return std::nullopt;
    const int64_t axis = op.attributes.integer("dimension");
    Dims all = piece.dims;
    all.insert(all.begin() + axis, places_);
    Indices at = delinearize(offset, all);
    const Index which = at[axis];
    at.erase(at.begin() + axis);
    std::vector<Traced> pieces;
    for (Value* operand : op.operands) {
      const auto one =
          operand->type == piece ? trace(operand, linearize(at, piece.dims)) : std::nullopt;
      if (!one) return std::nullopt;
      pieces.push_back(*one);
    }
    const auto chosen = choice(which, [&](int64_t i) { return pieces[i].scalar; });
    const auto is_own = choice(which, [&](int64_t i) { return or_true(pieces[i].is_own); });
    if (!chosen || !is_own || pieces[0].stored == nullptr) return std::nullopt;
    Value* spread = outside_.broadcast(pieces[0].stored, all, other_axes(std::ssize(all), {axis}));
    return Traced{chosen->scalar, outside_.reshape(spread, op.result()->type.dims), is_own->scalar};
  }

  Builder& outside_;
  int64_t places_;
  Builder inside_{function};
  Value* bits_ = function.add_argument({DType::kU8, {}});
  Value* place_ = function.add_argument({DType::kU8, {}});
  std::optional<std::pair<Value*, Index>> source_;
  std::map<std::pair<Value*, Index>, std::optional<Traced>> traced_;
  size_t visits_ = 0;
};

// The distance at which the place goes on to the next, if it does so regularly. Or else 0.
int64_t stride_of(const Index& place, int64_t places, const Index& offset) {
  const int64_t count = offset.max() + 1;
  for (int64_t divisor = 1; divisor * divisor <= count; ++divisor) {
    if (count % divisor != 0) continue;
    for (const int64_t stride : {divisor, count / divisor}) {
      if (place == floor_mod(floor_div(offset, stride), places)) return stride;
    }
  }
  return 0;
}

// Fills in the code and the order with which it gives the same numbers, if there are any.
bool match_function(const Region& function, int places, PackedNibbles& nibbles) {
  const reference::Body body = reference::scalar_body(function, {});
  if (!body) return false;
  const auto evaluate = [&](int bits, int place) {
    const std::array<reference::Cell, 2> arguments = {unsigned(bits), unsigned(place)};
    reference::Cell result = 0;
    body(arguments.data(), &result);
    return static_cast<int32_t>(result);
  };
  NibbleOrder& order = nibbles.order;
  const bool is_byte = places == 2;
  const int most = is_byte ? 0xFF : 0xF;
  order.bias = -evaluate(0, 0);
  order.high_first = is_byte && evaluate(1, 0) == evaluate(0, 0);
  const bool has_sign = evaluate(most, 0) < evaluate(0, 0);
  nibbles.code = has_sign ? DType::kI4 : DType::kU4;
  for (int bits = 0; bits <= most; ++bits) {
    for (int place = 0; place < places; ++place) {
      const int nibble = bits >> 4 * (is_byte && place != order.high_first) & 15;
      if (evaluate(bits, place) != (has_sign ? (nibble ^ 8) - 8 : nibble) - order.bias)
        return false;
    }
  }
  return order.bias >= 0 && order.bias < 16;
}

std::optional<PackedNibbles> packed_by(Builder& builder, Value* value, int places) {
  IndexPool pool;
  const Index offset = pool.variable("offset", value->type.elements());
  Unpacking unpacking(builder, places);
  const std::optional<Unpacking::Traced> traced = unpacking.trace(value, offset);
  if (!traced || traced->stored == nullptr || !unpacking.place) return std::nullopt;
  // A number that is not whole becomes one that no nibble gives.
  Builder inside(unpacking.function);
  Value* whole = inside.convert(traced->scalar, DType::kI32);
  Value* fits = inside.compare("EQ", inside.convert(whole, value->type.dtype), traced->scalar);
  if (traced->is_own != nullptr) fits = inside.map(OpKind::kAnd, {fits, traced->is_own});
  unpacking.function.results = {
      inside.map(OpKind::kSelect, {fits, whole, inside.splat(whole->type, 1 << 8)})};
  PackedNibbles nibbles{.stored = traced->stored,
                        .order = {.stride = stride_of(*unpacking.place, places, offset)}};
  if (nibbles.order.stride == 0 || !match_function(unpacking.function, places, nibbles))
    return std::nullopt;
  return nibbles;
}

}  // namespace

std::optional<PackedNibbles> as_packed_nibbles(Builder& builder, Value* value) {
  const std::optional<PackedNibbles> in_bytes = packed_by(builder, value, 2);
  return in_bytes ? in_bytes : packed_by(builder, value, kNibblesOfAWord);
}

}  // namespace reprise::passes
