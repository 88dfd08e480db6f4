// Equinox writes a `while` under `vmap` with its mask as a carry:
//
//   state = select(mask, next, state)
//   mask  = mask & goes_on(next)
//   go on if any(goes_on(state)) & turn < limit
//
// So do Diffrax, Lineax and Optimistix, which are built on it.

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "ir/queries.h"
#include "ir/views.h"
#include "passes/loops/assumption.h"
#include "passes/loops/loops.h"
#include "passes/loops/windows.h"

namespace reprise::passes {
namespace {

// The value, and those of which it is the conjunction.
void add_conjuncts(Value* value, Values& conjuncts) {
  if (std::ranges::count(conjuncts, value) > 0) return;
  conjuncts.push_back(value);
  if (const Op* both = defined_by(value, OpKind::kAnd)) {
    for (Value* operand : both->operands) add_conjuncts(operand, conjuncts);
  }
}

// Whether a test holds in each lane in which a mask does. It must be a term of the mask, but for
// choices that other terms make.
class Implication {
 public:
  explicit Implication(Value* mask) {
    add_conjuncts(mask, terms_);
    lanes_ = iota_dims(mask->type.rank());
    std::erase_if(lanes_, [&](int64_t axis) { return mask->type.dims[axis] == 1; });
  }

  bool holds(const Value* test) {
    return std::ranges::any_of(terms_,
                               [&](const Value* term) { return agrees(test, term, lanes_); });
  }

 private:
  // Nothing if a lane of the result reads others of the operand.
  static std::optional<Dims> lanes_of_operand(const Op& op, size_t operand, Dims lanes) {
    for (int64_t& axis : lanes) {
      const std::optional<Needs> needs = operand_needs(op, Window{axis});
      const Need row = needs ? (*needs)[operand] : std::nullopt;
      if (!row || *row != Window{row->axis}) return std::nullopt;
      axis = row->axis;
    }
    return lanes;
  }

  bool is_term(const Value* value, const Dims& lanes) const {
    if (std::ranges::count(terms_, value) > 0) return lanes == lanes_;
    const Op* op = value->op;
    if (op == nullptr || (op->kind != OpKind::kBroadcastInDim && op->kind != OpKind::kReshape))
      return false;
    const std::optional<Dims> inner = lanes_of_operand(*op, 0, lanes);
    return inner && is_term(op->operands[0], *inner);
  }

  // In the lanes of the mask, which run along these axes.
  bool agrees(const Value* a, const Value* b, const Dims& lanes) {
    if (a == b) return true;
    if (a->op == nullptr || a->type != b->type) return false;
    const auto [known, is_new] = known_.emplace(std::tuple(a, b, lanes), false);
    if (!is_new) return known->second;
    const Op& op = *a->op;
    if (op.kind == OpKind::kSelect && is_term(op.operands[0], lanes))
      return known->second = agrees(op.operands[1], b, lanes);
    if (b->op == nullptr || a->index != b->index || !is_same_operation(op, *b->op)) return false;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      if (op.operands[i] == b->op->operands[i]) continue;
      const std::optional<Dims> inner = lanes_of_operand(op, i, lanes);
      if (!inner || !agrees(op.operands[i], b->op->operands[i], *inner)) return false;
    }
    return known->second = true;
  }

  Values terms_;
  Dims lanes_;
  std::map<std::tuple<const Value*, const Value*, Dims>, bool> known_;
};

bool is_any_of_many(const Op& op) {
  return op.kind == OpKind::kReduce && op.result()->type == TensorType{DType::kBool, {}} &&
         simple_combiner(op.regions[0]) == OpKind::kOr && is_splat_of(op.operands[1], 0) &&
         op.operands[0]->type.elements() > 1;
}

struct MaskedLoop {
  const Value* mask = nullptr;
  // The reductions in its verdicts that a group of lanes may take of its own lanes alone.
  std::vector<Op*> tests;
};

class IdleLanes {
 public:
  explicit IdleLanes(const Region& body) : uses_(count_uses(body)) {}

  std::optional<MaskedLoop> as_masked(const Op& loop) const {
    if (loop.kind != OpKind::kLoop || is_counted(loop)) return std::nullopt;
    const Region& turn = loop.regions[0];
    if (uses_of(turn.arguments[0].get()) > 0) return std::nullopt;
    for (const auto& mask : turn.arguments) {
      if (mask->type.dtype != DType::kBool || mask->type.elements() <= 1) continue;
      Op* later = test_of_mask(turn.results[0], turn.results[mask->index]);
      if (later == nullptr || !idles_without(loop, mask.get())) continue;
      Op* first = test_of_mask(loop.operands[0], loop.operands[mask->index]);
      return MaskedLoop{mask.get(),
                        first != nullptr ? std::vector{first, later} : std::vector{later}};
    }
    return std::nullopt;
  }

