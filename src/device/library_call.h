#pragma once

#include <array>
#include <cstddef>

#include "device/device.h"
#include "plan/walk.h"

namespace reprise::inline device {

// The addresses of the slices of a call that has a problem.
struct LibraryOperands {
  std::byte* lhs = nullptr;
  std::byte* rhs = nullptr;
  std::byte* out = nullptr;
  // These are null where the slice is empty.
  std::byte* scratch = nullptr;
  std::byte* bias = nullptr;
  std::byte* residual = nullptr;
  std::array<std::byte*, Epilogue::kMostSteps> vectors{};
  // Of lhs and of rhs.
  std::array<std::byte*, 2> scales{};
};

inline Epilogue epilogue_of(const LibraryProblem& problem) {
  return std::visit([](const auto& one) { return one.epilogue; }, problem);
}

inline LibraryOperands operands_of(const CallThunk& call, const Bindings& bindings) {
  const auto address = [&](const Slice& slice) {
    return slice.bytes > 0 ? bindings.address(slice) : nullptr;
  };
  const Epilogue epilogue = epilogue_of(*call.problem());
  LibraryOperands operands{address(call.operands[0]), address(call.operands[1]),
                           address(call.results[0]), address(call.scratch)};
  if (epilogue.bias) operands.bias = address(call.operands.at(2));
  if (epilogue.residual) operands.residual = address(call.operands.back());
  for (size_t i = 0; i < epilogue.steps.size(); ++i)
    operands.vectors.at(i) = address(call.operands.at(2 + i));
  const auto* matmul = std::get_if<MatmulProblem>(call.problem());
  if (matmul != nullptr && matmul->scales != MatmulProblem::Scales::kNone)
    operands.scales = {address(call.operands.at(2)), address(call.operands.at(3))};
  return operands;
}

// The calls that have a problem, nested ones included.
template <typename Visit>
void for_each_library_thunk(const Sequence& sequence, const Visit& visit) {
  for_each_thunk(sequence, [&](const Thunk& thunk) {
    const auto* call = std::get_if<CallThunk>(&thunk.work);
    if (call != nullptr && call->problem() != nullptr) visit(*call);
  });
}

template <typename Visit>
void for_each_routine_thunk(const Sequence& sequence, const Visit& visit) {
  for_each_thunk(sequence, [&](const Thunk& thunk) {
    const auto* call = std::get_if<CallThunk>(&thunk.work);
    if (call != nullptr && call->routine() != nullptr) visit(*call);
  });
}

// Puts what belongs to x, w and y in the order lhs, rhs, out.
template <typename T>
std::array<T, 3> in_operand_order(ConvolutionKind kind, const T& x, const T& w, const T& y) {
  if (kind == ConvolutionKind::kBackwardData) return {y, w, x};
  if (kind == ConvolutionKind::kBackwardFilter) return {x, y, w};
  return {x, w, y};
}

inline std::array<int64_t, 3> operand_elements(const ConvolutionProblem& problem) {
  return in_operand_order(
      problem.kind, problem.batch * product(problem.image) * problem.in_channels,
      problem.out_channels * product(problem.window) * (problem.in_channels / problem.groups),
      problem.batch * product(problem.output) * problem.out_channels);
}

// Of lhs, rhs and out.
inline std::array<int64_t, 3> operand_bytes(const MatmulProblem& problem) {
  const int64_t input = problem.batch * storage_bytes(problem.input);
  const int64_t output = problem.batch * storage_bytes(problem.output);
  return {input * problem.m * problem.k, input * problem.k * problem.n,
          output * problem.m * problem.n};
}

inline std::array<int64_t, 3> operand_bytes(const ConvolutionProblem& problem) {
  const auto [lhs, rhs, out] = operand_elements(problem);
  const int64_t input = storage_bytes(problem.dtype);
  return {lhs * input, rhs * input, out * storage_bytes(problem.result_dtype())};
}

inline std::array<int64_t, 3> operand_bytes(const LibraryProblem& problem) {
  return std::visit([](const auto& one) { return operand_bytes(one); }, problem);
}

// Whether it is a convolution in which a NaN of one group's input could reach another's output.
inline bool has_float_groups(const LibraryProblem& problem) {
  const auto* convolution = std::get_if<ConvolutionProblem>(&problem);
  return convolution != nullptr && convolution->groups > 1 && is_float(convolution->dtype) &&
         convolution->kind != ConvolutionKind::kBackwardFilter;
}

// The length of a bias.
inline int64_t output_channels(const LibraryProblem& problem) {
  const auto* matmul = std::get_if<MatmulProblem>(&problem);
  return matmul != nullptr ? matmul->n : std::get<ConvolutionProblem>(problem).out_channels;
}

}  // namespace reprise::inline device
