
// What loop kernels add to the prelude.

// Which part of the work a thread has, at each level of division.
struct RpPlace {
  i32 part[4];
};

RP_FUNCTION RpWorker rp_with_shared(RpWorker worker, i32 offset) {
  worker.shared += offset;
  return worker;
}

RP_FUNCTION RpWorker rp_from_thread(RpWorker worker, i32 first) {
  worker.thread -= first;
  return worker;
}

#ifdef RP_HOST

RP_FUNCTION void rp_cluster_barrier(RpWorker worker) { worker.host->cluster_barrier(worker.host); }
RP_FUNCTION void rp_arrive(u32* counter) { __atomic_fetch_add(counter, 1, __ATOMIC_RELEASE); }
RP_FUNCTION u32 rp_arrivals(RpWorker worker, u32* counter) {
  worker.host->yield(worker.host);
  return __atomic_load_n(counter, __ATOMIC_ACQUIRE);
}

RP_FUNCTION void rp_post(u64* cell, u64 tagged) {
  __atomic_store_n(cell, tagged, __ATOMIC_RELAXED);
}
RP_FUNCTION u64 rp_peek(u64* cell) { return __atomic_load_n(cell, __ATOMIC_RELAXED); }
RP_FUNCTION bool rp_must_wait(RpWorker worker, bool arrived) {
  if (!arrived) worker.host->yield(worker.host);
  return !arrived;
}

RP_FUNCTION u32 rp_clock() { return 0; }
RP_FUNCTION bool rp_is_time_to_look(u32&) { return true; }
// The host's flag is as near as any memory, so each look may as well have a tick of its own.
RP_FUNCTION u32 rp_tick(u32 last_tick) { return last_tick + 1; }

#else  // CUDA

// It orders memory across the cluster, global memory included.
RP_FUNCTION void rp_cluster_barrier(RpWorker) {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.release;\nbarrier.cluster.wait.acquire;" ::: "memory");
#else
  asm volatile("trap;");
#endif
}

RP_FUNCTION void rp_arrive(u32* counter) {
  asm volatile("red.add.release.gpu.u32 [%0], 1;" ::"l"(counter) : "memory");
}

RP_FUNCTION u32 rp_arrivals(RpWorker, u32* counter) {
  u32 count;
  asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
  return count;
}

RP_FUNCTION void rp_post(u64* cell, u64 tagged) {
  asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(cell), "l"(tagged));
}

RP_FUNCTION u64 rp_peek(u64* cell) {
  u64 tagged;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(tagged) : "l"(cell));
  return tagged;
}

// A warp must leave the wait as one: after a loop that its lanes leave one by one, ptxas 13.0 may
// not bring them together again for the next barrier or shuffle.
RP_FUNCTION bool rp_must_wait(RpWorker, bool arrived) { return !__all_sync(~0u, arrived); }

RP_FUNCTION u32 rp_clock() { return (u32)clock(); }

// The flag is in the host's memory, so a thread looks only every millisecond or so.
RP_FUNCTION bool rp_is_time_to_look(u32& last_look) {
  if (rp_clock() - last_look < 1u << 21) return false;
  last_look = rp_clock();
  return true;
}

// About a millisecond, and the same on all multiprocessors.
RP_FUNCTION u32 rp_tick(u32) {
  u64 nanoseconds;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(nanoseconds));
  return (u32)(nanoseconds >> 20);
}

#endif

RP_FUNCTION bool rp_is_cancelled(u32* flag, u32& last_look) {
  return rp_is_time_to_look(last_look) && rp_load_relaxed(flag);
}

