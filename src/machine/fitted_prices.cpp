// Written by bench/costs/fit.py.

#include "machine/prices.h"

namespace reprise::inline machine {

const Prices kFittedPrices{
    .launch_on_stream = 4.79,
    .kernel = 0.948,
    .dependent_kernel = 0.652,
    .library_call = 3.28,
    .conditional_node = 4.44,
    .build_node = 7.45,
    .patch_node = 0.704,
    .block_barrier = 0.0439,
    .cluster_barrier = 0.613,
    .grid_barrier = 1.34,
    .tiles{
        .launches = 1.05,
        .traffic_kib = 0.009,
        .blocks = 0,
        .warps = 0,
        .staged_kib = 0.00345,
        .cut_staged_kib = 0.00504,
        .group_blocks = 0.0735,
        .group_lhs_kib = 0.00821,
        .warp_lhs_kib = 0.00582,
        .lhs_fragments = 0.0195,
        .scheduler_products = 0.00453,
        .rhs_fragments = 0.000887,
        .block_sums = 1.81e-05,
        .cluster_sums = 0.000211,
        .small_clusters = 0.271,
        .large_clusters = 0.229,
        .epilogue_instructions = 8.01e-06,
        .epilogue_instructions_per_warp = 1.17e-05,
    },
};

}  // namespace reprise::inline machine
