#include "ir/queries.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

namespace reprise::inline ir {
namespace {

void collect_captures(const Region& region, std::unordered_set<const Value*>& seen,
                      Values& captured) {
  const auto use = [&](const Values& values) {
    for (Value* value : values) {
      if (seen.insert(value).second) captured.push_back(value);
    }
  };
  for (const auto& argument : region.arguments) seen.insert(argument.get());
  for (const auto& op : region.ops) {
    use(op->operands);
    for (const Region& nested : op->regions) collect_captures(nested, seen, captured);
    for (const auto& result : op->results) seen.insert(result.get());
  }
  use(region.results);
}

}  // namespace

const Array* known_constant(const Value* value) {
  const Op* op = defined_by(value, OpKind::kConstant);
  return op == nullptr || op->attributes.has("hidden") ? nullptr : &op->attributes.array("value");
}

const Array* known_splat(const Value* value) {
  const Array* constant = known_constant(value);
  return constant != nullptr && constant->elements() == 1 ? constant : nullptr;
}

bool is_splat_of(const Value* value, double number) {
  const Array* splat = known_splat(value);
  return splat != nullptr && splat->number(0) == number &&
         (!is_float(splat->dtype()) || std::signbit(splat->number(0)) == std::signbit(number));
}

std::optional<int64_t> known_start(const Value* start, int64_t last) {
  if (last == 0) return 0;
  const Array* splat = known_splat(start);
  if (splat == nullptr) return std::nullopt;
  if (splat->number(0) >= static_cast<double>(last)) return last;
  return std::max<int64_t>(splat->integer(0), 0);
}

bool is_of_positions(const Value* value, int steps) {
  const Op* op = value->op;
  if (op == nullptr || steps == 0) return false;
  if (op->kind == OpKind::kIota || known_splat(value) != nullptr) return true;
  const bool passes = has_trait(op->kind, kElementwise) || op->kind == OpKind::kBroadcastInDim ||
                      op->kind == OpKind::kReshape;
  return passes && !is_float(value->type.dtype) &&
         std::ranges::all_of(op->operands, [&](const Value* operand) {
           return is_of_positions(operand, steps - 1);
         });
}

const Value* storage_of(const Value* value) {
  while (const Op* reshape = defined_by(value, OpKind::kReshape)) value = reshape->operands[0];
  return value;
}

std::optional<OpKind> simple_combiner(const Region& region) {
  if (region.arguments.size() != 2 || region.results.size() != 1) return std::nullopt;
  const Op* op = region.results[0]->op;
  Value* a = region.arguments[0].get();
  Value* b = region.arguments[1].get();
  if (op == nullptr || (op->operands != Values{a, b} && op->operands != Values{b, a})) {
    return std::nullopt;
  }
  switch (op->kind) {
    case OpKind::kAdd:
    case OpKind::kMultiply:
    case OpKind::kMaximum:
    case OpKind::kMinimum:
    case OpKind::kAnd:
    case OpKind::kOr:
    case OpKind::kXor:
      return op->kind;
    default:
      return std::nullopt;
  }
}

bool is_same_operation(const Op& a, const Op& b) {
  const auto combine_alike = [](const Region& x, const Region& y) {
    return simple_combiner(x) && simple_combiner(x) == simple_combiner(y);
  };
  return a.kind == b.kind && a.attributes == b.attributes && !has_trait(a.kind, kEffect) &&
         a.operands.size() == b.operands.size() &&
         std::ranges::equal(a.regions, b.regions, combine_alike);
}

bool is_short_scan(const Op& op) {
  constexpr int64_t kMostTerms = 16;
  if (op.kind != OpKind::kReduceWindow) return false;
  const Dims& window = op.attributes.dims("window_dimensions");
  const int64_t terms = product(window);
  const auto axis = std::ranges::find(window, terms) - window.begin();
  return terms <= kMostTerms && axis < std::ssize(window) &&
         op.operands[0]->type.dims[axis] == terms &&
         op.result()->type.dims == op.operands[0]->type.dims;
}

Values captured_values(const Region& region) {
  std::unordered_set<const Value*> seen;
  Values captured;
  collect_captures(region, seen, captured);
  return captured;
}

Values captured_values(const Op& op) {
  std::unordered_set<const Value*> seen;
  Values captured;
  for (const Region& region : op.regions) collect_captures(region, seen, captured);
  return captured;
}

Values values_used_by(const Op& op) {
  Values values = captured_values(op);
  values.insert(values.end(), op.operands.begin(), op.operands.end());
  return values;
}

void for_each_op(const Region& region, const std::function<void(const Op&)>& visit) {
  for (const auto& op : region.ops) {
    for (const Region& nested : op->regions) for_each_op(nested, visit);
    visit(*op);
  }
}

std::unordered_set<const Value*> invariant_values(const Op& loop,
                                                  const std::function<bool(const Op&)>& may_move) {
  const Region& turn = loop.regions[0];
  std::unordered_set<const Value*> invariant;
  std::unordered_set<const Value*> varying;
  for (const auto& argument : turn.arguments) varying.insert(argument.get());
  const auto varies = [&](const Value* value) { return varying.contains(value); };
  for (const auto& op : turn.ops) {
    const bool moves = may_move(*op) && std::ranges::none_of(op->operands, varies) &&
                       std::ranges::none_of(captured_values(*op), varies);
    for (const auto& result : op->results) (moves ? invariant : varying).insert(result.get());
  }
  return invariant;
}

std::unordered_set<const Value*> same_on_every_turn(const Op& loop) {
  auto values = invariant_values(loop, [](const Op& op) { return !is_control_flow(op.kind); });
  for (const Value* value : captured_values(loop)) values.insert(value);
  return values;
}

UseCounts count_uses(const Region& region) {
  UseCounts uses;
  for_each_op(region, [&](const Op& op) {
    for (const Value* operand : op.operands) ++uses[operand];
    for (const Region& nested : op.regions) {
      for (const Value* result : nested.results) ++uses[result];
    }
  });
  for (const Value* result : region.results) ++uses[result];
  return uses;
}

Users users_in(const Region& region) {
  Users users;
  for (const auto& op : region.ops) {
    for (const Value* operand : op->operands) users[operand].push_back(op.get());
  }
  return users;
}

}  // namespace reprise::inline ir
