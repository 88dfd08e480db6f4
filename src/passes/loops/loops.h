#pragma once

#include <optional>

#include "ir/builder.h"
#include "ir/module.h"
#include "machine/cost_model.h"

// Passes that move work out of loops, or make it easier to divide.
namespace reprise::passes {

// JAX's `while` under `vmap` runs until the last lane stops, and keeps the others as they are.
struct LaneMask {
  // Which lanes go on, as the condition and as the body compute it.
  Value* in_condition = nullptr;
  Value* in_body = nullptr;
};

// Finds that mask in a `while`, of whose carries these vary.
std::optional<LaneMask> find_lane_mask(const Op& loop, const Dims& carried);

// Where a carry is such a mask, and lanes outside it provably change nothing, the loop's test is
// marked `any_lane`: a group of lanes may stop as soon as its own have. Only for a loop function,
// since the mark holds only while the loop's other results stay unused.
void release_idle_lanes(Region& body);

// Such a loop may treat all lanes alike for as long as any is at its first step, as Diffrax's
// Runge-Kutta methods do. Those turns become a loop of their own, marked `is_opening`, so that the
// lanes of the rest are independent.
void peel_opening_turns(Region& body);

// A loop with short turns and small entries becomes two. The outer one takes as many entries as are
// waiting, and gives the outputs together. The inner one has no feed, so it may become a kernel.
void batch_feeds(Region& body);

// A loop that calls the host only in a branch, as to raise an error or to print now and then, gets
// a copy without the calls. That takes its turns for as long as no such branch would be taken.
void quieten_loops(Region& body, const Machine& machine);

// In loops, a scatter of one window becomes a dynamic_update_slice.
void update_instead_of_scattering(Region& body);

// A scan over layers that changes a part of each layer of one stack, such as a KV cache, and stacks
// the results, changes those parts in place instead.
void update_within_stacks(Region& body);

// A product of invariant weights with a slice of an invariant tensor becomes a slice of one large
// product, which hoisting then moves out. That goes for pieces of a concatenation too. A long loop
// is first split into spans, with a product for each.
void batch_sliced_products(Region& body, const CostModel& costs);

// A carry that only adds up products or reductions collects their operands instead. The same
// products and sums are made after the loop, for many turns at once.
void defer_sums(Region& body, const CostModel& costs);

// The loop as a loop of spans, each a loop of at most so many turns. Both are marked.
Values split_by_turns(Builder& builder, const Op& loop, int64_t most_turns);

// Cumulative reductions, which arrive as windows of the whole length, take linear time.
void lower_scans(Region& body, const Machine& machine);

}  // namespace reprise::passes
