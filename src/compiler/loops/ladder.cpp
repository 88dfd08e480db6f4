#include "compiler/loops/ladder.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <set>
#include <utility>

#include "base/text.h"
#include "compiler/loops/estimates.h"
#include "compiler/loops/lanes.h"
#include "fusion/schedule.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/loops/division.h"
#include "passes/loops/on_chip.h"
#include "passes/lower/offloading.h"
#include "passes/passes.h"
#include "stages/contract/tiles.h"

namespace reprise::compiler {
namespace {

// One core builds a kernel, in a time that grows with the square of its source: NVRTC takes 5 s for
// half a megabyte, and 17 s or more for a whole one. So many ops could never be within that limit.
constexpr size_t kMostSourceBytes = 768 << 10;
constexpr int64_t kMostOps = 20'000;
// A turn of a large body takes a block about as long for one lane as for many, and its registers
// leave room for few other blocks. So it gets as few blocks as fill the card and hold its state.
constexpr int64_t kLargeBody = 2500;
constexpr int64_t kMostWavesOfALargeBody = 4;
constexpr int64_t kMostGroups = int64_t{1} << 30;
constexpr int64_t kMostBlockedTurns = 8;
constexpr int64_t kMostTeamsInGrid = 8;
// A turn this short leaves nothing for more threads to win.
constexpr double kShortTurnCycles = 300;
constexpr double kHeavyStageInstructions = 50'000;

// What a loop is lowered for: one block, or the graph that its kernel competes with.
class ImaginedTarget : public Target {
 public:
  enum class Products : uint8_t { kAsReductions, kOnTensorCores, kByLibrary };

  static ImaginedTarget graph(const Machine& real) {
    Machine machine = real;
    machine.tensor_cores = false;
    return {machine, Products::kByLibrary};
  }
  static ImaginedTarget block(const Machine& real, Products products) {
    return {
        {.shared_bytes = real.shared_bytes, .tensor_cores = products == Products::kOnTensorCores},
        products};
  }

  Machine machine() const override { return machine_; }
  bool accepts(const LibraryProblem& problem) override {
    return products_ == Products::kByLibrary ||
           (products_ == Products::kOnTensorCores && passes::as_contraction(problem));
  }
  std::vector<std::optional<LibraryChoice>> choose_algorithms(
      const std::vector<LibraryProblem>& /*problems*/) override {
    return {};
  }

 private:
  ImaginedTarget(const Machine& machine, Products products)
      : machine_(machine), products_(products) {}

