#pragma once

#include <functional>
#include <mutex>
#include <string>

#include "device/cuda/driver.h"
#include "device/cuda/release_gate.h"
#include "device/device.h"

namespace reprise::cuda {

struct Card {
  CUdevice device = 0;
  std::string name;
  // 90 for sm_90.
  int compute_capability = 0;
  int64_t memory_bytes = 0;
  Machine machine;
  // Whether memory can be mapped behind reserved addresses.
  bool maps_memory = false;

  std::string description() const;
};

// Starts the driver. Throws a RunError if there is none that works.
int count_cards();
Card query_card(int ordinal);

// A card's primary context, which NVIDIA's libraries use too, and our streams in it.
class Context {
 public:
  explicit Context(Card card);

  const Card& card() const { return card_; }
  CUcontext handle() const { return handle_; }
  // The device's own queue.
  CUstream queue() const { return queue_.get(); }
  // Where library calls are captured. Nothing ever runs on it. A cudaDeviceSynchronize on any
  // thread would break a capture in the primary context, and fail itself. So where the driver can,
  // this stream is in a green context, which shares the primary one's memory and modules but not
  // that.
  CUstream capture_stream() const;
  // For NCCL, which makes streams of the primary context part of its captures, and for any other
  // call that refuses a green context.
  CUstream primary_capture_stream() const { return capture_stream_.get(); }
  // Keeps other threads off both, and off the libraries' handles.
  [[nodiscard]] std::unique_lock<std::mutex> hold_capture_stream() const {
    return std::unique_lock(capturing_);
  }

  // Makes it the calling thread's context.
  void enter() const;
  // For destructors: enters, waits for the queue, and ignores failures.
  void drain() const noexcept;
  // Throws DeviceLost if an earlier failure has left the context beyond use.
  void throw_if_lost() const;

  DeviceMemory allocate(int64_t bytes) const;
  OutOfMemory out_of_memory(int64_t bytes) const;
  // To be asked before the driver is. If it cannot give the memory, it may first wait for the whole
  // GPU in the hope of reclaiming some, and for ever if the GPU waits for this thread.
  bool may_ask_for(int64_t bytes) const;
  // The host's memory, which kernels reach at the same address.
  std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) const;
  // A word of it that is zero. The host sets it without the driver, whose locks another thread may
  // hold while it waits for the very work that is to be stopped.
  std::shared_ptr<uint32_t> allocate_flag() const;
  // Works while kernels run, and is done when it returns.
  void copy_now(std::byte* to, const std::byte* from, int64_t bytes) const;
  // See Queue::follow_default_stream().
  void follow_default_stream(CUstream stream, CUevent event) const;

  struct WorkKind {
    // It starts after all such work before it, since two grids that were each half resident would
    // wait for ever.
    bool is_cooperative = false;
    // See ReleaseGate.
    bool has_loop = false;
    // If such a loop may not end: the thread that asked for it.
    std::thread::id canceller = {};
  };
  // For work that `put` puts on the stream.
  void launch(CUstream stream, WorkKind kind, const std::function<void()>& put) const;

  ReleaseGate& gate() const { return gate_; }

 private:
  int64_t free_bytes() const;

  Card card_;
  CUcontext handle_ = nullptr;
  Stream queue_;
  Stream capture_stream_;
  mutable std::once_flag green_once_;
  mutable GreenContext green_context_;
  mutable Stream green_stream_;
  Stream urgent_stream_;
  Event last_cooperative_;
  mutable std::mutex capturing_;
  mutable std::mutex cooperating_;

  mutable ReleaseGate gate_;

  // Last, since freeing the pages takes the members above.
  mutable std::mutex flagging_;
  mutable std::vector<uint32_t*> free_flags_;
  mutable std::vector<std::shared_ptr<std::byte>> flag_pages_;
};

}  // namespace reprise::cuda
