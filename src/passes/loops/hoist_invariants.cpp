#include <algorithm>
#include <unordered_set>
#include <utility>

#include "index/op_maps.h"
#include "ir/builder.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

// Up to this much memory, what a loop widens may as well be stored before it.
constexpr int64_t kFreeBytes = 1 << 20;
// The most that widening may take on each turn. Unpacking and scaling int4 takes about 12 steps.
constexpr int64_t kMostSteps = 32;
constexpr int64_t kStepsOfAFunction = 16;

// Cheap ops that make a large invariant of smaller ones, as in dequantising weights.
class Widening {
 public:
  Widening(const Value* captured, const ValueSet& invariant) : invariant_(invariant) {
    // A broadcast is never stored, so it is its operand that would be.
    stored_ = captured;
    while (invariant.contains(stored_) && stored_->op->kind == OpKind::kBroadcastInDim) {
      values.insert(stored_);
      stored_ = stored_->op->operands[0];
    }
    follow(stored_);
  }

  // What storing it would cost, or 0 if that is worth while.
  int64_t wasted_bytes() const {
    const int64_t bytes = stored_->type.bytes();
    return steps_ <= kMostSteps && bytes > bytes_read_ + bytes_read_ / 2 ? bytes - bytes_read_ : 0;
  }

  // The results of those ops.
  ValueSet values;

 private:
  void follow(const Value* value) {
    if (steps_ > kMostSteps || !seen_.insert(value).second) return;
    const Op* op = value->op;
    if (known_splat(value) != nullptr || defined_by(value, OpKind::kIota) != nullptr) return;
    // Scales and other small operands are better computed once.
    const bool is_small = value->type.elements() <= stored_->type.elements() / 16;
    if (!invariant_.contains(value) || is_small ||
        !(has_operand_map(op->kind) || is_indexed(op->kind))) {
      bytes_read_ += value->type.bytes();
      return;
    }
    values.insert(value);
    if (!is_view(op->kind)) steps_ += has_trait(op->kind, kExact) ? 1 : kStepsOfAFunction;
    for (const Value* operand : op->operands) follow(operand);
  }

  const ValueSet& invariant_;
  const Value* stored_;
  ValueSet seen_;
  int64_t bytes_read_ = 0;
  int64_t steps_ = 0;
};

// The invariants that each turn had better compute again.
ValueSet too_wide_to_store(const Region& turn, const ValueSet& invariant) {
  ValueSet used(turn.results.begin(), turn.results.end());
  for (const auto& op : turn.ops) {
    if (invariant.contains(op->result())) continue;
    used.insert(op->operands.begin(), op->operands.end());
    for (const Value* value : captured_values(*op)) used.insert(value);
  }
  ValueSet repeated;
  int64_t wasted = 0;
  for (const Value* value : used) {
    if (!invariant.contains(value)) continue;
    Widening widening(value, invariant);
    wasted += widening.wasted_bytes();
    if (widening.wasted_bytes() > kFreeBytes / 64) repeated.merge(widening.values);
  }
  return wasted > kFreeBytes ? repeated : ValueSet();
}

// The ops of `repeated` leave a copy behind, since others that move may use them too.
void move_out(Builder& outside, Region& turn, const ValueSet& invariant, const ValueSet& repeated) {
  ValueMap copies;
  for (auto& op : std::exchange(turn.ops, {})) {
    const Value* result = op->result();
    if (repeated.contains(result)) {
      copies[result] =
          turn.append(op->kind, op->operands, {result->type}, op->attributes, op->location)
              ->result();
    }
    if (invariant.contains(result)) {
      outside.insert(std::move(op));
    } else {
      turn.ops.push_back(std::move(op));
    }
  }
  if (!copies.empty()) replace_uses(turn, copies);
}

// Those are read as they lie.
ValueSet views_of_streamed_weights(const Region& turn) {
  ValueSet views;
  for (const auto& op : turn.ops) {
    const bool streams = op->kind == OpKind::kStreamedDot || op->kind == OpKind::kPipelinedDot;
    for (size_t i = 1; streams && i < op->operands.size(); ++i) {
      const Value* value = op->operands[i];
      for (; value->op != nullptr && is_view(value->op->kind); value = value->op->operands[0])
        views.insert(value);
    }
  }
  return views;
}

}  // namespace

void hoist_invariants(Region& body) {
  rewrite(body, [](Builder& outside, Op& loop) -> std::optional<Values> {
    if (loop.kind != OpKind::kLoop) return std::nullopt;
    // Where the loop takes no turn, an inner loop might not end, and a user's function might fail.
    const bool takes_a_turn = is_counted(loop);
    const ValueSet invariant = invariant_values(loop, [&](const Op& op) {
      return !is_control_flow(op.kind) && (takes_a_turn || op.kind != OpKind::kCustomCall);
    });
    move_out(outside, loop.regions[0], invariant, too_wide_to_store(loop.regions[0], invariant));
    return std::nullopt;
  });
}

void hoist_invariant_layouts(Region& body) {
  rewrite(body, [](Builder& outside, Op& loop) -> std::optional<Values> {
    if (loop.kind != OpKind::kLoop) return std::nullopt;
    const ValueSet streamed = views_of_streamed_weights(loop.regions[0]);
    const ValueSet invariant = invariant_values(loop, [&](const Op& op) {
      if (streamed.contains(op.result())) return false;
      return is_view(op.kind) || op.kind == OpKind::kPad || op.kind == OpKind::kConstant;
    });
    move_out(outside, loop.regions[0], invariant, {});
    return std::nullopt;
  });
}

}  // namespace reprise::passes
