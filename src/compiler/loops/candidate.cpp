#include "compiler/loops/candidate.h"

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <utility>

#include "compiler/buffers.h"
#include "fusion/schedule.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/loops/on_chip.h"
#include "passes/passes.h"

namespace reprise::compiler {
namespace {

using Home = kernel::Storage::Home;

// A thread's registers hold about half of this, and the rest spills to the cache.
constexpr int64_t kMostPrivateBytes = 2048;
constexpr passes::HoldingLimits kHeldByThread{256, 64, 0};
constexpr int64_t kMostHeldSequenceBytes = 16 << 10;

// Follows a function's buffers as emit_plan does, but makes tasks of the actions.
class TaskBuilder {
 public:
  explicit TaskBuilder(Candidate& candidate)
      : out_(candidate), program_(candidate.kernel.program) {}

  bool build(const RegionBuffers& buffers) {
    const passes::LoopFunction& function = out_.function;
    std::vector<int> arguments;
    for (const auto& argument : function.body.arguments) {
      arguments.push_back(program_.add_storage(Home::kArgument, argument->type));
    }
    program_.in_place_arguments = static_cast<int64_t>(function.stacks);
    program_.filled_arguments = static_cast<int64_t>(function.outputs);
    program_.tasks = tasks_of(buffers, arguments);
    return !copies_a_stack_;
  }

 private:
  int storage_outside(const Value* value) {
    if (stages::is_constant_data(value) && !storage_of_.contains(value)) {
      out_.constants.push_back(value->op->attributes.array("value"));
      storage_of_[value] = program_.add_storage(Home::kArgument, value->type);
    }
    return storage_of_.at(value);
  }

  int temporary_for(const Value* value) {
    const Op* share = defined_by(value, OpKind::kShare);
    const bool has_pieces = share != nullptr && share->attributes.has("neighbour");
    const int storage = program_.add_storage(
        share == nullptr || has_pieces ? Home::kShared : Home::kExchange, value->type);
    if (has_pieces) {
      const TensorType& piece = share->operands[0]->type;
      const int64_t rows =
          product({piece.dims.begin(), piece.dims.begin() + share->attributes.integer("exchange")});
      program_.storages[storage].pieces = {share->attributes.integer("neighbour"), rows,
                                           piece.elements() / rows};
    }
    return storage;
  }

  kernel::Tasks tasks_of(const RegionBuffers& region, const std::vector<int>& destinations) {
    // Temporaries get theirs when they are first written.
    std::vector<int> storages;
    for (const Buffer& buffer : region.buffers) {
      storages.push_back(buffer.home == Buffer::Home::kTemporary ? -1
                         : buffer.home == Buffer::Home::kOutside ? storage_outside(buffer.outside)
                                                                 : destinations[buffer.place]);
    }
    for (const auto& argument : region.region->arguments) {
      storage_of_[argument.get()] = destinations[argument->index];
    }
    kernel::Tasks tasks;
    for (const Action& action : region.actions) {
      std::vector<int> writes;
      for (size_t i = 0; i < action.writes.size(); ++i) {
        int& storage = storages[action.writes[i]];
        if (storage < 0) {
          storage = action.step != nullptr
                        ? temporary_for(action.step->writes[i])
                        : program_.add_storage(
                              Home::kShared,
                              TensorType(program_.storages[storages[action.reads[0]]].type));
        }
        writes.push_back(storage);
      }
      tasks.push_back(action.step == nullptr ? copy_task(storages[action.reads[0]], writes[0])
                                             : step_task(action, writes));
    }
    return tasks;
  }

  kernel::Task copy_task(int from, int to) {
    copies_a_stack_ |= from < program_.in_place_arguments + program_.filled_arguments ||
                       program_.storages[to].home == Home::kArgument;
    return {.kind = kernel::Task::Kind::kCopy, .reads = {from}, .writes = {to}};
  }

