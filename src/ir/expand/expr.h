#pragma once

#include <functional>
#include <vector>

#include "base/routine.h"
#include "ir/builder.h"

// Formulas that append ops as they are evaluated. Operands broadcast as in NumPy, a number takes
// the type of its neighbours, and a negative axis counts from the end.
namespace reprise::expand {

class Expr;
using Exprs = std::vector<Expr>;

// Where new ops go. It moves into the body of a loop while that is built.
struct Cursor {
  Builder* builder;
  RoutineOffer offer;

  Exprs wrap(const Values& values);
  Expr constant(const Array& array);
  Expr splat(const TensorType& type, double number);
  Expr iota(const TensorType& type, int64_t axis);
};

class Expr {
 public:
  Expr(Cursor& cursor, Value* value) : cursor_(&cursor), value_(value) {}
  // NOLINTNEXTLINE(google-explicit-constructor): so that formulas can hold numbers.
  Expr(double number) : number_(number) {}

  bool is_number() const { return value_ == nullptr; }
  double number() const { return number_; }
  Cursor& cursor() const { return *cursor_; }
  Builder& builder() const { return *cursor_->builder; }
  Value* value() const { return value_; }
  const TensorType& type() const { return value_->type; }
  DType dtype() const { return type().dtype; }
  const Dims& dims() const { return type().dims; }
  int64_t rank() const { return type().rank(); }
  int64_t dim(int64_t axis) const { return dims()[place(axis)]; }

  // Of this type.
  Expr filled(double number) const { return cursor_->splat(type(), number); }
  // Each element's position along the axis, as i32 in a shape that broadcasts to this one.
  Expr positions(int64_t axis) const;

  Expr to(DType dtype) const { return with(builder().convert(value_, dtype)); }
  // To a type of the same width.
  Expr bitcast(DType target) const;
  Expr reshape(const Dims& dims) const { return with(builder().reshape(value_, dims)); }
  Expr broadcast(const Dims& shape) const;
  Expr transpose(const Dims& order) const { return with(builder().transpose(value_, order)); }
  Expr swap_axes(int64_t a, int64_t b) const;
  Expr reverse(int64_t axis) const { return with(builder().reverse(value_, {place(axis)})); }
  // Adds an axis of size one, or drops one.
  Expr insert_axis(int64_t axis) const;
  Expr drop_axis(int64_t axis) const;
  Expr slice(int64_t axis, int64_t start, int64_t size) const;
  // With zeros at the end.
  Expr pad_to(int64_t axis, int64_t size) const;
  // The slice at a scalar index, and this with that slice replaced.
  Expr at(int64_t axis, const Expr& index, int64_t size = 1) const;
  Expr update(int64_t axis, const Expr& index, const Expr& slice) const;
  // Leaves the axis, with size one.
  Expr reduce(OpKind combiner, double initial, int64_t axis) const;
  Expr sum(int64_t axis) const { return reduce(OpKind::kAdd, 0, axis); }

 private:
  Expr with(Value* value) const { return {*cursor_, value}; }
  int64_t place(int64_t axis) const { return axis < 0 ? axis + rank() : axis; }
  Values starts_with(Values operands, int64_t axis, const Expr& index) const;

  Cursor* cursor_ = nullptr;
  Value* value_ = nullptr;
  double number_ = 0;
};

Values values_of(const Exprs& exprs);

// An elementwise op whose result's type follows from its operands'.
Expr apply(OpKind kind, const Exprs& operands, Attributes attributes = {});
Expr compare(const char* direction, const Expr& a, const Expr& b);
Expr concatenate(const Exprs& pieces, int64_t axis);

inline Expr operator+(const Expr& a, const Expr& b) { return apply(OpKind::kAdd, {a, b}); }
inline Expr operator-(const Expr& a, const Expr& b) { return apply(OpKind::kSubtract, {a, b}); }
inline Expr operator*(const Expr& a, const Expr& b) { return apply(OpKind::kMultiply, {a, b}); }
inline Expr operator/(const Expr& a, const Expr& b) { return apply(OpKind::kDivide, {a, b}); }
inline Expr operator%(const Expr& a, const Expr& b) { return apply(OpKind::kRemainder, {a, b}); }
inline Expr operator&(const Expr& a, const Expr& b) { return apply(OpKind::kAnd, {a, b}); }
inline Expr operator|(const Expr& a, const Expr& b) { return apply(OpKind::kOr, {a, b}); }
inline Expr operator^(const Expr& a, const Expr& b) { return apply(OpKind::kXor, {a, b}); }
inline Expr operator<<(const Expr& a, const Expr& b) { return apply(OpKind::kShiftLeft, {a, b}); }
// Shifts zeros in.
inline Expr operator>>(const Expr& a, const Expr& b) {
  return apply(OpKind::kShiftRightLogical, {a, b});
}
inline Expr operator-(const Expr& a) { return apply(OpKind::kNegate, {a}); }
inline Expr operator~(const Expr& a) { return apply(OpKind::kNot, {a}); }
inline Expr operator==(const Expr& a, const Expr& b) { return compare("EQ", a, b); }
inline Expr operator!=(const Expr& a, const Expr& b) { return compare("NE", a, b); }
inline Expr operator<(const Expr& a, const Expr& b) { return compare("LT", a, b); }
inline Expr operator<=(const Expr& a, const Expr& b) { return compare("LE", a, b); }
inline Expr operator>(const Expr& a, const Expr& b) { return compare("GT", a, b); }
inline Expr operator>=(const Expr& a, const Expr& b) { return compare("GE", a, b); }

inline Expr where(const Expr& condition, const Expr& yes, const Expr& no) {
  return apply(OpKind::kSelect, {condition, yes, no});
}
inline Expr abs(const Expr& a) { return apply(OpKind::kAbs, {a}); }
inline Expr sqrt(const Expr& a) { return apply(OpKind::kSqrt, {a}); }
inline Expr max(const Expr& a, const Expr& b) { return apply(OpKind::kMaximum, {a, b}); }
inline Expr min(const Expr& a, const Expr& b) { return apply(OpKind::kMinimum, {a, b}); }
inline Expr is_nan(const Expr& a) { return compare("NE", a, a); }
// For f32 and f64.
Expr sign_bit(const Expr& a);

// These three take real numbers too.
Expr real(const Expr& a);
Expr imag(const Expr& a);
Expr conj(const Expr& a);

// Whether a region has only elementwise ops on scalars. Then it can be applied to whole tensors.
bool is_scalar_formula(const Region& region);
Expr on_whole_tensors(const Region& formula, const Exprs& x);

using Turn = std::function<Exprs(const Exprs& state)>;
using CountedTurn = std::function<Exprs(const Expr& i, const Exprs& state)>;

Exprs while_loop(const Exprs& initial, const std::function<Expr(const Exprs&)>& go_on,
                 const Turn& turn);
// `i` is an i32 scalar. Up to `unrolled` turns are written out, so that they need no loop.
Exprs for_loop(int64_t count, const Exprs& initial, const CountedTurn& turn, int64_t unrolled = 1);

}  // namespace reprise::expand
