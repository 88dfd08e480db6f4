#include "ir/factorization.h"

#include <algorithm>

namespace reprise::inline ir {

std::vector<TensorType> result_types(Factorization factorization, const TensorType& stack) {
  const int64_t batch = stack.dims[0];
  const int64_t columns = stack.dims[2];
  if (is_bisection(factorization)) return {{stack.dtype, {batch, 1, columns}}};
  if (factorization == Factorization::kSubstitution)
    return {{stack.dtype, {batch, stack.dims[1], columns - stack.dims[1]}}};
  if (factorization == Factorization::kLu)
    return {stack, {DType::kI32, {batch, 1, std::min(stack.dims[1], columns)}}};
  if (!is_jacobi(factorization)) return {stack};
  return {stack, {stack.dtype, {batch, columns, columns}}};
}

std::vector<TensorType> working_types(Factorization factorization, const TensorType& stack) {
  std::vector<TensorType> types = result_types(factorization, stack);
  types[0] = stack;
  return types;
}

int64_t work_bytes(Factorization factorization, const TensorType& stack) {
  // Reflections take three rows, and one for each warp. The others need less than a round's
  // rotations. The rest is for alignment.
  return (is_by_reflections(factorization) ? 35 * storage_bytes(stack.dtype) : 32) * stack.dims[2] +
         128;
}

int64_t shared_bytes(Factorization factorization, const TensorType& stack) {
  int64_t bytes = work_bytes(factorization, stack);
  for (const TensorType& one : working_types(factorization, stack))
    bytes += one.dims[1] * shared_pitch(one.dims[2]) * storage_bytes(one.dtype);
  return bytes;
}

}  // namespace reprise::inline ir
