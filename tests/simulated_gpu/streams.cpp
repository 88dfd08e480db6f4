#include <sys/mman.h>
#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <string>

#include "gpu.h"
#include "runtime/worker.h"

using namespace reprise::simulated;
using Clock = std::chrono::steady_clock;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct CUstream_st {
  reprise::Worker worker;
};

struct CUevent_st {
  std::shared_future<Clock::time_point> reached;
};

struct CUctx_st {
  std::mutex mutex;
  std::map<CUstream, std::shared_ptr<CUstream_st>> streams{
      {nullptr, std::make_shared<CUstream_st>()}};
  std::map<uint64_t, size_t> allocations;
  std::map<uint64_t, size_t> pinned;
  std::atomic<CUresult> fault = CUDA_SUCCESS;
};

namespace {

constexpr size_t kMemoryBytes = size_t{8} << 30;

CUctx_st& gpu() {
  static auto* const context = new CUctx_st;
  return *context;
}

bool is_within(const std::map<uint64_t, size_t>& blocks, uint64_t address) {
  const std::scoped_lock lock(gpu().mutex);
  auto after = blocks.upper_bound(address);
  return after != blocks.begin() && (--after, address < after->first + after->second);
}

thread_local CUcontext current = nullptr;

CUresult state() { return current == nullptr ? CUDA_ERROR_INVALID_CONTEXT : gpu().fault.load(); }

std::shared_ptr<CUstream_st> find(CUstream stream) {
  const std::scoped_lock lock(gpu().mutex);
  const auto found = gpu().streams.find(stream);
  return found != gpu().streams.end() ? found->second : nullptr;
}

CUresult post(CUstream handle, std::function<void()> task) {
  const auto stream = find(handle);
  if (!stream) return CUDA_ERROR_INVALID_HANDLE;
  if (state() == CUDA_SUCCESS) stream->worker.post(std::move(task));
  return state();
}

void* pointer(CUdeviceptr address) { return std::bit_cast<void*>(address); }

template <typename T>
CUresult give(T* out, std::type_identity_t<T> value) {
  *out = value;
  return CUDA_SUCCESS;
}

}  // namespace

CUresult reprise::simulated::enqueue(CUstream stream, std::function<void()> work) {
  return post(stream, [work = std::move(work)] {
    // Now and then a stream falls behind, so that a missing event shows.
    thread_local std::minstd_rand random(std::random_device{}());
    if (random() % 32 == 0) std::this_thread::sleep_for(std::chrono::microseconds(200));
    try {
      if (gpu().fault == CUDA_SUCCESS) work();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "simulated GPU: %s\n", error.what());
      gpu().fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    }
  });
}

void reprise::simulated::wait_for_all_streams() {
  std::unique_lock lock(gpu().mutex);
  const auto streams = gpu().streams;
  lock.unlock();
  for (const auto& [handle, stream] : streams) stream->worker.drain();
}

bool reprise::simulated::is_reachable(uint64_t address) {
  return is_within(gpu().allocations, address) || is_within(gpu().pinned, address);
}

CUresult cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice /*device*/) { return give(bytes, kMemoryBytes); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return give(context, &gpu()); }
CUresult cuCtxSetCurrent(CUcontext context) { return give(&current, context); }
CUresult cuGetErrorName(CUresult /*error*/, const char** name) { return give(name, nullptr); }
CUresult cuGetErrorString(CUresult /*error*/, const char** text) { return give(text, nullptr); }

CUresult cuDeviceGetName(char* name, int length, CUdevice /*device*/) {
  std::snprintf(name, length, "simulated GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice /*device*/) {
  const std::map<CUdevice_attribute, int> known{
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, kMultiprocessors},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, kMostSharedBytes},
      {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1'980'000},
      {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 2'619'000},
      {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 5120},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 50 << 20},
      {CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, 1},
      {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1},
      {CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, 1}};
  return give(value, known.contains(which) ? known.at(which) : 0);
}

CUresult cuMemGetInfo(size_t* free, size_t* total) { return give(free, *total = kMemoryBytes); }

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  if (state() != CUDA_SUCCESS) return state();
  void* memory = nullptr;
  if (bytes > kMemoryBytes || posix_memalign(&memory, 256, bytes) != 0) {
    // As the real driver does when it hopes to reclaim some.
    wait_for_all_streams();
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  std::memset(memory, 0xFF, bytes);
  *address = std::bit_cast<CUdeviceptr>(memory);
  const std::scoped_lock lock(gpu().mutex);
  return give(&gpu().allocations[*address], bytes);
}

CUresult cuMemFree(CUdeviceptr address) {
  wait_for_all_streams();
  const std::scoped_lock lock(gpu().mutex);
  gpu().allocations.erase(address);
  std::free(pointer(address));
  return CUDA_SUCCESS;
}

// Addresses that nothing is mapped behind fault, as they do on a GPU.
CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp*,
                                       CUmemAllocationGranularity_flags) {
  return give(bytes, size_t{2} << 20);
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t, CUdeviceptr,
                             unsigned long long) {
  void* range = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return range == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY
                             : give(address, std::bit_cast<CUdeviceptr>(range));
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  return munmap(pointer(address), bytes) == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp*,
                     unsigned long long) {
  return state() == CUDA_SUCCESS ? give(handle, bytes) : state();
}

