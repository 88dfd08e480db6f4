#include <algorithm>
#include <cmath>

#include "passes/patterns/attention/flash_draft.h"
#include "passes/patterns/attention/score_tensors.h"

namespace reprise::passes {

// The terms of the two may differ by the product of the output's gradient with the values, and by
// factors that are the same along a row.
Value* FlashDraft::sum_from_product(Builder& builder, const Machine& machine) {
  const Sink& sum = *sinks_[0];
  const Sink& product = *sinks_[1];
  Monomial ratio = monomial_of(region_.results[0]);
  const Monomial weight = monomial_of(region_.results[1]);
  ratio.coefficient /= weight.coefficient;
  for (const auto& [symbol, power] : weight.powers) ratio.powers[symbol] -= power;
  builder.set_location(sum.op->location);
  ScoreTensors tensors(builder, axes_, side_);
  Value* total = nullptr;
  Values factors;
  const Dims dims = {attention_.batch, attention_.rows};
  for (const auto& [symbol, power] : ratio.powers) {
    if (power != 0 &&
        (std::ranges::count(arguments_, symbol) == 0 || !is_float(symbol->type.dtype)))
      return nullptr;
  }
  // In the order of the arguments, since that of their addresses would change the rounding.
  for (size_t number = 0; number < arguments_.size(); ++number) {
    const int power = ratio.powers[arguments_[number]];
    if (power == 0) continue;
    const Input& input = inputs_[number];
    if (input.source != nullptr) {
      if (power != 1 || total != nullptr || (*input.source)[1 - side_] != *product.matrix)
        return nullptr;
      const auto widened = [&](const Matrix& matrix) {
        return builder.convert(axes_.arrange(builder, matrix, side_), DType::kF32);
      };
      const Matrix output{product.op->result(), product.parts, product.feature_axes};
      total = builder.sum(
          builder.map(OpKind::kMultiply, {widened((*input.source)[side_]), widened(output)}), {2});
      continue;
    }
    const ScoreTensor tensor = tensors.arrange(tensor_of(builder, input), input.layout);
    if (tensors.varies_along(tensor, 1 - side_)) return nullptr;
    Value* factor = builder.convert(tensors.as_operand(tensor), DType::kF32);
    factor =
        builder.broadcast(builder.reshape(factor, {dims[0], factor->type.dims[1]}), dims, {0, 1});
    if (power < 0) factor = builder.map(OpKind::kDivide, {builder.splat(factor->type, 1), factor});
    factors.insert(factors.end(), std::abs(power), factor);
  }
  if (total == nullptr || !std::isnormal(ratio.coefficient)) return nullptr;
  factors.push_back(builder.splat(total->type, ratio.coefficient));
  for (Value* factor : factors) total = builder.map(OpKind::kMultiply, {total, factor});
  const Layout own = concat(axes_.batch, axes_.sides[side_]);
  total = builder.transpose(builder.reshape(total, pick(axes_.sizes, own)),
                            order_towards(own, flattened(sum.parts)));
  const TensorType& type = sum.op->result()->type;
  total = builder.convert(builder.reshape(total, type.dims), type.dtype);
  const auto is_predicate = [](const auto& power) {
    return power.first->type.dtype == DType::kBool;
  };
  if (std::ranges::none_of(weight.powers, is_predicate)) return total;

  // A select keeps a NaN among the values out of the sum, but not out of the product.
  Region exact;
  Builder inside(exact);
  exact.results = FlashDraft(scores_, {&sum}).add_to(inside, machine);
  if (exact.results.empty()) return nullptr;
  return builder.choose(any_of(builder, {exceeds(builder, total, kMostFinite)}), {total},
                        std::move(exact), {{"is_fallback", int64_t{1}}})[0];
}

}  // namespace reprise::passes
