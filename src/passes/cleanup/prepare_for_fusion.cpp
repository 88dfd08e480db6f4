#include <algorithm>

#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/loops/stacks.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

// Each piece is a branch, and may be a parameter, of one kernel.
constexpr int64_t kMostPieces = 32;

Value* nest_concatenation(Builder& builder, const Op& op) {
  const int64_t axis = op.attributes.integer("dimension");
  Values groups;
  for (auto first = op.operands.begin(); first != op.operands.end();) {
    const auto last = first + std::min(kMostPieces, op.operands.end() - first);
    groups.push_back(builder.concatenate({first, last}, axis));
    first = last;
  }
  return builder.concatenate(groups, axis);
}

Value* private_fill(Builder& builder, Value* value) {
  const Op* op = storage_of(value)->op;
  const bool is_fill =
      op != nullptr && (known_splat(op->result()) != nullptr || op->kind == OpKind::kIota ||
                        op->kind == OpKind::kBroadcastInDim);
  if (!is_fill) return value;
  builder.set_location(op->location);
  return builder.reshape(
      builder.add_one(op->kind, op->operands, op->result()->type, op->attributes),
      value->type.dims);
}

// After each has got a fill of its own.
void mark_unread_fills(const Op& loop) {
  const UseCounts uses = count_uses(loop.regions[0]);
  for (size_t i = 0; i < loop.operands.size(); ++i) {
    const Value* fill = storage_of(loop.operands[i]);
    if (known_splat(fill) != nullptr && overwrites_whole(loop, i, uses))
      fill->op->attributes.set("unread", int64_t{1});
  }
}

void give_results_private_fills(Region& region) {
  Builder builder(region);
  for (Value*& result : region.results) result = private_fill(builder, result);
}

}  // namespace

void prepare_for_fusion(Region& body) {
  const Rule remove_barrier = [](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kOptimizationBarrier) return std::nullopt;
    // No product merges into a sum across a reshape.
    Values aliases;
    for (Value* operand : op.operands) {
      const Op* reshape = defined_by(operand, OpKind::kReshape);
      aliases.push_back(builder.add_one(OpKind::kReshape,
                                        reshape != nullptr ? reshape->operands : Values{operand},
                                        operand->type));
    }
    return aliases;
  };
  rewrite(body, remove_barrier, Reach::kEveryRegion);

  rewrite(body, [](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind == OpKind::kConcatenate && std::ssize(op.operands) > kMostPieces) {
      return Values{nest_concatenation(builder, op)};
    }
    for (size_t i = 0; i < overwritten_operands(op); ++i) {
      op.operands[i] = private_fill(builder, op.operands[i]);
    }
    if (op.kind == OpKind::kLoop) mark_unread_fills(op);
    if (is_control_flow(op.kind)) {
      for (Region& nested : op.regions) give_results_private_fills(nested);
    }
    return std::nullopt;
  });
  give_results_private_fills(body);
}

}  // namespace reprise::passes
