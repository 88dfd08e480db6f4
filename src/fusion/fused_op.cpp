#include "fusion/fused_op.h"

#include <algorithm>
#include <set>
#include <utility>

#include "fusion/stored_values.h"
#include "index/op_maps.h"
#include "ir/queries.h"
#include "stages/elements/windowed_elements.h"
#include "stages/map/reordered_maps.h"
#include "stages/stage_kinds.h"

namespace reprise::fusion {
namespace {

// Nothing stands for an offset that depends on data, a branch or a window.
using Offset = std::optional<Index>;

bool has_index_for_each_element(const Op& gather) {
  return gather.attributes.dims("start_index_map").size() == 1 &&
         gather.operands[1]->type.elements() == gather.result()->type.elements();
}

class Tracer {
 public:
  Tracer(FusedOp& fused, const ValueSet& stored)
      : fused_(fused), stored_(stored), iteration_(pool_.variable("i", fused.elements)) {}

  void trace() {
    const Op& op = *fused_.op;
    if (fused_.kind == stages::Stage::Kind::kMap) {
      enter(op, iteration_, 1);
      return;
    }
    if (fused_.kind == stages::Stage::Kind::kUpdate) {
      const size_t update = overwritten_operands(op);
      for (size_t i = update; i < op.operands.size(); ++i) {
        visit(op.operands[i], i == update ? Offset(iteration_) : std::nullopt, 1);
      }
      fused_.cost += stages::op_cost(op);
      return;
    }
    if (multiplies(fused_.kind) || fused_.kind == stages::Stage::Kind::kFlashAttention) {
      for (const Value* operand : op.operands) visit(operand, std::nullopt, 0);
      return;
    }
    const bool reduces = parallel_reduction(op).has_value();
    for (size_t i = 0; reduces && i < op.results.size(); ++i) visit(op.operands[i], iteration_, 1);
    for (const Value* value : stages::values_read_by(op)) {
      if (!reduces || value->type.elements() != fused_.elements) visit(value, std::nullopt, 1);
    }
    fused_.cost += stages::op_cost(op);
  }

 private:
  void visit(const Value* value, Offset offset, int64_t copies) {
    if (value->type.elements() == 1 && fused_.elements == 1) offset = 0;
    if (known_splat(value) != nullptr || !visited_.emplace(value, offset).second) return;
    if (!stored_.contains(value)) {
      enter(*value->op, offset, copies);
      return;
    }
    fused_.cost += copies;
    const int64_t size = value->type.elements();
    const bool aligned = offset && size > 0 && fused_.elements % size == 0 &&
                         *offset == floor_div(iteration_, fused_.elements / size);
    const auto known = std::find_if(fused_.reads.begin(), fused_.reads.end(),
                                    [&](const Read& read) { return read.value == value; });
    if (known == fused_.reads.end()) {
      fused_.reads.push_back({value, aligned});
    } else {
      known->aligned &= aligned;
    }
  }

  void enter(const Op& op, const Offset& offset, int64_t copies) {
    copies *= stages::unrolled_copies(op);
    if (offset) fused_.widest_run = stages::widest_run(op, fused_.widest_run);
    fused_.cost += stages::op_cost(op) * copies;
    if (offset == iteration_ && op.result()->type.elements() == fused_.elements &&
        stages::prefers_own_order(op)) {
      fused_.reordered.push_back(&op);
    }
    if (offset && has_operand_map(op.kind)) {
      for (size_t i = 0; i < op.operands.size(); ++i) {
        visit(op.operands[i], operand_offset(op, i, *offset), copies);
      }
    } else if (op.kind == OpKind::kGather && has_index_for_each_element(op)) {
      visit(op.operands[0], std::nullopt, copies);
      visit(op.operands[1], offset, copies);
    } else {
      for (const Value* value : stages::values_read_by(op)) visit(value, std::nullopt, copies);
    }
  }

  FusedOp& fused_;
  const ValueSet& stored_;
  IndexPool pool_;
  Index iteration_;
  struct Order {
    using Key = std::pair<const Value*, Offset>;
    bool operator()(const Key& a, const Key& b) const {
      if (a.first != b.first) return std::less()(a.first, b.first);
      return b.second && (!a.second || *a.second < *b.second);
    }
  };
  std::set<Order::Key, Order> visited_;
};

}  // namespace

FusedOp trace_fused_op(const Op& op, const ValueSet& stored) {
  FusedOp fused{.op = &op, .elements = op.result()->type.elements()};
  if (const auto shape = parallel_reduction(op)) {
    fused.kind =
        shape->inner == 1 ? stages::Stage::Kind::kRowReduce : stages::Stage::Kind::kColumnReduce;
    fused.elements = op.operands[0]->type.elements();
    fused.shape = *shape;
  } else if (const auto own = stages::own_stage_of(op.kind)) {
    fused.kind = *own;
  }
  // These two pass over their updates.
  if (fused.kind == stages::Stage::Kind::kUpdate)
    fused.elements = op.operands[overwritten_operands(op)]->type.elements();
  if (fused.kind == stages::Stage::Kind::kScatter)
    fused.elements = op.operands.back()->type.elements();
  Tracer(fused, stored).trace();
  return fused;
}

}  // namespace reprise::fusion
