#include "runtime/instance.h"

#include <utility>

#include "base/text.h"
#include "device/annotation.h"
#include "device/communicator.h"
#include "plan/walk.h"

namespace reprise::inline runtime {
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
      family(options.family ? options.family : std::make_shared<Family>()),
      plan(std::make_shared<Plan>(
          with_captures_marked(std::move(plan_to_run), options.custom_calls))),
      name(std::make_shared<const std::string>(options.name)),
      mode(options.mode),
      has_collectives(reprise::has_collectives(*plan)),
      host(*device, *plan, options),
      counters(family->counters) {
  for (Array& constant : plan->constants) {
    const auto load = [&] {
      DeviceMemory memory = allocate(constant.bytes());
      device->upload(memory.get(), constant.data(), constant.bytes());
      return memory;
    };
    if (!options.family) {
      constants.push_back(load());
      continue;
    }
    const std::shared_ptr<const LoadedConstant> shared = family->constant(constant, load);
    constants.emplace_back(shared, shared->memory.get());
    // So that the host holds them once too.
    constant = shared->array.viewed_as(constant.type());
  }
}

DeviceMemory ProgramState::allocate(int64_t bytes) const {
  try {
    return device->allocate(bytes);
  } catch (const OutOfMemory& error) {
    throw explained(error);
  }
}

DeviceMemory ProgramState::borrow(Temporaries& temporaries, const void* user, int64_t bytes) const {
  try {
    return temporaries.lend(user, bytes);
  } catch (const OutOfMemory& error) {
    throw explained(error);
  }
}

OutOfMemory ProgramState::explained(const OutOfMemory& error) const {
  return OutOfMemory(
      strf("{}; {} needs {:.1f} MB for arguments, {:.1f} MB for results, {:.1f} MB for constants "
           "and {:.1f} MB for temporaries",
           error.what(), *name, megabytes(plan->arguments), megabytes(plan->results),
           megabytes(plan->constants), static_cast<double>(plan->arena_bytes) / 1e6));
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

Variant::Variant(std::shared_ptr<ProgramState> shared, std::shared_ptr<const Plan> own_plan,
                 std::vector<Alias> own_aliases)
    : program(std::move(shared)),
      plan(std::move(own_plan)),
      aliases(std::move(own_aliases)),
      loaded(program->device->load(plan)) {}

Instance::Instance(std::shared_ptr<const Variant> variant, Stream& stream)
    : variant_(std::move(variant)),
      queue_(stream.queue()),
      temporaries_(stream.temporaries()),
      bytes_(variant_->plan->arena_bytes),
      slots_(variant_->plan->arguments.size() + variant_->plan->results.size()),
      graphs_(*variant_->loaded, *variant_->plan, variant_->program->mode,
              variant_->program->device->costs(), variant_->program->counters),
      host_(variant_->program->host) {
  const Plan& plan = *variant_->plan;
  bindings_.arguments.resize(plan.arguments.size());
  bindings_.results.resize(plan.results.size());
  bindings_.cancel_flag = queue_.cancel_flag();
  bindings_.calls = &variant_->program->host;
  if (plan.host_arena_bytes > 0) {
    host_arena_ = variant_->program->device->pinned_memory().allocate(plan.host_arena_bytes);
    bindings_.host_arena = host_arena_.get();
  }
  for (const DeviceMemory& constant : variant_->program->constants) {
    bindings_.constants.push_back(constant.get());
  }
  // Those of collectives, so that reserve() covers them before the first run.
  for (size_t i = 0; i < slots_.size(); ++i) {
    const size_t arguments = plan.arguments.size();
    const TensorType& type = i < arguments ? plan.arguments[i] : plan.results[i - arguments];
    if (graphs_.wants_slot(i)) slots_[i] = add_slot(type.bytes());
  }
  if (plan.random_state) random_state_slot_ = add_slot(plan.constants[*plan.random_state].bytes());
}

Instance::~Instance() { temporaries_.forget(this); }

DeviceMemory Instance::reserve() { return variant_->program->borrow(temporaries_, this, bytes_); }

void Instance::issue(const Placement& placement, bool may_wait, Profile* profile) {
  if (!variant_->program->has_collectives) return issue_alone(placement, may_wait, profile);
  bindings_.communicator = variant_->program->communicator();
  bindings_.communicator->run(queue_, [&] { issue_alone(placement, may_wait, profile); });
}

void Instance::issue_alone(const Placement& placement, bool may_wait, Profile* profile) {
  ProgramState& program = *variant_->program;
  const Annotation annotation(program.name->c_str());
  const std::span arguments = std::span(placement.buffers()).first(bindings_.arguments.size());
  const std::span results = std::span(placement.buffers()).last(bindings_.results.size());
  const DeviceMemory held = bind(placement);
  if (!placement.is_trusted()) queue_.follow_default_stream();
  for (size_t i = 0; i < arguments.size(); ++i) {
    copy_in(bindings_.arguments[i], arguments[i]);
  }
  for (const Alias& alias : variant_->aliases) {
    const Placement::Buffer& argument = arguments[alias.argument];
    copy(bindings_.results[alias.result], argument.address, argument.bytes);
  }
  const int64_t run = program.counters.runs++;
  if (placement.is_padded()) ++program.counters.padded;
  host_.serve(queue_, [&] { launch(profile, run); });
  // A copy to the host that waits inside the driver may hold up other threads' copies.
  if (may_wait && placement.any_on_host()) queue_.wait();
  for (size_t i = 0; i < results.size(); ++i) {
    copy_out(bindings_.results[i], results[i]);
  }
}

// Sets the bindings, which hold while the result does.
DeviceMemory Instance::bind(const Placement& placement) {
  const std::vector<Placement::Buffer>& buffers = placement.buffers();
  const auto is_used = [&](size_t i) { return buffers[i].bytes > 0 && graphs_.is_used(i); };
  const auto takes_slot = [&](size_t i) { return buffers[i].needs_slot || graphs_.wants_slot(i); };
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (takes_slot(i) && is_used(i) && !slots_[i]) slots_[i] = add_slot(buffers[i].whole_bytes);
  }
  DeviceMemory memory = reserve();
  bindings_.arena = memory.get();
  const size_t arguments = bindings_.arguments.size();
  for (size_t i = 0; i < buffers.size(); ++i) {
    // Null for a buffer that nothing touches, so that its address does not matter to the graphs.
    (i < arguments ? bindings_.arguments[i] : bindings_.results[i - arguments]) =
        !is_used(i)     ? nullptr
        : takes_slot(i) ? memory.get() + slots_[i].value_or(0)
                        : buffers[i].address;
  }
  if (const auto constant = variant_->plan->random_state) {
    bindings_.constants[*constant] = memory.get() + random_state_slot_;
  }
  return memory;
}

int64_t Instance::add_slot(int64_t bytes) {
  const int64_t offset = round_up(bytes_, kBufferAlignment);
  bytes_ = offset + bytes;
  return offset;
}

void Instance::launch(Profile* profile, int64_t run) {
  const Plan& plan = *variant_->plan;
  if (plan.random_state) {
    std::byte* state = bindings_.constants[*plan.random_state];
    queue_.copy(state, variant_->program->constants[*plan.random_state].get(),
                plan.constants[*plan.random_state].bytes());
    queue_.write(state, run);
  }
  if (profile == nullptr) return graphs_.launch(queue_, bindings_, host_);
  *profile =
      profile_of(plan, variant_->loaded->trace(queue_, bindings_, host_, graphs_.uses_graphs()),
                 variant_->program->device->peaks());
}

void Instance::copy(std::byte* to, const std::byte* from, int64_t bytes) const {
  if (to == nullptr || from == nullptr || to == from) return;
  queue_.copy(to, from, bytes);
  ++variant_->program->counters.copies;
}

// The padding is zeros, since what another run has left there might be no valid element, or keep
// a library's iteration from converging.
void Instance::copy_in(std::byte* slot, const Placement::Buffer& argument) const {
  if (slot == nullptr || argument.bytes == argument.whole_bytes) {
    return copy(slot, argument.address, argument.bytes);
  }
  const int64_t piece = argument.bytes / argument.pieces;
  queue_.clear(slot + piece, argument.whole_bytes - piece);
  queue_.copy_pieces(slot, argument.whole_bytes / argument.pieces, argument.address, piece, piece,
                     argument.pieces);
  ++variant_->program->counters.copies;
}

void Instance::copy_out(const std::byte* slot, const Placement::Buffer& result) const {
  if (slot == nullptr || result.bytes == result.whole_bytes) {
    return copy(result.address, slot, result.bytes);
  }
  const int64_t piece = result.bytes / result.pieces;
  queue_.copy_pieces(result.address, piece, slot, result.whole_bytes / result.pieces, piece,
                     result.pieces);
  ++variant_->program->counters.copies;
}

}  // namespace reprise::inline runtime
