
// What stages add to the prelude whose warps stream a matrix through rings in shared memory.

#ifdef RP_HOST

// A mailbox counts the bytes that the blocks of a cluster have yet to send to its own block.
RP_FUNCTION void rp_open_mailbox(u8* box, i32 bytes) { *(i32*)box = bytes; }
RP_FUNCTION void rp_announce_mailboxes(RpWorker) {}
RP_FUNCTION void rp_await_mailboxes(RpWorker worker) { rp_cluster_barrier(worker); }
RP_FUNCTION void rp_send(RpWorker worker, u32 block, i32 offset, i32 box, u32 word) {
  *(u32*)(rp_shared_of(worker, block) + offset) = word;
  *(i32*)(rp_shared_of(worker, block) + box) -= 4;
}
RP_FUNCTION void rp_receive(RpWorker worker, i32 box) {
  while (*(volatile i32*)(worker.shared + box) != 0) worker.host->yield(worker.host);
}

RP_FUNCTION void rp_close_copies() {}
template <int kPending>
RP_FUNCTION void rp_await_copies() {}

template <RpOperands kOperands>
RP_FUNCTION float rp_half_of(u32 pair, i32 half) {
  const u16 bits = (u16)(pair >> 16 * half);
  return kOperands == kRp_f16 ? rp_widen_f16(bits) : rp_f32((u32)bits << 16);
}

// Only for a sum or a product alone, which f32 has enough bits to round twice.
template <RpOperands kOperands>
RP_FUNCTION u32 rp_pair_fma(u32 a, u32 b, u32 c) {
  const auto half = [&](i32 i) {
    return rp_half_of<kOperands>(a, i) * rp_half_of<kOperands>(b, i) + rp_half_of<kOperands>(c, i);
  };
  return rp_narrowed<kOperands>(half(0), half(1));
}

#else  // CUDA

#if __CUDA_ARCH__ >= 900
// A cluster's barrier would take twice as long, since it also orders device memory.
RP_FUNCTION void rp_open_mailbox(u8* box, i32 bytes) {
  const u32 address = (u32)__cvta_generic_to_shared(box);
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(address) : "memory");
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
               : "memory");
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}
RP_FUNCTION void rp_announce_mailboxes(RpWorker) {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
RP_FUNCTION void rp_await_mailboxes(RpWorker) {
  asm volatile("barrier.cluster.wait;" ::: "memory");
}
RP_FUNCTION void rp_send(RpWorker worker, u32 block, i32 offset, i32 box, u32 word) {
  u32 shared = (u32)__cvta_generic_to_shared(worker.shared);
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(shared) : "r"(block));
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];" ::"r"(
          shared + offset),
      "r"(word), "r"(shared + box)
      : "memory");
}
RP_FUNCTION void rp_receive(RpWorker worker, i32 box) {
  u32 is_done = 0;
  while (!is_done) {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, "
        "p; }"
        : "=r"(is_done)
        : "r"((u32)__cvta_generic_to_shared(worker.shared + box))
        : "memory");
  }
}
#endif

// The thread's copies since the last call become a group.
RP_FUNCTION void rp_close_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Until at most so many of its latest groups are under way.
template <int kPending>
RP_FUNCTION void rp_await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

template <RpOperands kOperands>
RP_FUNCTION float rp_half_of(u32 pair, i32 half) {
  if (kOperands == kRp_f16) return rp_widen_f16((u16)(pair >> 16 * half));
  return rp_f32(half == 0 ? pair << 16 : pair & 0xFFFF0000u);
}

template <RpOperands kOperands>
RP_FUNCTION u32 rp_pair_fma(u32 a, u32 b, u32 c) {
  u32 pair;
  if (kOperands == kRp_f16) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  }
  return pair;
}

#endif

// Adding these changes nothing.
static constexpr u32 kRpMinusZeros = 0x80008000u;

