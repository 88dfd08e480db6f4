// What generated kernels are built against, as CUDA C++ or, with RP_HOST, as plain C++.
// It includes no header: cuda_bf16.h alone would double the time that NVRTC takes.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;

template <typename T, int N>
struct alignas(sizeof(T) * N) RpVector {
  T at[N];
};

#ifdef RP_HOST

#define RP_FUNCTION static inline
#define RP_STAGE static inline __attribute__((always_inline))
#define RP_METHOD __attribute__((always_inline))
#define RP_LONG_FUNCTION static __attribute__((noinline))
#define RP_MATH(name) __builtin_##name
#define RP_UNROLL
#define RP_NO_UNROLL

struct RpHostThread {
  u32 block, thread, thread_end;
  u8* shared;
  void (*barrier)(RpHostThread*);
  u32 (*shuffle_xor)(RpHostThread*, u32, u32);
  void (*cluster_barrier)(RpHostThread*);
  void (*yield)(RpHostThread*);
  u8* const* cluster_shared;
};

struct RpWorker {
  i32 thread;
  u8* shared;
  RpHostThread* host;
};

#define RP_KERNEL(name, threads, count)                                                      \
  RP_STAGE void name##_thread(void* const* arguments, i32 block, RpWorker worker);           \
  extern "C" void name(void* const* arguments, RpHostThread* host) {                         \
    for (u32 thread = host->thread, end = host->thread_end; thread < end; ++thread) {        \
      name##_thread(arguments, (i32)host->block, RpWorker{(i32)thread, host->shared, host}); \
    }                                                                                        \
  }                                                                                          \
  RP_STAGE void name##_thread(void* const* arguments, i32 block, RpWorker worker)
#define RP_RESIDENT_KERNEL(blocks, name, threads, count) RP_KERNEL(name, threads, count)
#define RP_BEGIN()
#define RP_WAIT()
#define RP_ARGUMENT(i) arguments[i]

RP_FUNCTION void rp_barrier(RpWorker worker) { worker.host->barrier(worker.host); }
RP_FUNCTION u32 rp_shuffle(RpWorker worker, u32 value, u32 mask) {
  return worker.host->shuffle_xor(worker.host, value, mask);
}

template <typename To, typename From>
RP_FUNCTION To rp_reinterpret(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}
RP_FUNCTION u32 rp_bits(float x) { return rp_reinterpret<u32>(x); }
RP_FUNCTION u64 rp_bits(double x) { return rp_reinterpret<u64>(x); }
RP_FUNCTION float rp_f32(u32 bits) { return rp_reinterpret<float>(bits); }
RP_FUNCTION double rp_f64(u64 bits) { return rp_reinterpret<double>(bits); }
RP_FUNCTION i32 rp_popcount(u64 x) { return __builtin_popcountll(x); }
RP_FUNCTION i32 rp_leading_zeros(u64 x) { return x == 0 ? 64 : __builtin_clzll(x); }

RP_FUNCTION float rp_round_bf16(float x) {
  const u32 bits = rp_bits(x);
  return rp_f32((x != x ? bits | 0x400000u : bits + 0x7FFFu + (bits >> 16 & 1)) & 0xFFFF0000u);
}

static __attribute__((noinline, unused)) float rp_widen_f16(u16 half) {
  const u32 sign = (u32)(half & 0x8000) << 16, magnitude = (u32)(half & 0x7FFF) << 13;
  if ((half & 0x7C00) == 0x7C00) return rp_f32(sign | 0x7F800000u | magnitude);
  // The product moves the exponent to f32's bias, and normalises a subnormal.
  return rp_f32(sign | rp_bits(rp_f32(magnitude) * 0x1p112f));
}

static __attribute__((noinline, unused)) u16 rp_round_f16(float x) {
  const u32 sign = rp_bits(x) >> 16 & 0x8000, bits = rp_bits(x) & 0x7FFFFFFFu;
  if (x != x) return sign | 0x7E00;
  if (bits >= 0x477FF000u) return sign | 0x7C00;
  if (bits < 0x38800000u) return sign | (u32)__builtin_rintf(rp_f32(bits) * 0x1p24f);
  return sign | (bits - 0x38000000u + 0xFFFu + (bits >> 13 & 1)) >> 13;
}

