#include "compiler/loops/ladder.h"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "base/text.h"
#include "compiler/loops/estimates.h"
#include "compiler/loops/lanes.h"
#include "compiler/loops/obstacles.h"
#include "compiler/loops/rung_text.h"
#include "compiler/unrolled_axes.h"
#include "fusion/schedule.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/layout/short_axes.h"
#include "passes/loops/division.h"
#include "passes/loops/loops.h"
#include "passes/loops/on_chip.h"
#include "passes/loops/rolls.h"
#include "passes/passes.h"
#include "stages/contract/tiles.h"

namespace reprise::compiler {
namespace {

// One core builds a kernel, in a time that grows with the square of its source: NVRTC takes 5 s for
// half a megabyte, and 17 s or more for a whole one.
constexpr size_t kMostSourceBytes = 768 << 10;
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
// Estimates within this factor of each other leave it to the tuner.
constexpr double kDoubtfulRatio = 2;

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

Rung in_the_graph(const std::string& reason, double microseconds) {
  return {nullptr, microseconds, "loop in the graph", std::string(kLoopOfTheGraph) + reason};
}

double us_as_graph(const passes::LoopFunction& original, const LoopSetting& setting) {
  const Target& target = setting.target;
  passes::LoopFunction function = original.clone();
  ImaginedTarget graph = ImaginedTarget::graph(target.machine());
  setting.lower(function.body, graph);
  unroll_short_axes(function.body, target);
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
    passes::release_idle_lanes(function_.body);
    passes::separate_barriers(function_);
    passes::unroll_inner_loops(function_);
    if (setting_.forces_tensor_cores && may_try(LoopRung::kBlock, 0)) try_tensor_cores();
    if (!rungs_.empty()) return conclude(as_graph);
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
      for (const int64_t most :
           {multiprocessors, 2 * multiprocessors, 8 * multiprocessors, kMostGroups})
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
    if (rungs_.empty() && forced_ == LoopRung::kCluster && machine_.cluster_blocks > 1) {
      try_teams(kernel::Scope::kCluster, 2, 1);
    } else if (rungs_.empty() && forced_ == LoopRung::kGrid && machine_.cooperative) {
      try_teams(kernel::Scope::kGrid, std::min<int64_t>(multiprocessors, 4), 1);
    }
    return conclude(as_graph);
  }

 private:
  RungChoice choose_for_large_body(double as_graph) {
    if (lanes_.empty())
      return {{in_the_graph(strf("its body has over {} ops, and no lanes", kLargeBody), as_graph)}};
    const int multiprocessors = target_.multiprocessors();
    size_t too_long = 0;
    for (int64_t waves = 1; waves <= kMostWavesOfALargeBody; waves *= 2) {
      if (may_try(LoopRung::kBlock, 0)) try_blocks(waves * multiprocessors);
      too_long += std::erase_if(rungs_, [&](const Rung& rung) {
        const Kernel made =
            kernel::assemble(rung.candidate->kernel.program, multiprocessors).kernel;
        return made.source.size() > kMostSourceBytes;
      });
      // With fewer lanes in a block, a quicker form may fit.
      if (!rungs_.empty() && (waves > 1 || kDoubtfulRatio * rungs_[0].microseconds < as_graph))
        break;
    }
    if (too_long == 0 || !rungs_.empty()) return conclude(as_graph);
    return {{in_the_graph("its kernel would take too long to build", as_graph)}};
  }

  bool may_try(LoopRung rung, double least_turn_us) const {
    if (forced_ != LoopRung::kAuto) return forced_ == rung;
    if (rung != LoopRung::kThread && !machine_.quick_barriers) return false;
    return rungs_.empty() ||
           (rungs_[0].microseconds > turns_ * least_turn_us &&
            (rung < LoopRung::kCluster || has_heavy_stage(rungs_[0].candidate->kernel.program)));
  }

  // False if it does not fit.
  bool offer(const passes::LoopFunction& part, const kernel::Geometry& geometry,
             const std::string& remark = "") {
    std::shared_ptr<const Candidate> candidate = compile_candidate(part, geometry, target_);
    if (candidate == nullptr) return false;
    const kernel::KernelProgram& program = candidate->kernel.program;
    // Exchanges that overflow the cache are slower than they are priced, and take much memory.
    if (program.geometry.groups() * program.scratch_bytes_per_group > machine_.cache_bytes)
      return false;
    Rung rung{candidate, kernel_us(candidate->kernel, target_), name_of(program.geometry) + remark,
              describe(program) + remark};
    if (std::ranges::count(rungs_, rung.name, &Rung::name) == 0) add(std::move(rung));
    return true;
  }

  void add(Rung rung) {
    const auto place = std::ranges::upper_bound(rungs_, rung.microseconds, {}, &Rung::microseconds);
    rungs_.insert(place, std::move(rung));
  }

  void try_threads(int64_t groups) {
    const auto group = group_lanes(function_, lanes_, std::min(groups, kMostGroups));
    if (group) offer(group->function, group->geometry);
  }

