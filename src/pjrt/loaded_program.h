#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "api/program.h"
#include "pjrt/buffers.h"
#include "pjrt/ffi/calls.h"
#include "pjrt/python_callbacks.h"
#include "runtime/executable.h"

namespace reprise::pjrt {

// A program from JAX, ready on one device.
class LoadedProgram : public std::enable_shared_from_this<LoadedProgram> {
 public:
  // A run that has its memory and is not yet queued. The device takes no other run meanwhile.
  struct PreparedRun {
    std::unique_lock<std::mutex> submitting;
    std::span<PJRT_Buffer* const> arguments;
    std::span<const int64_t> kept;
    // These two have the arguments, and then the results.
    std::vector<DeviceMemory> memory;
    std::vector<std::byte*> addresses;
    std::vector<int32_t> overwritten;
    DeviceMemory temporaries;

    Buffers buffers() const;
  };

  // `module` is the program's. A twin, on a device of the same kind, lends its plan.
  static std::shared_ptr<LoadedProgram> load(PJRT_Device& place,
                                             const std::shared_ptr<const api::Program>& program,
                                             const Module& module, const LoadedProgram* twin,
                                             tune::TuneOptions tuning, int64_t rank);
  LoadedProgram(PJRT_Device& device, std::shared_ptr<const api::Program> program,
                const Module& module, Plan plan, int64_t rank);

  void use(std::shared_ptr<Communicator> communicator) { executable_.use(std::move(communicator)); }
  // Throws what run() would, for arguments that do not fit.
  void check(std::span<PJRT_Buffer* const> arguments) const;
  // Queues a run, and fills `results`. Donated arguments are deleted, unless they are among `kept`.
  std::shared_ptr<Outcome> run(std::span<PJRT_Buffer* const> arguments,
                               std::span<const int64_t> kept, PJRT_Buffer** results,
                               std::shared_ptr<const ffi::UserData> user_data = nullptr);
  // The same in two steps, outside callbacks. If the first throws, no argument is lost.
  PreparedRun prepare(std::span<PJRT_Buffer* const> arguments, std::span<const int64_t> kept);
  std::shared_ptr<Outcome> start(PreparedRun& prepared, PJRT_Buffer** results,
                                 std::shared_ptr<const ffi::UserData> user_data);

  const Plan& plan() const { return executable_.plan(); }
  int64_t aliased_bytes(bool on_host) const;
  int64_t code_bytes() const;
  // A .reprise file.
  std::string serialize() const;

  // As JAX sees them. The plan has their packed types.
  const api::Types argument_types;
  const api::Types result_types;
  const std::vector<bool> arguments_on_host;
  const std::vector<bool> results_on_host;

 private:
  struct Donation {
    int32_t argument = 0;
    // The result that may take its place.
    std::optional<size_t> result;

    bool is_among(std::span<const int64_t> arguments) const {
      return std::ranges::find(arguments, argument) != arguments.end();
    }
  };

  void check(const PJRT_Buffer& argument, size_t position) const;
  Plan plan_with_binaries() const;
  std::shared_ptr<Outcome> run_beside_the_queue(std::span<PJRT_Buffer* const> arguments,
                                                std::span<const int64_t> kept,
                                                PJRT_Buffer** results);
  void release_donated(std::span<PJRT_Buffer* const> arguments,
                       std::span<const int64_t> kept) const;
  void submit(std::span<PJRT_Buffer* const> arguments, const Buffers& buffers,
              const std::shared_ptr<Outcome>& outcome,
              std::shared_ptr<const ffi::UserData> user_data);

  PJRT_Device& device_;
  Backend& backend_;
  const std::shared_ptr<const api::Program> program_;
  std::vector<Donation> donations_;
  std::atomic<bool> has_been_called_ = false;
  const bool has_collectives_;
  const PythonCallbacks callbacks_;
  ffi::Calls ffi_calls_;
  Executable executable_;
};

}  // namespace reprise::pjrt