// For many teams. Reads of the host's memory take turns, so in each tick one team looks for all.
// The relay holds that tick, or a mark that sends every team to the flag. Only the flag is
// believed, so the relay may start with any value.
RP_FUNCTION bool rp_is_cancelled(u32* flag, u32& last_look, u32* relay) {
  constexpr u32 kLookNow = 0xca9ce11eu, kTickBits = 0x7fffffffu;
  if (!rp_is_time_to_look(last_look)) return false;
  const u32 seen = rp_load_relaxed(relay), tick = rp_tick(seen) & kTickBits;
  if (seen != kLookNow && (seen == tick || rp_compare_and_swap(relay, seen, tick) != seen))
    return false;
  const bool is_cancelled = rp_load_relaxed(flag);
  if (is_cancelled && seen != kLookNow) rp_compare_and_swap(relay, tick, kLookNow);
  if (!is_cancelled && seen == kLookNow) rp_compare_and_swap(relay, kLookNow, tick);
  return is_cancelled;
}

// For blocks that are all resident. The counter starts at zero and only grows, and `expected` keeps
// step with it; both may wrap.
RP_FUNCTION void rp_grid_barrier(RpWorker worker, u32* counter, u32& expected, u32 blocks) {
  expected += blocks;
  rp_barrier(worker);
  if (worker.thread == 0) {
    rp_arrive(counter);
    while ((i32)(rp_arrivals(worker, counter) - expected) < 0) {
    }
  }
  rp_barrier(worker);
}

// Fills in the other blocks' pieces of an array [kRows][pieces][kRun] in shared memory: all of
// them, or after its own that of the block kNeighbour further on. A cell of device memory holds a
// word and the number of its exchange, and is written at once, so no fence is needed. Exchanges use
// two sets of cells in turn. A block hears from all its readers in each, so it is never two
// exchanges ahead of one.
template <typename Word, int kThreads, int kBlocks, int kNeighbour, int kRows, int kRun>
struct RpExchange {
  static constexpr u32 kOwn = kRows * kRun, kPieces = kNeighbour == 0 ? kBlocks : 2;
  // Beyond a neighbour's piece comes one cell of the block that reads ours.
  static constexpr u32 kWanted = kNeighbour == 0 ? kBlocks * kOwn : kOwn + 1;
  static constexpr u32 kSteps = (kWanted + kThreads - 1) / kThreads;
  static constexpr u32 kBatch = kSteps < 8 ? kSteps : 8;

  Word* words;
  u64* cells;
  u32 block;
  u32 number;

  RP_METHOD u64* cell(u32 owner, u32 i) {
    return cells + (((number & 1) * kBlocks + owner) * kOwn + i);
  }
  RP_METHOD Word& word(u32 piece, u32 i) {
    return words[(i / kRun * kPieces + piece) * kRun + i % kRun];
  }
  RP_METHOD u32 beside(i32 distance) { return (block + kBlocks + distance) % (u32)kBlocks; }

  RP_METHOD void post(RpWorker worker) {
    ++number;
    for (u32 first = 0; first < kOwn; first += kThreads) {
      const u32 i = first + worker.thread;
      if (i < kOwn)
        rp_post(cell(block, i), (u64)number << 32 | word(kNeighbour == 0 ? block : 0, i));
    }
  }

  // Whether all of this thread's words have arrived.
  RP_METHOD bool collect(RpWorker worker) {
    u32 missing = 0;
    for (u32 first = 0; first < kWanted; first += kBatch * kThreads) {
      u64 tagged[kBatch];
      RP_UNROLL
      for (u32 step = 0; step < kBatch; ++step) {
        const u32 i = first + step * kThreads + worker.thread;
        u64* const source = kNeighbour == 0 ? cell(0, i)
                            : i < kOwn      ? cell(beside(kNeighbour), i)
                                            : cell(beside(-kNeighbour), 0);
        tagged[step] = i < kWanted ? rp_peek(source) : (u64)number << 32;
      }
      RP_UNROLL
      for (u32 step = 0; step < kBatch; ++step) {
        const u32 i = first + step * kThreads + worker.thread;
        missing |= (u32)(tagged[step] >> 32) ^ number;
        if (kNeighbour == 0 && i < kWanted && i / kOwn != block)
          word(i / kOwn, i % kOwn) = (Word)tagged[step];
        if (kNeighbour != 0 && i < kOwn) word(1, i) = (Word)tagged[step];
      }
    }
    return missing == 0;
  }
};
