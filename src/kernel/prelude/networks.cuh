
// A bitonic network for unsigned words in registers. Every exchange sorts upward, so places past
// the end count as the largest and need not exist.

// A word for a key of 64 bits.
struct alignas(16) RpKeyAndPlace {
  u64 key;
  u32 place;
};

RP_FUNCTION bool operator<(RpKeyAndPlace a, RpKeyAndPlace b) {
  return (a.key < b.key) | ((a.key == b.key) & (a.place < b.place));
}

RP_FUNCTION RpKeyAndPlace rp_shuffle(RpWorker worker, RpKeyAndPlace word, u32 mask) {
  return {rp_shuffle(worker, word.key, mask), rp_shuffle(worker, word.place, mask)};
}

template <typename Word>
RP_FUNCTION void rp_order(Word& low, Word& high) {
  const Word a = low, b = high;
  low = b < a ? Word(b) : Word(a);
  high = b < a ? Word(a) : Word(b);
}

// Sorts any words, in as few exchanges as a bitonic network would take.
template <int kCount, int kSize = 2, int kDistance = 1, typename Word>
RP_FUNCTION void rp_sort_own(Word* own) {
  if constexpr (kSize < 2 * kCount) {
    RP_UNROLL
    for (i32 low = 0; low < kCount; ++low) {
      const i32 high = low ^ (kSize == 2 * kDistance ? kSize - 1 : kDistance);
      if (low < high && high < kCount) rp_order(own[low], own[high]);
    }
    rp_sort_own<kCount, kDistance == 1 ? 2 * kSize : kSize, kDistance == 1 ? kSize : kDistance / 2>(
        own);
  }
}

// Sorts words that rise and then fall, or a rotation of such.
template <int kCount, typename Word>
RP_FUNCTION void rp_merge_own(Word* own) {
  if constexpr (kCount % 2 == 0) {
    RP_UNROLL
    for (i32 i = 0; i < kCount / 2; ++i) rp_order(own[i], own[i + kCount / 2]);
    rp_merge_own<kCount / 2>(own);
    rp_merge_own<kCount / 2>(own + kCount / 2);
  } else {
    rp_sort_own<kCount>(own);
  }
}

// A gap after each row of banks keeps the runs of neighbouring threads in different banks.
template <typename Word>
RP_FUNCTION Word& rp_cell(Word* cells, u32 place) {
  return cells[place + place / (128 / sizeof(Word))];
}

// Each of the block's kThreads has kItems neighbouring cells, and each team of kTeam sorts its own.
template <typename Word, int kItems, int kTeam, int kThreads>
struct RpNetwork {
#ifdef RP_HOST
  // A shuffle of one word costs as much as a barrier here.
  static constexpr u32 kLanes = 1;
#else
  static constexpr u32 kLanes = 32;
#endif

  RpWorker worker;
  Word* cells;
  Word own[kItems];

  RP_METHOD void read(Word* words, u32 thread) {
    RP_UNROLL
    for (i32 i = 0; i < kItems; ++i) words[i] = rp_cell(cells, thread * kItems + i);
  }

  RP_METHOD void write() {
    RP_UNROLL
    for (i32 i = 0; i < kItems; ++i) rp_cell(cells, worker.thread * kItems + i) = own[i];
  }

  // The lower of two threads keeps the lesser word of each pair.
  template <bool kMirrors>
  RP_METHOD void meet(u32 distance) {
    const u32 mask = kMirrors ? 2 * distance - 1 : distance, partner = worker.thread ^ mask;
    Word others[kItems];
    if (kTeam <= kLanes || distance < kLanes) {
      RP_UNROLL
      for (i32 i = 0; i < kItems; ++i) others[i] = rp_shuffle(worker, own[i], mask);
    } else {
      write();
      rp_barrier(worker);
      read(others, partner < kThreads ? partner : worker.thread);
      rp_barrier(worker);
      if (partner >= kThreads) return;
    }
    const bool is_lower = (worker.thread & distance) == 0;
    RP_UNROLL
    for (i32 i = 0; i < kItems; ++i) {
      const Word other = others[kMirrors ? kItems - 1 - i : i];
      if ((other < own[i]) == is_lower) own[i] = other;
    }
  }

  RP_METHOD void sort() {
    read(own, worker.thread);
    rp_sort_own<kItems>(own);
    RP_NO_UNROLL
    for (u32 half = 1; half < kTeam; half *= 2) {
      meet<true>(half);
      RP_NO_UNROLL
      for (u32 distance = half / 2; distance > 0; distance /= 2) meet<false>(distance);
      rp_merge_own<kItems>(own);
    }
    write();
  }
};