template <RpOperands kOperands>
RP_FUNCTION u32 rp_pair_difference(u32 a, u32 b) {
  return rp_pair_fma<kOperands>(b, kOperands == kRp_f16 ? 0xBC00BC00u : 0xBF80BF80u, a);
}

// Each of these takes the codes in the low bits of each half of a word, and gives a pair of floats.
// A nibble becomes the low bits of a float, as in rp_widen_bytes.
template <RpOperands kOperands, bool kSigned, u32 kBias>
RP_FUNCTION u32 rp_widen_nibbles(u32 word) {
  const u32 offset = (kOperands == kRp_f16 ? 0x64006400u : 0x43004300u) | kSigned * 0x00080008u;
  return rp_pair_difference<kOperands>(rp_masked(word, 0x000F000Fu, offset),
                                       offset + kBias * 0x00010001u);
}
template <RpOperands kOperands>
RP_FUNCTION u32 rp_widen_unsigned_bytes(u32 word) {
  const u32 minus_128 = kOperands == kRp_f16 ? 0xD800D800u : 0xC300C300u;
  return rp_pair_difference<kOperands>(rp_widen_bytes<kOperands>(word ^ 0x00800080u), minus_128);
}
// It is the upper half of an f16.
template <RpOperands kOperands>
RP_FUNCTION u32 rp_widen_e5m2(u32 word) {
  const u32 pair = word << 8 & 0xFF00FF00u;
  if (kOperands == kRp_f16) return pair;
  return rp_narrowed<kOperands>(rp_half_of<kRp_f16>(pair, 0), rp_half_of<kRp_f16>(pair, 1));
}
// The exponent and the mantissa move to their places, and a power of two mends the exponent's
// bias. With ones behind it, a code is a NaN of bf16 just if it is one of its own. So zero times
// that gives the sign, or NaN.
template <RpOperands kOperands>
RP_FUNCTION u32 rp_widen_e4m3(u32 word) {
  const u32 high = word << 8 | 0x00FF00FFu;
  const u32 sign = rp_pair_fma<kRp_bf16>(high, 0, kRpMinusZeros);
  if (kOperands == kRp_f16)
    return rp_pair_fma<kOperands>((word << 7 & 0x3F803F80u) | sign, 0x5C005C00u, kRpMinusZeros);
  return rp_pair_fma<kOperands>((word << 4 & 0x07F007F0u) | sign, 0x7B807B80u, kRpMinusZeros);
}

// Each gives (codes - zero) * scale, rounded as the program does: at each step, or from f32 at the
// end. In the first, zeros and scales are pairs too.
template <RpOperands kOperands, bool kHasZero>
RP_FUNCTION u32 rp_dequantize(u32 codes, u32 zero, u32 scale) {
  if (kHasZero) codes = rp_pair_difference<kOperands>(codes, zero);
  return rp_pair_fma<kOperands>(codes, scale, kRpMinusZeros);
}
template <RpOperands kOperands, bool kHasZero>
RP_FUNCTION u32 rp_dequantize_in_f32(u32 codes, u32 zero0, u32 scale0, u32 zero1, u32 scale1) {
  return rp_narrowed<kOperands>(
      (rp_half_of<kOperands>(codes, 0) - (kHasZero ? rp_f32(zero0) : 0.0f)) * rp_f32(scale0),
      (rp_half_of<kOperands>(codes, 1) - (kHasZero ? rp_f32(zero1) : 0.0f)) * rp_f32(scale1));
}

// Eight terms, each paired with the one kApart further on, as the halves of a word pair codes.
template <int kApart>
RP_FUNCTION RpWords rp_paired_terms(RpWords terms) {
  RpWords words;
  RP_UNROLL
  for (int i = 0; i < 4; ++i) {
    const int first = i / kApart * 2 * kApart + i % kApart;
    const int second = first + kApart;
    words.at[i] = rp_join_halves(terms.at[first / 2], first % 2, terms.at[second / 2], second % 2);
  }
  return words;
}
