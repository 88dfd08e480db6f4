#include "stages/elements/indexed_elements.h"

#include <algorithm>

#include "ir/queries.h"
#include "kernel/scalar_ops.h"

namespace reprise::stages {
namespace {

Exprs iota(ElementEmitter& emitter, const Op& op, const Indices& offsets) {
  const TensorType& type = op.result()->type;
  const int64_t axis = op.attributes.integer("iota_dimension");
  // The narrowest source that holds the count converts most cheaply.
  const int64_t size = type.dims[axis];
  const DType counter = size <= 1 << 16    ? DType::kU16
                        : size < 1LL << 31 ? DType::kI32
                                           : DType::kI64;
  Exprs elements;
  for (const Index& offset : offsets) {
    const Expr count = emitter.code().value_of(delinearize(offset, type.dims)[axis]);
    elements.push_back(
        emitter.code().let(register_type(type.dtype), convert(counter, type.dtype, count)));
  }
  return elements;
}

std::vector<Sample> shifted(const Indices& offsets, const Dims& dims, const Dims& origin) {
  std::vector<Sample> samples;
  for (const Index& offset : offsets) {
    Indices at = delinearize(offset, dims);
    for (size_t axis = 0; axis < dims.size(); ++axis) at[axis] = at[axis] - origin[axis];
    samples.push_back({at, ""});
  }
  return samples;
}

Exprs pad(ElementEmitter& emitter, const Op& op, const Indices& offsets) {
  Dims dilations = op.attributes.dims("interior_padding");
  for (int64_t& dilation : dilations) ++dilation;
  Exprs elements(offsets.size(), emitter.value(op.operands[1]));
  emitter.sample(op.operands[0],
                 shifted(offsets, op.result()->type.dims, op.attributes.dims("edge_padding_low")),
                 dilations, elements);
  return elements;
}

Exprs concatenate(ElementEmitter& emitter, const Op& op, const Indices& offsets) {
  const Dims& dims = op.result()->type.dims;
  const int64_t axis = op.attributes.integer("dimension");
  Dims origin(dims.size());
  Exprs elements(offsets.size(), "0");
  for (const Value* piece : op.operands) {
    emitter.sample(piece, shifted(offsets, dims, origin), Dims(dims.size(), 1), elements);
    origin[axis] += piece->type.dims[axis];
  }
  return elements;
}

Indices sources_of_slice(ElementEmitter& emitter, const Op& op, const Indices& offsets) {
  const Dims& sizes = op.result()->type.dims;
  const Indices start = clamped_start(emitter, op, 1, sizes);
  Indices sources;
  for (const Index& offset : offsets) {
    sources.push_back(offset_in_whole(offset, sizes, start, op.operands[0]->type.dims));
  }
  return sources;
}

Indices sources_of_gather(ElementEmitter& emitter, const Op& op, const Indices& offsets) {
  const Attributes& attributes = op.attributes;
  const WindowPlacement placement = window_placement(op);
  const TensorType& operand = op.operands[0]->type;
  const Value* indices = op.operands[1];
  Indices sources;
  for (const Index& offset : offsets) {
    auto [at, starts] = place_element(emitter, placement, operand.rank(), indices,
                                      delinearize(offset, op.result()->type.dims));
    for (size_t i = 0; i < starts.size(); ++i) {
      const int64_t axis = placement.indexed_axes[i];
      const int64_t size = std::max<int64_t>(attributes.dims("slice_sizes")[axis], 1);
      at[axis] =
          at[axis] + emitter.clamp(indices->type.dtype, starts[i], operand.dims[axis] - size);
    }
    sources.push_back(linearize(at, operand.dims));
  }
  return sources;
}

Index part_number(CodeWriter& code, int64_t level, int64_t parts) {
  return code.index(expr("place.part[{}]", level), parts);
}

// Rows outside the tensor repeat the nearest one, unless it wraps.
Exprs part(ElementEmitter& emitter, const Op& op, const Indices& offsets) {
  CodeWriter& code = emitter.code();
  const Attributes& attributes = op.attributes;
  const Dims& whole = op.operands[0]->type.dims;
  const int64_t axis = attributes.integer("axis");
  const Index first = part_number(code, attributes.integer("level"), attributes.integer("parts")) *
                          attributes.integer("step") +
                      attributes.integer("first");
  Indices sources;
  for (const Index& offset : offsets) {
    Indices at = delinearize(offset, op.result()->type.dims);
    at[axis] = at[axis] + first;
    if (attributes.has("wraps")) at[axis] = floor_mod(at[axis], whole[axis]);
    if (at[axis].min() < 0 || at[axis].max() >= whole[axis]) {
      at[axis] = emitter.clamp(DType::kI32, code.value_of(at[axis]), whole[axis] - 1);
    }
    sources.push_back(linearize(at, whole));
  }
  return emitter.values(op.operands[0], sources);
}

}  // namespace

Exprs indexed_elements(ElementEmitter& emitter, const Op& op, const Indices& offsets) {
  switch (op.kind) {
    case OpKind::kIota:
      return iota(emitter, op, offsets);
    case OpKind::kPad:
      return pad(emitter, op, offsets);
    case OpKind::kConcatenate:
      return concatenate(emitter, op, offsets);
    case OpKind::kPart:
      return part(emitter, op, offsets);
    default:
      return emitter.values(op.operands[0], selected_offsets(emitter, op, offsets));
  }
}

Indices selected_offsets(ElementEmitter& emitter, const Op& op, const Indices& offsets) {
  return op.kind == OpKind::kGather ? sources_of_gather(emitter, op, offsets)
                                    : sources_of_slice(emitter, op, offsets);
}

PlacedElement place_element(ElementEmitter& emitter, const WindowPlacement& placement,
                            int64_t operand_rank, const Value* indices, const Indices& at) {
  PlacedElement element{Indices(operand_rank), {}};
  const Dims& spanned = placement.spanned_axes;
  for (size_t i = 0; i < spanned.size(); ++i) {
    element.coordinates[spanned[i]] = at[placement.window_axes[i]];
  }

  Indices in_indices;
  for (const int64_t axis : other_axes(std::ssize(at), placement.window_axes)) {
    in_indices.push_back(at[axis]);
  }
  in_indices.insert(in_indices.begin() + placement.index_vector_axis, Index());
  for (size_t i = 0; i < placement.operand_batch_axes.size(); ++i) {
    element.coordinates[placement.operand_batch_axes[i]] =
        in_indices[placement.indices_batch_axes[i]];
  }
  // Where the index vector is implied, its coordinate lies beyond the rank and is not looked at.
  for (int64_t i = 0; i < std::ssize(placement.indexed_axes); ++i) {
    in_indices[placement.index_vector_axis] = i;
    element.starts.push_back(emitter.value(indices, linearize(in_indices, indices->type.dims)));
  }
  return element;
}

Indices clamped_start(ElementEmitter& emitter, const Op& op, size_t first, const Dims& sizes) {
  Indices start(sizes.size());
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const Value* scalar = op.operands[first + axis];
    const int64_t last = op.operands[0]->type.dims[axis] - sizes[axis];
    const std::optional<int64_t> known = known_start(scalar, last);
    start[axis] = known ? *known : emitter.clamp(scalar->type.dtype, emitter.value(scalar), last);
  }
  return start;
}

