
// What flash attention adds to the prelude of pipelines.

#ifdef RP_HOST

RP_FUNCTION float rp_power_of_two(float x) { return __builtin_exp2f(x); }
RP_FUNCTION void rp_await_turn() {}
RP_FUNCTION void rp_pass_turn() {}

template <RpOperands kOperands>
RP_FUNCTION float rp_line_element(RpWorker worker, i32 run, i32 line, i32 term) {
  if (kOperands != kRp_f32) return rp_tile_element<kOperands, true>(worker, run, line, term);
  const i32 offset = 16 * run + line * 128 + term * 4;
  return rp_f32(*(u32*)(worker.shared + (offset ^ (offset >> 3 & 112))) & 0xFFFFE000u);
}

template <RpOperands kOperands, bool kAdds, int kFragments>
static __attribute__((noinline)) void rp_score_tiles(RpWorker worker, i32 lhs, i32 rhs,
                                                     RpStrip<kFragments>& sums) {
  if (!kAdds) sums = {};
  for (i32 i = 0; i < 4 * kFragments; ++i) {
    const i32 row = worker.thread / 32 % 4 * 16 + worker.thread / 4 % 8 + i / 2 % 2 * 8;
    const i32 column = i / 4 * 8 + worker.thread % 4 * 2 + i % 2;
    for (i32 term = 0; term < (kOperands == kRp_f32 ? 8 : 16); ++term) {
      sums.at[i / 4].at[i % 4] += rp_line_element<kOperands>(worker, lhs, row, term) *
                                  rp_line_element<kOperands>(worker, rhs, column, term);
    }
  }
}

template <RpOperands kOperands>
RP_FUNCTION void rp_multiply_by_tile(RpWorker worker, RpWords upper, RpWords lower, i32 rhs,
                                     RpStrip<8>& sums) {
  const i32 lane = worker.thread % 32;
  for (i32 i = 0; i < 8; ++i) {
    RpWords column;
    for (i32 j = 0; kOperands == kRp_f32 && j < 4; ++j)
      column.at[j] =
          rp_bits(rp_line_element<kOperands>(worker, rhs, 8 * i + lane / 4, 4 * j + lane % 4));
    if (kOperands != kRp_f32)
      column = rp_gather_columns_16(worker, worker.shared + 16 * (rhs + lane * 8 + (i ^ lane % 8)));
    rp_multiply<kOperands>(worker, sums.at[i], upper, lower, column);
  }
}

#else  // CUDA

// Zero where it would be subnormal.
RP_FUNCTION float rp_power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// The second of two groups starts its products after the first. Each then computes its terms while
// the other's products run.
RP_FUNCTION void rp_await_turn() { asm volatile("bar.sync 1, 256;"); }
RP_FUNCTION void rp_pass_turn() { asm volatile("bar.arrive 1, 256;"); }

#define RP_PLACES_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define RP_WGMMA_SCORES(columns, kind, rest)                                                    \
  asm volatile(                                                                                 \
      "wgmma.mma_async.sync.aligned.m64n" #columns kind " {" RP_PLACES_##columns "}, " rest ";" \
      : RP_SUMS_##columns(sums.at)                                                              \
      : "l"(rp_tile_descriptor(worker, lhs)), "l"(rp_tile_descriptor(worker, rhs)), "n"(+kAdds) \
      : "memory")

// As rp_multiply_tiles, over two runs of each line. Without kAdds, the sums start from zero.
#define RP_SCORE_TILES(columns, rest)                                                              \
  template <RpOperands kOperands, bool kAdds>                                                      \
  RP_FUNCTION void rp_score_tiles(RpWorker worker, i32 lhs, i32 rhs, RpStrip<columns / 8>& sums) { \
    if (kOperands == kRp_bf16) RP_WGMMA_SCORES(columns, "k16.f32.bf16.bf16", rest ", 1, 1, 0, 0"); \
    if (kOperands == kRp_f16) RP_WGMMA_SCORES(columns, "k16.f32.f16.f16", rest ", 1, 1, 0, 0");    \
    if (kOperands == kRp_f32) RP_WGMMA_SCORES(columns, "k8.f32.tf32.tf32", rest ", 1, 1");         \
  }
RP_SCORE_TILES(32, "%16, %17, %18")
RP_SCORE_TILES(64, "%32, %33, %34")
RP_SCORE_TILES(128, "%64, %65, %66")