  Machine machine_;
  Products products_;
};

using Products = ImaginedTarget::Products;

// Everything else is a stage, or a part of one.
bool needs_a_thunk(const Op& op) {
  return (fusion::is_thunk(op.kind) && !is_control_flow(op.kind)) ||
         op.kind == OpKind::kPipelinedDot || passes::goes_to_host(op);
}

// What every turn multiplies by, whatever its lanes.
int64_t weight_bytes(const Op& loop) {
  auto unseen = same_on_every_turn(loop);
  int64_t bytes = 0;
  for_each_op(loop.regions[0], [&](const Op& op) {
    if (op.kind != OpKind::kDotGeneral || !dot_side(op, 0).batch.empty()) {
      return;
    }
    for (const Value* operand : op.operands) bytes += unseen.erase(operand) * operand->type.bytes();
  });
  return bytes;
}

std::string why_no_stage(const Op& op) {
  switch (op.kind) {
    case OpKind::kCustomCall:
      return "it calls Python or a kernel of the user's";
    case OpKind::kRoutine:
      return "it holds a factorisation, a triangular solve or an FFT, which a library does";
    case OpKind::kLibraryConvolution:
      return "it holds a convolution, which a library does";
    case OpKind::kPipelinedDot:
      return "it holds a ragged dot, which is a kernel of its own";
    case OpKind::kCollective:
      return "it exchanges data with other devices";
    case OpKind::kOptimizationBarrier:
      return "it offloads to the host's memory";
    default:
      return strf("its {} needs the host", mnemonic(op.kind));
  }
}

RungChoice in_the_graph(const std::string& reason, double microseconds = 0,
                        const Op* culprit = nullptr) {
  return {nullptr, microseconds, std::string(kLoopOfTheGraph) + reason, culprit};
}

int64_t count_ops(const Op& loop) {
  int64_t ops = 1;
  for_each_op(loop.regions[0], [&](const Op& /*op*/) { ++ops; });
  return ops;
}

// Why no kernel can hold the loop. Nothing if one might.
std::optional<RungChoice> obstacle(const Op& loop, const Target& target) {
  const int64_t on_chip = int64_t{target.multiprocessors()} * target.machine().shared_bytes;
  if (const int64_t bytes = weight_bytes(loop); bytes > on_chip) {
    return in_the_graph(strf("its {} bytes of weights must stream from memory", bytes));
  }
  const Op* unfit = nullptr;
  std::optional<RungChoice> found;
  const auto check = [&](const Op& op) {
    if (unfit == nullptr && needs_a_thunk(op)) unfit = &op;
    for (const Value* value : op.operands) {
      if (value->type.elements() == 0) found = in_the_graph("it holds an empty tensor", 0, &op);
      if (value->type.elements() > kMostGroups) {
        found = in_the_graph("it holds a tensor of over 2^30 elements", 0, &op);
      }
    }
  };
  check(loop);
  for_each_op(loop.regions[0], check);
  if (unfit != nullptr) return in_the_graph(why_no_stage(*unfit), 0, unfit);
  if (count_ops(loop) > kMostOps) return in_the_graph(strf("its body has over {} ops", kMostOps));
  return found;
}

double us_as_graph(const passes::LoopFunction& original, const LoopSetting& setting) {
  const Target& target = setting.target;
  passes::LoopFunction function = original.clone();
  ImaginedTarget graph = ImaginedTarget::graph(target.machine());
  setting.lower(function.body, graph);
  passes::hoist_invariant_layouts(function.body);
  passes::prepare_for_fusion(function.body);
  passes::eliminate_dead_code(function.body);
  fusion::FusedProgram fused =
      fusion::fuse(function.body, fusion::FusionOptions::for_kernels(target.costs()));
  fusion::schedule(fused.entry, true);
  const auto loop = std::ranges::find(fused.entry.steps, &function.loop(), &fusion::Step::op);
  return graph_us(*loop, target);
}

// The first axis that gives every block a row, of each carry that is worth dividing.
std::vector<passes::CarryAxis> large_carries(const passes::LoopFunction& function, int64_t blocks) {
  const auto stacks = passes::stack_values(function);
  std::vector<passes::CarryAxis> seeds;
  for (const auto& carry : function.loop().results) {
    const Dims& dims = carry->type.dims;
    if (stacks.contains(carry.get()) || product(dims) < 4 * blocks) continue;
    auto axis = std::ranges::find_if(dims, [&](int64_t size) { return size >= blocks; });
    if (axis == dims.end()) axis = std::ranges::max_element(dims);
    seeds.push_back({carry->index, axis - dims.begin()});
  }
  return seeds;
}

// Where a turn needs only nearby rows, several turns can follow one exchange of wider halos.
std::set<int64_t> turns_per_exchange(const Op& loop) {
  bool shifts = false;
  bool gathers = !is_counted(loop);
  const int64_t ops = count_ops(loop);
  for_each_op(loop.regions[0], [&](const Op& op) {
    shifts |= op.kind == OpKind::kSlice;
    gathers |= op.kind == OpKind::kReduce || op.kind == OpKind::kGather || is_control_flow(op.kind);
  });
  if (!shifts || gathers) return {};
  const int64_t trips = trip_count(loop);
  std::set<int64_t> choices;
  for (int64_t most = 2; most <= kMostBlockedTurns; most *= 2) {
    int64_t turns = std::min({most, trips / 2, kLargeBody / 4 / ops});
    while (turns > 1 && trips % turns != 0) --turns;
    if (turns > 1) choices.insert(turns);
  }
  return choices;
}

// One that more blocks could shorten by more than their barrier costs.
bool has_heavy_stage(const kernel::KernelProgram& program) {
  bool found = program.geometry.scope == kernel::Scope::kThread;
  kernel::for_each_task(program.tasks, [&](const kernel::Task& task) {
    if (task.code == nullptr) return;
    const kernel::StageCode& code = *task.code;
    found |= code.instructions * static_cast<double>(code.tiles * code.threads) >
             kHeavyStageInstructions;
  });
  return found;
}

std::string describe(const kernel::KernelProgram& program) {
  const kernel::Geometry& geometry = program.geometry;
  const std::string block = strf("{} threads", geometry.threads);
  const std::array teams = {std::string("a thread"), std::string("a warp"), "a block of " + block,
                            strf("a cluster of {} blocks of {}", geometry.blocks, block),
                            strf("a grid of {} blocks of {}", geometry.blocks, block)};
  std::string text = "one kernel: " + teams[static_cast<size_t>(geometry.scope)];
  if (geometry.groups() > 1) text += strf(" for each of {} groups of lanes", geometry.groups());
  if (geometry.scope == kernel::Scope::kThread) return text;
  int barriers = 0;
  int exchanges = 0;
  for (const kernel::Task& outer : program.tasks) {
    for (const kernel::Tasks& body : outer.bodies) {
      kernel::for_each_task(body, [&](const kernel::Task& task) {
        barriers += task.wait == kernel::Task::Wait::kBlock ? 1 : 0;
        exchanges +=
            task.wait == kernel::Task::Wait::kTeam || task.kind == kernel::Task::Kind::kExchange
                ? 1
                : 0;
      });
    }
  }
  return text + strf(", with {} bytes of shared memory, {} block barriers{}", program.shared_bytes,
                     barriers, geometry.blocks > 1 ? strf(" and {} exchanges", exchanges) : "");
}

class Ladder {
 public:
  Ladder(passes::LoopFunction function, const LoopSetting& setting)
      : function_(std::move(function)),
        setting_(setting),
        target_(setting.target),
        machine_(target_.machine()),
        forced_(setting.forced),
        turns_(expected_turns(function_.loop())) {}

