#include "passes/loops/assumption.h"

#include <algorithm>

#include "ir/indexing.h"
#include "ir/queries.h"
#include "ir/views.h"

namespace reprise::passes {
namespace {

// Whether the windows come one after another, each at an index vector along the last axis.
bool has_plain_order(const WindowPlacement& placement, const Value* windows, const Value* indices) {
  const int64_t vector_axis = indices->type.rank() - 1;
  return placement.index_vector_axis == vector_axis &&
         placement.window_axes == other_axes(windows->type.rank(), iota_dims(vector_axis));
}

// A gather may spell out starts of zero that a scatter leaves unsaid.
bool only_adds_zeros(const Value* longer, const Value* indices) {
  const Op* join = defined_by(longer, OpKind::kConcatenate);
  return join != nullptr && join->operands[0] == indices &&
         join->attributes.integer("dimension") == indices->type.rank() - 1 &&
         std::all_of(join->operands.begin() + 1, join->operands.end(),
                     [](const Value* piece) { return is_splat_of(piece, 0); });
}

bool reads_where_written(const Op& gather, const Op& scatter) {
  const WindowPlacement read = window_placement(gather);
  const WindowPlacement written = window_placement(scatter);
  const Value* indices = scatter.operands[1];
  const Value* updates = scatter.operands[2];
  const Dims sizes = window_sizes(scatter);
  // A gather would clamp a longer window that lies partly outside.
  const auto is_one_row = [&](int64_t axis) { return sizes[axis] == 1; };
  return (gather.operands[1] == indices || only_adds_zeros(gather.operands[1], indices)) &&
         has_plain_order(read, gather.result(), gather.operands[1]) &&
         has_plain_order(written, updates, indices) &&
         gather.attributes.dims("slice_sizes") == sizes &&
         read.operand_batch_axes == written.operand_batch_axes &&
         read.indices_batch_axes == written.indices_batch_axes &&
         std::ranges::all_of(written.indexed_axes, is_one_row) &&
         std::ranges::mismatch(written.indexed_axes, read.indexed_axes).in1 ==
             written.indexed_axes.end();
}

}  // namespace

const Value* Assumption::resolve(const Value* value) {
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  if (value->op == nullptr) return value;
  const Value* resolved = resolve_result(*value->op, value);
  return known_[value] = resolved;
}

const Value* Assumption::resolve_result(const Op& op, const Value* value) {
  const auto is_false_operand = [&](const Value* operand) { return is_false(operand); };
  switch (op.kind) {
    case OpKind::kConstant:
      return value->type.dtype == DType::kBool && is_splat_of(value, 0) ? nullptr : value;
    case OpKind::kSelect:
      return is_false(op.operands[0]) || are_equal(op.operands[1], op.operands[2])
                 ? resolve(op.operands[2])
                 : value;
    case OpKind::kAnd:
      return std::ranges::any_of(op.operands, is_false_operand) ? nullptr : value;
    case OpKind::kReduce:
      if (simple_combiner(op.regions[0]) != OpKind::kOr) return value;
      [[fallthrough]];
    case OpKind::kOr:
    case OpKind::kReshape:
    case OpKind::kBroadcastInDim:
      return std::ranges::all_of(op.operands, is_false_operand) ? nullptr : value;
    case OpKind::kDynamicUpdateSlice:
    case OpKind::kScatter:
      return writes_back(op) ? resolve(op.operands[0]) : value;
    case OpKind::kLoop:
      resolve_carries(op);
      return known_.at(value);
    default:
      return value;
  }
}

// Supposes that all carries keep their first values, and then those that a turn bears out.
void Assumption::resolve_carries(const Op& loop) {
  const Region& turn = loop.regions[0];
  Dims kept = iota_dims(std::ssize(loop.operands));
  for (size_t dropped = 1; dropped > 0;) {
    Assumption within = *this;
    for (const int64_t i : kept) within.known_[turn.arguments[i].get()] = resolve(loop.operands[i]);
    dropped = std::erase_if(
        kept, [&](int64_t i) { return !within.are_equal(turn.results[i], loop.operands[i]); });
  }
  for (const auto& result : loop.results) known_[result.get()] = result.get();
  for (const int64_t i : kept) known_[loop.result(i)] = resolve(loop.operands[i]);
}

bool Assumption::writes_back(const Op& op) {
  const bool is_scatter = op.kind == OpKind::kScatter;
  if (is_scatter &&
      (op.results.size() != 1 || op.regions[0].results[0] != op.regions[0].arguments[1].get())) {
    return false;
  }
  const Value* update = resolve(op.operands[is_scatter ? 2 : 1]);
  if (update == nullptr) return is_false(op.operands[0]);
  const Op* read = is_scatter ? defined_by(storage_of(update), OpKind::kGather)
                              : defined_by(update, OpKind::kDynamicSlice);
  if (read == nullptr || read->operands[0]->type != op.result()->type ||
      !are_equal(read->operands[0], op.operands[0])) {
    return false;
  }
  return is_scatter
             ? reads_where_written(*read, op)
             : std::equal(op.operands.begin() + 2, op.operands.end(), read->operands.begin() + 1);
}

}  // namespace reprise::passes
