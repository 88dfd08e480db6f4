#include "device/plan_writer.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"

namespace reprise::testing {
namespace {

constexpr const char* kPrelude = R"(
#ifdef RP_HOST
struct HostThread {
  unsigned block, thread, thread_end;
  unsigned* shared;
  void (*barrier)(HostThread*);
  unsigned (*shuffle_xor)(HostThread*, unsigned, unsigned);
};
#define BARRIER() self->barrier(self)
#define SHUFFLE(value, mask) self->shuffle_xor(self, value, mask)
#define KERNEL(name, count) \
  static void name##_body(unsigned* const*, unsigned, unsigned, unsigned*, HostThread*); \
  extern "C" void name(unsigned* const* p, HostThread* self) { \
    for (; self->thread < self->thread_end; ++self->thread) \
      name##_body(p, self->block, self->thread, self->shared, self); \
  } \
  static void name##_body(unsigned* const* p, unsigned block, unsigned thread, unsigned* shared, \
                          HostThread* self)
#else
#define BARRIER() __syncthreads()
#define SHUFFLE(value, mask) __shfl_xor_sync(~0u, value, mask)
template <int N> struct Pointers { unsigned* p[N]; };
extern __shared__ unsigned shared[];
__device__ inline void wait_for_predecessors() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
#define KERNEL(name, count) \
  __device__ inline void name##_body(unsigned* const*, unsigned, unsigned); \
  extern "C" __global__ void name(Pointers<count> pointers) { \
    wait_for_predecessors(); \
    name##_body(pointers.p, blockIdx.x, threadIdx.x); \
  } \
  __device__ inline void name##_body(unsigned* const* p, unsigned block, unsigned thread)
#endif
)";

}  // namespace

Array array_of(const Words& words) {
  Array array({DType::kU32, {std::ssize(words)}});
  for (int64_t i = 0; i < array.elements(); ++i) array.set_bits(i, words[i]);
  return array;
}

Words words_of(const Array& array) {
  Words words(array.elements());
  for (int64_t i = 0; i < array.elements(); ++i) words[i] = static_cast<uint32_t>(array.bits(i));
  return words;
}

PlanWriter::PlanWriter() { plan_.prelude = kPrelude; }

Slice PlanWriter::argument(const TensorType& type) {
  plan_.arguments.push_back(type);
  return {Space::kArgument, static_cast<int>(plan_.arguments.size()) - 1, 0, type.bytes()};
}

Slice PlanWriter::result(const TensorType& type) {
  plan_.results.push_back(type);
  return {Space::kResult, static_cast<int>(plan_.results.size()) - 1, 0, type.bytes()};
}

Slice PlanWriter::constant(const Words& words) {
  const Array& array = plan_.constants.emplace_back(array_of(words));
  return {Space::kConstant, static_cast<int>(plan_.constants.size()) - 1, 0, array.bytes()};
}

Slice PlanWriter::temporary(int64_t bytes) {
  const Slice slice{Space::kArena, 0, plan_.arena_bytes, bytes};
  plan_.arena_bytes += round_up(bytes, kBufferAlignment);
  return slice;
}

Thunk PlanWriter::kernel(const std::string& body, const std::vector<Slice>& slices,
                         const Grid& grid) {
  const std::string name = strf("k{}_{:x}", slices.size(), hash_bytes(body));
  plan_.kernels.push_back({name, strf("KERNEL({}, {}) {{ {} }}\n", name, slices.size(), body),
                           grid.blocks, grid.threads, grid.shared_bytes, grid.synchronizes});
  return {KernelThunk{static_cast<int>(plan_.kernels.size()) - 1, slices}};
}

Thunk PlanWriter::statement(const std::string& body, const std::vector<Slice>& slices) {
  return kernel(strf("if (thread == 0) {{ {} }}", body), slices);
}

Plan PlanWriter::finish(Sequence thunks) const {
  Plan plan = plan_;
  plan.thunks = std::move(thunks);
  return plan;
}

Thunk copy(const Slice& from, const Slice& to) { return {CopyThunk{from, to}}; }

Thunk repeat(int64_t trips, const Slice& counter, Sequence body) {
  // The edges between trips follow from slices, which these thunks do not list.
  for (Thunk& thunk : body) thunk.writes.push_back(counter);
  return {WhileThunk{std::move(body), counter, trips}};
}

Thunk after(std::vector<int> earlier, Thunk thunk) {
  thunk.after = std::move(earlier);
  return thunk;
}

Sequence chain(Sequence thunks) {
  for (int i = 1; i < std::ssize(thunks); ++i) thunks[i].after = {i - 1};
  return thunks;
}

void OnEveryDevice::SetUp() {
  const std::string& name = GetParam();
  if (name == "host") {
    device_ = open_host_device();
  } else if (name == "hostile_host") {
    device_ = open_host_device({.shuffle_seed = 1});
  } else {
    const bool plain = name == "plain_cuda";
    try {
      device_ = open_cuda_device({.dependent_launch = !plain, .serial = plain});
    } catch (const RunError& error) {
      GTEST_SKIP() << error.what();
    }
  }
}

void OnEveryDevice::TearDown() {
  if (!device_) return;
  EXPECT_EQ(graph_counts(*device_).refused, 0) << "REPRISE_LOG=1 shows the driver's reason";
}

Words OnEveryDevice::run(Plan plan, const std::vector<Array>& arguments) {
  return words_of(Executable(device(), std::move(plan)).run(arguments).at(0));
}

}  // namespace reprise::testing