#define RP_WGMMA_BY_TILE(kind, runs, rest)                                                       \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64" kind " {" RP_PLACES_64                      \
               "}, {%32, %33, %34, %35}, %36, 1, 1, 1" rest ";"                                  \
               : RP_SUMS_64(sums.at)                                                             \
               : "r"(upper.at[i]), "r"(lower.at[i]), "r"(upper.at[i + 1]), "r"(lower.at[i + 1]), \
                 "l"(rp_tile_descriptor(worker, rhs + runs * i))                                 \
               : "memory")

// The rows are in registers, as for rp_multiply. Their 32 terms of 16 bits are lines of a tile.
// Their 16 of TF32 are half of each line, where word j of lane t belongs to term 4j + t.
template <RpOperands kOperands>
RP_FUNCTION void rp_multiply_by_tile(RpWorker worker, RpWords upper, RpWords lower, i32 rhs,
                                     RpStrip<8>& sums) {
  RP_UNROLL
  for (int i = 0; i < 4; i += 2) {
    if (kOperands == kRp_bf16) RP_WGMMA_BY_TILE("k16.f32.bf16.bf16", 64, ", 1");
    if (kOperands == kRp_f16) RP_WGMMA_BY_TILE("k16.f32.f16.f16", 64, ", 1");
    if (kOperands == kRp_f32) RP_WGMMA_BY_TILE("k8.f32.tf32.tf32", 1, "");
  }
}

#endif
#endif

// Keeps the compiler from computing the words after this point, or moving a use of the sums past
// it.
RP_FUNCTION void rp_pin(RpWords& words) {
#ifndef RP_HOST
  asm volatile(""
               : "+r"(words.at[0]), "+r"(words.at[1]), "+r"(words.at[2]),
                 "+r"(words.at[3])::"memory");
#endif
}

// What rounding to bf16 has taken from each term. Nothing if that made it infinite.
RP_FUNCTION RpWords rp_rest_of(RpWords rounded, RpVector<float, 8> terms) {
  RpWords rests;
  RP_UNROLL
  for (int i = 0; i < 4; ++i) {
    const u32 pair =
        rp_narrowed<kRp_bf16>(terms.at[2 * i] - rp_half_of<kRp_bf16>(rounded.at[i], 0),
                              terms.at[2 * i + 1] - rp_half_of<kRp_bf16>(rounded.at[i], 1));
    // An exponent of all ones carries into the sign.
    const u32 not_finite = ((pair & 0x7F807F80u) + 0x00800080u) >> 15 & 0x00010001u;
    rests.at[i] = pair & ~(not_finite * 0xFFFFu);
  }
  return rests;
}

// What an online softmax subtracts from the logits, given their maximum so far.
RP_FUNCTION float rp_softmax_shift(float maximum) {
  return maximum == rp_f32(0xFF800000u) ? 0.0f : maximum;
}
RP_FUNCTION float rp_softmax_weight(float logit, float shift) {
  return rp_power_of_two((logit - shift) * 1.44269504f);
}

// Of the sums at this place in each block of the cluster.
template <int kParts>
RP_FUNCTION RpSums rp_add_up_parts(RpWorker worker, i32 offset) {
  RpSums total = *(const RpSums*)(rp_shared_of(worker, 0) + offset);
  RP_UNROLL
  for (int part = 1; part < kParts; ++part) {
    const RpSums sums = *(const RpSums*)(rp_shared_of(worker, part) + offset);
    RP_UNROLL
    for (int i = 0; i < 4; ++i) total.at[i] += sums.at[i];
  }
  return total;
}

// Each of a row's four lanes has a word of four fragments, and gets one of those whole.
RP_FUNCTION RpWords rp_whole_fragment(RpWorker worker, RpWords words) {
  RP_UNROLL
  for (int mask = 1; mask < 4; mask *= 2) {
    const bool is_odd = worker.thread & mask;
    RP_UNROLL
    for (int low = 0; low < 4; ++low) {
      if (low & mask) continue;
      const u32 first = words.at[low], second = words.at[low + mask];
      const u32 other = rp_shuffle(worker, is_odd ? first : second, mask);
      words.at[low] = is_odd ? other : first;
      words.at[low + mask] = is_odd ? second : other;
    }
  }
  return words;
}

// Multiplies the sums of a thread's two rows.
template <int kFragments>
RP_FUNCTION void rp_rescale(RpStrip<kFragments>& sums, float upper, float lower) {
  RP_UNROLL
  for (int i = 0; i < 4 * kFragments; ++i) sums.at[i / 4].at[i % 4] *= i % 4 < 2 ? upper : lower;
}
