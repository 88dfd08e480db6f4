
// What contractions add to the prelude. A warp multiplies 16 rows by 8 columns over a chunk of the
// sum. Lane 4g + t holds the t-th 16 bytes of that chunk for rows g and g + 8 and for column g, and
// the sums of those rows for columns 2t and 2t + 1. The instructions want the terms in another
// order, but both operands agree, so the sum is the same.

typedef RpVector<u32, 4> RpWords;
typedef RpVector<float, 4> RpSums;
enum RpOperands { kRp_bf16, kRp_f16, kRp_f32 };

RP_FUNCTION RpWords rp_load_words(const void* from, bool valid) {
  RpWords words = {};
  if (valid) words = *(const RpWords*)from;
  return words;
}

// From rows of shared memory that hold f32 columns: the lane's first word, and every fourth row.
RP_FUNCTION RpWords rp_gather_columns_32(const u8* first, i32 row_bytes) {
  const u32* word = (const u32*)first;
  return RpWords{{word[0], word[row_bytes], word[2 * row_bytes], word[3 * row_bytes]}};
}

#ifdef RP_HOST

RP_FUNCTION float rp_tf32(float x) {
  return x != x ? x : rp_f32((rp_bits(x) + 0x1000u) & 0xFFFFE000u);
}

RP_FUNCTION void rp_stage_words(u8* to, const void* from, bool valid) {
  *(RpWords*)to = rp_load_words(from, valid);
}
RP_FUNCTION void rp_await_staging() {}
RP_FUNCTION bool rp_any(RpWorker worker, u32 holds) {
  for (u32 mask = 1; mask < 32; mask *= 2) holds |= rp_shuffle(worker, holds, mask);
  return holds;
}
RP_FUNCTION u32 rp_unknown_zero() { return 0; }
RP_FUNCTION u32 rp_masked(u32 word, u32 mask, u32 bits) { return (word & mask) ^ bits; }
RP_FUNCTION u32 rp_join_halves(u32 low, i32 low_half, u32 high, i32 high_half) {
  return (low >> 16 * low_half & 0xFFFF) | high >> 16 * high_half << 16;
}

template <RpOperands kOperands>
RP_FUNCTION u32 rp_narrowed(float low, float high) {
  if (kOperands == kRp_f16) return rp_round_f16(low) | (u32)rp_round_f16(high) << 16;
  return rp_bits(rp_round_bf16(low)) >> 16 | rp_bits(rp_round_bf16(high));
}

template <RpOperands kOperands>
RP_FUNCTION u32 rp_widen_bytes(u32 word) {
  return rp_narrowed<kOperands>((i8)word, (i8)(word >> 16));
}

RP_FUNCTION RpWords rp_gather_columns_16(RpWorker worker, const u8* row) {
  // A cluster's threads are fibers of one thread of the system.
  static thread_local const u8* cluster[8][512];
  const u8** warp = cluster[worker.host->block % 8] + worker.thread / 32 * 32;
  const int lane = worker.thread % 32;
  warp[lane] = row;
  rp_shuffle(worker, 0u, 0);
  RpWords words;
  for (int i = 0; i < 8; ++i) {
    __builtin_memcpy((u8*)&words + 2 * i, warp[i / 2 * 8 + lane % 4 * 2 + i % 2] + lane / 4 * 2, 2);
  }
  rp_shuffle(worker, 0u, 0);
  return words;
}

