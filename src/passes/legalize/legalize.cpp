#include "passes/legalize/legalize.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "index/op_maps.h"
#include "ir/dynamic_ops.h"
#include "ir/effects.h"
#include "ir/expand/expand.h"
#include "ir/queries.h"
#include "passes/legalize/split_complex.h"
#include "passes/legalize/threading.h"

namespace reprise::passes {
namespace {

constexpr const char* kNotRefined = "a module was compiled before its shapes were refined";

// bf16 holds all tiny floats exactly. A large dot may get its own back, in lower_dots().
std::optional<Values> widen_tiny_floats(Builder& builder, const Op& op) {
  if (op.kind != OpKind::kDotGeneral && op.kind != OpKind::kConvolution) return std::nullopt;
  const TensorType& type = op.result()->type;
  const DType given = op.operands[0]->type.dtype;
  if (!is_tiny_float(given) && !is_tiny_float(type.dtype)) return std::nullopt;
  const DType input = is_tiny_float(given) ? DType::kBF16 : given;
  const DType output = is_tiny_float(type.dtype) ? DType::kF32 : type.dtype;
  Attributes attributes = op.attributes;
  if (is_tiny_float(given)) attributes.set("was_widened", int64_t{1});
  Value* result = builder.add_one(
      op.kind, {builder.convert(op.operands[0], input), builder.convert(op.operands[1], input)},
      {output, type.dims}, attributes);
  return Values{builder.convert(result, type.dtype)};
}

// Tensors are row-major, so a call that wants another layout gets a transposed one.
std::optional<Values> apply_layouts(Builder& builder, const Op& call) {
  if (call.attributes.has("is_transposed")) return std::nullopt;
  Values operands;
  for (Value* operand : call.operands) {
    operands.push_back(builder.transpose(
        operand, layout_of(call, "operand", operands.size(), operand->type.rank())));
  }
  std::vector<Dims> layouts;
  std::vector<TensorType> types;
  for (const auto& result : call.results) {
    layouts.push_back(layout_of(call, "result", types.size(), result->type.rank()));
    types.push_back({result->type.dtype, pick(result->type.dims, layouts.back())});
  }
  if (operands == call.operands && std::ranges::all_of(layouts, std::ranges::is_sorted)) {
    return std::nullopt;
  }
  Attributes attributes = call.attributes;
  attributes.set("is_transposed", int64_t{1});
  Values results = builder.add(call.kind, operands, types, attributes);
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = builder.transpose(results[i], inverse_permutation(layouts[i]));
  }
  return results;
}

// An eigendecomposition is much cheaper without its vectors, but JAX always asks for them.
void mark_dropped_results(Region& body) {
  UseCounts uses = count_uses(body);
  const auto is_unused = [&](const Op& op) { return uses[op.result(0)] == 0; };
  const std::function<void(Region&)> visit = [&](Region& region) {
    for (size_t i = region.ops.size(); i-- > 0;) {
      Op* op = region.ops[i].get();
      for (Region& nested : op->regions) visit(nested);
      if (is_linalg_call(*op) && op->results.size() > 1 && is_unused(*op)) {
        op->attributes.set("drops_first_result", int64_t{1});
      } else if ((has_trait(op->kind, kElementwise) || is_view(op->kind)) && is_unused(*op)) {
        for (const Value* operand : op->operands) --uses[operand];
      }
    }
  };
  visit(body);
}

void expand_ops(Region& body, const RoutineOffer& offer) {
  const Rule rule = [&](Builder& builder, Op& op) -> std::optional<Values> {
    expect(!takes_shapes(op), kNotRefined);
    if (op.kind == OpKind::kCheck) return Values{};
    if (auto expanded = expand_op(builder, op, offer)) return expanded;
    if (op.kind == OpKind::kCustomCall) return apply_layouts(builder, op);
    // An expansion's own loops come here too, so the rule descends by itself.
    for (Region& nested : op.regions) rewrite(nested, rule, Reach::kThisRegion);
    return widen_tiny_floats(builder, op);
  };
  rewrite(body, rule, Reach::kThisRegion);
}

}  // namespace

void legalize(Region& body, const RoutineOffer& offer) {
  for (const auto& argument : body.arguments) expect(argument->type.is_static(), kNotRefined);
  mark_dropped_results(body);
  expand_ops(body, offer);
  split_complex(body);
  thread_through(body, Array({DType::kToken, {}}), has_effect);
  rewrite(body, [](Builder& /*builder*/, Op& op) -> std::optional<Values> {
    if (op.attributes.has("aliased_operands")) put_aliases_first(op);
    return std::nullopt;
  });
}

}  // namespace reprise::passes
