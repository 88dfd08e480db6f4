#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "device/cuda/driver.h"
#include "device/device.h"

namespace reprise::cuda {

// Freeing memory and unloading kernels wait for the whole GPU, and hold up other threads' calls of
// the driver meanwhile. Two kinds of run may never end without such a call: a graph that polls for
// the host, and a loop that its caller means to cancel. This keeps releases and those runs apart.
// Any thread may call.
class ReleaseGate {
 public:
  // A graph that polls runs only while what this returns is held.
  [[nodiscard]] std::shared_ptr<void> start_polling(bool on_callers_stream);
  // Does `work` unless a graph polls on a stream of the caller's, and lets none start meanwhile.
  void unless_polling_on_callers_stream(const std::function<void()>& work);
  // Loading kernels may wait for the whole GPU too. No graph starts to poll while this is held.
  // Throws an InputError if those that do so now do not end soon.
  [[nodiscard]] std::shared_ptr<void> start_loading();
  // See Device::wait_for_own_loops().
  void wait_for_own_loops();
  // Whether the GPU may be waiting for this thread: for it to feed a graph, or to cancel a loop.
  bool may_depend_on_this_thread();
  // Whether that is over, or ends in time.
  bool outlast_dependants();

  // For work with a loop, which `launch` puts on the stream. If the loop may not end, `canceller`
  // is the thread that asked for it. That thread waits only so long, or it might wait for itself.
  void launch_loop(CUstream stream, std::thread::id canceller, const std::function<void()>& launch);
  bool is_looping();
  // Loops are numbered from 1, each once it is on its stream.
  uint64_t last_loop() const { return last_loop_; }
  // Tells it that the stream's loops up to that number have ended.
  void note_ended(CUstream stream, uint64_t loop);
  // Before the stream is destroyed, with its work done.
  void forget(CUstream stream);

  // Releases it now or, while such runs last, after them. It holds so many bytes of the GPU's.
  void release_when_safe(std::shared_ptr<void> resource, int64_t bytes = 0);
  // The same for a block that has no user left. Until then it can be taken back.
  void free_when_safe(DeviceMemory block, int64_t bytes);
  // A block of that size, or null. Then new memory is needed, so if much is waiting to be released,
  // this first gives the loops a moment to end.
  DeviceMemory take_back(int64_t bytes);
  // Waits for the loops, and releases what they have held up. It does not wait for a graph that
  // polls, which may be waiting for this very thread.
  void finish_releases();

 private:
  struct Loops {
    uint64_t last = 0;
    int launching = 0;
    std::thread::id canceller;
    // The canceller's patience is not renewed, since one call may try several times.
    bool has_outlasted_canceller = false;
  };

  // The mutex must be held for these. Those that take the lock let go of it meanwhile.
  bool are_loops_running();
  bool are_own_loops_running();
  // Whether all that this thread may have to cancel end in time.
  bool outlast_own_loops(std::unique_lock<std::mutex>& lock);
  bool has_releases() const { return !unreleased_.empty() || !unfreed_.empty(); }
  bool only_loops_hold_up_releases();
  void release_if_safe(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable changed_;
  int pollers_ = 0;
  int pollers_on_callers_streams_ = 0;
  int loaders_ = 0;
  int releasers_ = 0;
  // The streams that have not been seen idle since they were given a loop.
  std::map<CUstream, Loops> loops_;
  std::atomic<uint64_t> last_loop_ = 0;
  int64_t unreleased_bytes_ = 0;
  std::vector<std::shared_ptr<void>> unreleased_;
  // By size.
  std::multimap<int64_t, DeviceMemory> unfreed_;
  // Whether the loops have outlasted a wait since the last release. They may be endless.
  bool are_loops_long_ = false;
};

}  // namespace reprise::cuda
