#include "passes/patterns/attention/flash_draft.h"

#include <algorithm>

#include "index/op_maps.h"
#include "passes/patterns/attention/decoding_operands.h"
#include "passes/patterns/attention/decoding_tiles.h"

namespace reprise::passes {
namespace {

// From a reduction to the scores that use it.
constexpr int kMostStepsOnRows = 16;

// It only widens a float, so the narrower one is less to read.
bool widens(const Op& op) {
  return op.kind == OpKind::kConvert && is_narrow_float(op.operands[0]->type.dtype) &&
         op.result()->type.dtype == DType::kF32 && !op.attributes.has("held");
}

}  // namespace

FlashDraft::FlashDraft(const Scores& scores, std::vector<const Sink*> sinks)
    : scores_(scores),
      axes_(scores.axes),
      sinks_(std::move(sinks)),
      side_(sinks_[0]->side),
      attention_{axes_.size(axes_.batch), axes_.size(axes_.sides[side_]),
                 axes_.size(axes_.sides[1 - side_]),
                 pick(axes_.sizes, concat(axes_.batch, axes_.sides[side_]))},
      operands_(sinks_.size()) {
  for (size_t i = 0; i < sinks_.size(); ++i) {
    const Sink& sink = *sinks_[i];
    region_.results.push_back(scalar(sink.terms, scores_.layouts.at(sink.terms)));
    attention_.results.emplace_back();
    if (sink.matrix) continue;
    attention_.results[i].combiner = simple_combiner(sink.op->regions[0]);
    const Value* result = sink.op->result();
    follows_[result] = true;
    scalars_[{result, flattened(sink.parts)}] =
        add_argument(result->type.dtype, FlashAttention::Origin::Kind::kReduction, i);
  }
}

Value* FlashDraft::scalar(Value* value, const Layout& layout) {
  Value*& known = scalars_[{value, layout}];
  if (known == nullptr) known = trace(value, layout);
  return known;
}

Value* FlashDraft::trace(Value* value, const Layout& layout) {
  if (const Array* splat = known_splat(value)) return inside_.splat(*splat, {});
  const DType dtype = value->type.dtype;
  const Op* op = value->op;
  if (const auto source = scores_.sources.find(op); source != scores_.sources.end()) {
    return add_input(dtype, {.source = &source->second});
  }
  if (op != nullptr && is_view(op->kind)) {
    if (const auto inner = axes_.operand_layout(*op, 0, layout))
      return scalar(op->operands[0], *inner);
  }
  if (op == nullptr || !has_trait(op->kind, kElementwise) ||
      !(scores_.layouts.contains(value) || widens(*op) ||
        follows_own_reduction(value, kMostStepsOnRows))) {
    return add_input(dtype, {.tensor = value, .layout = layout});
  }
  Values operands;
  for (Value* operand : op->operands) {
    operands.push_back(scalar(operand, operand->type.elements() == 1 ? Layout{} : layout));
  }
  inside_.set_location(op->location);
  return inside_.add_one(op->kind, operands, {dtype, {}}, op->attributes);
}

bool FlashDraft::follows_own_reduction(const Value* value, int steps) {
  if (const auto known = follows_.find(value); known != follows_.end()) return known->second;
  const Op* op = value->op;
  const bool follows = op != nullptr && steps > 0 &&
                       (has_trait(op->kind, kElementwise) || is_view(op->kind)) &&
                       std::ranges::any_of(op->operands, [&](const Value* operand) {
                         return follows_own_reduction(operand, steps - 1);
                       });
  return follows_[value] = follows;
}

Value* FlashDraft::add_argument(DType dtype, FlashAttention::Origin::Kind kind, size_t index) {
  attention_.origins.push_back({kind, index});
  return region_.add_argument({dtype, {}});
}

Value* FlashDraft::add_input(DType dtype, Input input) {
  using enum FlashAttention::Origin::Kind;
  const bool is_product = input.source != nullptr;
  inputs_.push_back(std::move(input));
  return add_argument(dtype, is_product ? kProduct : kTensor,
                      std::exchange(operands_, operands_ + (is_product ? 2 : 1)));
}

Values FlashDraft::inputs() const {
  Values values;
  for (const Sink* sink : sinks_) {
    values.push_back(sink->matrix ? sink->matrix->value : sink->op->operands[1]);
  }
  for (const Input& input : inputs_) {
    if (input.source == nullptr) {
      values.push_back(input.tensor);
    } else {
      for (const Matrix& matrix : *input.source) values.push_back(matrix.value);
    }
  }
  return values;
}

// A product lies as the queries do, or the keys, which is how the next op usually wants it.
Dims FlashDraft::stored_order(const Sink& sink) const {
  Dims order = other_axes(std::ssize(sink.parts), sink.feature_axes);
  if (!sink.matrix) return order;
  const auto first = std::ranges::find_if(inputs_, [](const Input& one) { return one.source; });
  const Layout model = flattened((*first->source)[side_].parts);
  std::ranges::stable_sort(order, {}, [&](int64_t axis) {
    const Layout& part = sink.parts[axis];
    return part.empty() ? -1 : std::ranges::find(model, part[0]) - model.begin();
  });
  return concat(order, sink.feature_axes);
}

Values FlashDraft::add_to(Builder& builder) { return add_op(builder, arranged_operands(builder)); }

Values FlashDraft::add_for_few_rows(Builder& builder, const UseCounts& uses,
                                    const Machine& machine) {
  Values operands = arranged_operands(builder);
  if (!prepare_decoding(builder, uses, region_, attention_, operands) ||
      !choose_decoding_tiles(attention_, operands, std::ssize(kept_terms(attention_, region_)),
                             machine)) {
    return {};
  }
  return add_op(builder, operands);
}

Values FlashDraft::arranged_operands(Builder& builder) {
  builder.set_location(sinks_.back()->op->location);
  Values operands;
  for (const Sink* sink : sinks_) {
    const Layout layout = flattened(sink->parts, stored_order(*sink));
    const Dims strides = row_major_strides(
        concat(pick(axes_.sizes, layout), {sink->matrix ? sink->matrix->features() : 1}));
    FlashAttention::Result& result = attention_.results[operands.size()];
    for (const int64_t axis : concat(axes_.batch, axes_.sides[side_])) {
      result.strides.push_back(strides[std::ranges::find(layout, axis) - layout.begin()]);
    }
    if (sink->matrix) {
      operands.push_back(axes_.arrange(builder, *sink->matrix, 1 - side_));
    } else {
      operands.push_back(sink->op->operands[1]);
    }
  }
  for (const Input& input : inputs_) {
    if (input.source == nullptr) {
      operands.push_back(axes_.arrange(builder, input.tensor, input.layout, side_));
      continue;
    }
    for (const size_t side : {side_, 1 - side_}) {
      operands.push_back(axes_.arrange(builder, (*input.source)[side], side));
    }
  }
  return operands;
}

Values FlashDraft::add_op(Builder& builder, const Values& operands) {
  std::vector<TensorType> types;
  for (const Sink* sink : sinks_) {
    const TensorType& type = sink->op->result()->type;
    types.push_back({type.dtype, pick(type.dims, stored_order(*sink))});
  }
  std::vector<Region> regions;
  regions.push_back(std::move(region_));
  Values results = builder.add(OpKind::kFlashAttention, operands, types, to_attributes(attention_),
                               std::move(regions));
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = builder.transpose(results[i], inverse_permutation(stored_order(*sinks_[i])));
  }
  return results;
}

}  // namespace reprise::passes