  kernel::Task step_task(const Action& action, const std::vector<int>& writes) {
    const fusion::Step& step = *action.step;
    kernel::Task task;
    for (const RegionBuffers& nested : action.regions) {
      task.bodies.push_back(tasks_of(nested, writes));
    }
    if (step.op == nullptr) {
      task.stage = static_cast<int>(out_.kernel.stages.size());
      out_.kernel.stages.push_back(&step.stages[0]);
      for (const Value* input : step.stages[0].inputs) task.reads.push_back(storage_of_.at(input));
      task.writes = writes;
    } else if (step.op->kind == OpKind::kCase) {
      task.kind = kernel::Task::Kind::kCase;
      task.reads = {storage_of_.at(storage_of(step.op->operands[0]))};
    } else if (task.kind = kernel::Task::Kind::kLoop; is_counted(*step.op)) {
      task.trip_count = trip_count(*step.op);
    } else {
      kernel::Tasks& body = task.bodies[0];
      body.insert(body.begin(), {.kind = kernel::Task::Kind::kLeaveUnless, .reads = {writes[0]}});
    }
    for (size_t i = 0; i < writes.size(); ++i) storage_of_[step.writes[i]] = writes[i];
    return task;
  }

  Candidate& out_;
  kernel::KernelProgram& program_;
  std::unordered_map<const Value*, int> storage_of_;
  bool copies_a_stack_ = false;
};

int64_t state_bytes(const passes::LoopFunction& function) {
  const auto stacks = passes::stack_values(function);
  int64_t bytes = 0;
  for (const auto& carry : function.loop().results) {
    if (!stacks.contains(carry.get())) bytes += carry->type.bytes();
  }
  return bytes;
}

void tidy(Region& body, kernel::Scope scope) {
  for (int round = 0; round < 2; ++round) {
    passes::simplify(body);
    passes::eliminate_common_subexpressions(body);
    passes::eliminate_dead_code(body);
    if (round == 0 && scope != kernel::Scope::kThread) passes::lift_transposes(body);
    passes::hoist_invariants(body);
  }
  passes::eliminate_common_subexpressions(body);
  passes::prepare_for_fusion(body);
  passes::eliminate_dead_code(body);
}

std::unique_ptr<Candidate> compile_holding(const passes::LoopFunction& part,
                                           const kernel::Geometry& geometry,
                                           const passes::HoldingLimits& holding, int shared_limit) {
  auto candidate = std::make_unique<Candidate>();
  candidate->function = part.clone();
  passes::hold_invariants(candidate->function, holding);
  const bool is_thread = geometry.scope == kernel::Scope::kThread;
  candidate->fused =
      fusion::fuse(candidate->function.body, {.on_chip = true,
                                              .free_instructions = is_thread ? 0.0 : 4096.0,
                                              .small_stage = std::numeric_limits<int64_t>::max()});
  fusion::schedule(candidate->fused.entry, true);
  kernel::KernelProgram& program = candidate->kernel.program;
  program = {.kind = "loop", .is_persistent = true, .geometry = geometry};
  if (!TaskBuilder(*candidate).build(assign_buffers(candidate->fused.entry, {}, true))) return {};

  const int64_t limit = is_thread ? kMostPrivateBytes : shared_limit;
  if (std::ranges::any_of(program.storages, [&](const kernel::Storage& storage) {
        return storage.home == Home::kShared && storage.type.bytes() > limit;
      })) {
    return nullptr;
  }
  auto complete =
      stages::complete_persistent(candidate->kernel, candidate->fused.privates, shared_limit);
  if (!complete) return nullptr;
  candidate->kernel = std::move(*complete);
  if (program.shared_bytes > shared_limit || program.private_bytes > kMostPrivateBytes) return {};
  return candidate;
}

}  // namespace

std::unique_ptr<Candidate> compile_candidate(const passes::LoopFunction& part,
                                             const kernel::Geometry& geometry,
                                             const Target& target) {
  const int limit = target.machine().shared_bytes;
  if (state_bytes(part) > (geometry.scope == kernel::Scope::kThread ? kMostPrivateBytes : limit)) {
    return nullptr;
  }
  passes::LoopFunction function = part.clone();
  if (geometry.scope == kernel::Scope::kThread) passes::serialize_reductions(function);
  tidy(function.body, geometry.scope);
  passes::copy_out_of_exchanges(function);

  const auto streamed = [&] { return compile_holding(function, geometry, {}, limit); };
  if (geometry.scope == kernel::Scope::kThread) {
    auto candidate = compile_holding(function, geometry, kHeldByThread, limit);
    return candidate != nullptr ? std::move(candidate) : streamed();
  }
  std::unique_ptr<Candidate> plain = streamed();
  if (plain == nullptr) return nullptr;
  const int64_t room = limit - plain->kernel.program.shared_bytes;
  auto holding = compile_holding(function, geometry, {room, room, kMostHeldSequenceBytes}, limit);
  return holding != nullptr ? std::move(holding) : std::move(plain);
}

}  // namespace reprise::compiler
