#include "compiler/loops/estimates.h"

#include <algorithm>
#include <unordered_map>

#include "ir/views.h"
#include "passes/lower/library_ops.h"

namespace reprise::compiler {
namespace {

using Home = kernel::Storage::Home;

constexpr int64_t kNearestCacheBytes = 16 << 10;
// Private arrays that are large or indexed by variables live in the cache, not in registers.
constexpr double kSpillingSlowdown = 4;
constexpr int64_t kRegisterBytes = 768;
constexpr int64_t kResidentThreads = 1024;

// What one block takes if it is alone, and what it takes of a multiprocessor's time.
struct Load {
  double latency = 0;
  double occupation = 0;

  void add(const Load& other, double times) {
    latency += other.latency * times;
    occupation += other.occupation * times;
  }
};

class KernelModel {
 public:
  KernelModel(const stages::PersistentProgram& kernel, const CostModel& costs)
      : costs_(costs),
        kernel_(kernel),
        program_(kernel.program),
        is_thread_(program_.geometry.scope == kernel::Scope::kThread) {}

  Load of(const kernel::Tasks& tasks, double unknown_turns = kUnknownTurns) const {
    Load load;
    // Between two barriers, tasks on different warps run side by side.
    std::vector<double> warps(ceil_div(program_.geometry.threads, kernel::kWarpThreads));
    double occupation = 0;
    const auto meet = [&] {
      load.add({std::max(std::ranges::max(warps), occupation), occupation}, 1);
      std::ranges::fill(warps, occupation = 0);
    };
    const auto run = [&](const kernel::Task& task, const Load& own) {
      const int64_t first = task.first_thread / kernel::kWarpThreads;
      const int64_t count = ceil_div(kernel::threads_of(task, program_), kernel::kWarpThreads);
      for (int64_t warp = first; warp < first + count; ++warp) warps[warp] += own.latency;
      occupation += own.occupation;
    };
    for (const kernel::Task& task : tasks) {
      if (task.wait != kernel::Task::Wait::kNothing || !task.bodies.empty()) meet();
      load.latency += wait_us(task.wait);
      if (task.kind == kernel::Task::Kind::kStage) run(task, of_stage(task));
      if (task.kind == kernel::Task::Kind::kExchange) load.latency += exchange_us(task);
      if (task.kind == kernel::Task::Kind::kCopy) run(task, of_copy(task));
      for (const kernel::Tasks& body : task.bodies) {
        const double turns =
            task.trip_count ? static_cast<double>(*task.trip_count) : unknown_turns;
        load.add(of(body, kUnknownInnerTurns), task.kind == kernel::Task::Kind::kLoop
                                                   ? turns
                                                   : 1 / static_cast<double>(task.bodies.size()));
      }
    }
    meet();
    return load;
  }

 private:
  // A barrier's price includes the load that follows it, which is counted with its stage.
  double wait_us(kernel::Task::Wait wait) const {
    const Prices& prices = costs_.prices();
    if (wait != kernel::Task::Wait::kTeam)
      return wait == kernel::Task::Wait::kBlock ? prices.block_barrier : 0;
    const bool is_cluster = program_.geometry.scope == kernel::Scope::kCluster;
    return (is_cluster ? prices.cluster_barrier : prices.grid_barrier) - costs_.cache_latency();
  }

  double exchange_us(const kernel::Task& task) const {
    double bytes = 0;
    for (const int storage : task.writes)
      bytes += static_cast<double>(program_.storages[storage].type.bytes());
    const kernel::Geometry& geometry = program_.geometry;
    return costs_.exchange(geometry.scope == kernel::Scope::kGrid, geometry.blocks, bytes);
  }

  Load of_instructions(double each, int64_t threads, double bytes) const {
    const auto issued =
        static_cast<double>(is_thread_ ? 1 : round_up(threads, kernel::kWarpThreads));
    const double occupation = std::max(costs_.issue(each * issued), costs_.through_cache(bytes));
    return {std::max(costs_.issue_alone(each), occupation), occupation};
  }

  Load of_copy(const kernel::Task& task) const {
    const int64_t threads = program_.geometry.threads;
    const int64_t each = ceil_div(program_.storages[task.writes[0]].type.elements(), threads);
    return of_instructions(static_cast<double>(is_thread_ ? each : 4 * each), threads, 0);
  }

  // A map's threads each read words of their own, often with conflicts between banks.
  double shared_memory_us(const kernel::Task& task) const {
    if (task.is_repeated || !kernel_.stage_of(task).reductions.empty()) return 0;
    double words = static_cast<double>(kernel_.stage_of(task).elements * std::ssize(task.writes));
    for (size_t i = 0; i < task.reads.size(); ++i) {
      const kernel::Storage& storage = program_.storages[task.reads[i]];
      if (storage.home == Home::kShared)
        words += task.code->parameters[i].loads * task.code->threads;
    }
    return costs_.through_shared_memory(words);
  }

