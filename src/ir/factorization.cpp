#include "ir/factorization.h"

#include <algorithm>

namespace reprise::inline ir {

std::vector<TensorType> result_types(Factorization factorization, const TensorType& stack) {
  const int64_t batch = stack.dims[0];
  const int64_t columns = stack.dims[2];
  if (factorization == Factorization::kCholesky) return {stack};
  if (factorization == Factorization::kLu)
    return {stack, {DType::kI32, {batch, 1, std::min(stack.dims[1], columns)}}};
  return {stack, {stack.dtype, {batch, columns, columns}}};
}

int64_t shared_bytes(Factorization factorization, const TensorType& stack) {
  // For a round's rotations, and for alignment.
  int64_t bytes = 32 * stack.dims[2] + 128;
  for (const TensorType& result : result_types(factorization, stack))
    bytes += result.dims[1] * shared_pitch(result.dims[2]) * storage_bytes(result.dtype);
  return bytes;
}

}  // namespace reprise::inline ir
