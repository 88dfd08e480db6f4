#include "pjrt/loaded_program.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "ir/queries.h"
#include "plan/walk.h"
#include "tune/tuner.h"

namespace reprise::pjrt {
namespace {

// Eager code makes hundreds of programs this small, and runs each only a few times.
constexpr int64_t kMostUntunedOps = 8;
// The caller waits rather than get further ahead of the device.
constexpr uint64_t kMostQueuedRuns = 256;

bool is_worth_tuning(const Module& module) {
  int64_t ops = 0;
  for (const Function& function : module.functions) {
    for_each_op(function.body,
                [&](const Op& op) { ops += op.kind == OpKind::kWhile ? kMostUntunedOps : 1; });
  }
  return ops > kMostUntunedOps;
}

// A stream fails every run after a failed one until it has been waited for.
bool recover(Stream& stream) {
  try {
    stream.wait();
    return false;
  } catch (const DeviceLost&) {
    throw;
  } catch (const std::exception&) {
    return true;
  }
}

}  // namespace

std::shared_ptr<LoadedProgram> LoadedProgram::load(PJRT_Device& place,
                                                   const std::shared_ptr<const Program>& program,
                                                   const Module& module,
                                                   const LoadedProgram* twin) {
  Backend& backend = place.backend();
  const std::scoped_lock lock(backend.compiling);
  Device& device = *backend.device;
  const auto make = [&] {
    Tuner tuner(device, {.enabled = is_worth_tuning(module)});
    Plan plan = twin != nullptr       ? twin->plan_with_binaries()
                : program->is_saved() ? program->plan_for(device, {}, notify)
                                      : program->compile(module, tuner);
    return std::make_shared<LoadedProgram>(place, program, module, std::move(plan));
  };
  try {
    return make();
  } catch (const DeviceLost&) {
    throw;
  } catch (const RunError&) {
    if (backend.blocks.statistics().bytes_kept == 0) throw;
    backend.blocks.empty();
    return make();
  }
}

LoadedProgram::LoadedProgram(PJRT_Device& device, std::shared_ptr<const Program> program,
                             const Module& module, Plan plan)
    : device_(device),
      backend_(device.backend()),
      program_(std::move(program)),
      has_collectives_(has_collectives(plan)),
      callbacks_(plan),
      executable_(backend_.device, std::move(plan),
                  {.custom_calls = PythonCallbacks::custom_calls()}) {
  const Plan& made = this->plan();
  for (const HostAction action : {HostAction::kInfeed, HostAction::kOutfeed}) {
    if (executable_.feed(action) != nullptr) throw InputError("JAX has no way to serve a feed");
  }
  std::vector<bool> taken(made.results.size());
  // Those that name their result choose first.
  for (const bool named : {true, false}) {
    for (size_t i = 0; i < module.donations.size(); ++i) {
      const std::optional<int64_t> wanted = module.donations[i];
      if (!wanted || (*wanted >= 0) != named) continue;
      Donation& donation = donations_.emplace_back(Donation{static_cast<int32_t>(i)});
      for (size_t j = 0; j < taken.size() && !donation.result; ++j) {
        if (taken[j] || (named && static_cast<int64_t>(j) != *wanted) ||
            made.results[j].bytes() != made.arguments[i].bytes()) {
          continue;
        }
        taken[j] = true;
        donation.result = j;
      }
    }
  }
}

void LoadedProgram::check(const PJRT_Buffer& argument, size_t position) const {
  if (argument.type != plan().arguments[position]) {
    throw InputError(strf("argument {}: expected {}, found {}", position,
                          plan().arguments[position].str(), argument.type.str()));
  }
  if (&argument.device != &device_) {
    throw InputError(strf("argument {} is on {}, and the program on {}", position,
                          argument.device.description.name, device_.description.name));
  }
}

void LoadedProgram::check(std::span<PJRT_Buffer* const> arguments) const {
  check_count("takes", "argument", plan().arguments.size(), arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    check(*arguments[i], i);
    arguments[i]->memory();
  }
}

std::shared_ptr<Outcome> LoadedProgram::run(std::span<PJRT_Buffer* const> arguments,
                                            std::span<const int64_t> kept, PJRT_Buffer** results) {
  const std::vector<TensorType>& types = plan().results;
  check_count("takes", "argument", plan().arguments.size(), arguments.size());
  backend_.runs.wait(kMostQueuedRuns);
  // Also while results are allocated, which must be for the very next run.
  const std::scoped_lock lock(backend_.submitting);
  std::vector<DeviceMemory> memory;
  memory.reserve(arguments.size() + types.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    check(*arguments[i], i);
    memory.push_back(arguments[i]->memory());
  }
  memory.resize(arguments.size() + types.size());
  const std::span result_memory = std::span(memory).subspan(arguments.size());

  const auto is_kept = [&](const Donation& donation) {
    return std::ranges::find(kept, donation.argument) != kept.end();
  };
  std::vector<int32_t> overwritten;
  for (const Donation& donation : donations_) {
    if (!donation.result || is_kept(donation)) continue;
    // Any holder beyond the buffer and this call is a download, or the same array passed twice.
    if (memory[donation.argument].use_count() > 2) {
      if (!has_collectives_) continue;
      // Other aliases would mean other graphs than those of the other ranks.
      memory[donation.argument] = copy_of(*arguments[donation.argument], backend_);
    }
    result_memory[*donation.result] = memory[donation.argument];
    overwritten.push_back(donation.argument);
  }
  for (size_t i = 0; i < types.size(); ++i) {
    if (result_memory[i]) continue;
    result_memory[i] = backend_.blocks.allocate(types[i].bytes(), BlockCache::Use::kByNextRun);
  }

  std::vector<std::byte*> addresses(memory.size());
  std::ranges::transform(memory, addresses.begin(), &DeviceMemory::get);
  const std::span all(addresses);
  auto outcome = std::make_shared<Outcome>();
  submit(arguments, {all.first(arguments.size()), all.subspan(arguments.size()), overwritten, true},
         outcome);
  for (const Donation& donation : donations_) {
    if (!is_kept(donation)) arguments[donation.argument]->release();
  }
  for (size_t i = 0; i < types.size(); ++i) {
    results[i] = new PJRT_Buffer(device_, types[i], std::move(result_memory[i]), outcome);
  }
  return outcome;
}

void LoadedProgram::submit(std::span<PJRT_Buffer* const> arguments, const Buffers& buffers,
                           const std::shared_ptr<Outcome>& outcome) {
  for (bool is_retry = false;; is_retry = true) {
    for (const PJRT_Buffer* argument : arguments) {
      if (const std::exception_ptr error = argument->written->error())
        return outcome->finish(error);
    }
    try {
      executable_.enqueue(backend_.stream, buffers,
                          [self = shared_from_this(), outcome](const std::exception_ptr& error) {
                            self->backend_.runs.end();
                            outcome->finish(error);
                          });
      return backend_.runs.begin();
    } catch (const std::exception&) {
      if (is_retry || !recover(*backend_.stream)) throw;
    }
  }
}

int64_t LoadedProgram::aliased_bytes() const {
  int64_t bytes = 0;
  for (const Donation& donation : donations_) {
    if (donation.result) bytes += plan().results[*donation.result].bytes();
  }
  return bytes;
}

Plan LoadedProgram::plan_with_binaries() const {
  Plan whole = plan();
  whole.binaries = executable_.binaries();
  return whole;
}

std::string LoadedProgram::serialize() const {
  Plan saved = plan_with_binaries();
  const std::scoped_lock lock(backend_.compiling);
  return program_->saved_bytes(*backend_.device, std::move(saved));
}

}  // namespace reprise::pjrt
