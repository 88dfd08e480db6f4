#include "device/cuda/workspace.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace reprise::cuda {
namespace {

// Chunks double up to this size, so that little stays mapped beyond what is held.
constexpr int64_t kLargestChunk = int64_t{256} << 20;

CUmemAllocationProp memory_of(const Card& card) {
  CUmemAllocationProp memory{};
  memory.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  memory.location = {CU_MEM_LOCATION_TYPE_DEVICE, card.device};
  return memory;
}

}  // namespace

Workspace::~Workspace() {
  {
    const std::scoped_lock lock(presence_->mutex);
    presence_->is_gone = true;
  }
  // A pair ends from its second member on.
  context_.gate().release_when_safe(std::make_shared<std::pair<DeviceMemory, std::vector<Chunk>>>(
                                        std::move(addresses_), std::move(chunks_)),
                                    mapped_);
}

DeviceMemory Workspace::hold(int64_t bytes) {
  context_.enter();
  if (!context_.card().maps_memory) {
    DeviceMemory block = pool_.allocate(bytes);
    return {block.get(), [this, block](std::byte* /*address*/) mutable {
              wait_for_stream();
              block.reset();
            }};
  }
  if (bytes > context_.card().memory_bytes) throw context_.out_of_memory(bytes);
  DeviceMemory memory;
  std::unique_lock lock(mutex_);
  if (!addresses_) reserve_addresses();
  held_.insert(bytes);
  memory = {addresses_.get(), [this, bytes](std::byte* /*address*/) { release(bytes); }};
  while (mapped_ < bytes) add_chunk(lock, bytes);
  return memory;
}

void Workspace::reserve_addresses() {
  const CUmemAllocationProp memory = memory_of(context_.card());
  size_t granularity = 0;
  REPRISE_CU(cuMemGetAllocationGranularity, &granularity, &memory,
             CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
  granularity_ = static_cast<int64_t>(granularity);
  const int64_t bytes = round_up(context_.card().memory_bytes + kLargestChunk, granularity_);
  CUdeviceptr first = 0;
  REPRISE_CU(cuMemAddressReserve, &first, bytes, 0, 0, 0);
  addresses_ = {std::bit_cast<std::byte*>(first), [bytes](std::byte* address) {
                  driver().cuMemAddressFree(device_pointer(address), bytes);
                }};
}

void Workspace::add_chunk(std::unique_lock<std::mutex>& lock, int64_t wanted) {
  const int64_t bytes = round_up(
      std::min({wanted - mapped_, std::max(mapped_, granularity_), kLargestChunk}), granularity_);
  const CUmemAllocationProp memory = memory_of(context_.card());
  CUmemGenericAllocationHandle handle = 0;
  // Making room may release this very workspace.
  lock.unlock();
  std::shared_ptr<void> counted = pool_.account_for(bytes, [&] {
    if (!context_.may_ask_for(bytes)) throw context_.out_of_memory(wanted);
    const CUresult result = driver().cuMemCreate(&handle, bytes, &memory, 0);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) throw context_.out_of_memory(wanted);
    check(result, "cuMemCreate");
  });
  lock.lock();
  const CUdeviceptr start = device_pointer(addresses_.get()) + mapped_;
  const CUresult mapped = driver().cuMemMap(start, bytes, 0, handle, 0);
  driver().cuMemRelease(handle);  // The mapping keeps it.
  check(mapped, "cuMemMap");
  const auto unmap = [start, bytes, counted = std::move(counted)](void* /*nothing*/) {
    driver().cuMemUnmap(start, bytes);
  };
  Chunk chunk{bytes, {nullptr, unmap}};
  const CUmemAccessDesc access{memory.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  REPRISE_CU(cuMemSetAccess, start, bytes, &access, 1);
  chunks_.push_back(std::move(chunk));
  mapped_ += bytes;
}

void Workspace::release(int64_t bytes) noexcept {
  std::unique_lock lock(mutex_);
  held_.erase(held_.find(bytes));
  if (!has_spare_chunk()) return;
  ++releases_;
  lock.unlock();
  context_.gate().release_when_safe({nullptr, [this, presence = presence_](void* /*nothing*/) {
                                       const std::scoped_lock present(presence->mutex);
                                       if (!presence->is_gone) unmap_spare_chunks();
                                     }});
}

void Workspace::unmap_spare_chunks() noexcept {
  std::unique_lock lock(mutex_);
  const uint64_t own = releases_;
  lock.unlock();
  wait_for_stream();
  lock.lock();
  // After a later release there may be later work too, and that release waits for it.
  while (own == releases_ && has_spare_chunk()) {
    mapped_ -= chunks_.back().bytes;
    chunks_.pop_back();
  }
}

bool Workspace::has_spare_chunk() const {
  return !chunks_.empty() &&
         mapped_ - chunks_.back().bytes >= (held_.empty() ? 0 : *held_.rbegin());
}

void Workspace::wait_for_stream() const noexcept {
  driver().cuCtxSetCurrent(context_.handle());
  driver().cuStreamSynchronize(stream_);
}

}  // namespace reprise::cuda