  RungChoice choose() {
    const double as_graph = us_as_graph(function_, setting_);
    const bool is_large = count_ops(function_.loop()) > kLargeBody;
    passes::separate_barriers(function_);
    passes::unroll_inner_loops(function_);
    if (setting_.forces_tensor_cores && may_try(LoopRung::kBlock, 0)) try_tensor_cores();
    if (best_.candidate != nullptr) return conclude(as_graph);
    passes::multiply_down_columns(function_);
    // A block does its own reductions in one go, whatever their size.
    ImaginedTarget block = ImaginedTarget::block(machine_, Products::kAsReductions);
    setting_.lower(function_.body, block);
    lanes_ = find_lane_axes(function_);
    if (is_large) return choose_for_large_body(as_graph);

    const int64_t multiprocessors = target_.multiprocessors();
    if (may_try(LoopRung::kThread, 0)) {
      for (int64_t groups = 1; const LaneAxis& axis : lanes_) try_threads(groups *= axis.lanes);
      try_threads(1);
    }
    if (may_try(LoopRung::kBlock, target_.costs().cycles(kShortTurnCycles))) {
      for (const int64_t most : {multiprocessors, 8 * multiprocessors, kMostGroups})
        try_blocks(most);
    }
    if (machine_.cluster_blocks > 1 &&
        may_try(LoopRung::kCluster, machine_.prices.cluster_barrier / 2)) {
      // Clusters do not tile the multiprocessors exactly.
      try_teams(kernel::Scope::kCluster, machine_.cluster_blocks,
                std::max<int64_t>(multiprocessors * 7 / 8 / machine_.cluster_blocks, 1));
    }
    if (machine_.cooperative && may_try(LoopRung::kGrid, machine_.prices.cluster_barrier / 2)) {
      const auto all = static_cast<int64_t>(std::bit_floor(uint64_t(multiprocessors)));
      for (int64_t groups = 1; groups <= kMostTeamsInGrid; groups *= 2) {
        try_teams(kernel::Scope::kGrid, all / groups, groups);
      }
    }
    // Tests force a team onto loops that are too small for a whole one.
    if (best_.candidate == nullptr && forced_ == LoopRung::kCluster &&
        machine_.cluster_blocks > 1) {
      try_teams(kernel::Scope::kCluster, 2, 1);
    } else if (best_.candidate == nullptr && forced_ == LoopRung::kGrid && machine_.cooperative) {
      try_teams(kernel::Scope::kGrid, std::min<int64_t>(multiprocessors, 4), 1);
    }
    return conclude(as_graph);
  }

 private:
  RungChoice choose_for_large_body(double as_graph) {
    if (lanes_.empty())
      return in_the_graph(strf("its body has over {} ops, and no lanes", kLargeBody), as_graph);
    const int multiprocessors = target_.multiprocessors();
    for (int64_t waves = 1; waves <= kMostWavesOfALargeBody; waves *= 2) {
      if (best_.candidate == nullptr && may_try(LoopRung::kBlock, 0))
        try_blocks(waves * multiprocessors);
    }
    RungChoice choice = conclude(as_graph);
    if (choice.candidate == nullptr) return choice;
    const Kernel made = kernel::assemble(choice.candidate->kernel.program, multiprocessors).kernel;
    if (made.source.size() <= kMostSourceBytes) return choice;
    return in_the_graph("its kernel would take too long to build", as_graph);
  }

  bool may_try(LoopRung rung, double least_turn_us) const {
    if (forced_ != LoopRung::kAuto) return forced_ == rung;
    if (rung >= LoopRung::kCluster && best_.candidate &&
        !has_heavy_stage(best_.candidate->kernel.program)) {
      return false;
    }
    return (rung == LoopRung::kThread || machine_.quick_barriers) &&
           best_.microseconds > turns_ * least_turn_us;
  }

