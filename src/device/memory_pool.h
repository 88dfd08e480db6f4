#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "device/device.h"

namespace reprise::inline device {

// Whatever holds memory that it could do without.
class Reclaimable {
 public:
  virtual ~Reclaimable() = default;
  // Gives it up. If that was not enough, the pool asks again, and queued runs are worth waiting
  // for.
  virtual void reclaim(bool may_wait) = 0;
};

// Accounts for all that Reprise holds on a device, and holds it to a limit. It keeps freed blocks
// for the next request of the same size, and reserves nothing. Any thread may call.
class MemoryPool {
 public:
  struct Statistics {
    int64_t bytes_in_use = 0;
    int64_t peak_bytes_in_use = 0;
    // With those that are kept for reuse.
    int64_t bytes_held = 0;
  };

  // `settle` waits for whatever may still use a block that has been freed. `finish_freeing` waits
  // for memory whose release the device has put off.
  MemoryPool(std::optional<int64_t> limit, int64_t most_kept,
             std::function<DeviceMemory(int64_t)> allocate_fresh, std::function<void()> settle = {},
             std::function<void()> finish_freeing = {});

  // Throws an OutOfMemory that names the sizes.
  DeviceMemory allocate(int64_t bytes);
  // Counts so many bytes as allocated while the result lives, for memory that `make` gets
  // otherwise.
  std::shared_ptr<void> account_for(int64_t bytes, const std::function<void()>& make);
  // Does `work`, and again with more room each time that it throws OutOfMemory.
  void making_room(const std::function<void()>& work);

  // It is asked for as long as it lives.
  void add(std::weak_ptr<Reclaimable> holder);
  // For a holder that keeps allocated blocks idle: they are not in use. Negative when they are
  // again.
  void count_as_idle(int64_t bytes) { count_in_use(-bytes); }
  Statistics statistics();

 private:
  struct Block {
    int64_t bytes = 0;
    DeviceMemory memory;
  };

  DeviceMemory reserve(int64_t bytes, bool takes_kept);
  void give_back(Block block);
  void count_in_use(int64_t bytes);
  // The blocks are returned so that they are freed, which may be slow, without the lock.
  std::list<Block> evict_down_to(int64_t bytes);
  void free_kept_blocks();

  const int64_t limit_;
  const int64_t most_kept_;
  const std::function<DeviceMemory(int64_t)> allocate_fresh_;
  const std::function<void()> settle_;
  const std::function<void()> finish_freeing_;
  std::atomic<int64_t> in_use_ = 0;
  std::atomic<int64_t> peak_in_use_ = 0;
  std::mutex mutex_;
  int64_t used_bytes_ = 0;
  int64_t kept_bytes_ = 0;
  // The most recently freed first.
  std::list<Block> kept_;
  std::vector<std::weak_ptr<Reclaimable>> holders_;
};

}  // namespace reprise::inline device
