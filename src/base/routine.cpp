#include "base/routine.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"
#include "base/text.h"

namespace reprise {

int64_t Routine::steps() const {
  return kind == RoutineKind::kTriangularSolve ? rows : std::min(rows, columns);
}

Dims Routine::signal_dims() const { return concat({batch}, lengths); }

Dims Routine::half_spectrum_dims() const {
  Dims dims = signal_dims();
  dims.back() = dims.back() / 2 + 1;
  return dims;
}

Dims Routine::heads_dims(AttentionCall::Tensor tensor) const {
  const bool is_of_keys = tensor == AttentionCall::kKeys || tensor == AttentionCall::kValues;
  return {batch, is_of_keys ? attention.key_heads : attention.heads, is_of_keys ? columns : rows,
          tensor <= AttentionCall::kKeys ? attention.features : attention.value_features};
}

HeadsView Routine::dense_view(AttentionCall::Tensor tensor) const {
  const Dims order = attention.heads_first ? Dims{0, 1, 2} : Dims{0, 2, 1};
  return {0, pick(row_major_strides(pick(heads_dims(tensor), concat(order, {3}))), order)};
}

std::vector<TensorType> Routine::result_types() const {
  using enum AttentionCall::Tensor;
  const auto heads = [&](AttentionCall::Tensor tensor) {
    const Dims dims = heads_dims(tensor);
    return TensorType{dtype, attention.heads_first ? dims : pick(dims, {0, 2, 1, 3})};
  };
  const DType real = real_dtype(dtype);
  const Dims signal = signal_dims();
  const Dims spectrum = half_spectrum_dims();
  const int64_t k = std::min(rows, columns);
  const TensorType a{dtype, {batch, columns, rows}};
  const TensorType values{real, {batch, 1, k}};
  const TensorType info{DType::kI32, {batch, 1, 1}};
  // clang-format off
  switch (kind) {
    case RoutineKind::kFft:
    case RoutineKind::kInverseFft: return {{dtype, signal}};
    case RoutineKind::kRealFft: return {{dtype, spectrum}};
    case RoutineKind::kInverseRealFft: return {{dtype, spectrum}, {real, signal}};
    case RoutineKind::kCholesky:
    case RoutineKind::kHouseholderProduct: return {a, info};
    case RoutineKind::kTriangularSolve: return {a};
    case RoutineKind::kLu: return {a, {DType::kI32, values.dims}, info};
    case RoutineKind::kQr: return {a, {dtype, values.dims}, info};
    case RoutineKind::kEigh: return {a, values, info};
    case RoutineKind::kSvd:
      return {a, values, {dtype, {batch, full_matrices ? rows : k, rows}}, {dtype, {batch, k, k}}, info};
    case RoutineKind::kAttention: return {heads(kOutput), {DType::kF32, {batch, attention.heads, rows}}};
    case RoutineKind::kAttentionGradient: return {heads(kQueries), heads(kKeys), heads(kValues)};
  }
  // clang-format on
  throw InternalError("a routine is of no known kind");
}

std::string Routine::str() const {
  if (is_attention()) {
    std::vector<std::string> strides;
    for (const HeadsView& view : attention.views) strides.push_back(join(view.strides, "/"));
    return strf(
        "attention{} of {}[{}] over [{}], scale {}, from {} keys behind to {} ahead, strides {}{}",
        kind == RoutineKind::kAttention ? "" : " gradient", dtype_name(dtype),
        join(heads_dims(AttentionCall::kQueries), ", "),
        join(heads_dims(AttentionCall::kValues), ", "), attention.scale(), attention.most_behind,
        attention.most_ahead, join(strides, " "), attention.heads_first ? ", heads first" : "");
  }
  constexpr std::array kNames{"fft",   "ifft",     "rfft",
                              "irfft", "cholesky", "triangular solve",
                              "lu",    "qr",       "householder product",
                              "eigh",  "svd"};
  return strf("{} of {} x {}[{}]", kNames.at(static_cast<size_t>(kind)), batch, dtype_name(dtype),
              join(is_fft() ? lengths : Dims{rows, columns}, ", "));
}

}  // namespace reprise
