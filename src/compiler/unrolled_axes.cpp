#include "compiler/unrolled_axes.h"

#include <utility>

#include "compiler/loops/estimates.h"
#include "fusion/fusion.h"
#include "fusion/schedule.h"
#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/layout/short_axes.h"
#include "passes/passes.h"

namespace reprise::compiler {
namespace {

// Other programs are spared the time that two estimates take.
constexpr size_t kLeastValues = 32;
constexpr size_t kMostOpsForEach = 4;
// The estimates are no better than this.
constexpr double kLeastGain = 1.1;

double estimated_us(const Region& original, const Target& target) {
  Region body = clone_region(original);
  passes::lower_reductions(body, target);
  passes::prepare_for_fusion(body);
  passes::eliminate_dead_code(body);
  fusion::FusedProgram fused =
      fusion::fuse(body, fusion::FusionOptions::for_kernels(target.costs()));
  fusion::schedule(fused.entry);
  return region_us(fused.entry, target);
}

}  // namespace

void unroll_short_axes(Region& body, const Target& target) {
  const passes::ShortAxes axes = passes::find_short_axes(body);
  size_t ops = 0;
  for_each_op(body, [&](const Op& /*op*/) { ++ops; });
  if (axes.size() < kLeastValues || kMostOpsForEach * axes.size() < ops) return;
  Region unrolled = passes::unroll_axes(body, axes);
  passes::simplify(unrolled);
  passes::eliminate_common_subexpressions(unrolled);
  passes::eliminate_dead_code(unrolled);
  if (kLeastGain * estimated_us(unrolled, target) >= estimated_us(body, target)) return;
  body = std::move(unrolled);
  // Each component now has gathers of its own.
  passes::compose_moves(body);
}

}  // namespace reprise::compiler
