#include "passes/loops/rolls.h"

#include <algorithm>

#include "ir/queries.h"

namespace reprise::passes {
namespace {

// Of a slice without strides.
std::optional<int64_t> first_row(const Value* piece, int64_t axis) {
  const Op* slice = defined_by(piece, OpKind::kSlice);
  if (slice == nullptr || !all_are(slice->attributes.dims("strides"), 1)) return std::nullopt;
  return slice->attributes.dims("start_indices")[axis];
}

std::optional<Values> as_roll(Builder& builder, const Op& op) {
  if (op.kind != OpKind::kConcatenate || op.operands.size() != 2) return std::nullopt;
  const int64_t axis = op.attributes.integer("dimension");
  const int64_t shift = op.operands[1]->type.dims[axis];
  if (first_row(op.operands[0], axis) != shift || first_row(op.operands[1], axis) != 0) return {};
  Value* whole = op.operands[0]->op->operands[0];
  if (whole != op.operands[1]->op->operands[0] || whole->type != op.result()->type) return {};
  const int64_t length = whole->type.dims[axis];
  return Values{
      builder.add_one(OpKind::kRoll, {whole}, whole->type,
                      {{"axis", axis}, {"shift", 2 * shift > length ? shift - length : shift}})};
}

std::optional<Values> as_concatenation(Builder& builder, const Op& op) {
  if (op.kind != OpKind::kRoll) return std::nullopt;
  Value* whole = op.operands[0];
  const int64_t axis = op.attributes.integer("axis");
  const int64_t length = whole->type.dims[axis];
  const int64_t shift = (op.attributes.integer("shift") + length) % length;
  if (shift == 0) return Values{whole};
  return Values{builder.concatenate({slice_rows(builder, whole, axis, shift, length - shift),
                                     slice_rows(builder, whole, axis, 0, shift)},
                                    axis)};
}

bool pads(const Op& op, int64_t axis) {
  return op.kind == OpKind::kPad && (op.attributes.dims("edge_padding_low")[axis] != 0 ||
                                     op.attributes.dims("edge_padding_high")[axis] != 0);
}

}  // namespace

bool find_rolls(LoopFunction& function) {
  bool found = false;
  rewrite(function.body, [&](Builder& builder, Op& op) {
    std::optional<Values> roll = as_roll(builder, op);
    found |= roll.has_value();
    return roll;
  });
  return found;
}

std::optional<LoopFunction> periodic_part(const LoopFunction& function, const Division& division) {
  const Level& level = division.level;
  for (const auto& [value, rows] : division.rows) {
    if (value->type.dims[rows.axis] != rows.step * level.parts ||
        (value->op != nullptr && pads(*value->op, rows.axis))) {
      return std::nullopt;
    }
  }
  LoopFunction part = program_of_part(function, division);
  bool is_periodic = true;
  rewrite(part.body, [&](Builder& builder, Op& op) {
    if (op.kind != OpKind::kPart || op.attributes.integer("level") != level.number)
      return as_concatenation(builder, op);
    const int64_t axis = op.attributes.integer("axis");
    const int64_t step = op.attributes.integer("step");
    const int64_t first = op.attributes.integer("first");
    const int64_t length = op.operands[0]->type.dims[axis];
    if (first < 0 || first + (level.parts - 1) * step + op.result()->type.dims[axis] > length) {
      is_periodic &= step * level.parts == length;
      op.attributes.set("wraps", int64_t{1});
    }
    return std::optional<Values>();
  });
  return is_periodic ? std::optional(std::move(part)) : std::nullopt;
}

}  // namespace reprise::passes