  void offer(const passes::LoopFunction& part, const kernel::Geometry& geometry) {
    std::unique_ptr<Candidate> candidate = compile_candidate(part, geometry, target_);
    if (candidate == nullptr) return;
    const kernel::KernelProgram& program = candidate->kernel.program;
    // Exchanges that overflow the cache are slower than they are priced, and take much memory.
    if (program.geometry.groups() * program.scratch_bytes_per_group > machine_.cache_bytes) return;
    const double microseconds = kernel_us(candidate->kernel, target_);
    if (microseconds < best_.microseconds) best_ = {std::move(candidate), microseconds, ""};
  }

  void try_threads(int64_t groups) {
    const auto group = group_lanes(function_, lanes_, std::min(groups, kMostGroups));
    if (group) offer(group->function, group->geometry);
  }

  void try_blocks(int64_t most_groups) {
    auto group = group_lanes(function_, lanes_, most_groups);
    if (!group || !block_groups_.insert(group->geometry.groups()).second) return;
    group->geometry.scope = kernel::Scope::kBlock;
    offer(group->function, group->geometry);
  }

  // The products' sizes are those of a part, so here the lanes are divided before the lowering.
  void try_tensor_cores() {
    const std::vector<LaneAxis> lanes = find_lane_axes(function_);
    const int64_t tiles = lanes.empty() ? 1 : ceil_div(lanes[0].lanes, stages::kFragmentRows);
    auto group = group_lanes(function_, lanes, tiles);
    if (!group) return;
    ImaginedTarget block = ImaginedTarget::block(machine_, Products::kOnTensorCores);
    setting_.lower(group->function.body, block);
    bool multiplies = false;
    bool fits = true;
    for_each_op(group->function.body, [&](const Op& op) {
      multiplies |= op.kind == OpKind::kContraction;
      fits &= !needs_a_thunk(op);
    });
    group->geometry.scope = kernel::Scope::kBlock;
    if (multiplies && fits) offer(group->function, group->geometry);
  }

  void try_teams(kernel::Scope scope, int64_t blocks, int64_t most_groups) {
    auto group = blocks > 1 ? group_lanes(function_, lanes_, most_groups) : std::nullopt;
    if (!group) return;
    kernel::Geometry& geometry = group->geometry;
    geometry.scope = scope;
    geometry.blocks = blocks;
    passes::LoopFunction& function = group->function;
    passes::select_instead_of_updating(function);
    const passes::Level level{std::ssize(geometry.lane_parts), blocks};
    const auto try_seeds = [&](const std::vector<passes::CarryAxis>& seeds) {
      const auto division = passes::divide(function, passes::matching_axes(function, seeds, level),
                                           level, passes::Coupling::kTeam);
      if (division && !division->rows.empty())
        offer(passes::program_of_part(function, *division), geometry);
    };
    // Either every block keeps all the state and only heavy reductions are divided, or the state
    // is.
    try_seeds({});
    const std::vector<passes::CarryAxis> seeds = large_carries(function, blocks);
    if (seeds.empty()) return;
    try_seeds(seeds);
    const std::set<int64_t> choices = turns_per_exchange(function.loop());
    if (choices.empty()) return;
    const passes::LoopFunction rolled = function.clone();
    for (const int64_t turns : choices) {
      function = rolled.clone();
      passes::unroll(function, turns);
      try_seeds(seeds);
    }
  }

  RungChoice conclude(double as_graph) {
    const auto per_turn = [&](double microseconds) {
      return strf("{:.2f} us", microseconds / turns_);
    };
    if (best_.candidate == nullptr) {
      return in_the_graph(machine_.quick_barriers || forced_ != LoopRung::kAuto
                              ? "its state does not fit on chip"
                              : "its state does not divide into small lanes",
                          as_graph);
    }
    if (forced_ == LoopRung::kAuto && as_graph <= best_.microseconds) {
      return in_the_graph(strf("that is faster, by estimate {} a turn against {} in one kernel",
                               per_turn(as_graph), per_turn(best_.microseconds)),
                          as_graph);
    }
    best_.note = strf("{}; by estimate {} a turn, against {} in the graph",
                      describe(best_.candidate->kernel.program), per_turn(best_.microseconds),
                      per_turn(as_graph));
    return std::move(best_);
  }

  passes::LoopFunction function_;
  const LoopSetting& setting_;
  const Target& target_;
  Machine machine_;
  LoopRung forced_;
  double turns_;
  std::vector<LaneAxis> lanes_;
  std::set<int64_t> block_groups_;
  RungChoice best_{nullptr, std::numeric_limits<double>::infinity(), ""};
};

}  // namespace

RungChoice choose_rung(const Op& loop, const std::vector<bool>& wanted,
                       const LoopSetting& setting) {
  if (std::optional<RungChoice> refusal = obstacle(loop, setting.target))
    return std::move(*refusal);
  return Ladder(passes::outline_loop(loop, wanted).function, setting).choose();
}

}  // namespace reprise::compiler
