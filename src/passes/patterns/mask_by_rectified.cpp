#include <algorithm>

#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

// Computing such a value again would read two tensors, so it would be stored instead.
bool joins_two_tensors(const Value* value) {
  return defined_by(value, OpKind::kAdd) != nullptr &&
         std::ranges::none_of(value->op->operands, [](const Value* operand) {
           return known_splat(operand) != nullptr ||
                  defined_by(operand, OpKind::kBroadcastInDim) != nullptr;
         });
}

// With no other use of such a value, the relu can be the product's epilogue.
bool is_of_a_dense_layer(const Value* value) {
  const auto is_product = [](const Value* one) {
    return defined_by(one, OpKind::kDotGeneral) != nullptr;
  };
  return is_product(value) || (defined_by(value, OpKind::kAdd) != nullptr &&
                               std::ranges::any_of(value->op->operands, is_product));
}

void mask_in(Region& region) {
  ValueMap rectified;
  for (const auto& op : region.ops) {
    for (Region& nested : op->regions) mask_in(nested);
    if (op->operands.size() != 2 || !is_splat_of(op->operands[1], 0)) continue;
    Value*& sum = op->operands[0];
    if (op->kind == OpKind::kMaximum && (joins_two_tensors(sum) || is_of_a_dense_layer(sum)))
      rectified[sum] = op->result();
    if (op->kind == OpKind::kCompare && rectified.contains(sum) &&
        op->attributes.text("comparison_direction") == "GT" &&
        op->attributes.integer("total_order") == 0) {
      sum = rectified.at(sum);
    }
  }
}

}  // namespace

void mask_by_rectified(Region& body) { mask_in(body); }

}  // namespace reprise::passes
