#include "device/cuda/service_kernels.h"

#include <array>

#include "device/nvrtc.h"

namespace reprise::cuda {
namespace {

// The driver supplies cudaGraphSetConditional when it loads the module.
constexpr const char* kPrelude = R"(
typedef unsigned long long u64;
struct alignas(16) Vector { u64 low, high; };
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(u64 handle, unsigned value);
static __device__ void follow_predecessors() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
// The flag is in the host's memory. Its load overlaps the predecessors' work.
static __device__ bool may_go_on(volatile unsigned* cancelled) {
  const unsigned stop = *cancelled;
  follow_predecessors();
  return stop == 0;
}
)";

const std::array<Kernel, 8>& kernels() {
  static const std::array<Kernel, 8> all{{
      {"reprise_copy", R"(
extern "C" __global__ void reprise_copy(char* to, char* from, u64 vectors, u64 tail) {
  follow_predecessors();
  const u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < vectors) reinterpret_cast<Vector*>(to)[i] = reinterpret_cast<Vector*>(from)[i];
  if (i < tail) to[16 * vectors + i] = from[16 * vectors + i];
})"},
      {"reprise_nothing", R"(
extern "C" __global__ void reprise_nothing() {})"},
      {"reprise_test_flag", R"(
extern "C" __global__ void reprise_test_flag(u64 handle, unsigned char* flag,
                                             volatile unsigned* cancelled) {
  const bool go_on = may_go_on(cancelled);
  cudaGraphSetConditional(handle, (*flag != 0) & go_on);
})"},
      {"reprise_start_count", R"(
extern "C" __global__ void reprise_start_count(u64 handle, u64* counter, u64 turns) {
  *counter = turns;
  cudaGraphSetConditional(handle, turns != 0);
})"},
      {"reprise_count_down", R"(
extern "C" __global__ void reprise_count_down(u64 handle, u64* counter,
                                              volatile unsigned* cancelled) {
  const bool go_on = may_go_on(cancelled);
  cudaGraphSetConditional(handle, (--*counter != 0) & go_on);
})"},
      {"reprise_choose_branch", R"(
extern "C" __global__ void reprise_choose_branch(u64 handle, unsigned* index, u64 last) {
  cudaGraphSetConditional(handle, *index < last ? *index : unsigned(last));
})"},
      {"reprise_hold", R"(
static __device__ u64 now() {
  u64 time;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(time));
  return time;
}
extern "C" __global__ void reprise_hold(volatile unsigned* flag, u64 nanoseconds) {
  for (const u64 start = now(); *flag == 0 && now() - start < nanoseconds;) {}
})"},
      {"reprise_exchange", R"(
struct Leaf { char* address; char* staging; u64 bytes; };
struct Exchange { volatile unsigned* mailbox; volatile unsigned* cancelled; u64 number, incoming; Leaf leaves[8]; };
static __device__ __noinline__ void move(volatile char* to, volatile char* from, u64 bytes) {
  const u64 words = (u64(to) | u64(from)) % 4 == 0 ? bytes / 4 : 0;
  for (u64 i = threadIdx.x; i < words; i += blockDim.x) ((volatile unsigned*)to)[i] = ((volatile unsigned*)from)[i];
  for (u64 i = 4 * words + threadIdx.x; i < bytes; i += blockDim.x) to[i] = from[i];
}
extern "C" __global__ void reprise_exchange(const Exchange exchange) {
  if (!exchange.incoming) {
    for (const Leaf& leaf : exchange.leaves) move(leaf.staging, leaf.address, leaf.bytes);
    __threadfence_system();
  }
  __syncthreads();
  if (threadIdx.x == 0 && *exchange.cancelled == 0) {
    asm volatile("st.release.sys.u32 [%0], %1;" :: "l"(exchange.mailbox), "r"(unsigned(exchange.number)) : "memory");
    for (unsigned posted = 1; posted != 0 && *exchange.cancelled == 0;) {
      asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(posted) : "l"(exchange.mailbox) : "memory");
    }
  }
  __syncthreads();
  if (exchange.incoming) {
    for (const Leaf& leaf : exchange.leaves) move(leaf.address, leaf.staging, leaf.bytes);
  }
})"},
  }};
  return all;
}

KernelBatch batch() {
  KernelBatch batch;
  for (const Kernel& kernel : kernels()) batch.push_back(&kernel);
  return batch;
}

}  // namespace

ServiceKernels::ServiceKernels(int compute_capability, const std::vector<Binary>& ready)
    : set_(kPrelude, batch(), compute_capability, ready),
      copy(set_.function("reprise_copy")),
      nothing(set_.function("reprise_nothing")),
      test_flag(set_.function("reprise_test_flag")),
      start_count(set_.function("reprise_start_count")),
      count_down(set_.function("reprise_count_down")),
      choose_branch(set_.function("reprise_choose_branch")),
      hold(set_.function("reprise_hold")),
      exchange(set_.function("reprise_exchange")) {}

}  // namespace reprise::cuda

std::string reprise::service_kernel_source() {
  return translation_unit(cuda::kPrelude, cuda::batch());
}
