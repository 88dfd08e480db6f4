#pragma once

namespace reprise::inline machine {

// The parts of a contraction's time, which bench/costs/fit.py takes to add up. All but the first
// two count once for each wave of blocks. Sizes are a block's, and a step is a warp's chunk of the
// sum.
#define REPRISE_TILE_TERMS(X)                                                     \
  X(launches)                                                                     \
  X(traffic_kib) /* of both operands, for each multiprocessor */                  \
  X(blocks)                                                                       \
  X(warps)                                                                        \
  X(staged_kib)     /* of rhs, in whole sectors */                                \
  X(cut_staged_kib) /* in parts of sectors */                                     \
  X(group_blocks)   /* those that multiply by warp groups */                      \
  X(group_lhs_kib)                                                                \
  X(warp_lhs_kib)       /* as often as it is loaded */                            \
  X(lhs_fragments)      /* that a warp loads, over all its steps */               \
  X(scheduler_products) /* of fragments, on the busiest of the four schedulers */ \
  X(rhs_fragments)      /* that all warps load */                                 \
  X(block_sums)         /* partial sums that meet within a block */               \
  X(cluster_sums)       /* or within a cluster */                                 \
  X(small_clusters)     /* of up to four blocks */                                \
  X(large_clusters)                                                               \
  X(epilogue_instructions)                                                        \
  X(epilogue_instructions_per_warp)

// How much of each part a tiling has, or the price of one unit of each.
struct TileTerms {
#define REPRISE_MEMBER(name) double name = 0;
  REPRISE_TILE_TERMS(REPRISE_MEMBER)
#undef REPRISE_MEMBER
};

// What no specification says, in microseconds.
struct Prices {
  // A tiny kernel behind another: on a stream, in a graph, and there with dependent launch.
  double launch_on_stream = 0;
  double kernel = 0;
  double dependent_kernel = 0;
  // A small matmul of cuBLASLt's, in a graph.
  double library_call = 0;
  // A turn of a WHILE node.
  double conditional_node = 0;
  // Making a graph's node, and giving it other addresses.
  double build_node = 0;
  double patch_node = 0;
  double block_barrier = 0;
  double cluster_barrier = 0;
  double grid_barrier = 0;
  TileTerms tiles;
};

// From the one card that has been measured. The others are taken to be like it.
extern const Prices kFittedPrices;

}  // namespace reprise::inline machine
