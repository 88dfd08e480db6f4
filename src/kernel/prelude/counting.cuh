
// What a radix sort adds to the prelude. All threads of the warp, or of the block, call these.

#ifdef RP_HOST

RP_FUNCTION void rp_warp_barrier(RpWorker worker) { rp_shuffle(worker, 0u, 1); }

RP_FUNCTION u32 rp_lanes_with(RpWorker worker, u32 byte) {
  const u32 lane = worker.thread % 32;
  u32 lanes = 1u << lane;
  for (u32 mask = 1; mask < 32; ++mask)
    lanes |= (u32)(rp_shuffle(worker, byte, mask) == byte) << (lane ^ mask);
  return lanes;
}

RP_FUNCTION u32 rp_count_lanes(u32 lanes) { return __builtin_popcount(lanes); }

#else  // CUDA

RP_FUNCTION void rp_warp_barrier(RpWorker) { __syncwarp(); }

// The instruction `match` takes a step for each distinct value, which is slower.
RP_FUNCTION u32 rp_lanes_with(RpWorker, u32 byte) {
  u32 lanes = ~0u;
  RP_UNROLL
  for (u32 bit = 1; bit < 256; bit *= 2) {
    const u32 set = __ballot_sync(~0u, byte & bit);
    lanes &= byte & bit ? set : ~set;
  }
  return lanes;
}

RP_FUNCTION u32 rp_count_lanes(u32 lanes) { return __popc(lanes); }

#endif

// Counts each lane's byte in the warp's own counters, as if lane by lane. Returns what it found.
RP_FUNCTION u32 rp_count_in_warp(RpWorker worker, u32* counters, u32 byte) {
  const u32 lanes = rp_lanes_with(worker, byte);
  const u32 below = rp_count_lanes(lanes & ((1u << worker.thread % 32) - 1));
  const u32 found = counters[byte];
  rp_warp_barrier(worker);
  if (below == 0) counters[byte] = found + rp_count_lanes(lanes);
  rp_warp_barrier(worker);
  return found + below;
}

// The sum of the numbers of the block's earlier threads. `warps` serves one call only.
template <int kWarps>
RP_FUNCTION u32 rp_sum_below(RpWorker worker, u32* warps, u32 number) {
  u32 below = 0;
  RP_UNROLL
  for (u32 mask = 1; mask < 32; mask *= 2) {
    const u32 other = rp_shuffle(worker, number, mask);
    if (worker.thread & mask) below += other;
    number += other;
  }
  if (worker.thread % 32 == 0) warps[worker.thread / 32] = number;
  rp_barrier(worker);
  RP_UNROLL
  for (i32 warp = 0; warp < kWarps - 1; ++warp)
    below += warp < worker.thread / 32 ? warps[warp] : 0;
  return below;
}
