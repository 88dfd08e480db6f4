#pragma once

#include <cstddef>

#include "device/device.h"

namespace reprise::inline device {

// The addresses of the slices of a call of a routine.
class RoutineOperands {
 public:
  RoutineOperands(const CallThunk& thunk, const Bindings& bindings)
      : thunk_(thunk), bindings_(bindings) {}

  // These two give the part that belongs to one item of the batch.
  template <typename T = std::byte>
  T* operand(int64_t item = 0) const {
    return part<T>(thunk_.operands.at(0), item);
  }
  template <typename T = std::byte>
  T* result(size_t i, int64_t item = 0) const {
    return part<T>(thunk_.results.at(i), item);
  }
  template <typename T = std::byte>
  T* whole_operand(size_t i) const {
    return part<T>(thunk_.operands.at(i), 0);
  }
  int* info(int64_t item) const { return part<int>(thunk_.results.back(), item); }
  template <typename T = std::byte>
  T* scratch() const {
    return part<T>(thunk_.scratch, 0);
  }

  // Of an FFT.
  std::byte* input() const {
    return thunk_.routine()->overwrites_operand() ? result(0) : operand();
  }
  std::byte* output() const { return result(thunk_.results.size() - 1); }

 private:
  template <typename T>
  T* part(const Slice& slice, int64_t item) const {
    if (slice.bytes == 0) return nullptr;
    return reinterpret_cast<T*>(bindings_.address(slice) +
                                slice.bytes / thunk_.routine()->batch * item);
  }

  const CallThunk& thunk_;
  const Bindings& bindings_;
};

// 0 to 3, for the letters s, d, c and z of LAPACK's names.
inline size_t lapack_precision(DType dtype) {
  return (is_complex(dtype) ? 2 : 0) + (real_dtype(dtype) == DType::kF64 ? 1 : 0);
}

}  // namespace reprise::inline device
