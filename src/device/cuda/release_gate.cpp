#include "device/cuda/release_gate.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace reprise::cuda {
namespace {

constexpr std::chrono::seconds kLoadersPatience(1);
constexpr std::chrono::seconds kCancellersPatience(10);
// With more than this waiting to be released, new memory waits for it, but only so long.
constexpr int64_t kMostUnreleasedBytes = int64_t{256} << 20;
constexpr std::chrono::seconds kAllocatorsPatience(1);
constexpr std::chrono::microseconds kPauseBetweenQueries(200);

// Asking a stream that is being captured would break its capture.
bool is_idle(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  driver().cuStreamIsCapturing(stream, &status);
  return status == CU_STREAM_CAPTURE_STATUS_NONE &&
         driver().cuStreamQuery(stream) != CUDA_ERROR_NOT_READY;
}

}  // namespace

std::shared_ptr<void> ReleaseGate::start_polling(bool on_callers_stream) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return loaders_ == 0 && releasers_ == 0; });
  ++pollers_;
  pollers_on_callers_streams_ += on_callers_stream ? 1 : 0;
  return {nullptr, [this, on_callers_stream](void* /*nothing*/) {
            std::unique_lock ending(mutex_);
            --pollers_;
            pollers_on_callers_streams_ -= on_callers_stream ? 1 : 0;
            changed_.notify_all();
            release_if_safe(ending);
          }};
}

void ReleaseGate::unless_polling_on_callers_stream(const std::function<void()>& work) {
  const std::scoped_lock lock(mutex_);
  if (pollers_on_callers_streams_ == 0) work();
}

std::shared_ptr<void> ReleaseGate::start_loading() {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, kLoadersPatience, [&] { return pollers_ == 0; })) {
    // No RunError, which the tuner would hold against its candidate for good.
    throw InputError(
        "kernels cannot be loaded while a program with feeds runs in graph mode: load "
        "them first, or run that program in auto mode");
  }
  ++loaders_;
  return {nullptr, [this](void* /*nothing*/) {
            const std::scoped_lock ending(mutex_);
            --loaders_;
            changed_.notify_all();
          }};
}

void ReleaseGate::wait_for_own_loops() {
  std::unique_lock lock(mutex_);
  // For a graph that polls, start_loading() has the better advice.
  if (pollers_ > 0 || outlast_own_loops(lock)) return;
  throw InputError(
      strf("kernels cannot be loaded while a loop runs, and one that this thread started has not "
           "ended in {} s: wait for it or cancel it, or compile before starting it",
           kCancellersPatience.count()));
}

bool ReleaseGate::may_depend_on_this_thread() {
  const std::scoped_lock lock(mutex_);
  return pollers_ > 0 || are_own_loops_running();
}

bool ReleaseGate::outlast_dependants() {
  std::unique_lock lock(mutex_);
  return pollers_ == 0 && outlast_own_loops(lock);
}

void ReleaseGate::launch_loop(CUstream stream, std::thread::id canceller,
                              const std::function<void()>& launch) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return releasers_ == 0; });
  Loops& loops = loops_[stream];
  ++loops.launching;
  if (canceller != std::thread::id()) loops.canceller = canceller;
  loops.has_outlasted_canceller = false;
  lock.unlock();
  const auto end = [this](Loops* launched) {
    const std::scoped_lock ending(mutex_);
    launched->last = ++last_loop_;
    --launched->launching;
  };
  const std::unique_ptr<Loops, decltype(end)> launching(&loops, end);
  launch();
}

bool ReleaseGate::is_looping() {
  const std::scoped_lock lock(mutex_);
  return are_loops_running();
}

void ReleaseGate::note_ended(CUstream stream, uint64_t loop) {
  std::unique_lock lock(mutex_);
  const auto known = loops_.find(stream);
  if (known != loops_.end() && known->second.last <= loop && known->second.launching == 0) {
    loops_.erase(known);
  }
  release_if_safe(lock);
}

void ReleaseGate::forget(CUstream stream) { note_ended(stream, last_loop_); }

void ReleaseGate::release_when_safe(std::shared_ptr<void> resource, int64_t bytes) {
  std::unique_lock lock(mutex_);
  unreleased_.push_back(std::move(resource));
  unreleased_bytes_ += bytes;
  release_if_safe(lock);
}

void ReleaseGate::free_when_safe(DeviceMemory block, int64_t bytes) {
  std::unique_lock lock(mutex_);
  unfreed_.emplace(bytes, std::move(block));
  unreleased_bytes_ += bytes;
  release_if_safe(lock);
}

DeviceMemory ReleaseGate::take_back(int64_t bytes) {
  std::unique_lock lock(mutex_);
  if (auto same = unfreed_.extract(bytes)) {
    unreleased_bytes_ -= bytes;
    return std::move(same.mapped());
  }
  if (unreleased_bytes_ <= kMostUnreleasedBytes) return nullptr;
  const auto deadline = std::chrono::steady_clock::now() + kAllocatorsPatience;
  while (!are_loops_long_ && only_loops_hold_up_releases()) {
    are_loops_long_ = std::chrono::steady_clock::now() > deadline;
    changed_.wait_for(lock, kPauseBetweenQueries);
  }
  release_if_safe(lock);
  return nullptr;
}

void ReleaseGate::finish_releases() {
  std::unique_lock lock(mutex_);
  if (only_loops_hold_up_releases() && !outlast_own_loops(lock)) return;
  while (only_loops_hold_up_releases()) changed_.wait_for(lock, kPauseBetweenQueries);
  release_if_safe(lock);
}

bool ReleaseGate::outlast_own_loops(std::unique_lock<std::mutex>& lock) {
  const auto deadline = std::chrono::steady_clock::now() + kCancellersPatience;
  while (are_own_loops_running()) {
    for (auto& [stream, loops] : loops_) {
      if (loops.canceller != std::this_thread::get_id()) continue;
      loops.has_outlasted_canceller |= std::chrono::steady_clock::now() > deadline;
      if (loops.has_outlasted_canceller) return false;
    }
    changed_.wait_for(lock, kPauseBetweenQueries);
  }
  return true;
}

bool ReleaseGate::only_loops_hold_up_releases() {
  return has_releases() && pollers_ == 0 && are_loops_running();
}

bool ReleaseGate::are_loops_running() {
  std::erase_if(loops_, [](const auto& known) {
    return known.second.launching == 0 && is_idle(known.first);
  });
  return !loops_.empty();
}

bool ReleaseGate::are_own_loops_running() {
  return are_loops_running() && std::ranges::any_of(loops_, [](const auto& known) {
           return known.second.canceller == std::this_thread::get_id();
         });
}

void ReleaseGate::release_if_safe(std::unique_lock<std::mutex>& lock) {
  if (!has_releases() || pollers_ > 0 || are_loops_running()) return;
  std::vector<std::shared_ptr<void>> released = std::exchange(unreleased_, {});
  for (auto& [bytes, block] : std::exchange(unfreed_, {})) released.push_back(std::move(block));
  unreleased_bytes_ = 0;
  are_loops_long_ = false;
  ++releasers_;
  lock.unlock();
  released.clear();
  lock.lock();
  --releasers_;
  changed_.notify_all();
}

}  // namespace reprise::cuda
