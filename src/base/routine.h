#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/attention_call.h"
#include "base/tensor_type.h"

namespace reprise {

// `a` is rows x columns, and k is the smaller of the two. A result with an operand's name takes its
// place. `info` is LAPACK's.
enum class RoutineKind : uint8_t {
  kFft,                 // (x) -> x
  kInverseFft,          // (x) -> x, not divided by the length
  kRealFft,             // (x) -> spectrum, with lengths.back() / 2 + 1 along the last axis
  kInverseRealFft,      // (spectrum) -> spectrum as scratch, x; along one axis, not divided
  kCholesky,            // (a) -> a, info; in the lower triangle
  kTriangularSolve,     // (a, triangle) -> a; solves triangle x = a
  kLu,                  // (a) -> a, pivots[k] counted from one, info
  kQr,                  // (a) -> a, taus[k], info
  kHouseholderProduct,  // (a, taus[reflectors]) -> a, info; with rows >= columns
  kEigh,                // (a) -> a as vectors, values, info; from the lower triangle
  kSvd,                 // (a) -> a as scratch, values, u, v^H, info; with rows >= columns
  // These have `rows` queries and `columns` keys. The statistics are each row's log-sum-exp.
  kAttention,          // (q, k, v) -> output, statistics[batch, heads, rows]
  kAttentionGradient,  // (q, k, v, output's gradient, output, statistics) -> dq, dk, dv
};

// A call of a library for FFTs, linear algebra or attention on a batch. Nothing is empty. Matrices
// are stored by columns, as LAPACK has them.
struct Routine {
  RoutineKind kind = RoutineKind::kFft;
  // f32, f64 or complex. For an FFT it is the complex type, and for attention f16 or bf16.
  DType dtype = DType::kF32;
  int64_t batch = 1;
  Dims lengths;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t reflectors = 0;
  // Of a triangle.
  bool lower = false;
  bool unit_diagonal = false;
  // Whether `u` is square.
  bool full_matrices = false;
  // If not, the results `u` and `v^H` hold anything.
  bool has_vectors = true;
  AttentionCall attention;

  bool is_fft() const { return kind <= RoutineKind::kInverseRealFft; }
  bool is_attention() const { return kind >= RoutineKind::kAttention; }
  bool overwrites_operand() const { return kind != RoutineKind::kRealFft && !is_attention(); }
  // cuSOLVER may wait for the GPU in the middle of a call, which no graph can hold.
  bool can_be_captured() const {
    return is_fft() || is_attention() || kind == RoutineKind::kTriangularSolve;
  }
  // Of a factorization or a solve: how many rows or columns it works through, one after another.
  int64_t steps() const;
  // Of an FFT, with the batch: the whole signal, and the half that a real one's spectrum keeps.
  Dims signal_dims() const;
  Dims half_spectrum_dims() const;
  // Of attention: [batch, heads, positions, features], and how a result of that shape lies.
  Dims heads_dims(AttentionCall::Tensor tensor) const;
  HeadsView dense_view(AttentionCall::Tensor tensor) const;
  // Row-major, so a matrix is [batch, columns, rows].
  std::vector<TensorType> result_types() const;
  // "lu of 2 x f32[64, 64]". For attention it spells out every field, to identify it in a cache.
  std::string str() const;

  auto operator<=>(const Routine&) const = default;  // NOLINT(modernize-use-nullptr)
};

// What a device has for routines, beside their expansions into plain ops.
struct RoutineOffer {
  // The scratch that a library needs, or nothing if none should do it. Empty without libraries.
  std::function<std::optional<int64_t>(const Routine&)> scratch_for;
  // The shared memory in which a block may factorize a matrix.
  int64_t block_bytes = 0;
};

}  // namespace reprise
