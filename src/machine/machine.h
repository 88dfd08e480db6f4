#pragma once

#include <cstdint>

#include "machine/prices.h"

namespace reprise::inline machine {

// The most that a thread loads or stores at once.
inline constexpr int64_t kVectorBytes = 16;
// The least that moves between the caches and memory.
inline constexpr int64_t kSectorBytes = 32;
// What the driver keeps of each block's shared memory.
inline constexpr int kReservedSharedBytes = 1 << 10;

// All that the compiler knows of a device. The rates default to an H100's, so that the host device
// gets plans of the same kind as a GPU.
struct Machine {
  int multiprocessors = 1;

  // The most that one block may ask for.
  int shared_bytes = 48 << 10;
  // 1 where there are no clusters.
  int cluster_blocks = 1;
  bool cooperative = false;
  // Whether a barrier costs about what it does on a GPU. Those of fibers do not.
  bool quick_barriers = false;
  // Whether generated contractions can pay. The host only emulates their instructions.
  bool tensor_cores = false;
  // Whether four warps can multiply together, straight from shared memory.
  bool warp_groups = false;
  // Whether one atomic adds 16 bytes of floats.
  bool wide_atomics = false;
  // How long a kernel may take, where a display's watchdog ends those that take seconds. Else 0.
  double longest_kernel_us = 0;

  double cycles_per_us = 1980;
  double memory_bytes_per_us = 3.35e6;
  // Of the L2 cache.
  int64_t cache_bytes = int64_t{50} << 20;
  // The threads' f32 instructions that one multiprocessor issues.
  double instructions_per_cycle = 128;
  Prices prices = kFittedPrices;
};

// Adds to a card's sizes and rates what follows from its architecture: 90 for sm_90.
Machine with_architecture(Machine machine, int compute_capability);

}  // namespace reprise::inline machine
