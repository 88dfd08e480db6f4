#pragma once

#include <variant>

#include "base/routine.h"
#include "plan/library_problem.h"

// What is known of the libraries without loading them.
namespace reprise::inline machine {

// The libraries of all devices take the same types.
inline bool has_library_types(const MatmulProblem& problem) {
  if (storage_bytes(problem.input) == 1) {
    const bool is_fp8 =
        (problem.input == DType::kF8E4M3FN || problem.rhs_input() == DType::kF8E4M3FN) &&
        (problem.batch == 1 || problem.scales != MatmulProblem::Scales::kVectors) &&
        (is_narrow_float(problem.output) || problem.output == DType::kF32);
    // Past that depth a sum could overflow, and tensor cores may saturate it.
    const bool is_int8 =
        problem.input == DType::kI8 && problem.output == DType::kI32 && problem.k < 1 << 17;
    return (is_fp8 || is_int8) && !problem.lhs_transposed && problem.rhs_transposed &&
           problem.k % MatmulProblem::kByteAlignment == 0 &&
           problem.n % MatmulProblem::kByteAlignment == 0 && problem.epilogue == Epilogue{};
  }
  const bool widens = is_narrow_float(problem.input) && problem.output == DType::kF32;
  return is_float(problem.input) && (problem.output == problem.input || widens);
}

inline bool has_library_types(const ConvolutionProblem& problem) {
  const bool forward = problem.kind == ConvolutionKind::kForward;
  const bool bare = problem.epilogue == Epilogue{};
  const int64_t products = product(problem.window) * (problem.in_channels / problem.groups);
  if (problem.dtype == DType::kI8)
    return forward && bare && products <= ConvolutionProblem::kMostByteProducts;
  return is_float(problem.dtype) && (forward || bare);
}

inline bool has_library_types(const LibraryProblem& problem) {
  return std::visit([](const auto& one) { return has_library_types(one); }, problem);
}

// Some of cuDNN's engines accept uneven padding and then compute something else. Padding that no
// window reaches makes no difference, though.
inline bool has_even_padding(const ConvolutionProblem& problem) {
  for (size_t axis = 0; axis < problem.image.size(); ++axis) {
    const int64_t span = (problem.window[axis] - 1) * problem.dilations[axis] + 1;
    const int64_t room = problem.image[axis] + 2 * problem.padding_low[axis] - span;
    if (room < 0 || room / problem.strides[axis] + 1 != problem.output[axis]) return false;
  }
  return true;
}

// A GPU's libraries take a batch one matrix at a time, and an expansion takes it all at once. The
// limits are estimates.
inline bool is_worth_a_gpu_call(const Routine& routine) {
  if (routine.is_fft() || routine.is_attention()) return true;
  const int64_t steps = routine.steps();
  return steps > 256 || (steps > 64 && routine.batch <= 4);
}

}  // namespace reprise::inline machine
