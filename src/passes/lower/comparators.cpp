#include "passes/lower/comparators.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <string>
#include <utility>

#include "ir/builder.h"
#include "ir/queries.h"

namespace reprise::passes {
namespace {

class OrderProver {
 public:
  explicit OrderProver(const Region& comparator) : comparator_(comparator) {}

  // `less(a, b)`, `less(a, b) | (a == b & rest)` or `a == b ? rest : less(a, b)`.
  bool is_order(const Value* verdict) {
    while (verdict != nullptr && !is_total(verdict)) verdict = tie_breaker(verdict);
    return verdict != nullptr;
  }

  // Whether it is `<` or `>` of one function of each element.
  bool compares_keys(const Value* verdict) { return side_of_first(verdict).has_value(); }

  // Then, which of its operands is the first element's.
  std::optional<int> side_of_first(const Value* verdict) {
    const Op* test = defined_by(verdict, OpKind::kCompare);
    if (test == nullptr || (direction(*test) != "LT" && direction(*test) != "GT"))
      return std::nullopt;
    for (const int side : {0, 1}) {
      mirrored_.clear();
      if (mirror(test->operands[side], test->operands[1 - side])) return side;
    }
    return std::nullopt;
  }

 private:
  static const std::string& direction(const Op& test) {
    return test.attributes.text("comparison_direction");
  }

  static bool has_no_nans(const Op& test) {
    return !is_float(test.operands[0]->type.dtype) || test.attributes.integer("total_order") != 0;
  }

  bool is_total(const Value* verdict) {
    return compares_keys(verdict) && has_no_nans(*verdict->op);
  }

  bool is_tie_of(const Value* tie, const Value* less) {
    const Op* test = defined_by(tie, OpKind::kCompare);
    return test != nullptr && direction(*test) == "EQ" && has_no_nans(*test) && is_total(less) &&
           std::ranges::is_permutation(test->operands, less->op->operands);
  }

  // What decides where the verdict's first keys are equal, or null if it has no such form.
  const Value* tie_breaker(const Value* verdict) {
    if (const Op* choice = defined_by(verdict, OpKind::kSelect)) {
      return is_tie_of(choice->operands[0], choice->operands[2]) ? choice->operands[1] : nullptr;
    }
    const Op* either = defined_by(verdict, OpKind::kOr);
    for (size_t i = 0; either != nullptr && i < 2; ++i) {
      const Op* both = defined_by(either->operands[i], OpKind::kAnd);
      for (size_t j = 0; both != nullptr && j < 2; ++j) {
        if (is_tie_of(both->operands[j], either->operands[1 - i])) return both->operands[1 - j];
      }
    }
    return nullptr;
  }

  bool is_argument(const Value* value) const {
    return value->op == nullptr && value->index < std::ssize(comparator_.arguments) &&
           comparator_.arguments[value->index].get() == value;
  }

  // Whether `b` is to the second element what `a` is to the first. The arguments alternate between
  // the two.
  bool mirror(const Value* a, const Value* b) {
    if (is_argument(a) || is_argument(b)) {
      return is_argument(a) && is_argument(b) && a->index % 2 == 0 && b->index == a->index + 1;
    }
    if (a == b && !is_own(a)) return true;
    if (!mirrored_.emplace(a, b).second) return true;
    const Op* x = a->op;
    const Op* y = b->op;
    return is_own(a) && is_own(b) && x->kind == y->kind && a->type == b->type &&
           a->index == b->index && x->attributes == y->attributes && x->regions.empty() &&
           std::ranges::equal(x->operands, y->operands,
                              [&](const Value* p, const Value* q) { return mirror(p, q); });
  }

  bool is_own(const Value* value) {
    if (own_.empty()) {
      for (const auto& op : comparator_.ops) own_.insert(op.get());
    }
    return own_.contains(value->op);
  }

  const Region& comparator_;
  std::set<const Op*> own_;
  std::set<std::pair<const Value*, const Value*>> mirrored_;
};

// Among negative floats, a larger magnitude is a smaller number.
Value* with_negatives_reversed(Builder& builder, Value* integers) {
  const TensorType& type = integers->type;
  Value* signs = builder.map(OpKind::kShiftRightArithmetic,
                             {integers, builder.splat(type, bit_width(type.dtype) - 1)});
  Value* magnitudes = builder.map(OpKind::kShiftRightLogical, {signs, builder.splat(type, 1)});
  return builder.map(OpKind::kXor, {integers, magnitudes});
}

// As in as_strict_weak_order(), the zeros are equal, and NaN is the largest number.
Value* without_twins(Builder& builder, Value* floats) {
  Value* nan = builder.splat(floats->type, std::numeric_limits<double>::quiet_NaN());
  return builder.map(OpKind::kSelect,
                     {builder.compare("NE", floats, floats), nan,
                      builder.map(OpKind::kAdd, {floats, builder.splat(floats->type, 0)})});
}

}  // namespace

Value* to_ordered_integers(Builder& builder, Value* floats) {
  const int bits = bit_width(floats->type.dtype);
  const DType integer = bits == 16 ? DType::kI16 : bits == 32 ? DType::kI32 : DType::kI64;
  return with_negatives_reversed(builder, builder.bitcast(floats, integer));
}

Value* from_ordered_integers(Builder& builder, Value* integers, DType dtype) {
  return builder.bitcast(with_negatives_reversed(builder, integers), dtype);
}

std::optional<Region> radix_key(const Region& comparator) {
  Region keys = clone_region(comparator);
  const std::optional<int> side = OrderProver(keys).side_of_first(keys.results[0]);
  if (!side) return std::nullopt;
  const Op& test = *keys.results[0]->op;
  const DType dtype = test.operands[0]->type.dtype;
  if (is_tiny_float(dtype)) return std::nullopt;
  keys.results = {test.operands[*side]};

  Region region;
  Values twice;
  for (size_t i = 0; i < keys.arguments.size(); i += 2) {
    twice.insert(twice.end(), 2, region.add_argument(keys.arguments[i]->type));
  }
  Builder builder(region);
  Value* key = builder.splice(keys, twice)[0];
  if (is_float(dtype)) {
    const bool is_total = test.attributes.integer("total_order") != 0;
    key = to_ordered_integers(builder, is_total ? key : without_twins(builder, key));
  }
  const int bits = 8 * storage_bytes(dtype);
  const TensorType type{unsigned_dtype(bits).value(), {}};
  key = builder.convert(key, type.dtype);
  if (is_float(dtype) || is_signed(dtype))
    key = builder.map(OpKind::kXor, {key, builder.splat(type, std::ldexp(1, bits - 1))});
  const bool descends = (test.attributes.text("comparison_direction") == "GT") == (*side == 0);
  region.results = {descends ? builder.map(OpKind::kNot, {key}) : key};
  return region;
}

std::optional<Region> as_strict_weak_order(const Region& comparator) {
  Region order = clone_region(comparator);
  OrderProver prover(order);
  Value*& verdict = order.results[0];
  if (prover.is_order(verdict)) return order;
  if (!prover.compares_keys(verdict)) return std::nullopt;
  Builder builder(order);
  Value* a = verdict->op->operands[0];
  Value* b = verdict->op->operands[1];
  if (verdict->op->attributes.text("comparison_direction") == "GT") std::swap(a, b);
  Value* nan_decides =
      builder.map(OpKind::kAnd, {builder.compare("EQ", a, a), builder.compare("NE", b, b)});
  verdict = builder.map(OpKind::kOr, {verdict, nan_decides});
  return order;
}

}  // namespace reprise::passes
