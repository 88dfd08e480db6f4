#include "kernel/scalar_ops.h"

#include <cmath>

#include "base/error.h"

namespace reprise::kernel {
namespace {

int word_bits(DType dtype) { return bit_width(dtype) > 32 ? 64 : 32; }
const char* signed_word_type(DType dtype) { return bit_width(dtype) > 32 ? "i64" : "i32"; }
uint64_t all_ones(int bits) { return ~uint64_t{0} >> (64 - bits); }

// Integer arithmetic happens on unsigned words, where it wraps.
Expr word(DType dtype, const Expr& value) { return expr("({}){}", word_type(dtype), value); }

Expr wrap(DType dtype, const Expr& value) {
  if (dtype == DType::kBool) return expr("((({}) & 1) != 0)", value);
  const int spare = 8 - bit_width(dtype);
  if (spare > 0 && is_signed(dtype))
    return expr("(i8)((i8)((u32)({0}) << {1}) >> {1})", value, spare);
  if (spare > 0) return expr("(u8)(({}) & {})", value, all_ones(bit_width(dtype)));
  return expr("({})({})", register_type(dtype), value);
}

Expr zero_extended(DType dtype, const Expr& value) {
  if (!is_signed(dtype) || bit_width(dtype) >= 32) return word(dtype, value);
  return expr("({} & {}u)", word(dtype, value), all_ones(bit_width(dtype)));
}

Expr tiny_function(const char* name, DType dtype, const Expr& value) {
  const FloatFormat format = float_format(dtype);
  return expr("RpTiny<{}, {}, {}, {}>::{}({})", format.exponent_bits, format.mantissa_bits,
              format.bias, static_cast<int>(format.non_finite), name, value);
}

bool is_held_as_bits(DType dtype) { return dtype == DType::kF16 || is_tiny_float(dtype); }

// Between a register of a float type and the float or double that arithmetic happens in.
Expr widen(DType dtype, const Expr& value) {
  if (is_tiny_float(dtype)) return tiny_function("widen", dtype, value);
  return dtype == DType::kF16 ? expr("rp_widen_f16({})", value) : value;
}

Expr round_to(DType dtype, const Expr& wide) {
  if (is_tiny_float(dtype)) return tiny_function("round", dtype, wide);
  return is_narrow_float(dtype) ? expr("rp_round_{}({})", dtype_name(dtype), wide) : wide;
}

Expr math(const char* name, DType dtype, const Exprs& operands) {
  return expr("RP_MATH({}{})({})", name, dtype == DType::kF64 ? "" : "f", listed(operands));
}

const char* libm_name(OpKind kind) {
  switch (kind) {
    case OpKind::kAcos:
      return "acos";
    case OpKind::kAcosh:
      return "acosh";
    case OpKind::kAsin:
      return "asin";
    case OpKind::kAsinh:
      return "asinh";
    case OpKind::kAtan:
      return "atan";
    case OpKind::kAtan2:
      return "atan2";
    case OpKind::kAtanh:
      return "atanh";
    case OpKind::kCbrt:
      return "cbrt";
    case OpKind::kCosh:
      return "cosh";
    case OpKind::kCosine:
      return "cos";
    case OpKind::kErf:
      return "erf";
    case OpKind::kErfc:
      return "erfc";
    case OpKind::kExp2:
      return "exp2";
    case OpKind::kExponential:
      return "exp";
    case OpKind::kExponentialMinusOne:
      return "expm1";
    case OpKind::kFma:
      return "fma";
    case OpKind::kLgamma:
      return "lgamma";
    case OpKind::kLog:
      return "log";
    case OpKind::kLog2:
      return "log2";
    case OpKind::kLogPlusOne:
      return "log1p";
    case OpKind::kPower:
      return "pow";
    case OpKind::kSine:
      return "sin";
    case OpKind::kSinh:
      return "sinh";
    case OpKind::kSqrt:
      return "sqrt";
    case OpKind::kTan:
      return "tan";
    case OpKind::kTanh:
      return "tanh";
    default:
      return nullptr;
  }
}

const char* infix(OpKind kind) {
  switch (kind) {
    case OpKind::kAdd:
      return "+";
    case OpKind::kSubtract:
      return "-";
    case OpKind::kMultiply:
      return "*";
    case OpKind::kDivide:
      return "/";
    case OpKind::kAnd:
      return "&";
    case OpKind::kOr:
      return "|";
    case OpKind::kXor:
      return "^";
    default:
      return nullptr;
  }
}

Expr compare(const Op& op, const Exprs& x) {
  const DType dtype = op.operands[0]->type.dtype;
  const std::string& direction = op.attributes.text("comparison_direction");
  std::string symbol = direction == "EQ" ? "==" : "!=";
  if (direction[0] == 'L' || direction[0] == 'G') {
    symbol = std::string(direction[0] == 'L' ? "<" : ">") + (direction[1] == 'E' ? "=" : "");
  }
  const auto key = [&](const Expr& value) {
    if (!is_float(dtype) || op.attributes.integer("total_order") == 0) return widen(dtype, value);
    if (is_tiny_float(dtype)) return expr("rp_total_order((i32)rp_bits({}))", widen(dtype, value));
    return expr("rp_total_order((i{}){})", bit_width(dtype), to_bits(dtype, value));
  };
  return expr("{} {} {}", key(x[0]), symbol, key(x[1]));
}

Expr reduce_precision(const Op& op, const Expr& value) {
  const DType dtype = op.result()->type.dtype;
  const FloatFormat format = float_format(dtype);
  const int64_t exponent = op.attributes.integer("exponent_bits");
  const int64_t mantissa = op.attributes.integer("mantissa_bits");
  if (is_tiny_float(dtype)) {
    return round_to(
        dtype, expr("rp_f32(rp_reduce_precision<8, 23>(rp_bits({}), {}, {}))", widen(dtype, value),
                    exponent < format.exponent_bits ? exponent : 8, mantissa));
  }
  return from_bits(dtype, expr("rp_reduce_precision<{}, {}>({}, {}, {})", format.exponent_bits,
                               format.mantissa_bits, to_bits(dtype, value), exponent, mantissa));
}

Expr float_arithmetic(OpKind kind, DType dtype, const Exprs& x) {
  if (kind == OpKind::kSquare) return expr("{0} * {0}", x[0]);
  if (kind == OpKind::kRsqrt) return expr("rp_rsqrt({})", x[0]);
  if (kind == OpKind::kErfInv) return expr("rp_erf_inv({})", x[0]);
  if (kind == OpKind::kBesselI1e || kind == OpKind::kDigamma || kind == OpKind::kPolygamma ||
      kind == OpKind::kZeta) {
    return expr("rp_{}({})", mnemonic(kind), listed(x));
  }
  if (kind == OpKind::kLogistic)
    return expr("1 / (1 + {})", math("exp", dtype, {expr("-{}", x[0])}));
  if (infix(kind) != nullptr) return expr("{} {} {}", x[0], infix(kind), x[1]);
  if (libm_name(kind) == nullptr)
    throw InternalError(strf("no code for {} on floats", mnemonic(kind)));
  return math(libm_name(kind), dtype, x);
}

Expr float_op(OpKind kind, DType dtype, Exprs x) {
  if (dtype == DType::kF16) {
    if (kind == OpKind::kAbs) return expr("(u16)({} & 0x7FFF)", x[0]);
    if (kind == OpKind::kNegate) return expr("(u16)({} ^ 0x8000)", x[0]);
  }
  for (Expr& operand : x) operand = widen(dtype, operand);
  // For results that the type holds exactly.
  const auto back = [&](const Expr& wide) {
    return is_held_as_bits(dtype) ? round_to(dtype, wide) : wide;
  };
  switch (kind) {
    case OpKind::kAbs:
      return back(math("fabs", dtype, x));
    case OpKind::kNegate:
      return back(expr("-{}", x[0]));
    case OpKind::kCeil:
      return back(math("ceil", dtype, x));
    case OpKind::kFloor:
      return back(math("floor", dtype, x));
    case OpKind::kRoundNearestAfz:
      return back(math("round", dtype, x));
    case OpKind::kRoundNearestEven:
      return back(math("rint", dtype, x));
    case OpKind::kRemainder:
      return back(math("fmod", dtype, x));
    case OpKind::kMaximum:
      return back(expr("rp_max({}, {})", x[0], x[1]));
    case OpKind::kMinimum:
      return back(expr("rp_min({}, {})", x[0], x[1]));
    case OpKind::kClamp:
      return back(expr("rp_min(rp_max({}, {}), {})", x[1], x[0], x[2]));
    case OpKind::kSign:
      return back(expr("{0} > 0 ? 1 : {0} < 0 ? -1 : {0}", x[0]));
    case OpKind::kIsFinite:
      return expr("{0} - {0} == 0", x[0]);
    default:
      return round_to(dtype, float_arithmetic(kind, dtype, x));
  }
}

// Division by zero, overflow and oversized shifts give what XLA gives.
Expr integer_word(OpKind kind, DType dtype, const Exprs& x) {
  const Expr a = word(dtype, x[0]);
  const Expr b = word(dtype, x.back());
  const int bits = bit_width(dtype);
  const auto quotient = [&] {
    return expr("rp_integer_quotient<{}, {}>({}, {})", word_type(dtype), register_type(dtype), x[0],
                x[1]);
  };
  switch (kind) {
    case OpKind::kAbs:
      return is_signed(dtype) ? expr("{0} < 0 ? 0 - {1} : {1}", x[0], a) : a;
    case OpKind::kNegate:
      return expr("0 - {}", a);
    case OpKind::kNot:
      return expr("~{}", a);
    case OpKind::kSquare:
      return expr("{0} * {0}", a);
    case OpKind::kSign:
      return expr("{0} > 0 ? 1 : {0} == 0 ? 0 : -1", x[0]);
    case OpKind::kMaximum:
      return expr("{0} > {1} ? {0} : {1}", x[0], x[1]);
    case OpKind::kMinimum:
      return expr("{0} < {1} ? {0} : {1}", x[0], x[1]);
    case OpKind::kClamp:
      return expr("{0} > {2} || {1} > {2} ? {2} : {1} < {0} ? {0} : {1}", x[0], x[1], x[2]);
    case OpKind::kDivide:
      return quotient();
    // A floored division needs both, and so divides only once.
    case OpKind::kRemainder:
      return expr("{} - {} * {}", a, quotient(), b);
    case OpKind::kPower:
      return expr("rp_integer_power<{}>({}, {})", word_type(dtype), x[0], x[1]);
    case OpKind::kPopcnt:
      return expr("rp_popcount({})", zero_extended(dtype, x[0]));
    case OpKind::kCountLeadingZeros:
      return expr("rp_leading_zeros({}) - {}", zero_extended(dtype, x[0]), 64 - bits);
    case OpKind::kShiftLeft:
      return expr("{1} < {2} ? {0} << {1} : 0", a, b, bits);
    case OpKind::kShiftRightLogical:
      return expr("{1} < {2} ? {0} >> {1} : 0", zero_extended(dtype, x[0]), b, bits);
    case OpKind::kShiftRightArithmetic:
      return expr("({0})({1} << {2}) >> {2} >> ({3} < {4} ? {3} : {4} - 1)",
                  signed_word_type(dtype), a, word_bits(dtype) - bits, b, bits);
    default:
      break;
  }
  if (dtype == DType::kBool && kind == OpKind::kAdd) kind = OpKind::kOr;
  if (infix(kind) == nullptr)
    throw InternalError(strf("no code for {} on integers", mnemonic(kind)));
  return expr("{} {} {}", a, infix(kind), b);
}

}  // namespace

const char* register_type(DType dtype) {
  if (dtype == DType::kBool) return "bool";
  return dtype == DType::kBF16 ? "float" : storage_type(dtype);
}

const char* storage_type(DType dtype) {
  switch (dtype) {
    case DType::kI2:
    case DType::kI4:
    case DType::kI8:
      return "i8";
    case DType::kI16:
      return "i16";
    case DType::kI32:
      return "i32";
    case DType::kI64:
      return "i64";
    case DType::kF32:
      return "float";
    case DType::kF64:
      return "double";
    default:
      return bits_type(dtype);
  }
}

const char* bits_type(DType dtype) {
  const int bytes = storage_bytes(dtype);
  return bytes == 1 ? "u8" : bytes == 2 ? "u16" : word_type(dtype);
}

const char* word_type(DType dtype) { return bit_width(dtype) > 32 ? "u64" : "u32"; }

Expr to_bits(DType dtype, const Expr& value) {
  if (dtype == DType::kBF16) return expr("(rp_bits({}) >> 16)", value);
  if (is_float(dtype) && !is_held_as_bits(dtype)) return expr("rp_bits({})", value);
  return word(dtype, expr("({}){}", bits_type(dtype), value));
}

Expr from_bits(DType dtype, const Expr& bits) {
  if (dtype == DType::kBF16) return expr("rp_f32((u32)({}) << 16)", bits);
  if (dtype == DType::kF32) return expr("rp_f32({})", bits);
  if (dtype == DType::kF64) return expr("rp_f64({})", bits);
  return wrap(dtype, bits);
}

Expr to_storage(DType dtype, const Expr& value) {
  return dtype == DType::kBF16 ? expr("(u16){}", to_bits(dtype, value)) : value;
}

Expr from_storage(DType dtype, const Expr& stored) {
  if (dtype == DType::kBool) return expr("{} != 0", stored);
  return dtype == DType::kBF16 ? from_bits(dtype, stored) : stored;
}

Expr convert(DType from, DType to, const Expr& value) {
  if (from == to) return value;
  const Expr wide = widen(from, value);
  if (to == DType::kBool) return expr("{} != 0", wide);
  if (is_integer(to)) {
    if (!is_float(from)) return wrap(to, value);
    const uint64_t highest = all_ones(bit_width(to) - (is_signed(to) ? 1 : 0));
    return expr("rp_saturate<{0}>({1}, ({0}){2}ull, ({0}){3}ull)", register_type(to), wide,
                is_signed(to) ? ~highest : 0, highest);
  }
  // bf16 is held as a float, and has every integer of 8 bits.
  if (to >= DType::kF32 || (to == DType::kBF16 && is_integer(from) && bit_width(from) <= 8))
    return expr("({}){}", register_type(to), wide);
  if (from == DType::kF32 || bit_width(from) <= 16) return round_to(to, expr("(float){}", wide));
  const bool long_integer = is_integer(from) && bit_width(from) == 64;
  return round_to(to,
                  expr("rp_sticky_f32({}({}))", long_integer ? "rp_sticky_f64" : "double", wide));
}

Expr literal(const Array& scalar) {
  const DType dtype = scalar.dtype();
  const double number = scalar.number(0);
  if (dtype == DType::kBool) return number != 0 ? "true" : "false";
  if (is_float(dtype) && !is_held_as_bits(dtype) && std::isfinite(number)) {
    return dtype == DType::kF64 ? expr("({:.16e})", number) : expr("({:.8e}f)", number);
  }
  if (is_integer(dtype) && std::fabs(number) < 0x1p31) {
    return expr("(({}){})", register_type(dtype), scalar.integer(0));
  }
  const char* suffix = bit_width(dtype) > 32 ? "ull" : "u";
  return expr("({})", from_bits(dtype, expr("{:#x}{}", scalar.bits(0), suffix)));
}

Expr coarse_elementwise(const Op& op, const Exprs& operands) {
  return expr("rp_coarse_{}({})", mnemonic(op.kind), listed(operands));
}

Expr fused_multiply_add(DType dtype, const Expr& a, const Expr& b, const Expr& c) {
  if (is_float(dtype)) return math("fma", dtype, {a, b, c});
  if (dtype == DType::kBool) return expr("({} && {}) || {}", a, b, c);
  return wrap(dtype, expr("{} * {} + {}", word(dtype, a), word(dtype, b), word(dtype, c)));
}

Expr elementwise(const Op& op, const Exprs& operands) {
  const DType from = op.operands[0]->type.dtype;
  const DType to = op.result()->type.dtype;
  switch (op.kind) {
    case OpKind::kSelect:
      return expr("{} ? {} : {}", operands[0], operands[1], operands[2]);
    case OpKind::kCompare:
      return compare(op, operands);
    case OpKind::kConvert:
      return convert(from, to, operands[0]);
    case OpKind::kBitcastConvert:
      return from_bits(to, to_bits(from, operands[0]));
    case OpKind::kReducePrecision:
      return reduce_precision(op, operands[0]);
    default:
      // What the quick instructions lose lies far below the last bit of bf16.
      if (from == DType::kBF16 && (op.kind == OpKind::kDivide || op.kind == OpKind::kExponential))
        return convert(DType::kF32, to, coarse_elementwise(op, operands));
      if (is_float(from)) return float_op(op.kind, from, operands);
      return wrap(to, integer_word(op.kind, to, operands));
  }
}

}  // namespace reprise::kernel
