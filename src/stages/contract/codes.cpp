#include "stages/contract/codes.h"

#include "base/nibbles.h"

namespace reprise::stages {

Expr Dequantiser::widened(const Expr& word) const {
  const auto to = dtype_name(dtype);
  if (is_float(code))
    return expr("rp_widen_{}<kRp_{}>({})", code == DType::kF8E5M2 ? "e5m2" : "e4m3", to, word);
  if (is_nibble(code))
    return expr("rp_widen_nibbles<kRp_{}, {}, {}>({})", to, is_signed(code), bias, word);
  return expr("rp_widen_{}bytes<kRp_{}>({})", is_signed(code) ? "" : "unsigned_", to, word);
}

Expr Dequantiser::scaled(const Expr& pair, const std::vector<Factor>& parts) const {
  if (parts.empty()) return pair;
  const Factor& zero = parts.front();
  const Factor& scale = parts.back();
  if (factors != DType::kF32) {
    return expr("rp_dequantize<kRp_{}, {}>({}, {}, {})", dtype_name(dtype), parts.size() > 1, pair,
                zero[0], scale[0]);
  }
  return expr("rp_dequantize_in_f32<kRp_{}, {}>({}, {}, {}, {}, {})", dtype_name(dtype),
              parts.size() > 1, pair, zero[0], scale[0], zero[1], scale[1]);
}

}  // namespace reprise::stages