RP_FUNCTION float rp_coarse_divide(float a, float b) { return a / b; }
RP_FUNCTION float rp_coarse_exponential(float x) { return __builtin_expf(x); }
RP_FUNCTION float rp_rsqrt(float x) { return (float)(1 / __builtin_sqrt(x)); }
RP_FUNCTION double rp_rsqrt(double x) { return 1 / __builtin_sqrt(x); }

// Newton's method, on erf near zero and on the logarithm of erfc in the tails.
static __attribute__((noinline, unused)) double rp_erf_inv(double x) {
  const double size = __builtin_fabs(x), half_root_pi = 0.88622692545275801365;
  if (!(size < 1)) return size == 1 ? x * __builtin_inf() : __builtin_nan("");
  double y = size < 0.5 ? size * half_root_pi : __builtin_sqrt(-__builtin_log1p(-size));
  for (int round = 0; round < 6; ++round) {
    const double tail = __builtin_erfc(y);
    const double error =
        size < 0.5 ? size - __builtin_erf(y) : __builtin_log(tail / (1 - size)) * tail;
    y += error * half_root_pi * __builtin_exp(y * y);
  }
  return __builtin_copysign(y, x);
}
RP_FUNCTION float rp_erf_inv(float x) { return (float)rp_erf_inv((double)x); }

template <typename T>
RP_FUNCTION T rp_load_relaxed(T* address) {
  return __atomic_load_n(address, __ATOMIC_RELAXED);
}

// Returns what it found.
template <typename T>
RP_FUNCTION T rp_compare_and_swap(T* address, T expected, T desired) {
  __atomic_compare_exchange_n(address, &expected, desired, false, __ATOMIC_RELAXED,
                              __ATOMIC_RELAXED);
  return expected;
}

RP_FUNCTION void rp_atomic_add(u32* address, u32 x) {
  __atomic_fetch_add(address, x, __ATOMIC_RELAXED);
}
RP_FUNCTION void rp_atomic_add(u64* address, u64 x) {
  __atomic_fetch_add(address, x, __ATOMIC_RELAXED);
}
template <typename Float>
RP_FUNCTION void rp_atomic_add(Float* address, Float x) {
  typedef decltype(rp_bits(x)) Bits;
  for (Bits seen = rp_load_relaxed((Bits*)address), assumed = ~seen; seen != assumed;) {
    assumed = seen;
    seen =
        rp_compare_and_swap((Bits*)address, assumed, rp_bits(rp_reinterpret<Float>(assumed) + x));
  }
}

#else  // CUDA

#define RP_FUNCTION static __device__ __forceinline__
#define RP_STAGE static __device__ __forceinline__
#define RP_METHOD __device__ __forceinline__
#define RP_LONG_FUNCTION static __device__
#define RP_MATH(name) name
#define RP_UNROLL _Pragma("unroll")
#define RP_NO_UNROLL _Pragma("unroll 1")

struct RpWorker {
  i32 thread;
  u8* shared;
};

template <int N>
struct RpArguments {
  void* at[N];
};

extern __shared__ __align__(1024) u8 rp_shared[];

// The successor may start at once: it too waits before it touches what a kernel writes.
#if __CUDA_ARCH__ >= 900
#define RP_RELEASE() asm volatile("griddepcontrol.launch_dependents;")
#define RP_WAIT() asm volatile("griddepcontrol.wait;" ::: "memory")
#else
#define RP_RELEASE()
#define RP_WAIT()
#endif

#define RP_KERNEL(name, threads, count) \
  extern "C" __global__ void __launch_bounds__(threads) name(const RpArguments<count> arguments)
#define RP_RESIDENT_KERNEL(blocks, name, threads, count)        \
  extern "C" __global__ void __launch_bounds__(threads, blocks) \
      name(const RpArguments<count> arguments)
#define RP_BEGIN()                                       \
  const i32 block = (i32)blockIdx.x;                     \
  const RpWorker worker = {(i32)threadIdx.x, rp_shared}; \
  RP_RELEASE()
#define RP_ARGUMENT(i) arguments.at[i]