Indices start_of_write(ElementEmitter& emitter, const Op& op) {
  Indices start = op.kind == OpKind::kShare
                      ? Indices(op.result()->type.dims.size())
                      : clamped_start(emitter, op, 2, op.operands[1]->type.dims);
  const Attributes& attributes = op.attributes;
  for (size_t i = 0; attributes.has("part_axes") && i < attributes.dims("part_axes").size(); ++i) {
    Index& row = start[attributes.dims("part_axes")[i]];
    row = row + part_number(emitter.code(), attributes.dims("part_levels")[i],
                            attributes.dims("part_counts")[i]) *
                    attributes.dims("part_steps")[i];
  }
  return start;
}

Expr is_written_by_own_part(ElementEmitter& emitter, const Op& op, const Indices& at) {
  CodeWriter& code = emitter.code();
  Expr condition;
  if (!op.attributes.has("part_spans")) return condition;
  Indices rows = at;
  for (size_t i = op.attributes.dims("part_spans").size(); i-- > 0;) {
    const auto entry = [&](const char* list) { return op.attributes.dims(list)[i]; };
    const Index number = part_number(code, entry("part_levels"), entry("part_counts"));
    Index& row = rows[entry("part_axes")];
    row = row + number * entry("part_steps");
    const int64_t span = entry("part_spans");
    if (span == 1) continue;
    const Index first = floor_div(number + (span - 1), span) * (span * entry("part_steps"));
    condition = both(condition, expr("{} >= {}", code.value_of(row), code.value_of(first)));
  }
  return condition;
}

Index offset_in_whole(const Index& offset, const Dims& part, const Indices& start,
                      const Dims& whole) {
  Indices at = delinearize(offset, part);
  for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = at[axis] + start[axis];
  return linearize(at, whole);
}

}  // namespace reprise::stages