CUresult cuMemRelease(CUmemGenericAllocationHandle /*handle*/) { return CUDA_SUCCESS; }

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t, CUmemGenericAllocationHandle handle,
                  unsigned long long) {
  const std::scoped_lock lock(gpu().mutex);
  const bool fits = bytes == handle && gpu().allocations.emplace(address, bytes).second;
  return fits ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc*, size_t) {
  if (mprotect(pointer(address), bytes, PROT_READ | PROT_WRITE) != 0)
    return CUDA_ERROR_INVALID_VALUE;
  std::memset(pointer(address), 0xFF, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  madvise(pointer(address), bytes, MADV_DONTNEED);
  mprotect(pointer(address), bytes, PROT_NONE);
  const std::scoped_lock lock(gpu().mutex);
  return gpu().allocations.erase(address) == 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  *memory = std::malloc(bytes);
  const std::scoped_lock lock(gpu().mutex);
  gpu().pinned[std::bit_cast<uint64_t>(*memory)] = bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* memory) {
  wait_for_all_streams();
  const std::scoped_lock lock(gpu().mutex);
  gpu().pinned.erase(std::bit_cast<uint64_t>(memory));
  std::free(memory);
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* which, void** answers,
                                CUdeviceptr address) {
  for (unsigned i = 0; i < count; ++i) {
    const bool device =
        which[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE && is_within(gpu().allocations, address);
    *static_cast<unsigned*>(answers[i]) = device ? CU_MEMORYTYPE_DEVICE : 0;
  }
  return CUDA_SUCCESS;
}

// The host's memory is used as late as pinned memory would be.
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return enqueue(stream, [=] { std::memcpy(pointer(to), pointer(from), bytes); });
}

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D* pieces, CUstream stream) {
  if (pieces->srcMemoryType != CU_MEMORYTYPE_UNIFIED ||
      pieces->dstMemoryType != CU_MEMORYTYPE_UNIFIED || pieces->Depth != 1 ||
      pieces->WidthInBytes > std::min(pieces->srcPitch, pieces->dstPitch)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return enqueue(stream, [copy = *pieces] {
    for (size_t row = 0; row < copy.Height; ++row) {
      std::memcpy(pointer(copy.dstDevice + row * copy.dstPitch),
                  pointer(copy.srcDevice + row * copy.srcPitch), copy.WidthInBytes);
    }
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return cuMemcpyAsync(to, std::bit_cast<CUdeviceptr>(from), bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return cuMemcpyAsync(std::bit_cast<CUdeviceptr>(to), from, bytes, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  return enqueue(stream, [=] { std::memset(pointer(to), value, bytes); });
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return enqueue(stream, [=] { std::fill_n(static_cast<unsigned*>(pointer(to)), count, value); });
}

CUresult cuCtxGetStreamPriorityRange(int* lowest, int* highest) {
  return give(lowest, *highest = 0);
}

CUresult cuStreamCreate(CUstream* handle, unsigned /*flags*/) {
  const auto stream = std::make_shared<CUstream_st>();
  const std::scoped_lock lock(gpu().mutex);
  gpu().streams[*handle = stream.get()] = stream;
  return state();
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int /*priority*/) {
  return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy(CUstream stream) {
  const auto kept = find(stream);
  const std::scoped_lock lock(gpu().mutex);
  gpu().streams.erase(stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return give(context, find(stream) ? &gpu() : nullptr);
}

CUresult cuStreamIsCapturing(CUstream /*stream*/, CUstreamCaptureStatus* status) {
  return give(status, CU_STREAM_CAPTURE_STATUS_NONE);
}

// It never knows the default stream to be idle, which is only slower.
CUresult cuStreamQuery(CUstream handle) {
  if (gpu().fault != CUDA_SUCCESS) return gpu().fault;
  if (handle == nullptr) return CUDA_ERROR_NOT_READY;
  const auto stream = find(handle);
  if (!stream) return CUDA_ERROR_INVALID_HANDLE;
  return stream->worker.drain(0) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream handle) {
  const auto stream = find(handle);
  if (!stream) return CUDA_ERROR_INVALID_HANDLE;
  stream->worker.drain();
  return gpu().fault;
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) { return give(event, new CUevent_st); }

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  const auto promise = std::make_shared<std::promise<Clock::time_point>>();
  event->reached = promise->get_future();
  return post(stream, [promise] { promise->set_value(Clock::now()); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  if (!event->reached.valid()) return state();
  return post(stream, [reached = event->reached] { reached.wait(); });
}

CUresult cuEventQuery(CUevent event) {
  const bool reached = event->reached.wait_for(Clock::duration()) == std::future_status::ready;
  return reached ? state() : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
  if (event->reached.valid()) event->reached.wait();
  return state();
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  const std::chrono::duration<float, std::milli> time = end->reached.get() - start->reached.get();
  return give(milliseconds, time.count());
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
