#include <algorithm>
#include <unordered_map>

#include "index/op_maps.h"
#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/cleanup/fold_constants.h"
#include "passes/passes.h"
#include "reference/interpreter.h"

namespace reprise::passes {
namespace {

// The interpreter takes the square of this for a cumulative sum.
constexpr int64_t kMostTableEntries = 256;

bool may_be_table(const Value* value) {
  return !is_float(value->type.dtype) && !is_complex(value->type.dtype) &&
         value->type.elements() > 0 && value->type.elements() <= kMostTableEntries;
}

// These would each be a kernel.
bool is_dear(const Op& op) {
  return (op.kind == OpKind::kScatter || op.kind == OpKind::kReduceWindow ||
          op.kind == OpKind::kReduce || op.kind == OpKind::kSort) &&
         captured_values(op).empty();
}

class Tables {
 public:
  std::optional<Values> fold(Builder& builder, Op& op) {
    if (op.kind == OpKind::kScatter) {
      Value*& indices = op.operands[op.results.size()];
      if (recipes_.contains(indices)) indices = builder.constant(evaluate(indices));
    }
    const auto is_known = [&](const Value* value) {
      return may_be_table(value) && (known_constant(value) != nullptr || recipes_.contains(value));
    };
    const bool is_exact = op.kind == OpKind::kIota || has_trait(op.kind, kExact) || is_dear(op);
    if (op.kind == OpKind::kConstant || !is_exact || !std::ranges::all_of(op.operands, is_known) ||
        !std::ranges::all_of(op.result_values(), may_be_table)) {
      return std::nullopt;
    }
    // A map of positions is cheaper to compute than to load, and other passes look for those.
    const auto is_folded = [&](const Value* value) { return folded_.contains(value); };
    if (!is_dear(op) && std::ranges::none_of(op.operands, is_folded)) {
      recipes_.insert(op.result());
      return std::nullopt;
    }
    Values results;
    for (const Array& table : results_of(op)) results.push_back(builder.constant(table));
    folded_.insert(results.begin(), results.end());
    return results;
  }

 private:
  std::vector<Array> results_of(const Op& op) {
    std::vector<Array> operands;
    for (const Value* operand : op.operands) operands.push_back(evaluate(operand));
    return reference::interpret_op(op, operands);
  }

  Array evaluate(const Value* value) {
    if (known_constant(value) != nullptr) return expanded_constant(value);
    if (!evaluated_.contains(value)) evaluated_.emplace(value, results_of(*value->op)[0]);
    return evaluated_.at(value);
  }

  // Values that could be evaluated, and constants that stand for a dear op or follow from one.
  ValueSet recipes_;
  ValueSet folded_;
  std::unordered_map<const Value*, Array> evaluated_;
};

}  // namespace

void fold_tables(Region& body) {
  Tables tables;
  rewrite(body, [&](Builder& builder, Op& op) { return tables.fold(builder, op); });
}

}  // namespace reprise::passes
