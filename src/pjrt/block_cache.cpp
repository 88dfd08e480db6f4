#include "pjrt/block_cache.h"

#include <algorithm>
#include <utility>

#include "runtime/worker.h"

namespace reprise::pjrt {
namespace {

// Beyond this, no more is kept free than was ever in use.
constexpr int64_t kAlwaysKeptBytes = int64_t{256} << 20;

}  // namespace

std::shared_ptr<BlockCache> BlockCache::open(MemoryPool& pool, const RunOrder& runs) {
  auto cache = std::make_shared<BlockCache>(pool, runs);
  pool.add(cache);
  return cache;
}

DeviceMemory BlockCache::allocate(int64_t bytes, Use use) {
  bytes = round_up(std::max<int64_t>(bytes, 1), kBufferAlignment);
  DeviceMemory memory = reuse(bytes, use);
  if (!memory) {
    release_down_to(std::max(kAlwaysKeptBytes, statistics().peak_bytes_in_use));
    memory = pool_.allocate(bytes);
  }
  {
    const std::scoped_lock lock(mutex_);
    Statistics& now = statistics_;
    now.bytes_in_use += bytes;
    now.peak_bytes_in_use = std::max(now.peak_bytes_in_use, now.bytes_in_use);
    now.largest_allocation = std::max(now.largest_allocation, bytes);
    ++now.allocations;
  }
  std::byte* address = memory.get();
  return {address, [this, bytes, memory = std::move(memory)](std::byte* /*address*/) mutable {
            const std::scoped_lock lock(mutex_);
            free_[bytes].push_back({std::move(memory), runs_.begun()});
            statistics_.bytes_in_use -= bytes;
            keep(bytes);
          }};
}

DeviceMemory BlockCache::reuse(int64_t bytes, Use use) {
  const std::scoped_lock lock(mutex_);
  const auto size = free_.find(bytes);
  if (size == free_.end()) return nullptr;
  std::vector<FreeBlock>& blocks = size->second;
  const auto end = use == Use::kByNextRun
                       ? blocks.end()
                       : std::ranges::upper_bound(blocks, runs_.ended(), {}, &FreeBlock::runs);
  if (end == blocks.begin()) return nullptr;
  DeviceMemory memory = std::move(std::prev(end)->memory);
  blocks.erase(std::prev(end));
  keep(-bytes);
  return memory;
}

void BlockCache::release_down_to(int64_t bytes) {
  // Freed after the lock is, since that may wait for the device.
  std::vector<DeviceMemory> released;
  const std::scoped_lock lock(mutex_);
  const uint64_t ended = runs_.ended();
  for (auto size = free_.rbegin(); size != free_.rend() && statistics_.bytes_kept > bytes; ++size) {
    std::vector<FreeBlock>& blocks = size->second;
    auto block = blocks.begin();
    for (; block != blocks.end() && block->runs <= ended && statistics_.bytes_kept > bytes;
         ++block) {
      released.push_back(std::move(block->memory));
      keep(-size->first);
    }
    blocks.erase(blocks.begin(), block);
  }
}

void BlockCache::keep(int64_t bytes) {
  statistics_.bytes_kept += bytes;
  pool_.count_as_idle(bytes);
}

void BlockCache::reclaim(bool may_wait) {
  // The thread of a stream would wait for itself.
  if (may_wait && !Worker::is_any_this_thread() && !runs_.wait()) throw Interrupted();
  release_down_to(0);
}

BlockCache::Statistics BlockCache::statistics() {
  const std::scoped_lock lock(mutex_);
  return statistics_;
}

}  // namespace reprise::pjrt
