#include "runtime/instance.h"

#include <utility>

#include "base/text.h"
#include "device/annotation.h"
#include "device/communicator.h"
#include "plan/walk.h"

namespace reprise {
namespace {

template <typename Items>
double megabytes(const Items& items) {
  int64_t bytes = 0;
  for (const auto& item : items) bytes += item.bytes();
  return static_cast<double>(bytes) / 1e6;
}

}  // namespace

ProgramState::ProgramState(std::shared_ptr<Device> device_to_use, Plan plan_to_run,
                           const RuntimeOptions& options)
    : device(std::move(device_to_use)),
      plan(std::make_shared<const Plan>(std::move(plan_to_run))),
      name(std::make_shared<const std::string>(options.name)),
      mode(options.mode),
      has_collectives(reprise::has_collectives(*plan)),
      host(*device, *plan, options) {
  for (const Array& constant : plan->constants) {
    constants.push_back(allocate(constant.bytes()));
    device->upload(constants.back().get(), constant.data(), constant.bytes());
  }
}

DeviceMemory ProgramState::allocate(int64_t bytes) const {
  try {
    return device->allocate(bytes);
  } catch (const DeviceLost&) {
    throw;
  } catch (const RunError& error) {
    throw RunError(
        strf("{}; {} needs {:.1f} MB for arguments, {:.1f} MB for results, {:.1f} MB for constants "
             "and {:.1f} MB for temporaries",
             error.what(), *name, megabytes(plan->arguments), megabytes(plan->results),
             megabytes(plan->constants), static_cast<double>(plan->arena_bytes) / 1e6));
  }
}

std::shared_ptr<Communicator> ProgramState::communicator() {
  const std::scoped_lock lock(mutex_);
  if (communicator_) return communicator_;
  throw InputError(
      strf("{} is for {} devices, and this one has not joined the others: run it from "
           "JAX, or call reprise_device_join before reprise_compile",
           *name, plan->ranks));
}

void ProgramState::set_communicator(std::shared_ptr<Communicator> communicator) {
  const std::scoped_lock lock(mutex_);
  communicator_.swap(communicator);
}

Instance::Instance(const Variant& variant)
    : variant_(variant),
      arena_(variant.program->allocate(variant.plan->arena_bytes)),
      slots_(variant.plan->arguments.size() + variant.plan->results.size()),
      graphs_(*variant.loaded, *variant.plan, variant.program->mode, variant.program->counters) {
  bindings_.arguments.resize(variant.plan->arguments.size());
  bindings_.results.resize(variant.plan->results.size());
  bindings_.arena = arena_.get();
  for (const DeviceMemory& constant : variant.program->constants) {
    bindings_.constants.push_back(constant.get());
  }
}

void Instance::issue(Queue& queue, const Placement& placement, bool may_wait, Profile* profile) {
  if (!variant_.program->has_collectives) return issue_alone(queue, placement, may_wait, profile);
  bindings_.communicator = variant_.program->communicator();
  bindings_.communicator->run(queue, [&] { issue_alone(queue, placement, may_wait, profile); });
}

void Instance::issue_alone(Queue& queue, const Placement& placement, bool may_wait,
                           Profile* profile) {
  ProgramState& program = *variant_.program;
  const Annotation annotation(program.name->c_str());
  const std::span arguments = std::span(placement.buffers()).first(bindings_.arguments.size());
  const std::span results = std::span(placement.buffers()).last(bindings_.results.size());

  bindings_.cancel_flag = queue.cancel_flag();
  for (size_t i = 0; i < arguments.size(); ++i) {
    bindings_.arguments[i] = place(i, arguments[i]);
    copy(queue, bindings_.arguments[i], arguments[i].address, arguments[i].bytes);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    bindings_.results[i] = place(arguments.size() + i, results[i]);
  }
  for (const Alias& alias : variant_.aliases) {
    const Placement::Buffer& argument = arguments[alias.argument];
    copy(queue, bindings_.results[alias.result], argument.address, argument.bytes);
  }

  ++program.counters.runs;
  if (profile != nullptr) {
    *profile =
        profile_of(*variant_.plan,
                   variant_.loaded->trace(queue, bindings_, program.host, graphs_.uses_graphs()),
                   program.device->peaks());
  } else {
    graphs_.launch(queue, bindings_, program.host);
  }

  // A copy to the host that waits inside the driver may hold up other threads' copies.
  if (may_wait && placement.any_on_host()) queue.wait();
  for (size_t i = 0; i < results.size(); ++i) {
    copy(queue, results[i].address, bindings_.results[i], results[i].bytes);
  }
}

// Null for a buffer that nothing touches, so that its address does not matter to the graphs.
std::byte* Instance::place(size_t index, const Placement::Buffer& buffer) {
  if (buffer.bytes == 0 || !graphs_.is_used(index)) return nullptr;
  if (!buffer.needs_slot && !graphs_.wants_slot(index)) return buffer.address;
  if (!slots_[index]) slots_[index] = variant_.program->allocate(buffer.bytes);
  return slots_[index].get();
}

void Instance::copy(Queue& queue, std::byte* to, const std::byte* from, int64_t bytes) const {
  if (to == nullptr || from == nullptr || to == from) return;
  queue.copy(to, from, bytes);
  ++variant_.program->counters.copies;
}

Variant::Variant(std::shared_ptr<ProgramState> shared, std::shared_ptr<const Plan> own_plan,
                 std::vector<Alias> own_aliases)
    : program(std::move(shared)),
      plan(std::move(own_plan)),
      aliases(std::move(own_aliases)),
      loaded(program->device->load(plan)) {}

std::shared_ptr<Instance> Variant::lease() {
  std::unique_ptr<Instance> instance;
  {
    const std::scoped_lock lock(mutex_);
    if (!idle_.empty()) {
      instance = std::move(idle_.back());
      idle_.pop_back();
    }
  }
  if (!instance) instance = std::make_unique<Instance>(*this);
  return {instance.release(), [self = shared_from_this()](Instance* returned) {
            const std::scoped_lock lock(self->mutex_);
            self->idle_.emplace_back(returned);
          }};
}

}  // namespace reprise