template <RpOperands kOperands>
static __attribute__((noinline)) void rp_multiply(RpWorker worker, RpSums& sums, RpWords upper,
                                                  RpWords lower, RpWords column) {
  const int kTerms = kOperands == kRp_f32 ? 4 : 8;
  static thread_local float cluster[8][512][3][kTerms];
  const auto warp = cluster[worker.host->block % 8] + worker.thread / 32 * 32;
  const int lane = worker.thread % 32;
  const RpWords own[] = {upper, lower, column};
  for (int operand = 0; operand < 3; ++operand) {
    for (int i = 0; i < kTerms; ++i) {
      const u32 word = own[operand].at[i * 4 / kTerms];
      const u16 half = (u16)(word >> i % 2 * 16);
      warp[lane][operand][i] = kOperands == kRp_f32   ? rp_f32(word)
                               : kOperands == kRp_f16 ? rp_widen_f16(half)
                                                      : rp_f32((u32)half << 16);
    }
  }
  rp_shuffle(worker, 0u, 0);
  for (int sum = 0; sum < 4; ++sum) {
    for (int t = 0; t < 4; ++t) {
      const float* a = warp[lane / 4 * 4 + t][sum / 2];
      const float* b = warp[(lane % 4 * 2 + sum % 2) * 4 + t][2];
      for (int i = 0; i < kTerms; ++i) sums.at[sum] += a[i] * b[i];
    }
  }
  rp_shuffle(worker, 0u, 0);
}

RP_FUNCTION u8* rp_shared_of(RpWorker worker, u32 block) {
  return worker.host->cluster_shared[block] + (worker.shared - worker.host->shared);
}

#else  // CUDA

RP_FUNCTION float rp_tf32(float x) {
  u32 bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return rp_f32(bits);
}

// The words, or zeros, are there after rp_await_staging().
RP_FUNCTION void rp_stage_words(u8* to, const void* from, bool valid) {
  if (valid) {
    asm volatile(
        "cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((u32)__cvta_generic_to_shared(to)),
        "l"(__cvta_generic_to_global(from))
        : "memory");
  } else {
    *(RpWords*)to = RpWords{};
  }
}
RP_FUNCTION void rp_await_staging() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Of the warp.
RP_FUNCTION bool rp_any(RpWorker, u32 holds) { return __any_sync(~0u, holds); }
RP_FUNCTION u32 rp_unknown_zero() { return blockIdx.y; }
RP_FUNCTION u32 rp_join_halves(u32 low, i32 low_half, u32 high, i32 high_half) {
  return __byte_perm(low, high, 0x5410 + 0x22 * low_half + 0x2200 * high_half);
}

template <RpOperands kOperands>
RP_FUNCTION u32 rp_narrowed(float low, float high) {
  u32 word;
  if (kOperands == kRp_f16) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  if (kOperands == kRp_bf16)
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

// (word & mask) ^ bits, which the compiler would make two instructions of.
RP_FUNCTION u32 rp_masked(u32 word, u32 mask, u32 bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6A;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
}

// Bytes 0 and 2, as signed numbers. Conversions are slow, so a byte becomes the low bits of a
// float, from which its offset is then subtracted. bf16 has room for seven bits: there the sign
// goes into the offset.
template <RpOperands kOperands>
RP_FUNCTION u32 rp_widen_bytes(u32 word) {
  u32 pair;
  if (kOperands == kRp_f16) {
    asm("sub.f16x2 %0, %1, %2;"
        : "=r"(pair)
        : "r"(rp_masked(word, 0x00FF00FFu, 0x64806480u)), "r"(0x64806480u));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;"
        : "=r"(pair)
        : "r"(rp_masked(word, 0x00800080u, 0x43004300u)), "r"(0xBF80BF80u),
          "r"(rp_masked(word, 0x007F007Fu, 0x43004300u)));
  }
  return pair;
}

// Each lane names a row of 8 narrow columns in shared memory.
RP_FUNCTION RpWords rp_gather_columns_16(RpWorker, const u8* row) {
  RpWords words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
               : "r"((u32)__cvta_generic_to_shared(row))
               : "memory");
  return words;
}

#define RP_MMA(shape, type)                                                                      \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type                           \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"            \
               : "+f"(sums.at[0]), "+f"(sums.at[1]), "+f"(sums.at[2]), "+f"(sums.at[3])          \
               : "r"(upper.at[i]), "r"(lower.at[i]), "r"(upper.at[i + 1]), "r"(lower.at[i + 1]), \
                 "r"(column.at[i]), "r"(column.at[i + 1]))

