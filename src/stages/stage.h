#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "ir/module.h"
#include "ir/reduction.h"
#include "kernel/stage_code.h"

namespace reprise::stages {

// Stages are written in the kernel IR throughout.
using namespace kernel;

// The most neighbouring elements that a thread takes.
inline constexpr int64_t kWidestRun = 8;

// One pass over one iteration space, with the producers of its operands fused into its reads.
struct Stage {
  // stage_kinds.cpp has a row for each.
  enum class Kind : uint8_t {
    kMap,
    // Reductions of rows, maps over their results, and maps over the rows that may use both.
    kRowReduce,
    // Reductions of columns, maps over their results, and maps over their input.
    kColumnReduce,
    // These hold one op, and change its outputs in place. A share counts as an update.
    kUpdate,
    kScatter,
    kSort,
    // These hold one op too, but work out of place.
    kMerge,
    kRadixCount,
    kRadixMove,
    kFactorize,
    kScan,
    kTiledDot,
    // One product on tensor cores, and maps over its results.
    kContraction,
    kStreamedDot,
    kPipelinedDot,
    // One op, which multiplies on tensor cores and sums over columns.
    kFlashAttention,
  };

  Kind kind = Kind::kMap;
  // The size of the iteration space: for a reduction, of its input.
  int64_t elements = 0;
  ReductionShape shape;
  // What it computes once for each element or result, producers first. Every other op between
  // these and the inputs is evaluated wherever it is needed.
  std::vector<const Op*> ops;
  // For each of `ops`, how many rounds of reduction come before its results are known.
  std::vector<int> rounds;
  // Those of `ops` that many threads compute together.
  std::vector<const Op*> reductions;
  const Op* contraction = nullptr;
  ValueList inputs;
  ValueList outputs;
  // Inputs of the iteration space's size of which each thread reads only the elements that it
  // computes. An output of the same size may take their place.
  ValueSet lockstep_inputs;
  // What the maps after a contraction read, and whether only the thread's own element or row.
  std::unordered_map<const Value*, bool> epilogue_inputs;
  // See map/reordered_maps.h.
  std::vector<const Op*> reordered;
  // Roughly the instructions for one element.
  int64_t cost = 0;
  // Lower where such neighbours would share no loads, and only spread those of a warp.
  int64_t widest_run = kWidestRun;
  // Whether its outputs stay in shared memory: each block of the kernel's next stage first runs all
  // of this one, or in attention the rows that it needs.
  bool feeds_next = false;
  // If not 0, the tiles fall into so many heads, in order. Of a value in `by_head`, shared memory
  // holds the tile's head alone: the elements that such a reduction would fold into one result.
  int64_t heads = 0;
  std::unordered_map<const Value*, ReductionShape> by_head;
};

inline bool multiplies(Stage::Kind kind) {
  return kind == Stage::Kind::kContraction || kind == Stage::Kind::kStreamedDot ||
         kind == Stage::Kind::kPipelinedDot;
}

// Values whose bits only one op ever sees. See docs/reference/numerics.md.
struct PrivateValues {
  // Products of f32 or f64 that may merge into their user's addition.
  ValueSet contractible;
  // Quotients that are rounded to a narrow float at once, so need not be exact in f32; those
  // that a pass has marked; and the quotients and exponentials of flash attention.
  ValueSet coarse;
};

// A block's warps along each axis of a contraction, and each warp's fragments of 16 rows by 8
// columns.
struct Tiles {
  int64_t warps_m = 1;
  int64_t warps_n = 1;
  int64_t warps_k = 1;
  int64_t fragments_m = 1;
  int64_t fragments_n = 1;
  // The blocks of a cluster that share a tile's sum.
  int64_t split = 1;
  // Whether each four warps multiply together, with both operands in shared memory.
  bool by_groups = false;
  // Whether an rhs of int8 stays so in shared memory, and is widened as warps read it.
  bool keeps_bytes = false;
  // Of a pipelined dot: the steps that its ring holds, and the blocks that a multiprocessor does.
  int64_t slots = 0;
  int64_t resident = 0;
};

// One way to spread a stage over threads.
struct Tiling {
  const char* name = "default";
  int64_t max_width = 8;
  // How much a thread of a reduction takes at a time, in halves of the usual amount.
  int64_t depth = 2;
  Tiles tiles = {};
  // If not 0, a tile of a row reduction has so many rows, all within one group of rows.
  int64_t tile_rows = 0;
  int64_t group_rows = 0;
  // How many groups have their rows interleaved, and how many times `tile_rows` a tile takes.
  int64_t row_stride = 1;
  int64_t turns = 1;

  // Without vectors, unrolling or tensor cores.
  bool is_plain() const { return depth == 0; }
};

// One for each stage of a kernel.
using Tilings = std::vector<Tiling>;

}  // namespace reprise::stages
