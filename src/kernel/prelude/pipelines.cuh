
// What stages add to the prelude whose blocks stream tiles through a ring in shared memory. A tile
// lies in lines of 128 bytes, permuted as for warp groups. Either a line holds the terms of one row
// or column, or the tile is in panels of 64 lines, each with one term of 64 rows or columns.

// A warp's 16 rows.
template <int kFragments>
struct RpStrip {
  RpSums at[kFragments];
};

#ifdef RP_HOST

RP_FUNCTION RpWords rp_gather_terms(RpWorker worker, const u8* run) {
  const u32 own = (u32)(run - worker.shared), lane = worker.thread % 32;
  RpWords words;
  for (u32 i = 0; i < 4; ++i) {
    const u32 offset = rp_shuffle(worker, own, lane ^ (i * 8 + lane / 4));
    words.at[i] = ((const u32*)(worker.shared + offset))[lane % 4];
  }
  return words;
}

RP_FUNCTION i32 rp_uniform(i32 number) { return number; }
RP_FUNCTION void rp_close_products() {}
template <int kPending>
RP_FUNCTION void rp_await_products_but() {}

template <RpOperands kOperands, bool kTermsLast>
RP_FUNCTION float rp_tile_element(RpWorker worker, i32 run, i32 across, i32 term) {
  const i32 within =
      kTermsLast ? across * 128 + term * 2 : across / 64 * 8192 + term * 128 + across % 64 * 2;
  return rp_permuted_element<kOperands>(worker, 16 * run + within, 128);
}

template <RpOperands kOperands, bool kLhsTermsLast, bool kRhsTermsLast, int kFragments>
static __attribute__((noinline)) void rp_multiply_tiles(RpWorker worker, i32 lhs, i32 rhs,
                                                        RpStrip<kFragments>& sums) {
  for (i32 i = 0; i < 4 * kFragments; ++i) {
    const i32 row = worker.thread / 32 % 4 * 16 + worker.thread / 4 % 8 + i / 2 % 2 * 8;
    const i32 column = i / 4 * 8 + worker.thread % 4 * 2 + i % 2;
    for (i32 term = 0; term < 16; ++term) {
      sums.at[i / 4].at[i % 4] +=
          rp_tile_element<kOperands, kLhsTermsLast>(worker, lhs, row, term) *
          rp_tile_element<kOperands, kRhsTermsLast>(worker, rhs, column, term);
    }
  }
}

#else  // CUDA

// Each lane names a run in shared memory. Word i of lane 4g + t is word t of lane 8i + g's run.
RP_FUNCTION RpWords rp_gather_terms(RpWorker, const u8* run) {
  RpWords words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
               : "r"((u32)__cvta_generic_to_shared(run))
               : "memory");
  return words;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// As for copies.
RP_FUNCTION void rp_close_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int kPending>
RP_FUNCTION void rp_await_products_but() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The compiler can keep what it knows to be the same for all lanes in the warp's own registers.
RP_FUNCTION i32 rp_uniform(i32 number) { return __shfl_sync(~0u, number, 0); }

// The second field becomes the step from one panel to the next.
RP_FUNCTION u64 rp_tile_descriptor(RpWorker worker, i32 run) {
  const u64 first = rp_descriptor(worker, 0, 128);
  return first >> 32 << 32 | ((u32)first + ((8192 / 16 - 1) << 16) + run);
}

// The places of the sums among an instruction's operands, for so many columns.
// clang-format off
#define RP_TEN(t) ", %" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4" \
                  ", %" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t "9"
#define RP_THIRTY "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9" RP_TEN(1) RP_TEN(2)
#define RP_SIXTY RP_THIRTY RP_TEN(3) RP_TEN(4) RP_TEN(5)
#define RP_PLACES_64 RP_THIRTY ", %30, %31"
#define RP_PLACES_128 RP_SIXTY ", %60, %61, %62, %63"
#define RP_PLACES_256 RP_SIXTY RP_TEN(6) RP_TEN(7) RP_TEN(8) RP_TEN(9) RP_TEN(10) RP_TEN(11) \
                      ", %120, %121, %122, %123, %124, %125, %126, %127"