  Load of_stage(const kernel::Task& task) const {
    double bytes = 0;
    double latency = task.is_repeated ? 0 : costs_.shared_latency();
    for (size_t i = 0; i < task.reads.size(); ++i) {
      const kernel::Storage& storage = program_.storages[task.reads[i]];
      if (storage.home != Home::kArgument && storage.home != Home::kExchange) continue;
      if (task.code->parameters[i].loads <= 0) continue;
      // A team's barrier empties the nearest cache.
      if (program_.geometry.blocks == 1 && storage.type.bytes() <= kNearestCacheBytes) {
        latency = std::max(latency, costs_.shared_latency());
        continue;
      }
      latency = costs_.cache_latency();
      const double loaded = task.code->parameters[i].loads * static_cast<double>(task.code->tiles) *
                            task.code->threads;
      bytes += std::min(loaded, static_cast<double>(storage.type.elements())) *
               storage_bytes(storage.type.dtype);
    }
    double each = task.code->instructions * static_cast<double>(task.code->tiles);
    if (is_thread_ &&
        (task.code->has_loops || task.code->tiles > 1 || program_.private_bytes > kRegisterBytes)) {
      each *= kSpillingSlowdown;
    }
    Load load = of_instructions(
        each, task.is_repeated ? program_.geometry.threads : task.code->threads, bytes);
    load.latency = std::max(load.latency, shared_memory_us(task)) + latency;
    return load;
  }

  const CostModel& costs_;
  const stages::PersistentProgram& kernel_;
  const kernel::KernelProgram& program_;
  bool is_thread_;
};

double throughput_us(const fusion::Step& step, const CostModel& costs) {
  double instructions = 0;
  double bytes = 0;
  for (const stages::Stage& stage : step.stages) {
    instructions += static_cast<double>(stage.elements) * static_cast<double>(stage.cost);
    for (const ValueList* values : {&stage.inputs, &stage.outputs}) {
      for (const Value* value : *values) {
        bytes += static_cast<double>(std::min(value->type.elements(), stage.elements) *
                                     storage_bytes(value->type.dtype));
      }
    }
  }
  return costs.spread(instructions, bytes);
}

}  // namespace

// Independent steps wait for their launches side by side, but share the multiprocessors.
double region_us(const fusion::Steps& region, const Target& target) {
  const CostModel costs = target.costs();
  std::unordered_map<const Value*, double> ready;
  double longest_path = 0;
  double busy = 0;
  for (const fusion::Step& step : region.steps) {
    double own = costs.kernel_boundary();
    if (step.op == nullptr) {
      busy += throughput_us(step, costs);
    } else if (step.op->kind == OpKind::kLoop) {
      own = step.op->attributes.has("nanoseconds")
                ? 1e-3 * static_cast<double>(step.op->attributes.integer("nanoseconds"))
                : graph_us(step, target);
      if (!is_counted(*step.op)) own *= kUnknownInnerTurns / kUnknownTurns;
    } else if (step.op->kind == OpKind::kCase) {
      own = costs.prices().conditional_node;
      for (const fusion::Steps& branch : step.regions) {
        own += region_us(branch, target) / static_cast<double>(step.regions.size());
      }
    } else if (step.op->kind != OpKind::kMatmul) {
      own = costs.prices().library_call;
    } else {
      const MatmulProblem problem = passes::matmul_problem(*step.op);
      own = costs.prices().library_call;
      busy += costs.library_products(static_cast<double>(problem.batch * problem.m * problem.n) *
                                     static_cast<double>(problem.k));
    }
    double start = 0;
    for (const ValueList* values : {&step.reads, &step.overwritten}) {
      for (const Value* value : *values) start = std::max(start, ready[value]);
    }
    for (const Value* value : step.writes) ready[value] = start + own;
    longest_path = std::max(longest_path, start + own);
  }
  return longest_path + busy;
}

double expected_turns(const Op& loop) {
  return is_counted(loop) ? static_cast<double>(trip_count(loop)) : kUnknownTurns;
}

double kernel_us(const stages::PersistentProgram& kernel, const Target& target) {
  const kernel::KernelProgram& program = kernel.program;
  const kernel::Geometry& geometry = program.geometry;
  const CostModel costs = target.costs();
  const Load load = KernelModel(kernel, costs).of(program.tasks);
  const int64_t workers = ceil_div(geometry.groups() * geometry.blocks, target.multiprocessors());
  int64_t resident = kResidentThreads / geometry.threads;
  if (program.shared_bytes > 0) {
    resident = std::min(resident, target.machine().shared_bytes / program.shared_bytes);
  }
  return costs.prices().kernel +
         std::max(load.latency * static_cast<double>(ceil_div(workers, resident)),
                  load.occupation * static_cast<double>(workers));
}

double graph_us(const fusion::Step& loop, const Target& target) {
  const double test = is_counted(*loop.op) ? 0 : target.machine().prices.conditional_node;
  return expected_turns(*loop.op) * (test + region_us(loop.regions[0], target));
}

}  // namespace reprise::compiler
