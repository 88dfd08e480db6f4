#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <variant>

#include "base/tensor_type.h"
#include "base/text.h"

namespace reprise::inline plan {

// What a matmul or a forward convolution of floats does to its sums before it rounds them, in this
// order.
struct Epilogue {
  static constexpr size_t kMostSteps = 4;

  // Of a convolution without a bias. Each is one of + - * /, and is done in f32 with a vector of
  // f32 along the last axis.
  std::string steps;
  // Adds a vector along the last axis, of the result's type.
  bool bias = false;
  // Adds a tensor of the result's type and shape.
  bool residual = false;
  // max(x, 0), where NaN stays NaN.
  bool relu = false;
  // In its form with tanh, for a matmul of narrow floats without a relu.
  bool gelu = false;

  // " +bias +relu"
  std::string str() const {
    return (steps.empty() ? "" : strf(" +steps({})", steps)) + (bias ? " +bias" : "") +
           (residual ? " +residual" : "") + (relu ? " +relu" : "") + (gelu ? " +gelu" : "");
  }

  auto operator<=>(const Epilogue&) const = default;  // NOLINT(modernize-use-nullptr)
};

// out[batch, m, n] = lhs[batch, m, k] x rhs[batch, k, n], all dense, row-major and not empty.
// A transposed operand is stored with its last two axes exchanged. Sums are kept in f32 or wider,
// or in i32.
struct MatmulProblem {
  // With operands of int8 or FP8, k and n are multiples of this, and only rhs is transposed.
  static constexpr int64_t kByteAlignment = 16;

  DType input = DType::kF32;
  DType output = DType::kF32;
  int64_t batch = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  bool lhs_transposed = false;
  bool rhs_transposed = false;
  bool allow_tf32 = false;
  // Only with a batch of one.
  Epilogue epilogue;

  // The rest is for FP8. `input` is then the type of lhs, and that of rhs may be the other one.
  bool mixes_types = false;
  // Whether tensor cores may keep the whole sum in their 14 bits, and not only short parts of it.
  bool sums_quickly = false;
  // Two more operands of f32 multiply the sums: a scalar each, or vectors along m and along n.
  enum class Scales : uint8_t { kNone, kScalars, kVectors };
  Scales scales = Scales::kNone;

  DType rhs_input() const {
    return !mixes_types ? input : input == DType::kF8E5M2 ? DType::kF8E4M3FN : DType::kF8E5M2;
  }
  // The elements of those two operands, if it has them.
  Dims scale_counts() const {
    return scales == Scales::kNone ? Dims() : scales == Scales::kScalars ? Dims{1, 1} : Dims{m, n};
  }
  // " by f8E5M2 +scalars"
  std::string fp8_str() const;

  auto operator<=>(const MatmulProblem&) const = default;  // NOLINT(modernize-use-nullptr)
};

enum class ConvolutionKind : uint8_t {
  kForward,         // (x, w) -> y
  kBackwardData,    // (dy, w) -> dx
  kBackwardFilter,  // (x, dy) -> dw
};

// A cross-correlation, or a gradient of one, always described by its forward pass:
//   x[batch, image..., in_channels]
//   w[out_channels, window..., in_channels / groups]
//   y[batch, output..., out_channels]
// All are dense, row-major and not empty, with two or three spatial axes. No padding is negative,
// the two sides may differ, and output = (image + paddings - dilated window) / stride + 1.
struct ConvolutionProblem {
  ConvolutionKind kind = ConvolutionKind::kForward;
  DType dtype = DType::kF32;
  int64_t batch = 1;
  int64_t in_channels = 1;
  int64_t out_channels = 1;
  int64_t groups = 1;
  Dims image;
  Dims window;
  Dims output;
  Dims strides;
  Dims dilations;
  Dims padding_low;
  Dims padding_high;
  bool allow_tf32 = false;
  Epilogue epilogue;

  // The operands are of `dtype`. Of the integers there is only i8, forward. cuDNN gives its sums
  // as f32, which is exact for up to kMostByteProducts.
  static constexpr int64_t kMostByteProducts = 1024;
  DType result_dtype() const { return dtype == DType::kI8 ? DType::kF32 : dtype; }

  auto operator<=>(const ConvolutionProblem&) const = default;  // NOLINT(modernize-use-nullptr)
};

using LibraryProblem = std::variant<MatmulProblem, ConvolutionProblem>;

// The names spell out every field, because they also identify problems in caches.
std::string name_of(const MatmulProblem& p);
std::string name_of(const ConvolutionProblem& p);

}  // namespace reprise::inline plan
