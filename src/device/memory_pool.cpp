#include "device/memory_pool.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/text.h"

namespace reprise::inline device {
namespace {

constexpr size_t kMostBlocksKept = 4096;

}  // namespace

MemoryPool::MemoryPool(std::optional<int64_t> limit, int64_t most_kept,
                       std::function<DeviceMemory(int64_t)> allocate_fresh,
                       std::function<void()> settle, std::function<void()> finish_freeing)
    : limit_(limit.value_or(std::numeric_limits<int64_t>::max())),
      most_kept_(most_kept),
      allocate_fresh_(std::move(allocate_fresh)),
      settle_(std::move(settle)),
      finish_freeing_(std::move(finish_freeing)) {}

DeviceMemory MemoryPool::allocate(int64_t bytes) {
  Block block{bytes};
  making_room([&] {
    block.memory = reserve(bytes, true);
    try {
      if (!block.memory) block.memory = allocate_fresh_(bytes);
    } catch (...) {
      give_back(block);
      throw;
    }
  });
  count_in_use(bytes);
  std::byte* address = block.memory.get();
  return {address, [this, block = std::move(block)](std::byte* /*address*/) mutable {
            if (settle_) settle_();
            count_in_use(-block.bytes);
            give_back(std::move(block));
          }};
}

std::shared_ptr<void> MemoryPool::account_for(int64_t bytes, const std::function<void()>& make) {
  making_room([&] {
    reserve(bytes, false);
    try {
      make();
    } catch (...) {
      give_back({bytes});
      throw;
    }
  });
  count_in_use(bytes);
  return {nullptr, [this, bytes](void* /*nothing*/) {
            count_in_use(-bytes);
            give_back({bytes});
          }};
}

void MemoryPool::making_room(const std::function<void()>& work) {
  // First our own kept blocks go, then what others can spare at once, then all that they can.
  for (int round = 0; round < 3; ++round) {
    try {
      return work();
    } catch (const OutOfMemory&) {
      std::unique_lock lock(mutex_);
      const auto holders = round == 0 ? decltype(holders_)() : holders_;
      lock.unlock();
      for (const std::weak_ptr<Reclaimable>& weak : holders) {
        if (const std::shared_ptr<Reclaimable> holder = weak.lock()) holder->reclaim(round > 1);
      }
      free_kept_blocks();
      if (round > 1 && finish_freeing_) finish_freeing_();
    }
  }
  work();
}

void MemoryPool::add(std::weak_ptr<Reclaimable> holder) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(holders_, [](const auto& known) { return known.expired(); });
  holders_.push_back(std::move(holder));
}

MemoryPool::Statistics MemoryPool::statistics() {
  const std::scoped_lock lock(mutex_);
  return {in_use_, peak_in_use_, used_bytes_ + kept_bytes_};
}

// Counts the bytes as used, and returns a kept block if there is one.
DeviceMemory MemoryPool::reserve(int64_t bytes, bool takes_kept) {
  std::list<Block> evicted;
  const std::scoped_lock lock(mutex_);
  if (bytes > limit_ - used_bytes_) {
    throw OutOfMemory(
        strf("out of memory: cannot allocate {} bytes, with {} in use and a limit of {}", bytes,
             used_bytes_, limit_));
  }
  used_bytes_ += bytes;
  const auto same = takes_kept ? std::ranges::find(kept_, bytes, &Block::bytes) : kept_.end();
  if (same == kept_.end()) {
    evicted = evict_down_to(limit_ - used_bytes_);
    return nullptr;
  }
  DeviceMemory memory = std::move(same->memory);
  kept_bytes_ -= bytes;
  kept_.erase(same);
  return memory;
}

void MemoryPool::count_in_use(int64_t bytes) {
  const int64_t now = in_use_ += bytes;
  for (int64_t peak = peak_in_use_; now > peak && !peak_in_use_.compare_exchange_weak(peak, now);) {
  }
}

void MemoryPool::free_kept_blocks() {
  std::list<Block> evicted;
  const std::scoped_lock lock(mutex_);
  evicted = evict_down_to(0);
}

void MemoryPool::give_back(Block block) {
  std::list<Block> evicted;
  const std::scoped_lock lock(mutex_);
  used_bytes_ -= block.bytes;
  if (!block.memory || block.bytes == 0 || block.bytes > most_kept_) return;
  kept_bytes_ += block.bytes;
  kept_.push_front(std::move(block));
  evicted = evict_down_to(most_kept_);
}

std::list<MemoryPool::Block> MemoryPool::evict_down_to(int64_t bytes) {
  std::list<Block> evicted;
  while (kept_bytes_ > bytes || kept_.size() > kMostBlocksKept) {
    kept_bytes_ -= kept_.back().bytes;
    evicted.splice(evicted.end(), kept_, std::prev(kept_.end()));
  }
  return evicted;
}

}  // namespace reprise::inline device
