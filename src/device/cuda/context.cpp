#include "device/cuda/context.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "device/cuda/loading.h"

namespace reprise::cuda {
namespace {

// Watchdogs allow two seconds or more, and a kernel's time is only estimated.
constexpr double kMicrosecondsBesideADisplay = 50'000;
constexpr double kSlowMemoryBytesPerUs = 2e5;
constexpr int64_t kFlagPageBytes = 4096;
constexpr int64_t kCacheLineBytes = 64;
// Not all that is reported free can be allocated: page tables and rounding take some.
constexpr int64_t kDriversReserveBytes = int64_t{32} << 20;

// Streams of another priority do not share a hardware queue with the work that waits for them.
Stream create_urgent_stream() {
  int lowest = 0;
  int highest = 0;
  REPRISE_CU(cuCtxGetStreamPriorityRange, &lowest, &highest);
  CUstream stream = nullptr;
  REPRISE_CU(cuStreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING, highest);
  return Stream(stream);
}

}  // namespace

std::string Card::description() const {
  return strf("{}, sm_{}, {} multiprocessors, {} MiB", name, compute_capability,
              machine.multiprocessors, memory_bytes >> 20);
}

int count_cards() {
  const CUresult started = driver().cuInit(0);
  if (started == CUDA_ERROR_NO_DEVICE) return 0;
  check(started, "cuInit");
  int count = 0;
  REPRISE_CU(cuDeviceGetCount, &count);
  return count;
}

Card query_card(int ordinal) {
  Card card;
  REPRISE_CU(cuDeviceGet, &card.device, ordinal);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    REPRISE_CU(cuDeviceGetAttribute, &value, which, card.device);
    return value;
  };
  card.compute_capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  // Clocks are in kHz, and the bus moves data twice a cycle.
  card.machine = with_architecture(
      {.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
       .shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
       .cycles_per_us = 1e-3 * attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
       .memory_bytes_per_us = 2e-3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                              attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8,
       .cache_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)},
      card.compute_capability);
  // A card that shares the host's memory may report no clock for it.
  if (card.machine.memory_bytes_per_us == 0)
    card.machine.memory_bytes_per_us = kSlowMemoryBytesPerUs;
  if (attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) == 0) card.machine.cluster_blocks = 1;
  // Under MPS the body of a conditional node may not be cooperative.
  card.machine.cooperative = attribute(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH) != 0 &&
                             attribute(CU_DEVICE_ATTRIBUTE_MPS_ENABLED) == 0;
  card.maps_memory = attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) != 0;
  if (attribute(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT) != 0) {
    card.machine.longest_kernel_us = kMicrosecondsBesideADisplay;
  }
  std::array<char, 256> name{};
  REPRISE_CU(cuDeviceGetName, name.data(), name.size() - 1, card.device);
  card.name = name.data();
  size_t bytes = 0;
  REPRISE_CU(cuDeviceTotalMem, &bytes, card.device);
  card.memory_bytes = static_cast<int64_t>(bytes);
  return card;
}

Context::Context(Card card) : card_(std::move(card)) {
  // Never released: the libraries stay loaded, and keep state in it until the process ends.
  REPRISE_CU(cuDevicePrimaryCtxRetain, &handle_, card_.device);
  enter();
  queue_ = create_stream();
  capture_stream_ = create_stream();
  urgent_stream_ = create_urgent_stream();
  last_cooperative_ = create_event();
}

CUstream Context::capture_stream() const {
  std::call_once(green_once_, [&] {
    try {
      // With all multiprocessors, so that libraries choose as they would otherwise.
      CUdevResource all{};
      REPRISE_CU(cuDeviceGetDevResource, card_.device, &all, CU_DEV_RESOURCE_TYPE_SM);
      CUdevResourceDesc description = nullptr;
      REPRISE_CU(cuDevResourceGenerateDesc, &description, &all, 1);
      CUgreenCtx green = nullptr;
      REPRISE_CU(cuGreenCtxCreate, &green, description, card_.device, CU_GREEN_CTX_DEFAULT_STREAM);
      green_context_.reset(green);
      // cuDNN makes a stream's context current, which is an error until it has been converted.
      CUcontext converted = nullptr;
      REPRISE_CU(cuCtxFromGreenCtx, &converted, green);
      CUstream stream = nullptr;
      REPRISE_CU(cuGreenCtxStreamCreate, &stream, green, CU_STREAM_NON_BLOCKING, 0);
      green_stream_.reset(stream);
    } catch (const RunError& error) {
      throw_if_lost();
      log_fallback(strf("capturing in the primary context: {}", error.what()));
    }
  });
  return (green_stream_ ? green_stream_ : capture_stream_).get();
}