  void try_blocks(int64_t most_groups) {
    auto group = group_lanes(function_, lanes_, most_groups);
    if (!group || !block_groups_.insert(group->geometry.groups()).second) return;
    kernel::Geometry& geometry = group->geometry;
    passes::LoopFunction& function = group->function;
    geometry.scope = kernel::Scope::kBlock;
    offer(function, geometry);
    passes::simplify(function.body);
    passes::eliminate_dead_code(function.body);
    const passes::ShortAxes axes = passes::find_short_axes(function.body);
    if (axes.empty()) return;
    function.body = passes::unroll_axes(function.body, axes);
    offer(function, geometry, ", short axes unrolled");
  }

  // The products' sizes are those of a part, so here the lanes are divided before the lowering.
  void try_tensor_cores() {
    const std::vector<LaneAxis> lanes = find_lane_axes(function_);
    const int64_t tiles =
        lanes.empty() ? 1 : std::max<int64_t>(lanes[0].lanes / stages::kFragmentRows, 1);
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
    // Either every block keeps all the state and only heavy reductions are divided, or the state
    // is.
    try_division(function, {}, geometry, ", each with all the state");
    const std::vector<passes::CarryAxis> seeds = large_carries(function, blocks);
    if (seeds.empty()) return;
    if (passes::LoopFunction periodic = function.clone(); passes::find_rolls(periodic)) {
      kernel::Geometry ring = geometry;
      const int64_t rows = function.loop().result(seeds[0].carry)->type.dims[seeds[0].axis];
      if (scope == kernel::Scope::kGrid) ring.blocks = largest_divisor(rows, blocks);
      if (2 * ring.blocks > blocks && try_halos(periodic, seeds, ring, true)) return;
    }
    try_halos(function, seeds, geometry, false);
  }

  bool try_halos(const passes::LoopFunction& function, const std::vector<passes::CarryAxis>& seeds,
                 const kernel::Geometry& geometry, bool is_periodic) {
    const bool divides = try_division(function, seeds, geometry, "", is_periodic);
    for (const int64_t turns : turns_per_exchange(function.loop())) {
      passes::LoopFunction unrolled = function.clone();
      passes::unroll(unrolled, turns);
      try_division(unrolled, seeds, geometry, strf(", {} turns at a time", turns), is_periodic);
    }
    return divides;
  }

  bool try_division(const passes::LoopFunction& function,
                    const std::vector<passes::CarryAxis>& seeds, const kernel::Geometry& geometry,
                    const std::string& remark, bool is_periodic = false) {
    const passes::Level level{std::ssize(geometry.lane_parts), geometry.blocks};
    const auto division = passes::divide(function, passes::matching_axes(function, seeds, level),
                                         level, passes::Coupling::kTeam);
    if (!division || division->rows.empty()) return false;
    const std::optional<passes::LoopFunction> part =
        is_periodic ? passes::periodic_part(function, *division)
                    : passes::program_of_part(function, *division);
    return part && offer(*part, geometry, remark);
  }

  RungChoice conclude(double as_graph) {
    if (rungs_.empty()) {
      return {{in_the_graph(machine_.quick_barriers || forced_ != LoopRung::kAuto
                                ? "its state does not fit on chip"
                                : "its state does not divide into small lanes",
                            as_graph)}};
    }
    const auto per_turn = [&](double microseconds) {
      return strf("{:.2f} us", microseconds / turns_);
    };
    for (Rung& rung : rungs_) {
      rung.note += strf("; by estimate {} a turn, against {} in the graph",
                        per_turn(rung.microseconds), per_turn(as_graph));
    }
    const double as_kernel = rungs_[0].microseconds;
    if (forced_ == LoopRung::kAuto) {
      add(in_the_graph(strf("{}by estimate {} a turn against {} in one kernel",
                            as_graph < as_kernel ? "that is faster, " : "", per_turn(as_graph),
                            per_turn(as_kernel)),
                       as_graph));
    }
    const double doubt = kDoubtfulRatio * rungs_[0].microseconds;
    std::erase_if(rungs_, [&](const Rung& rung) { return rung.microseconds > doubt; });
    return {std::move(rungs_)};
  }

  passes::LoopFunction function_;
  const LoopSetting& setting_;
  const Target& target_;
  Machine machine_;
  LoopRung forced_;
  double turns_;
  std::vector<LaneAxis> lanes_;
  std::set<int64_t> block_groups_;
  // The quickest by estimate first.
  std::vector<Rung> rungs_;
};

}  // namespace

RungChoice choose_rung(const Op& loop, const std::vector<bool>& wanted,
                       const LoopSetting& setting) {
  if (const std::optional<Obstacle> obstacle = find_obstacle(loop, setting.target))
    return {{in_the_graph(obstacle->reason, 0)}, obstacle->culprit};
  passes::LoopOutline outline = passes::outline_loop(loop, wanted);
  passes::batch_row_indices(outline);
  return Ladder(std::move(outline.function), setting).choose();
}

}  // namespace reprise::compiler
