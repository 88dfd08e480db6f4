#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "device/cuda/context.h"
#include "device/memory_pool.h"

namespace reprise::cuda {

// See Queue::workspace(). Graphs hold addresses, so this is one range of them for the queue's whole
// life. Memory is mapped behind as much of it as is asked for, in chunks.
class Workspace {
 public:
  Workspace(const Context& context, MemoryPool& pool, CUstream stream)
      : context_(context), pool_(pool), stream_(stream) {}

  ~Workspace();

  // Any thread may call.
  DeviceMemory hold(int64_t bytes);

 private:
  struct Chunk {
    int64_t bytes = 0;
    // Unmaps it.
    std::shared_ptr<void> mapping;
  };

  // Lets a release that has been put off find out whether the workspace is still there.
  struct Presence {
    std::mutex mutex;
    bool is_gone = false;
  };

  void reserve_addresses();
  void add_chunk(std::unique_lock<std::mutex>& lock, int64_t wanted);
  void release(int64_t bytes) noexcept;
  void unmap_spare_chunks() noexcept;
  bool has_spare_chunk() const;
  void wait_for_stream() const noexcept;

  const Context& context_;
  MemoryPool& pool_;
  CUstream stream_;
  const std::shared_ptr<Presence> presence_ = std::make_shared<Presence>();
  std::mutex mutex_;
  DeviceMemory addresses_;
  int64_t granularity_ = 0;
  std::vector<Chunk> chunks_;
  int64_t mapped_ = 0;
  // The sizes that are held now, and how many have been released.
  std::multiset<int64_t> held_;
  uint64_t releases_ = 0;
};

}  // namespace reprise::cuda
