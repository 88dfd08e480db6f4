#include "device/cuda/mailbox.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include "base/error.h"
#include "device/cuda/cuda_queue.h"

namespace reprise::cuda {
namespace {

// The posted number has a cache line to itself.
constexpr int64_t kHeaderBytes = 128;
constexpr int64_t kStagingBytes = int64_t{16} << 10;
constexpr int64_t kLeafAlignment = 16;
constexpr int kThreads = 256;
// Counted in looks at an empty mailbox.
constexpr int64_t kLooksPerQuery = 1 << 10;
constexpr int64_t kLooksBeforeNapping = 1 << 20;
constexpr std::chrono::microseconds kNap(50);

std::atomic_ref<uint32_t> posted_in(std::byte* mailbox) {
  return std::atomic_ref(*reinterpret_cast<uint32_t*>(mailbox));
}

}  // namespace

// What a HostThunk is given in place of the queue, which is busy waiting for it.
class Mailbox::SideQueue final : public Queue {
 public:
  SideQueue(const Context& context, Queue& busy) : context_(context), busy_(busy) {}

  bool staged = false;

  bool is_asynchronous() const override { return false; }
  DeviceMemory workspace(int64_t bytes) override { return busy_.workspace(bytes); }
  void copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    if (bytes == 0) return;
    if (staged) {
      std::memcpy(to, from, bytes);
    } else {
      context_.copy_now(to, from, bytes);
    }
  }
  void wait() override {}
  std::function<void()> mark() override {
    return [] {};
  }
  std::byte* cancel_flag() override { return busy_.cancel_flag(); }
  bool cancelled() const override { return busy_.cancelled(); }

 private:
  void store_flag(uint32_t value) override { busy_.set_cancelled(value != 0); }

  const Context& context_;
  Queue& busy_;
};

Mailbox::Mailbox(const Context& context)
    : context_(context),
      memory_(context.allocate_pinned(kHeaderBytes + kStagingBytes)),
      end_(create_event()) {}

std::byte* Mailbox::staging() const { return memory_.get() + kHeaderBytes; }

Launch Mailbox::exchange(const HostThunk& thunk, const Bindings& bindings,
                         const ServiceKernels& services) {
  expect(thunk.action != HostAction::kCustomCall, "a graph cannot hold a custom call");
  Site site{thunk, true};
  const bool incoming = !thunk.results.empty();
  std::vector<uint64_t> leaves;
  int64_t offset = 0;
  for (Slice& slice : incoming ? site.thunk.results : site.thunk.operands) {
    leaves.insert(leaves.end(),
                  {device_pointer(bindings.address(slice)), device_pointer(staging() + offset),
                   static_cast<uint64_t>(slice.bytes)});
    slice = {Space::kArena, 0, offset, slice.bytes};
    offset += round_up(slice.bytes, kLeafAlignment);
  }
  if (offset > kStagingBytes || leaves.size() > ServiceKernels::kLeafWords) {
    site = {thunk, false};
    leaves.clear();
  }
  sites_.push_back(std::move(site));

  Launch launch{.function = services.exchange, .threads = kThreads, .one_struct = true};
  launch.words = {device_pointer(memory_.get()), device_pointer(bindings.cancel_flag),
                  sites_.size(), incoming ? 1U : 0U};
  leaves.resize(ServiceKernels::kLeafWords);
  launch.words.insert(launch.words.end(), leaves.begin(), leaves.end());
  return launch;
}

void Mailbox::serve(const std::function<void()>& launch, Queue& queue, const Bindings& bindings,
                    HostWork& host) {
  const std::shared_ptr<void> polling =
      context_.gate().start_polling(static_cast<CudaQueue&>(queue).is_borrowed());
  posted_in(memory_.get()) = 0;
  launch();
  try {
    REPRISE_CU(cuEventRecord, end_.get(), static_cast<CUstream>(queue.native()));
    answer_until(end_.get(), queue, bindings, host);
  } catch (const DeviceLost&) {
    throw;
  } catch (...) {
    queue.set_cancelled(true);
    queue.wait();
    throw;
  }
}

void Mailbox::answer_until(CUevent end, Queue& queue, const Bindings& bindings, HostWork& host) {
  const Bindings staged{.arena = staging()};
  const std::atomic_ref<uint32_t> posted = posted_in(memory_.get());
  SideQueue side(context_, queue);
  for (int64_t looks = 1;; ++looks) {
    const uint32_t number = posted.load(std::memory_order_acquire);
    if (number != 0 && !queue.cancelled()) {
      const Site& site = sites_.at(number - 1);
      side.staged = site.staged;
      host.perform(site.thunk, site.staged ? staged : bindings, side);
      posted.store(0, std::memory_order_release);
      looks = 0;
    } else if (looks % kLooksPerQuery == 0 || looks > kLooksBeforeNapping) {
      const CUresult state = driver().cuEventQuery(end);
      if (state != CUDA_ERROR_NOT_READY) return check(state, "cuEventQuery");
      looks > kLooksBeforeNapping ? std::this_thread::sleep_for(kNap) : std::this_thread::yield();
    }
  }
}

}  // namespace reprise::cuda