RP_FUNCTION void rp_barrier(RpWorker) { __syncthreads(); }
RP_FUNCTION u32 rp_shuffle(RpWorker, u32 value, u32 mask) {
  return __shfl_xor_sync(~0u, value, mask);
}

RP_FUNCTION u32 rp_bits(float x) { return __float_as_uint(x); }
RP_FUNCTION u64 rp_bits(double x) { return (u64)__double_as_longlong(x); }
RP_FUNCTION float rp_f32(u32 bits) { return __uint_as_float(bits); }
RP_FUNCTION double rp_f64(u64 bits) { return __longlong_as_double((i64)bits); }
RP_FUNCTION i32 rp_popcount(u64 x) { return __popcll(x); }
RP_FUNCTION i32 rp_leading_zeros(u64 x) { return __clzll((i64)x); }

// Packed above a zero, the rounded bf16 already is the f32 of the same value.
RP_FUNCTION float rp_round_bf16(float x) {
  u32 bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(x), "f"(0.0f));
  return rp_f32(bits);
}

RP_FUNCTION float rp_widen_f16(u16 half) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(half));
  return x;
}

RP_FUNCTION u16 rp_round_f16(float x) {
  u16 half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
  return half;
}

RP_FUNCTION float rp_max(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

RP_FUNCTION float rp_min(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

RP_FUNCTION float rp_coarse_divide(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

RP_FUNCTION float rp_coarse_exponential(float x) {
  // The instruction gives no subnormals, but the square of half the power does.
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 0.72134752f));
  return x * x;
}

RP_FUNCTION float rp_rsqrt(float x) { return rsqrtf(x); }
RP_FUNCTION double rp_rsqrt(double x) { return rsqrt(x); }
RP_FUNCTION float rp_erf_inv(float x) { return erfinvf(x); }
RP_FUNCTION double rp_erf_inv(double x) { return erfinv(x); }

template <typename T>
RP_FUNCTION T rp_load_relaxed(T* address) {
  return *(volatile T*)address;
}

template <typename T>
RP_FUNCTION T rp_compare_and_swap(T* address, T expected, T desired) {
  return atomicCAS(address, expected, desired);
}

// The narrowest atomic is wider than a byte. Allocations are padded to whole words.
RP_FUNCTION u8 rp_compare_and_swap(u8* address, u8 expected, u8 desired) {
  u32* word = (u32*)((u64)address & ~3ull);
  const u32 shift = ((u32)(u64)address & 3) * 8;
  for (u32 seen = rp_load_relaxed(word);;) {
    if ((u8)(seen >> shift) != expected) return (u8)(seen >> shift);
    const u32 assumed = seen;
    seen = atomicCAS(word, assumed, assumed ^ (u32)(expected ^ desired) << shift);
    if (seen == assumed) return expected;
  }
}

template <typename T>
RP_FUNCTION void rp_atomic_add(T* address, T x) {
  atomicAdd(address, x);
}

// The instruction flushes subnormals. From 2^-100 up, a term absorbs one and cannot leave one.
RP_FUNCTION void rp_atomic_add(float* address, float x) {
  u32* word = (u32*)address;
  if (!(fabsf(x) < 0x1p-100f)) {
    atomicAdd(address, x);
  } else if (x != 0 || (rp_bits(x) == 0 && rp_load_relaxed(word) == 0x80000000u)) {
    for (u32 seen = rp_load_relaxed(word), assumed = ~seen; seen != assumed;) {
      assumed = seen;
      seen = atomicCAS(word, assumed, rp_bits(rp_f32(assumed) + x));
    }
  }
}

#endif

RP_FUNCTION u64 rp_shuffle(RpWorker worker, u64 value, u32 mask) {
  const u64 low = rp_shuffle(worker, (u32)value, mask);
  return low | (u64)rp_shuffle(worker, (u32)(value >> 32), mask) << 32;
}

// Adds to a stored f16 or bf16 without a loop, where the device can. It does so only in pairs, so
// the neighbour gets -0.
template <bool kIsBF16>
RP_FUNCTION bool rp_try_atomic_add(u16* address, u16 x) {
#if __CUDA_ARCH__ >= 900
  const u64 word = (u64)address & ~3ull;
  const u32 pair = (u64)address & 2 ? (u32)x << 16 | 0x8000u : 0x80000000u | x;
  if (kIsBF16) {
    asm volatile("red.add.noftz.bf16x2 [%0], %1;" ::"l"(word), "r"(pair) : "memory");
  } else {
    asm volatile("red.add.noftz.f16x2 [%0], %1;" ::"l"(word), "r"(pair) : "memory");
  }
  return true;
#else
  return false;
#endif
}

// The same for 16 bytes. Tiny f32 are left to rp_atomic_add, which keeps subnormals.
template <bool>
RP_FUNCTION bool rp_try_atomic_add(float* address, RpVector<float, 4> x) {
#if __CUDA_ARCH__ >= 900
  if (fminf(fminf(fabsf(x.at[0]), fabsf(x.at[1])), fminf(fabsf(x.at[2]), fabsf(x.at[3]))) <
      0x1p-100f)
    return false;
  asm volatile(
      "red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(address)),
      "f"(x.at[0]), "f"(x.at[1]), "f"(x.at[2]), "f"(x.at[3])
      : "memory");
  return true;
#else
  return false;
#endif
}

template <bool kIsBF16>
RP_FUNCTION bool rp_try_atomic_add(u16* address, RpVector<u16, 8> x) {
#if __CUDA_ARCH__ >= 900
  const u64 global = __cvta_generic_to_global(address);
  u32 pairs[4];
  RP_UNROLL
  for (int i = 0; i < 4; ++i) pairs[i] = (u32)x.at[2 * i + 1] << 16 | x.at[2 * i];
  if (kIsBF16) {
    asm volatile("red.global.add.noftz.v4.bf16x2 [%0], {%1, %2, %3, %4};" ::"l"(global),
                 "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                 : "memory");
  } else {
    asm volatile("red.global.add.noftz.v4.f16x2 [%0], {%1, %2, %3, %4};" ::"l"(global),
                 "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                 : "memory");
  }
  return true;
#else
  return false;
#endif
}

// NaN wins, and -0 is below +0.
template <typename Float>
RP_FUNCTION Float rp_max(Float a, Float b) {
  return a != a || a > b || (a == b && rp_bits(a) < rp_bits(b)) ? a : b;
}

template <typename Float>
RP_FUNCTION Float rp_min(Float a, Float b) {
  return a != a || a < b || (a == b && rp_bits(a) > rp_bits(b)) ? a : b;
}

// Rounds to odd, so that rounding the result again to f16 or bf16 is as good as rounding once.
RP_FUNCTION float rp_sticky_f32(double x) {
  const float nearest = (float)x;
  if (nearest == x || x != x) return nearest;
  return rp_f32((rp_bits(nearest) - (RP_MATH(fabs)((double)nearest) > RP_MATH(fabs)(x))) | 1);
}

template <typename Integer>
RP_FUNCTION double rp_sticky_f64(Integer x) {
  const Integer high = x >> 53;
  const bool exact = high == 0 || high == (Integer)-1 || (x & 0x7FF) == 0;
  return (double)(exact ? x : (x & ~(Integer)0x7FF) | 0x800);
}

template <typename Integer, typename Float>
RP_FUNCTION Integer rp_saturate(Float x, Integer lowest, Integer highest) {
  return x != x ? 0 : x <= (Float)lowest ? lowest : x >= (Float)highest ? highest : (Integer)x;
}

// An integer that orders floats' bits as IEEE 754's totalOrder does.
template <typename Signed>
RP_FUNCTION Signed rp_total_order(Signed bits) {
  const int top = 8 * sizeof(Signed) - 1;
  return bits < 0 ? (Signed)(bits ^ (Signed)((1ull << top) - 1)) : bits;
}

// The division is outside any branch, where the compiler can share it.
template <typename Unsigned, typename Integer>
RP_FUNCTION Unsigned rp_integer_quotient(Integer a, Integer b) {
  const bool negates = (Integer)-1 < 1 && b == (Integer)-1;
  const Unsigned quotient = a / (b == 0 || negates ? (Integer)1 : b);
  return b == 0 ? ~(Unsigned)0 : negates ? 0 - quotient : quotient;
}

template <typename Unsigned, typename Integer>
RP_FUNCTION Unsigned rp_integer_power(Integer base, Integer exponent) {
  if (exponent < 1 && exponent != 0) {
    return base == 1 ? 1 : base != (Integer)-1 ? 0 : exponent & 1 ? (Unsigned)-1 : 1;
  }
  Unsigned result = 1;
  for (Unsigned square = base, rest = exponent; rest != 0; rest >>= 1, square *= square) {
    if (rest & 1) result *= square;
  }
  return result;
}

// Rounds the bits of a float with E exponent and M mantissa bits to e and m, flushing what is too
// small for a normal number of that format.
template <int E, int M, typename Bits>
RP_FUNCTION Bits rp_reduce_precision(Bits bits, int e, int m) {
  const Bits one = 1, sign = bits & one << (E + M), infinity = ((one << E) - 1) << M;
  Bits size = bits ^ sign;
  if (size > infinity) return m > 0 ? bits : infinity;
  if (m < M) {
    const Bits unit = one << (M - m);
    size = (size + (unit / 2 - 1) + (size >> (M - m) & 1)) & ~(unit - 1);
  }
  if (e < E) {
    const Bits bias = (one << (E - 1)) - 1, reach = (one << (e - 1)) - 1;
    size = size >> M > bias + reach ? infinity : size >> M <= bias - reach ? 0 : size;
  }
  return sign | size;
}

// A float of at most 8 bits, with E exponent and M mantissa bits. kNonFinite is a NonFinite of
// base/dtype.h. Without a mantissa there is no sign, zero or subnormal either.
template <int E, int M, int kBias, int kNonFinite>
struct RpTiny {
  static const bool kIeee = kNonFinite == 0, kNanIsSign = kNonFinite == 2;
  static const u32 kSign = 1u << (E + M), kInfinity = (kSign - 1) >> M << M;
  static const u32 kLargest = kIeee ? kInfinity - 1 : kSign - (kNonFinite == 1 ? 2 : 1);

  RP_LONG_FUNCTION float widen(u32 bits) {
    const u32 size = bits & (kSign - 1), sign = bits & kSign ? 0x80000000u : 0;
    if (kNanIsSign && bits == kSign) return rp_f32(0x7FC00000u);
    if (size > kLargest)
      return rp_f32(sign | (kIeee && size == kInfinity ? 0x7F800000u : 0x7FC00000u));
    if (M == 0) return rp_f32(size == 0 ? 0x400000u : size << 23);
    if (size >> M != 0) return rp_f32(sign | ((size << (23 - M)) + ((u32)(127 - kBias) << 23)));
    return rp_f32(sign | rp_bits((float)size * rp_f32((u32)(128 - kBias - M) << 23)));
  }

  RP_LONG_FUNCTION u8 round(float x) {
    const u32 bits = rp_bits(x) & 0x7FFFFFFFu, sign = rp_bits(x) >> 31 ? kSign : 0;
    if (M == 0) {
      if (!(x > 0) || bits >= 0x7F400000u) return 0xFF;
      return bits < 0x600000u ? 0 : (bits + 0x400000u) >> 23;
    }
    const u32 nan = kIeee             ? sign | kInfinity | 1u << M >> 1
                    : kNonFinite == 1 ? sign | (kSign - 1)
                                      : kSign;
    if (x != x) return nan;
    const u32 unit = 1u << (23 - M), shifted = bits - ((u32)(127 - kBias) << 23);
    const u32 size = bits >> 23 > (u32)(127 - kBias)
                         ? (shifted + (unit / 2 - 1) + (shifted / unit & 1)) / unit
                         : (u32)RP_MATH(rintf)(rp_f32(bits) * rp_f32((u32)(126 + kBias + M) << 23));
    if (size > kLargest) return kIeee ? sign | kInfinity : kNonFinite == 3 ? sign | kLargest : nan;
    return kNanIsSign && size == 0 ? 0 : sign | size;
  }
};

// The special functions work in f64. They are templates so that only a kernel that uses one pays
// for compiling it.

// Shifts the argument up to where the asymptotic series is exact.
template <typename Float>
RP_LONG_FUNCTION Float rp_digamma(Float argument) {
  const double pi = 3.14159265358979323846;
  double x = argument, sum = 0;
  if (x <= 0) {
    const double fraction = x - RP_MATH(rint)(x);
    sum = fraction == 0 ? rp_f64(0x7FF8ull << 48) : -pi / RP_MATH(tan)(pi * fraction);
    x = 1 - x;
  }
  for (; x < 16; x += 1) sum -= 1 / x;
  const double u = 1 / (x * x);
  const double tail = 1.0 / 240 - u * (1.0 / 132 - u * (691.0 / 32760));
  const double series = u * (1.0 / 12 - u * (1.0 / 120 - u * (1.0 / 252 - u * tail)));
  return (Float)(sum + RP_MATH(log)(x) - 0.5 / x - series);
}

// Hurwitz's zeta, by Euler and Maclaurin's formula.
template <typename Float>
RP_LONG_FUNCTION Float rp_zeta(Float order, Float offset) {
  const double s = order, nan = rp_f64(0x7FF8ull << 48), infinity = rp_f64(0x7FFull << 52);
  double q = offset, sum = 0;
  if (s == 1) return (Float)infinity;
  if (!(s > 1) || q != q) return (Float)nan;
  if (q <= 0 && q == RP_MATH(floor)(q)) return (Float)(RP_MATH(fmod)(s, 2.0) == 0 ? infinity : nan);
  if (q < -1e6 || (q < 0 && s != RP_MATH(floor)(s))) return (Float)nan;
  for (const double end = (q > 0 ? q : 0) + 12; q < end && q < 1e9; q += 1)
    sum += RP_MATH(pow)(q, -s);
  // (2k)! / B(2k)
  const double divisors[] = {12.0,
                             -720.0,
                             30240.0,
                             -1209600.0,
                             47900160.0,
                             -1.8924375803183791606e9,
                             7.47242496e10,
                             -2.950130727918164224e12,
                             1.1646782814350067249e14};
  const double last = RP_MATH(pow)(q, -s);
  double derivative = last * s / q;
  sum += RP_MATH(pow)(q, 1 - s) / (s - 1) + last / 2;
  for (int k = 0; k < 9 && last != 0; ++k) {
    sum += derivative / divisors[k];
    derivative *= (s + 2 * k + 1) * (s + 2 * k + 2) / (q * q);
  }
  return (Float)sum;
}

template <typename Float>
RP_FUNCTION Float rp_polygamma(Float order, Float x) {
  const double n = order;
  if (n == 0) return rp_digamma(x);
  if (n < 0 || n != RP_MATH(floor)(n)) return (Float)rp_f64(0x7FF8ull << 48);
  const double sign = RP_MATH(fmod)(n, 2.0) == 1 ? 1 : -1;
  return (Float)(sign * RP_MATH(tgamma)(n + 1) * rp_zeta(n + 1, (double)x));
}

// The power series, or far from zero the asymptotic one.
template <typename Float>
RP_LONG_FUNCTION Float rp_bessel_i1e(Float argument) {
  const double x = RP_MATH(fabs)((double)argument);
  const bool is_near = x < 25;
  double term = 1, sum = 0;
  for (int k = 1; RP_MATH(fabs)(term) > 1e-17 * sum; ++k) {
    sum += term;
    term *= is_near ? x * x / (4 * k * (k + 1)) : ((2 * k - 1) * (2 * k - 1) - 4) / (8 * k * x);
  }
  sum *= is_near ? x / 2 * RP_MATH(exp)(-x) : 0.39894228040143267794 / RP_MATH(sqrt)(x);
  return (Float)RP_MATH(copysign)(sum, (double)argument);
}

// Worker i takes the i-th 16 bytes, and the i-th byte of what is left over.
RP_FUNCTION void rp_copy(const u8* from, u8* to, i32 bytes, i32 i) {
  if (i < bytes / 16) ((RpVector<u32, 4>*)to)[i] = ((const RpVector<u32, 4>*)from)[i];
  if (i < bytes % 16) to[bytes / 16 * 16 + i] = from[bytes / 16 * 16 + i];
}