template <RpOperands kOperands>
RP_FUNCTION void rp_multiply(RpWorker, RpSums& sums, RpWords upper, RpWords lower, RpWords column) {
  RP_UNROLL
  for (int i = 0; i < 4; i += 2) {
    if (kOperands == kRp_bf16) RP_MMA("m16n8k16", "bf16");
    if (kOperands == kRp_f16) RP_MMA("m16n8k16", "f16");
    if (kOperands == kRp_f32) RP_MMA("m16n8k8", "tf32");
  }
}

// The same shared memory, in another block of the cluster.
RP_FUNCTION u8* rp_shared_of(RpWorker worker, u32 block) {
#if __CUDA_ARCH__ >= 900
  asm("mapa.u64 %0, %0, %1;" : "+l"(worker.shared) : "r"(block));
#endif
  return worker.shared;
}

#endif

RP_FUNCTION RpWords rp_tf32(RpWords words) {
  RP_UNROLL
  for (int i = 0; i < 4; ++i) words.at[i] = rp_bits(rp_tf32(rp_f32(words.at[i])));
  return words;
}

template <RpOperands kOperands>
RP_FUNCTION RpWords rp_narrowed(float a, float b, float c, float d, float e, float f, float g,
                                float h) {
  return RpWords{{rp_narrowed<kOperands>(a, b), rp_narrowed<kOperands>(c, d),
                  rp_narrowed<kOperands>(e, f), rp_narrowed<kOperands>(g, h)}};
}

// An instruction wants the words of two rows in alternate registers. Left to itself, ptxas 13.0
// moves them there again for nearly every instruction.
RP_FUNCTION RpWords rp_moved(RpWords words) {
  RP_UNROLL
  for (int i = 0; i < 4; ++i) words.at[i] |= rp_unknown_zero();
  return words;
}

// From 8 terms of int8 in shared memory.
template <RpOperands kOperands>
RP_FUNCTION RpWords rp_widen_terms(const u8* first) {
  const RpVector<u32, 2> bytes = *(const RpVector<u32, 2>*)first;
  RpWords words;
  RP_UNROLL
  for (int i = 0; i < 4; ++i) {
    const u32 half = bytes.at[i / 2] >> i % 2 * 16;
    words.at[i] = rp_widen_bytes<kOperands>(rp_join_halves(half, 0, half >> 8, 0));
  }
  return words;
}

// The even or the odd columns, where each element of 16 bits is two columns of int8.
template <RpOperands kOperands>
RP_FUNCTION RpWords rp_widen_columns(RpWords pairs, i32 odd) {
  RP_UNROLL
  for (int i = 0; i < 4; ++i) pairs.at[i] = rp_widen_bytes<kOperands>(pairs.at[i] >> 8 * odd);
  return pairs;
}

// Turns the sums of the even and the odd ones of 16 columns into those of the first and last 8.
// Lane t of a row has had columns 4t to 4t + 3, and gets the two pairs that start at 2t and 8 + 2t.
RP_FUNCTION void rp_interleave_columns(RpWorker worker, RpSums& first, RpSums& second) {
  const u32 own = worker.thread % 4;
  const RpSums even = first, odd = second;
  RP_UNROLL
  for (int i = 0; i < 8; ++i) {
    const RpSums& from = i % 2 == 0 ? even : odd;
    const u32 mask = own ^ (i / 4 * 2 + own / 2);
    const u32 low = rp_shuffle(worker, rp_bits(from.at[i & 2]), mask);
    const u32 high = rp_shuffle(worker, rp_bits(from.at[(i & 2) + 1]), mask);
    (i < 4 ? first : second).at[i % 4] = rp_f32(own % 2 == 0 ? low : high);
  }
}
