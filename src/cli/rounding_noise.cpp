#include "cli/rounding_noise.h"

#include <algorithm>
#include <cmath>

#include "base/hash.h"
#include "ir/expand/expand.h"
#include "ir/queries.h"

namespace reprise::cli {
namespace {

// In units in the last place of f32 or f64.
constexpr int kMathError = 4;
constexpr int kSumError = 32;
constexpr int kTf32Error = 1 << 12;

bool is_coarse(DType dtype) { return is_narrow_float(dtype) || is_tiny_float(dtype); }

bool is_contraction(const Op& op) {
  return op.kind == OpKind::kDotGeneral || op.kind == OpKind::kConvolution;
}

bool is_scatter(const Op& op) {
  return op.kind == OpKind::kScatter || op.kind == OpKind::kSelectAndScatter;
}

bool is_product(OpKind kind) { return kind == OpKind::kMultiply || kind == OpKind::kSquare; }

bool rounds(OpKind kind) {
  return is_product(kind) || kind == OpKind::kAdd || kind == OpKind::kSubtract ||
         kind == OpKind::kDivide || kind == OpKind::kSqrt ||
         (has_trait(kind, kElementwise) && !has_trait(kind, kExact));
}

// Whether the op combines many terms with rounding, so that their order matters.
bool accumulates(const Op& op) {
  const bool solves =
      op.kind == OpKind::kCholesky || op.kind == OpKind::kTriangularSolve || is_linalg_call(op);
  if (is_contraction(op) || solves || op.kind == OpKind::kFft) return true;
  const bool reduces = op.kind == OpKind::kReduce || op.kind == OpKind::kReduceWindow;
  return (reduces || is_scatter(op)) &&
         std::ranges::any_of(op.regions.back().ops,
                             [](const auto& step) { return rounds(step->kind); });
}

int accumulation_error(const Op& op, DType dtype, bool tf32) {
  if (is_coarse(dtype)) return 1;
  const bool truncates = tf32 && real_dtype(dtype) == DType::kF32 && is_contraction(op) &&
                         real_dtype(op.operands[0]->type.dtype) == DType::kF32 &&
                         op.attributes.text("precision") != "HIGHEST";
  return truncates ? kTf32Error : kSumError;
}

int operand_error(const Op& op, DType dtype, bool tf32) {
  // Plain sums of narrow terms are made in f32, except by a scatter.
  if (!accumulates(op)) return 0;
  const bool is_sum = op.regions.empty() || simple_combiner(op.regions.back()) == OpKind::kAdd;
  if (is_coarse(dtype) && is_sum && !is_scatter(op)) return 0;
  return accumulation_error(op, dtype, tf32);
}

int result_error(const Op& op, DType dtype, bool tf32) {
  if (accumulates(op)) return accumulation_error(op, dtype, tf32);
  if (!rounds(op.kind)) return 0;
  // Each part of a complex result takes several steps.
  if (is_complex(dtype) && op.kind != OpKind::kAdd && op.kind != OpKind::kSubtract)
    return kSumError;
  if (is_coarse(dtype) || is_product(op.kind)) return 1;
  return has_trait(op.kind, kExact) ? 0 : kMathError;
}

// Equal elements stay equal, as they would on a device. Small whole numbers are taken to be exact:
// they are counts, masks and indices.
Array disturbed(const Array& array, int error, uint64_t seed) {
  const DType dtype = array.dtype();
  if (is_complex(dtype)) return disturbed(array.as_real(), error, seed).viewed_as(array.type());
  if (error == 0 || !is_float(dtype)) return array;
  const double small = is_coarse(dtype) ? 16 : 2048;
  Array result = array.clone();
  for (int64_t i = 0, count = array.elements(); i < count; ++i) {
    const uint64_t bits = array.bits(i);
    const double value = float_from_bits(dtype, bits);
    if (!std::isfinite(value) || (std::fabs(value) <= small && value == std::trunc(value)))
      continue;
    const uint64_t draw = hash_combine(hash_combine(seed, bits), seed);
    result.set_bits(i, bits + draw % (2 * error + 1) - error);
    if (!std::isfinite(result.number(i))) result.set_bits(i, bits);
  }
  return result;
}

// A part of a complex product is a sum that may cancel, so its error goes with the other part's
// size.
Array with_cancellation(const Array& product, uint64_t seed) {
  const Array given = product.as_real();
  Array parts = given.clone();
  const double epsilon = parts.dtype() == DType::kF32 ? 0x1p-24 : 0x1p-53;
  for (int64_t i = 0, count = parts.elements(); i < count; ++i) {
    const double other = given.number(i ^ 1);
    if (!std::isfinite(other)) continue;
    const double sign = hash_combine(hash_combine(seed, given.bits(i ^ 1)), seed) % 2 == 0 ? 1 : -1;
    parts.set_number(i, given.number(i) + sign * epsilon * other);
  }
  return parts.viewed_as(product.type());
}

}  // namespace

reference::InterpreterHooks rounding_noise(uint64_t seed, bool tf32) {
  const auto hook = [tf32](auto error, uint64_t key) {
    return [=](const Op& op, std::vector<Array>& arrays) {
      for (Array& array : arrays) array = disturbed(array, error(op, array.dtype(), tf32), key);
    };
  };
  const uint64_t result_key = hash_combine(seed, ~uint64_t{0} / 2);
  const auto after = [=](const Op& op, std::vector<Array>& results) {
    if (is_product(op.kind) && is_complex(results[0].dtype())) {
      results[0] = with_cancellation(results[0], result_key);
    }
    hook(result_error, result_key)(op, results);
  };
  return {.before = hook(operand_error, hash_combine(seed, ~uint64_t{0})), .after = after};
}

}  // namespace reprise::cli
