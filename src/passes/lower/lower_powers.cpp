#include <cmath>
#include <limits>

#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

// Each step adds half a unit in the last place to the two of rsqrt, and pow is allowed four.
constexpr double kLargestExponent = 3.5;

// The steps all lead away from 1, so none overflows or underflows unless the result does.
Value* half_integer_power(Builder& builder, Value* base, double exponent) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto number = [&](double value) { return builder.splat(base->type, value); };
  // Unlike a root, a power does not tell -0 from 0, or one infinity from the other.
  Value* x = builder.map(OpKind::kSelect,
                         {builder.compare("EQ", base, number(-kInfinity)), number(kInfinity),
                          builder.map(OpKind::kAdd, {base, number(0)})});
  Value* power = builder.map(exponent > 0 ? OpKind::kSqrt : OpKind::kRsqrt, {x});
  // One quotient may be off by two units, and so needs no branch.
  if (exponent == -1.5 && x->type.dtype == DType::kF32)
    return builder.add_one(OpKind::kDivide, {power, x}, x->type, {{"coarse", int64_t{1}}});
  for (auto steps = static_cast<int>(std::abs(exponent)); steps > 0; --steps) {
    power = builder.map(exponent > 0 ? OpKind::kMultiply : OpKind::kDivide, {power, x});
  }
  return power;
}

}  // namespace

void lower_powers(Region& body) {
  rewrite(body, [](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kPower || known_splat(op.operands[1]) == nullptr) return std::nullopt;
    const DType dtype = op.result()->type.dtype;
    if (dtype != DType::kF32 && dtype != DType::kF64) return std::nullopt;
    const double exponent = known_splat(op.operands[1])->number(0);
    if (std::abs(exponent) > kLargestExponent || std::abs(std::fmod(exponent, 1)) != 0.5)
      return std::nullopt;
    return Values{half_integer_power(builder, op.operands[0], exponent)};
  });
}

}  // namespace reprise::passes