// clang-format on

#define RP_SUMS_32(s) RP_SUMS((s)[0]), RP_SUMS((s)[1]), RP_SUMS((s)[2]), RP_SUMS((s)[3])
#define RP_SUMS_64(s) RP_SUMS_32(s), RP_SUMS_32(s + 4)
#define RP_SUMS_128(s) RP_SUMS_64(s), RP_SUMS_64(s + 8)
#define RP_SUMS_256(s) RP_SUMS_128(s), RP_SUMS_128(s + 16)

#define RP_WGMMA(columns, type, rest)                                                        \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type         \
               " {" RP_PLACES_##columns "}, " rest ";"                                       \
               : RP_SUMS_##columns(sums.at)                                                  \
               : "l"(rp_tile_descriptor(worker, lhs)), "l"(rp_tile_descriptor(worker, rhs)), \
                 "n"(+!kLhsTermsLast), "n"(+!kRhsTermsLast)                                  \
               : "memory")

// A group's 64 rows over 16 terms. Both operands are given by the number of their first run.
#define RP_MULTIPLY_TILES(columns, rest)                                  \
  template <RpOperands kOperands, bool kLhsTermsLast, bool kRhsTermsLast> \
  RP_FUNCTION void rp_multiply_tiles(RpWorker worker, i32 lhs, i32 rhs,   \
                                     RpStrip<columns / 8>& sums) {        \
    if (kOperands == kRp_bf16) RP_WGMMA(columns, "bf16", rest);           \
    if (kOperands == kRp_f16) RP_WGMMA(columns, "f16", rest);             \
  }
RP_MULTIPLY_TILES(64, "%32, %33, 1, 1, 1, %34, %35")
RP_MULTIPLY_TILES(128, "%64, %65, 1, 1, 1, %66, %67")
RP_MULTIPLY_TILES(256, "%128, %129, 1, 1, 1, %130, %131")

#endif
#endif

// Where a group starts along the ragged axis, and among the tiles along it.
struct RpGroupStart {
  u32 place, tile;
};

// The total so far and the numbers of the warp's earlier lanes. All sums stop at `most`, below
// 2^31.
RP_FUNCTION u32 rp_running_total(RpWorker worker, u32& total, u32 number, u32 most) {
  const auto add = [&](u32 a, u32 b) { return a + b < most ? a + b : most; };
  u32 before = total;
  RP_UNROLL
  for (u32 mask = 1; mask < 32; mask *= 2) {
    const u32 others = rp_shuffle(worker, number, mask);
    if (worker.thread & mask) before = add(before, others);
    number = add(number, others);
  }
  total = add(total, number);
  return before;
}

// One warp turns the groups' sizes into their starts. What they leave of the axis is one more
// group, and the entry after that is the end.
template <int kGroups, u32 kLength, u32 kTileLength>
RP_FUNCTION void rp_place_groups(RpWorker worker, RpGroupStart* starts) {
  u32 places = 0, tiles = 0;
  RP_NO_UNROLL
  for (i32 i = worker.thread; i < (kGroups + 33) / 32 * 32; i += 32) {
    const u32 wanted = i < kGroups ? starts[i].place : kLength;
    const u32 place = rp_running_total(worker, places, wanted, kLength);
    const u32 size = wanted < kLength - place ? wanted : kLength - place;
    const u32 tile =
        rp_running_total(worker, tiles, (size + kTileLength - 1) / kTileLength, kLength);
    if (i < kGroups + 2) starts[i] = {place, tile};
  }
}

// The last group that starts at or before the tile, which so is not empty.
template <int kGroups>
RP_FUNCTION i32 rp_group_of_tile(const RpGroupStart* starts, u32 tile) {
  i32 group = 0;
  RP_UNROLL
  for (i32 count = kGroups + 1; count > 1; count -= count / 2) {
    if (starts[group + count / 2].tile <= tile) group += count / 2;
  }
  return group;
}
