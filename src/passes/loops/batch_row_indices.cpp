#include <algorithm>

#include "ir/builder.h"
#include "ir/indexing.h"
#include "ir/queries.h"
#include "passes/loops/loop_function.h"

namespace reprise::passes {
namespace {

// The only axis with more than one element.
std::optional<int64_t> long_axis(const TensorType& type) {
  const auto axis = std::ranges::find(type.dims, type.elements());
  if (type.elements() <= 1 || axis == type.dims.end()) return std::nullopt;
  return axis - type.dims.begin();
}

class RowIndices {
 public:
  explicit RowIndices(const LoopOutline& outline) {
    const LoopFunction& function = outline.function;
    for (size_t i = function.stacks + function.outputs; Value * input : outline.inputs)
      inputs_[function.body.arguments[i++].get()] = input;
  }

  void batch(Builder& builder, Op& op) const {
    const IndexingNames& names = indexing_names(op);
    Value*& indices = op.operands[op.results.size()];
    const Op* join = defined_by(indices, OpKind::kConcatenate);
    const int64_t vector_axis = op.attributes.integer("index_vector_dim");
    Dims indexed = op.attributes.dims(names.index_map);
    if (join == nullptr || join->attributes.integer("dimension") != vector_axis ||
        join->operands.size() != indexed.size()) {
      return;
    }
    Values columns = join->operands;
    for (int64_t i = std::ssize(columns) - 1; i >= 0 && columns.size() > 1; --i) {
      const std::optional<int64_t> axis = counting_axis(columns[i]);
      if (!axis || indices->type.dims[*axis] != op.operands[0]->type.dims[indexed[i]] ||
          !make_batch_axes(op.attributes, names, indexed[i], *axis)) {
        continue;
      }
      columns.erase(columns.begin() + i);
      indexed.erase(indexed.begin() + i);
    }
    if (columns.size() == join->operands.size()) return;
    op.attributes.set(names.index_map, indexed);
    indices = builder.concatenate(columns, vector_axis);
  }

 private:
  static bool make_batch_axes(Attributes& attributes, const IndexingNames& names,
                              int64_t of_operand, int64_t of_indices) {
    Dims dropped = attributes.dims(names.dropped_axes);
    Dims operand_batch = attributes.dims(names.operand_batching);
    Dims indices_batch = attributes.dims(names.indices_batching);
    if (contains(indices_batch, of_indices) || std::erase(dropped, of_operand) == 0) return false;
    const auto place = std::ranges::upper_bound(operand_batch, of_operand) - operand_batch.begin();
    operand_batch.insert(operand_batch.begin() + place, of_operand);
    indices_batch.insert(indices_batch.begin() + place, of_indices);
    attributes.set(names.dropped_axes, dropped);
    attributes.set(names.operand_batching, operand_batch);
    attributes.set(names.indices_batching, indices_batch);
    return true;
  }

  // The axis along which the elements are 0, 1, 2 and so on, if no other axis changes them.
  std::optional<int64_t> counting_axis(const Value* value) const {
    if (const auto input = inputs_.find(value); input != inputs_.end()) value = input->second;
    const Op* op = value->op;
    // A narrower count might wrap.
    if (op == nullptr || !is_integer(value->type.dtype) || bit_width(value->type.dtype) < 32)
      return std::nullopt;
    if (op->kind == OpKind::kIota) return op->attributes.integer("iota_dimension");
    if (op->kind == OpKind::kConstant)
      return is_count(value) ? long_axis(value->type) : std::nullopt;
    if (op->kind == OpKind::kConvert) return counting_axis(op->operands[0]);
    if (op->kind == OpKind::kSelect)
      return wraps_negatives(*op) ? counting_axis(op->operands[2]) : std::nullopt;
    if (op->kind != OpKind::kReshape && op->kind != OpKind::kBroadcastInDim) return std::nullopt;
    const TensorType& inner = op->operands[0]->type;
    const std::optional<int64_t> axis = counting_axis(op->operands[0]);
    if (!axis || inner.dims[*axis] == 1) return std::nullopt;
    if (op->kind == OpKind::kBroadcastInDim)
      return op->attributes.dims("broadcast_dimensions")[*axis];
    return axis == long_axis(inner) ? long_axis(value->type) : std::nullopt;
  }

  static bool is_count(const Value* value) {
    const Array* entries = known_constant(value);
    if (entries == nullptr || known_splat(value) != nullptr) return false;
    for (int64_t i = 0; i < entries->elements(); ++i) {
      if (entries->integer(i) != i) return false;
    }
    return true;
  }

  // select(x < 0, x + length, x), as JAX has it for every index.
  static bool wraps_negatives(const Op& select) {
    const Op* test = defined_by(select.operands[0], OpKind::kCompare);
    return test != nullptr && test->attributes.text("comparison_direction") == "LT" &&
           test->operands[0] == select.operands[2] && is_splat_of(test->operands[1], 0);
  }

  ValueMap inputs_;
};

}  // namespace

void batch_row_indices(LoopOutline& outline) {
  const RowIndices rows(outline);
  rewrite(outline.function.body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind == OpKind::kGather || op.kind == OpKind::kScatter) rows.batch(builder, op);
    return std::nullopt;
  });
}

}  // namespace reprise::passes
