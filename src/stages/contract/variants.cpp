#include "stages/contract/variants.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "base/text.h"
#include "stages/chains.h"
#include "stages/contract/staging.h"

namespace reprise::stages {
namespace {

// NVRTC takes a fifth of a second for each variant.
constexpr size_t kMostVariants = 4;
constexpr double kHopeless = 1.25;
constexpr size_t kMostAttentionVariants = 3;

struct Ranker {
  const PrivateValues& privates;
  const Machine& machine;

  TileSetting setting(const Stage& stage) const { return tile_setting(stage, privates, machine); }

  // The estimate is rough, so it picks only among tilings that differ in their warps alone.
  std::vector<Tilings> for_contraction(const Stage& stage) const {
    const Contraction contraction = contraction_of(*stage.contraction);
    std::vector<Tilings> tilings;
    std::set<std::tuple<int64_t, int64_t, int64_t, int64_t>> seen;
    const std::vector<RankedTiles> ranked = rank_tiles(contraction, setting(stage));
    for (const auto& [tiles, terms, microseconds] : ranked) {
      if (microseconds > kHopeless * ranked[0].microseconds) break;
      const TileSizes sizes(contraction, tiles);
      if (!seen.emplace(sizes.rows, sizes.grid[2], tiles.split, tiles.by_groups ? sizes.threads : 0)
               .second)
        continue;
      tilings.push_back({{.tiles = tiles}});
      if (tilings.size() == kMostVariants) break;
    }
    return tilings;
  }

  double quickest(const Stage& stage) const {
    return rank_tiles(contraction_of(*stage.contraction), setting(stage)).at(0).microseconds;
  }

  // By the threads and the rows of a block.
  using Blocks = std::map<std::pair<int64_t, int64_t>, RankedTiles>;

  Blocks best_wide_tiles(const Stage& stage) const {
    const Contraction contraction = contraction_of(*stage.contraction);
    Blocks best;
    for (const RankedTiles& ranked : rank_wide_tiles(contraction, setting(stage))) {
      const TileSizes sizes(contraction, ranked.tiles);
      best.try_emplace({sizes.threads, sizes.rows}, ranked);
    }
    return best;
  }

  std::vector<Tilings> for_attention(const std::vector<Stage>& stages) const {
    const Contraction scores = contraction_of(*stages[0].contraction);
    const Contraction mix = contraction_of(*stages[2].contraction);
    int64_t passed_row_bytes = 0;
    for (const Stage* stage : {&stages[0], &stages[1]}) {
      for (const Value* output : stage->outputs) {
        passed_row_bytes += output->type.bytes() / stages[1].shape.outer;
      }
    }
    const auto buffers = std::ssize(stages[0].outputs) + std::ssize(stages[1].outputs) + 3;
    const Blocks seconds = best_wide_tiles(stages[2]);
    const CostModel costs(machine);
    const int multiprocessors = machine.multiprocessors;
    // With few warps, a softmax issues at about two thirds of the full rate.
    const auto softmax_us = [&](int64_t elements) {
      return 1.5 * costs.issue(static_cast<double>(elements * stages[1].cost));
    };
    // Tiles of whole rows may be too few to fill the card. Apart, the rows are written and read
    // again, and there are two more kernels: the estimate of a joined one counts two launches too.
    const double apart =
        quickest(stages[0]) + quickest(stages[2]) + 2 * costs.kernel_boundary() +
        softmax_us(stages[1].elements) / multiprocessors +
        costs.spread(0, 6 * static_cast<double>(stages[1].shape.outer * passed_row_bytes));
    std::multimap<double, Tilings> ranked;
    for (const auto& [block, first] : best_wide_tiles(stages[0])) {
      const auto [threads, rows] = block;
      const auto second = seconds.find(block);
      if (second == seconds.end() || threads < 4 * rows ||
          rows / 2 >= std::max(scores.m, kFragmentRows))
        continue;
      const TileSizes sizes(scores, first.tiles);
      const int64_t bytes = sizes.shared_bytes + TileSizes(mix, second->second.tiles).shared_bytes +
                            rows * passed_row_bytes + kSharedLineBytes * buffers;
      if (bytes > machine.shared_bytes) continue;
      const int64_t elements = ceil_div(product(sizes.grid), multiprocessors) * rows * scores.n;
      const double joined = first.microseconds + second->second.microseconds +
                            softmax_us(elements) * (threads < 256 ? 1.5 : 1);
      if (joined > apart) continue;
      ranked.emplace(joined, Tilings{{.tiles = first.tiles},
                                     {.tile_rows = rows, .group_rows = scores.m},
                                     {.tiles = second->second.tiles}});
    }
    std::vector<Tilings> tilings;
    for (auto& [microseconds, one] : ranked) {
      if (tilings.size() < kMostAttentionVariants) tilings.push_back(std::move(one));
    }
    return tilings;
  }
};

std::string describe(const Contraction& c) {
  const std::string window = c.window.empty() ? "" : strf(" over a {} window", join(c.window, "x"));
  return strf("{}{}x{}x{} of {}{}", c.batch > 1 ? strf("{} of ", c.batch) : "", c.m, c.n, c.k,
              dtype_name(c.dtype), window);
}

}  // namespace

TileSetting tile_setting(const Stage& stage, const PrivateValues& privates,
                         const Machine& machine) {
  return {machine, rhs_layout(stage, privates) == RhsLayout::kTapsLast, stage.cost,
          byte_layout(stage, privates).has_value()};
}

std::vector<Tilings> rank_tilings(const std::vector<Stage>& stages, const PrivateValues& privates,
                                  const Machine& machine) {
  const Ranker ranker{privates, machine};
  return stages.size() == 1 ? ranker.for_contraction(stages[0]) : ranker.for_attention(stages);
}

KernelProblem contraction_variants(const std::vector<Stage>& stages, const PrivateValues& privates,
                                   int multiprocessors, const std::vector<Tilings>& tilings,
                                   const ValueSet& fixed) {
  const bool is_attention = stages.size() > 1;
  KernelProblem problem{.name =
                            strf("{} {}", is_attention ? "attention with scores" : "contraction",
                                 describe(contraction_of(*stages[0].contraction)))};
  for (const Tilings& one : tilings) {
    problem.variants.push_back(generate_kernel(stages, privates, multiprocessors, one, fixed));
    problem.variant_names.push_back(name_of(one[0].tiles) +
                                    (is_attention ? ", then " + name_of(one[2].tiles) : ""));
  }
  const ValueList arguments = kernel_arguments(stages);
  const size_t inputs = arguments.size() - stages.back().outputs.size();
  for (size_t i = 0; i < arguments.size(); ++i) {
    (i < inputs ? problem.inputs : problem.outputs).push_back(arguments[i]->type);
  }
  Tilings plain = tilings[0];
  if (!is_attention) plain[0].tiles = {.warps_k = 4};
  for (Tiling& tiling : plain) {
    tiling.max_width = 1;
    tiling.depth = 0;
  }
  problem.plain = generate_kernel(stages, privates, multiprocessors, plain, {});
  return problem;
}

}  // namespace reprise::stages
