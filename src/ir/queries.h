#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "ir/module.h"

namespace reprise::inline ir {

// The op that defines the value, if it is of this kind.
inline Op* defined_by(const Value* value, OpKind kind) {
  return value->op != nullptr && value->op->kind == kind ? value->op : nullptr;
}

// Whether the op's regions work on whole tensors. All other regions are functions of scalars.
inline bool is_control_flow(OpKind kind) {
  return kind == OpKind::kWhile || kind == OpKind::kLoop || kind == OpKind::kCase ||
         kind == OpKind::kIf;
}

// How many leading operands the op updates in place: result i takes over operand i's buffer.
inline size_t overwritten_operands(const Op& op) {
  if (op.kind == OpKind::kLoopKernel || op.kind == OpKind::kRoutine ||
      (op.kind == OpKind::kCustomCall && op.attributes.has("in_place"))) {
    return op.attributes.integer("in_place");
  }
  const bool in_place = op.kind == OpKind::kDynamicUpdateSlice || op.kind == OpKind::kScatter ||
                        op.kind == OpKind::kSortSteps || op.kind == OpKind::kLoop;
  return in_place ? op.results.size() : 0;
}

// The elements of a constant that the compiler may look at. Null for any other value.
const Array* known_constant(const Value* value);
// The scalar that fills such a constant, if one does.
const Array* known_splat(const Value* value);
// Whether it is such a splat of exactly this number. The two zeros of a float differ.
bool is_splat_of(const Value* value, double number);
// The start of a dynamic slice once it is clamped to [0, last], if that is known.
std::optional<int64_t> known_start(const Value* start, int64_t last);

// Whether a few elementwise ops and broadcasts make it of iotas and splats, as with a causal mask.
bool is_of_positions(const Value* value, int steps = 6);

// Looks through reshapes, which share their operand's bytes.
const Value* storage_of(const Value* value);

// For a region that applies one commutative, associative op to its two arguments, that op.
std::optional<OpKind> simple_combiner(const Region& region);

// Whether two ops would give the same results for the same operands. Of regions, it knows only
// simple combiners.
bool is_same_operation(const Op& a, const Op& b);

// Whether it is a cumulative reduction of so few elements that a sum of narrow floats rounds at
// each step, as the specification words it.
bool is_short_scan(const Op& op);

// The values from outside that the regions use, each once.
Values captured_values(const Region& region);
Values captured_values(const Op& op);
// Those, and its operands.
Values values_used_by(const Op& op);

// Visits nested ops too, each before the op that holds it.
void for_each_op(const Region& region, const std::function<void(const Op&)>& visit);

// The results of the ops in a loop's turn that no carry affects, and that `may_move` lets out.
std::unordered_set<const Value*> invariant_values(const Op& loop,
                                                  const std::function<bool(const Op&)>& may_move);

// What a loop captures, and what it computes of that alone.
std::unordered_set<const Value*> same_on_every_turn(const Op& loop);

// How often each value is an operand or a region's result.
using UseCounts = std::unordered_map<const Value*, int>;
UseCounts count_uses(const Region& region);

// The ops of one region that have each value as an operand.
using Users = std::unordered_map<const Value*, std::vector<const Op*>>;
Users users_in(const Region& region);

}  // namespace reprise::inline ir
