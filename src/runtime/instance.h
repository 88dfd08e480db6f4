#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "runtime/graph_cache.h"
#include "runtime/host_services.h"
#include "runtime/placement.h"
#include "runtime/profile.h"

namespace reprise {

// What all runs of an executable share.
struct ProgramState {
  ProgramState(std::shared_ptr<Device> device, Plan plan, const RuntimeOptions& options);

  // An error names all that the plan needs.
  DeviceMemory allocate(int64_t bytes) const;
  // Throws an InputError if it has been given none.
  std::shared_ptr<Communicator> communicator();
  void set_communicator(std::shared_ptr<Communicator> communicator);

  const std::shared_ptr<Device> device;
  const std::shared_ptr<const Plan> plan;
  const std::shared_ptr<const std::string> name;
  const Mode mode;
  const bool has_collectives;
  HostServices host;
  SharedCounters counters;
  std::vector<DeviceMemory> constants;

 private:
  std::mutex mutex_;
  std::shared_ptr<Communicator> communicator_;
};

class Variant;

// What one run at a time needs for itself: an arena, slots and graphs.
class Instance {
 public:
  explicit Instance(const Variant& variant);

  // With `may_wait`, the caller does not mind waiting for the device. With a profile or
  // collectives, it does.
  void issue(Queue& queue, const Placement& placement, bool may_wait, Profile* profile);

 private:
  void issue_alone(Queue& queue, const Placement& placement, bool may_wait, Profile* profile);
  std::byte* place(size_t index, const Placement::Buffer& buffer);
  void copy(Queue& queue, std::byte* to, const std::byte* from, int64_t bytes) const;

  const Variant& variant_;
  DeviceMemory arena_;
  // For each buffer of a Placement. Empty until it is first needed.
  std::vector<DeviceMemory> slots_;
  Bindings bindings_;
  GraphCache graphs_;
};

// A program loaded for calls with one set of aliases, and its instances that no stream is using.
class Variant : public std::enable_shared_from_this<Variant> {
 public:
  Variant(std::shared_ptr<ProgramState> shared, std::shared_ptr<const Plan> own_plan,
          std::vector<Alias> own_aliases);

  // The instance comes back when it is released, which must be after its work is done.
  std::shared_ptr<Instance> lease();

  const std::shared_ptr<ProgramState> program;
  const std::shared_ptr<const Plan> plan;
  const std::vector<Alias> aliases;
  const std::unique_ptr<LoadedPlan> loaded;

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Instance>> idle_;
};

}  // namespace reprise