void Context::follow_default_stream(CUstream stream, CUevent event) const {
  enter();
  // The default stream waits for other streams of the caller's. A graph there may be waiting for
  // this very thread, and while one is being captured the default stream must not be used.
  gate_.unless_polling_on_callers_stream([stream, event] {
    CUstreamCaptureStatus status{};
    if (driver().cuStreamIsCapturing(nullptr, &status) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
      return;
    // Asking is cheaper than waiting, and mostly there is nothing to wait for.
    if (driver().cuStreamQuery(nullptr) == CUDA_SUCCESS) return;
    REPRISE_CU(cuEventRecord, event, nullptr);
    REPRISE_CU(cuStreamWaitEvent, stream, event, 0);
  });
}

std::shared_ptr<uint32_t> Context::allocate_flag() const {
  const std::scoped_lock lock(flagging_);
  if (free_flags_.empty()) {
    std::byte* page = flag_pages_.emplace_back(allocate_pinned(kFlagPageBytes)).get();
    for (int64_t offset = 0; offset < kFlagPageBytes; offset += kCacheLineBytes) {
      free_flags_.push_back(reinterpret_cast<uint32_t*>(page + offset));
    }
  }
  uint32_t* flag = free_flags_.back();
  free_flags_.pop_back();
  *flag = 0;
  return {flag, [this](uint32_t* freed) {
            const std::scoped_lock returning(flagging_);
            free_flags_.push_back(freed);
          }};
}

void Context::copy_now(std::byte* to, const std::byte* from, int64_t bytes) const {
  enter();
  REPRISE_CU(cuMemcpyAsync, device_pointer(to), device_pointer(from), bytes, urgent_stream_.get());
  REPRISE_CU(cuStreamSynchronize, urgent_stream_.get());
}

void Context::launch(CUstream stream, WorkKind kind, const std::function<void()>& put) const {
  const auto in_turn = [&] {
    if (!kind.is_cooperative) return put();
    const std::scoped_lock lock(cooperating_);
    REPRISE_CU(cuStreamWaitEvent, stream, last_cooperative_.get(), 0);
    put();
    REPRISE_CU(cuEventRecord, last_cooperative_.get(), stream);
  };
  kind.has_loop ? gate_.launch_loop(stream, kind.canceller, std::ref(in_turn)) : in_turn();
}

void Context::enter() const { REPRISE_CU(cuCtxSetCurrent, handle_); }

void Context::drain() const noexcept {
  driver().cuCtxSetCurrent(handle_);
  driver().cuStreamSynchronize(queue());
}

void Context::throw_if_lost() const {
  const CUresult result = driver().cuStreamQuery(queue());
  if (is_sticky(result)) check(result, "earlier work on the GPU");
}

int64_t Context::free_bytes() const {
  enter();
  size_t free = 0;
  size_t total = 0;
  REPRISE_CU(cuMemGetInfo, &free, &total);
  return static_cast<int64_t>(free);
}

OutOfMemory Context::out_of_memory(int64_t bytes) const {
  return OutOfMemory(strf("out of GPU memory: cannot allocate {} bytes, with {} of {} MiB free",
                          bytes, free_bytes() >> 20, card_.memory_bytes >> 20));
}

bool Context::may_ask_for(int64_t bytes) const {
  return !gate_.may_depend_on_this_thread() || bytes <= free_bytes() - kDriversReserveBytes ||
         gate_.outlast_dependants();
}

DeviceMemory Context::allocate(int64_t bytes) const {
  enter();
  DeviceMemory block = gate_.take_back(bytes);
  if (!block) {
    if (!may_ask_for(bytes)) throw out_of_memory(bytes);
    CUdeviceptr pointer = 0;
    // Atomics on narrow elements touch the whole word.
    const CUresult result = driver().cuMemAlloc(&pointer, round_up(std::max<int64_t>(bytes, 1), 4));
    if (result == CUDA_ERROR_OUT_OF_MEMORY) throw out_of_memory(bytes);
    check(result, "cuMemAlloc");
    block = {std::bit_cast<std::byte*>(pointer), [this](std::byte* address) {
               drain();
               driver().cuMemFree(device_pointer(address));
             }};
  }
  std::byte* address = block.get();
  return {address, [this, bytes, block = std::move(block)](std::byte* /*address*/) mutable {
            gate_.free_when_safe(std::move(block), bytes);
          }};
}

std::shared_ptr<std::byte> Context::allocate_pinned(int64_t bytes) const {
  enter();
  void* memory = nullptr;
  REPRISE_CU(cuMemHostAlloc, &memory, round_up(std::max<int64_t>(bytes, 1), kBufferAlignment),
             CU_MEMHOSTALLOC_DEVICEMAP);
  return {static_cast<std::byte*>(memory), [this](std::byte* address) {
            gate_.release_when_safe({address, [this](std::byte* freed) {
                                       drain();
                                       driver().cuMemFreeHost(freed);
                                     }});
          }};
}

}  // namespace reprise::cuda
