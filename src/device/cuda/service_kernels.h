#pragma once

#include "device/cuda/kernel_set.h"

namespace reprise::cuda {

// The kernels that graphs need besides a plan's own.
class ServiceKernels {
  KernelSet set_;

 public:
  ServiceKernels(int compute_capability, const std::vector<Binary>& ready);

  const std::vector<Binary>& binaries() const { return set_.binaries(); }

  // (to, from, vectors, tail): thread i copies 16-byte vector i, and byte i of the tail after them.
  // It may be started early, and so may the two that look at `cancelled` as one thread.
  CUfunction copy;
  // The others run as one thread.
  CUfunction nothing;
  // (handle, flag, cancelled): a WHILE node goes on if the byte is not zero and the word is.
  CUfunction test_flag;
  // (handle, counter, turns), then (handle, counter, cancelled) after each turn.
  CUfunction start_count;
  CUfunction count_down;
  // (handle, index, last): a SWITCH node takes that branch, or the last.
  CUfunction choose_branch;
  // (flag, nanoseconds): keeps its stream waiting until the word is set, or for that long.
  CUfunction hold;
  // One block. Its struct is (mailbox, cancelled, number, incoming), and then (address, staging,
  // bytes) for each leaf, padded with zeros. See Mailbox.
  CUfunction exchange;
  static constexpr size_t kLeafWords = 24;
};

}  // namespace reprise::cuda
