#pragma once

#include <algorithm>
#include <vector>

#include "kernel/statement.h"

namespace reprise::kernel {

inline constexpr int kWarpThreads = 32;
// A multiprocessor issues instructions for so many warps at once.
inline constexpr int kSchedulers = 4;
// Of all banks of shared memory.
inline constexpr int64_t kSharedLineBytes = 128;

// A pointer to a tensor that a stage reads or writes.
struct Parameter {
  Expr name;
  DType dtype;
  bool is_output = false;
  // Whether a thread touches only those of its elements that it has of the iteration space.
  bool is_in_lockstep = false;
  // How many of its elements a thread loads for one tile, apart from those that it loads early.
  double loads = 0;
};

// Loads that a stage makes ahead of its turn, on the same thread. It may have no body.
struct EarlyCode {
  Statements body;
  // The stage's parameters that it takes.
  std::vector<size_t> inputs;
  // Those that hold what it has loaded.
  int64_t registers = 0;
  // Whether it starts copies into the stage's shared memory instead.
  bool fills_shared = false;
};

// A stage as a function of (worker, tile, inputs..., outputs...). Tiles are independent, and the
// function does not know where it runs: a kernel may give it any tiles, on any `threads` threads.
struct StageCode {
  std::vector<Parameter> parameters;
  Statements body;
  std::vector<EarlyCode> early;

  int64_t tiles = 1;
  // So many neighbouring tiles work together, as the blocks of a cluster.
  int64_t cluster_tiles = 1;
  int threads = kWarpThreads;
  int shared_bytes = 0;
  // The threads that wait for each other within it.
  Scope scope = Scope::kThread;
  // Roughly what a thread executes for one tile.
  double instructions = 0;
  // Without loops, a stage of one thread and one tile names each element by a constant.
  bool has_loops = false;
  // Whether each tile provably touches only its own head of the values that are held by head.
  bool keeps_to_heads = false;
  // If not 0, element i of the iteration space belongs to thread i / run_length % threads.
  int64_t run_length = 0;

  bool loads_early() const {
    return std::ranges::any_of(early, [](const EarlyCode& one) { return !one.body.empty(); });
  }
  // The block's other threads would never reach its barriers.
  bool fits_block_of(int64_t block) const {
    return scope >= Scope::kBlock ? threads == block : threads <= block;
  }
};

}  // namespace reprise::kernel
