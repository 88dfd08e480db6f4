#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

constexpr size_t kMostMapsSearched = 32;

// The maps that lie between a tensor and transposes, all of one permutation.
struct MapsOfTransposes {
  // False if a tensor of the same size comes from anywhere else.
  bool search(const Value* value) {
    if (value->type.rank() == 0 || known_splat(value) != nullptr ||
        defined_by(value, OpKind::kBroadcastInDim) != nullptr || maps.contains(value->op)) {
      return true;
    }
    if (const Op* transpose = defined_by(value, OpKind::kTranspose)) {
      const Dims& own = transpose->attributes.dims("permutation");
      if (permutation.empty()) permutation = own;
      return permutation == own;
    }
    if (value->op == nullptr || !has_trait(value->op->kind, kElementwise) ||
        value->op->attributes.has("held") || maps.size() == kMostMapsSearched) {
      return false;
    }
    maps.insert(value->op);
    return std::ranges::all_of(value->op->operands, [&](const Value* one) { return search(one); });
  }

  bool moves_innermost_axis() const {
    return !permutation.empty() && permutation.back() != std::ssize(permutation) - 1;
  }

  std::unordered_set<const Op*> maps;
  Dims permutation;
};

}  // namespace

// Each map moves for all its users. A copy for the reduction alone might round differently.
void reduce_in_stored_order(Region& body, const CostModel& costs) {
  std::unordered_map<const Op*, Dims> permutations;
  for_each_op(body, [&](const Op& op) {
    if (op.kind != OpKind::kReduce || op.results.size() > 1 || op.attributes.has("serial") ||
        op.operands[0]->type.elements() <= costs.elements_of_a_launch()) {
      return;
    }
    MapsOfTransposes found;
    if (!found.search(op.operands[0]) || !found.moves_innermost_axis()) return;
    for (const Op* map : found.maps) permutations.emplace(map, found.permutation);
  });
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    const auto found = permutations.extract(&op);
    if (!found) return std::nullopt;
    const Dims order = inverse_permutation(found.mapped());
    Values operands = op.operands;
    for (Value*& operand : operands) {
      if (operand->type.rank() > 0) operand = builder.transpose(operand, order);
    }
    const TensorType& type = op.result()->type;
    Value* moved =
        builder.add_one(op.kind, operands, {type.dtype, pick(type.dims, order)}, op.attributes);
    return Values{builder.transpose(moved, found.mapped())};
  });
}

}  // namespace reprise::passes