 private:
  int uses_of(const Value* value) const {
    const auto found = uses_.find(value);
    return found == uses_.end() ? 0 : found->second;
  }

  // An `any` that only the verdict uses, and that is false only where all of the mask is.
  Op* test_of_mask(const Value* verdict, Value* mask) const {
    Op* op = verdict->op;
    if (op == nullptr || uses_of(verdict) != 1) return nullptr;
    if (is_any_of_many(*op)) return Implication(mask).holds(op->operands[0]) ? op : nullptr;
    if (op->kind != OpKind::kAnd) return nullptr;
    Op* test = test_of_mask(op->operands[0], mask);
    return test != nullptr ? test : test_of_mask(op->operands[1], mask);
  }

  // Whether, once the mask is all false, it stays so and no turn changes a result that is used.
  bool idles_without(const Op& loop, const Value* mask) const {
    const Region& turn = loop.regions[0];
    Assumption idle(mask);
    return idle.is_false(turn.results[mask->index]) &&
           std::ranges::all_of(loop.results, [&](const auto& result) {
             return uses_of(result.get()) == 0 ||
                    idle.are_equal(turn.results[result->index],
                                   turn.arguments[result->index].get());
           });
  }

  UseCounts uses_;
};

// Flags that start true and never come back once all are false. Until then, an `any` of them ties
// the lanes.
struct Opening {
  int carry = 0;
  const Op* any = nullptr;
};

std::optional<Opening> find_opening(const Op& loop, const MaskedLoop& masked) {
  const Region& turn = loop.regions[0];
  for (const auto& flags : turn.arguments) {
    if (flags->type.dtype != DType::kBool || flags.get() == masked.mask ||
        !is_splat_of(loop.operands[flags->index], 1)) {
      continue;
    }
    Assumption over(flags.get());
    if (!over.is_false(turn.results[flags->index])) continue;
    for (const auto& op : turn.ops) {
      if (is_any_of_many(*op) && std::ranges::count(masked.tests, op.get()) == 0 &&
          over.is_false(op->result())) {
        return Opening{flags->index, op.get()};
      }
    }
  }
  return std::nullopt;
}

// The loop until the flags are all false. Its own verdict is one more result.
Values take_opening_turns(Builder& builder, const Op& loop, const Opening& opening) {
  Region turn = clone_region(loop.regions[0]);
  Builder inside(turn);
  inside.set_location(loop.location);
  Value* verdict = turn.results[0];
  Value* flags = turn.results[opening.carry];
  Value* is_open =
      inside.reduce({flags, inside.splat(verdict->type, 0)}, iota_dims(flags->type.rank()),
                    combiner_region(OpKind::kOr, DType::kBool))[0];
  turn.add_argument(verdict->type);
  turn.results[0] = inside.map(OpKind::kAnd, {verdict, is_open});
  turn.results.push_back(verdict);
  Values initial = loop.operands;
  initial.push_back(initial[0]);
  std::vector<Region> regions;
  regions.push_back(std::move(turn));
  Attributes attributes = loop.attributes;
  attributes.set("is_opening", int64_t{1});
  return builder.add(OpKind::kLoop, initial, types_of(initial), attributes, std::move(regions));
}

}  // namespace

void release_idle_lanes(Region& body) {
  const IdleLanes idle(body);
  for_each_op(body, [&](const Op& loop) {
    const std::optional<MaskedLoop> masked = idle.as_masked(loop);
    if (!masked) return;
    for (Op* test : masked->tests) test->attributes.set("any_lane", int64_t{1});
  });
}

void peel_opening_turns(Region& body) {
  const IdleLanes idle(body);
  std::unordered_map<const Op*, Opening> openings;
  for_each_op(body, [&](const Op& loop) {
    const std::optional<MaskedLoop> masked = idle.as_masked(loop);
    const std::optional<Opening> opening = masked ? find_opening(loop, *masked) : std::nullopt;
    if (opening) openings[&loop] = *opening;
  });
  rewrite(body, [&](Builder& builder, Op& loop) -> std::optional<Values> {
    const auto found = openings.extract(&loop);
    if (!found) return std::nullopt;
    const Opening& opening = found.mapped();
    const Values state = take_opening_turns(builder, loop, opening);
    std::copy(state.begin(), state.end() - 1, loop.operands.begin());
    loop.operands[0] = state.back();
    const Value* flags = loop.regions[0].arguments[opening.carry].get();
    replace_uses(loop.regions[0],
                 {{flags, builder.splat(flags->type, 0)},
                  {opening.any->result(), builder.splat(opening.any->result()->type, 0)}});
    return std::nullopt;
  });
}

}  // namespace reprise::passes
