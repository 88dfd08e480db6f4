#include "stages/contract/operands.h"

#include <algorithm>

#include "index/op_maps.h"
#include "kernel/scalar_ops.h"
#include "stages/contract/tiles.h"
#include "stages/elements/indexed_elements.h"
#include "stages/op_facts.h"

namespace reprise::stages {
namespace {

Expr or_true(const Expr& condition) { return condition.empty() ? "true" : condition; }

bool is_gathered(const Value* value) {
  for (; value->op != nullptr && is_addressable(*value->op); value = value->op->operands[0]) {
    if (value->op->kind == OpKind::kGather) return true;
  }
  return false;
}

}  // namespace

Operand::Operand(StageWriter& writer, const Contraction& contraction, Side side)
    : Operand(writer, contraction, side,
              writer.stage.contraction->operands[side == Side::kLhs ? 0 : 1]) {}

Operand::Operand(StageWriter& writer, const Contraction& contraction, Side side, const Value* value)
    : writer_(writer), code_(writer.code), contraction_(contraction), side_(side), value_(value) {}

bool Operand::is_in_device_memory() const {
  const ValueSet& on_chip = writer_.site.on_chip;
  return on_chip.empty() ||
         std::ranges::none_of(inputs_behind(value_, writer_.stage),
                              [&](const Value* one) { return on_chip.contains(one); });
}

// Counting in steps keeps neighbouring elements neighbours.
Place Operand::confine(const Index& position, int64_t count, bool readable) {
  const Expr valid = code_.within(position, 0, count - 1);
  if (valid.empty()) return {position, ""};
  if (valid.is_false()) return {0, valid};
  const Index inside = narrowed(position, 0, count - 1);
  if (!readable || inside.is_constant()) return {inside, valid};
  const int64_t step = position.step();
  const int64_t first = (inside.min() - position.constant()) / step;
  const Index steps =
      code_.index(expr("{} ? {} - ({}) : 0", valid, code_.value_of(position.steps()), first),
                  (inside.max() - inside.min()) / step + 1);
  return {steps * step + inside.min(), valid};
}

Place Operand::locate(const Cell& cell, bool readable) {
  const Contraction& c = contraction_;
  Expr valid;
  const auto inside = [&](const Index& position, int64_t count) {
    const Place place = confine(position, count, readable);
    valid = both(valid, place.valid);
    return place.position;
  };
  const bool is_lhs = side_ == Side::kLhs;
  const int64_t extent = is_lhs ? c.m : c.n;
  const Index across = inside(cell.row_or_column, extent);
  Index k = inside(cell.term, c.k);
  const Index batch = floor_div(cell.batch, c.parts());
  const int64_t batches = c.batch / c.parts();
  if (c.parts() > 1) k = inside(floor_mod(cell.batch, c.parts()) * c.k + k, c.whole_k);
  Index tap = floor_div(k, c.channels());
  Index channel = floor_mod(k, c.channels());
  if (interleaves_taps(c)) {
    const int64_t chunk = chunk_length(c.dtype);
    tap = floor_mod(floor_div(k, chunk), c.taps());
    channel = floor_div(k, chunk * c.taps()) * chunk + floor_mod(k, chunk);
    k = tap * c.channels() + channel;
  }

  Index offset;
  if (is_lhs && !c.window.empty()) {
    const Indices pixel = delinearize(across, concat({c.m / product(c.output)}, c.output));
    const Indices point = delinearize(tap, c.window);
    offset = pixel[0];
    for (size_t i = 0; i < point.size(); ++i) {
      const Index at = pixel[i + 1] * c.strides[i] + point[i] * c.dilations[i] - c.padding_low[i];
      offset = offset * c.image[i] + inside(at, c.image[i]);
    }
    offset = offset * c.channels() + channel;
  } else if (is_lhs ? !c.lhs_transposed : c.rhs_transposed) {
    offset = linearize({batch, across, k}, {batches, extent, c.operand_k()});
  } else {
    offset = linearize({batch, k, across}, {batches, c.operand_k(), extent});
  }
  return {offset, valid};
}

std::optional<RunAddress> Operand::address(const Cells& cells) {
  Indices offsets;
  Expr valid;
  for (const Cell& cell : cells) {
    // A gather loads its indices even for a run that lies past the end.
    const Place place = locate(cell, is_gathered(value_));
    if (!offsets.empty() && place.valid != valid) return std::nullopt;
    valid = place.valid;
    offsets.push_back(place.position);
  }
  std::optional<RunAddress> found =
      valid.is_false() ? RunAddress{"nullptr", valid} : address_in(value_, offsets);
  if (found) found->valid = or_true(both(valid, found->valid));
  return found;
}

std::optional<RunAddress> Operand::address_in(const Value* value, const Indices& offsets) {
  if (std::ranges::count(writer_.stage.inputs, value) > 0) {
    const auto length = std::ssize(offsets);
    if (offsets != run_of(offsets[0], length) || offsets[0].step() % length != 0 ||
        offsets[0].constant() % length != 0) {
      return std::nullopt;
    }
    const int64_t constant = offsets[0].constant();
    return RunAddress{expr("{} + {} + ({})", writer_.emitter.input_pointer(value),
                           code_.value_of(offsets[0] - constant), constant)};
  }
  const Op& op = *value->op;
  if (!is_addressable(op)) return std::nullopt;
  if (is_view(op.kind)) {
    Indices mapped;
    for (const Index& offset : offsets) mapped.push_back(operand_offset(op, 0, offset));
    return address_in(op.operands[0], mapped);
  }
  if (op.kind == OpKind::kGather || op.kind == OpKind::kDynamicSlice) {
    return address_in(op.operands[0], selected_offsets(writer_.emitter, op, offsets));
  }
  if (op.kind == OpKind::kPad) {
    return address_in_piece(op, op.operands[0], op.attributes.dims("edge_padding_low"), offsets);
  }
  RunAddress chosen{"nullptr", "false"};
  Dims starts(value->type.rank());
  const int64_t axis = op.attributes.integer("dimension");
  for (const Value* piece : op.operands) {
    const std::optional<RunAddress> one = address_in_piece(op, piece, starts, offsets);
    if (!one) return std::nullopt;
    starts[axis] += piece->type.dims[axis];
    if (one->valid.is_false()) continue;
    if (chosen.valid.is_false()) {
      chosen = *one;
    } else {
      const Expr is_here = code_.let("bool", or_true(one->valid));
      chosen = {expr("({} ? {} : {})", is_here, one->pointer, chosen.pointer),
                expr("({} || {})", is_here, or_true(chosen.valid))};
    }
  }
  return chosen;
}

// The piece lies in the op's result from `starts` on.
std::optional<RunAddress> Operand::address_in_piece(const Op& op, const Value* piece,
                                                    const Dims& starts, const Indices& offsets) {
  const Dims& dims = piece->type.dims;
  Indices inner;
  Expr common;
  for (const Index& offset : offsets) {
    Indices at = delinearize(offset, op.result()->type.dims);
    Expr valid;
    for (size_t axis = 0; axis < at.size(); ++axis) {
      const Place place = confine(at[axis] - starts[axis], dims[axis], false);
      at[axis] = place.position;
      valid = both(valid, place.valid);
    }
    if (!inner.empty() && valid != common) return std::nullopt;
    common = valid;
    inner.push_back(linearize(at, dims));
  }
  if (common.is_false()) return RunAddress{"nullptr", common};
  std::optional<RunAddress> found = address_in(piece, inner);
  if (found) found->valid = both(common, found->valid);
  return found;
}

Exprs Operand::values(const Cells& cells) {
  Indices offsets;
  Exprs valid;
  for (const Cell& cell : cells) {
    const Place place = locate(cell, true);
    offsets.push_back(place.position);
    valid.push_back(place.valid);
  }
  Exprs elements = writer_.emitter.values(value_, offsets);
  const char* type = register_type(contraction_.dtype);
  for (size_t i = 0; i < elements.size(); ++i) {
    if (!valid[i].empty())
      elements[i] = code_.let(type, expr("{} ? {} : ({})0", valid[i], elements[i], type));
  }
  return elements;
}

bool interleaves_taps(const Contraction& contraction) {
  return contraction.taps() > 1 && contraction.channels() % chunk_length(contraction.dtype) == 0;
}

Cells along_terms(const Cell& first, DType dtype) {
  Cells cells;
  for (const Index& term : run_of(first.term, run_length(dtype))) {
    cells.push_back({first.batch, first.row_or_column, term});
  }
  return cells;
}

Cells along_columns(const Cell& first, DType dtype) {
  Cells cells;
  for (const Index& column : run_of(first.row_or_column, run_length(dtype))) {
    cells.push_back({first.batch, column, first.term});
  }
  return cells;
}

}  // namespace reprise::stages
