#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <map>
#include <mutex>

#include "base/debug_options.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "device/devices.h"
#include "device/host/chaos.h"
#include "device/host/collectives.h"
#include "device/host/host_plan.h"
#include "device/host/host_queue.h"
#include "device/host/library.h"
#include "device/host/routines.h"
#include "device/host/system_compiler.h"
#include "device/memory_pool.h"
#include "machine/library_rules.h"

namespace reprise::host {
namespace {

constexpr int64_t kGuardBytes = 4 * kBufferAlignment;

// With `margin` more bytes on each side.
std::byte* allocate_aligned(int64_t bytes, int64_t margin) {
  void* memory = nullptr;
  if (posix_memalign(&memory, kBufferAlignment, std::max<int64_t>(bytes + 2 * margin, 1)) != 0) {
    throw OutOfMemory(strf("out of host memory: cannot allocate {} bytes", bytes));
  }
  return static_cast<std::byte*>(memory) + margin;
}

class HostDevice final : public Device {
 public:
  explicit HostDevice(const HostOptions& options)
      : libraries_(options.libraries),
        seed_(options.shuffle_seed),
        pool_(options.memory_limit, 0, [this](int64_t bytes) { return allocate_fresh(bytes); }),
        queue_(
            options.shuffle_seed, [this] { check_guards(); }, pool_) {}

  std::string kind() const override { return "host"; }
  std::string description() const override {
    return strf("CPU, {} {}", available_cores(), available_cores() == 1 ? "core" : "cores");
  }
  std::string identity() const override { return strf("host ({})", library_platform()); }
  Machine machine() const override {
    const bool is_like_a_gpu = DebugOptions::from_environment().like_a_gpu;
    return {.multiprocessors = 4,
            .shared_bytes = 64 << 10,
            .cluster_blocks = 2,
            .cooperative = true,
            .quick_barriers = is_like_a_gpu,
            .tensor_cores = is_like_a_gpu,
            .wide_atomics = is_like_a_gpu};
  }

  double seconds_for(const std::function<void()>& queue_work) override {
    const auto start = std::chrono::steady_clock::now();
    queue_work();
    synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  std::vector<Algorithm> algorithms(const LibraryProblem& problem) override {
    if (!takes(problem)) return {};
    std::vector<Algorithm> algorithms;
    algorithms.reserve(kBlockings.size());
    for (const Blocking& blocking : kBlockings) algorithms.push_back({std::string(blocking.name)});
    return algorithms;
  }

  int64_t prepare(const LibraryProblem& problem, const std::string& algorithm) override {
    if (!takes(problem)) throw RunError("the host's library declines this problem");
    blocking_named(algorithm);
    // A hostile device asks for scratch only to overwrite it, as a GPU's libraries would.
    return seed_ ? kBufferAlignment : 0;
  }

  std::string library_identity(const LibraryProblem& /*problem*/) override { return kind(); }

  std::optional<int64_t> scratch_for(const Routine& routine) override {
    return libraries_ && has_routine(routine) ? std::optional<int64_t>(0) : std::nullopt;
  }

  DeviceMemory allocate(int64_t bytes) override { return pool_.allocate(bytes); }
  MemoryPool& memory() override { return pool_; }
  bool reaches(const void* /*address*/) const override { return true; }

  std::unique_ptr<Queue> open_queue(std::optional<void*> native) override {
    if (native) throw InputError("a CUDA stream cannot be used on the host device");
    std::optional<uint64_t> seed;
    if (seed_) seed = hash_combine(*seed_, ++queues_opened_);
    return std::make_unique<HostQueue>(
        seed, [this] { check_guards(); }, pool_);
  }

  void upload(std::byte* to, const std::byte* from, int64_t bytes) override {
    std::copy_n(from, bytes, to);
  }
  void download(std::byte* to, const std::byte* from, int64_t bytes) override {
    std::copy_n(from, bytes, to);
  }

  std::unique_ptr<LoadedPlan> load(std::shared_ptr<const Plan> plan) override {
    for_each_library_thunk(plan->thunks,
                           [&](const auto& thunk) { prepare(*thunk.problem(), thunk.algorithm); });
    return load_plan(std::move(plan), queue_);
  }

  void synchronize() override { queue_.wait(); }

  std::string new_communicator_id() override { return new_transport_id(); }
  std::shared_ptr<Communicator> join_communicator(const Membership& membership) override {
    return std::make_shared<Communicator>(membership, open_transport(membership));
  }

 private:
  DeviceMemory allocate_fresh(int64_t bytes) {
    if (!seed_) return {allocate_aligned(bytes, 0), [](std::byte* memory) { std::free(memory); }};
    std::byte* start = allocate_aligned(bytes, kGuardBytes);
    std::fill_n(start - kGuardBytes, kGuardBytes, kGuard);
    std::fill_n(start, bytes, kPoison);
    std::fill_n(start + bytes, kGuardBytes, kGuard);
    {
      const std::scoped_lock lock(guarding_);
      guarded_[start] = bytes;
    }
    return {start, [this](std::byte* memory) {
              const std::scoped_lock lock(guarding_);
              guarded_.erase(memory);
              std::free(memory - kGuardBytes);
            }};
  }

  void check_guards() {
    if (!seed_) return;
    const std::scoped_lock lock(guarding_);
    for (const auto& [start, bytes] : guarded_) {
      if (!guard_is_intact({start - kGuardBytes, start})) {
        throw RunError(strf("a thunk wrote before the start of a buffer of {} bytes", bytes));
      }
      if (!guard_is_intact({start + bytes, start + bytes + kGuardBytes})) {
        throw RunError(strf("a thunk wrote past the end of a buffer of {} bytes", bytes));
      }
    }
  }

  bool takes(const LibraryProblem& problem) const {
    return libraries_ && has_library_types(problem);
  }

  bool libraries_;
  std::optional<uint64_t> seed_;
  std::atomic<uint64_t> queues_opened_ = 0;
  std::mutex guarding_;
  std::map<std::byte*, int64_t> guarded_;
  MemoryPool pool_;
  HostQueue queue_;
};

}  // namespace
}  // namespace reprise::host

namespace reprise::inline device {

std::unique_ptr<Device> open_host_device(const HostOptions& options) {
  return std::make_unique<host::HostDevice>(options);
}

}  // namespace reprise::inline device
