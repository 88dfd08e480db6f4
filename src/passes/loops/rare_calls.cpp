#include <algorithm>
#include <utility>

#include "ir/effects.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/loops/loops.h"

// A check is a `case` of which one branch calls out of the program, as to raise or to print, and
// the other is quiet. A loop with checks gets a quiet copy, which needs no host.
namespace reprise::passes {
namespace {

// A turn with the work of so many launches takes about as long as a visit to the host.
constexpr int64_t kLaunchesOfALightTurn = 256;
constexpr int64_t kProductsOfAnElement = 32;
constexpr int64_t kTurnsOfAnUncountedLoop = 16;
constexpr size_t kMostOpsOfAForecast = 32;

bool calls_out(const Region& region) {
  bool found = false;
  for_each_op(region, [&](const Op& op) { found |= has_trait(op.kind, kEffect); });
  return found;
}

bool calls_out(const Op& op) {
  return has_trait(op.kind, kEffect) ||
         std::ranges::any_of(op.regions, [](const Region& region) { return calls_out(region); });
}

// Nothing if the op is no check.
std::optional<size_t> quiet_branch(const Op& op) {
  if (op.kind != OpKind::kCase || op.regions.size() != 2 ||
      calls_out(op.regions[0]) == calls_out(op.regions[1])) {
    return std::nullopt;
  }
  return calls_out(op.regions[0]) ? 1 : 0;
}

// Returns false if anything else calls out, or a check does more than make custom calls.
bool find_checks(const Region& region, std::vector<const Op*>& checks) {
  return std::ranges::all_of(region.ops, [&](const auto& op) {
    if (const std::optional<size_t> quiet = quiet_branch(*op)) {
      bool is_plain = true;
      for_each_op(op->regions[1 - *quiet], [&](const Op& inner) {
        is_plain &= !has_trait(inner.kind, kEffect) || inner.kind == OpKind::kCustomCall;
      });
      checks.push_back(op.get());
      return is_plain;
    }
    return !has_trait(op->kind, kEffect) &&
           std::ranges::all_of(op->regions,
                               [&](const Region& one) { return find_checks(one, checks); });
  });
}

// A pure function that is given none of the data can hardly be meant to compute, as in `error_if`.
bool only_raises(const Op& check) {
  const auto& ops = check.regions[1 - *quiet_branch(check)].ops;
  const Op& call = **std::ranges::find_if(ops, [](const auto& op) { return calls_out(*op); });
  return call.kind == OpKind::kCustomCall && !has_effect(call) &&
         std::ranges::all_of(call.operands, [](const Value* x) { return x->type.elements() <= 1; });
}

// In elements, roughly.
double work_of(const Region& region) {
  double work = 0;
  for (const auto& op : region.ops) {
    const auto elements = static_cast<double>(op->result()->type.elements());
    if (op->kind == OpKind::kLoop) {
      work += work_of(op->regions[0]) *
              static_cast<double>(is_counted(*op) ? trip_count(*op) : kTurnsOfAnUncountedLoop);
    } else if (op->kind == OpKind::kCase) {
      for (const Region& branch : op->regions) work += work_of(branch);
    } else if (op->kind == OpKind::kDotGeneral || op->kind == OpKind::kConvolution) {
      const auto rhs = static_cast<double>(op->operands[1]->type.elements());
      const double depth =
          op->kind == OpKind::kDotGeneral ? static_cast<double>(dot_depth(*op)) : rhs;
      work += rhs + elements * depth / kProductsOfAnElement;
    } else if (op->kind != OpKind::kDynamicUpdateSlice) {
      work += elements;
    }
  }
  return work;
}

// A check fires if any element of `value` is `wanted`.
struct Trigger {
  Value* value = nullptr;
  bool wanted = true;
};

// Looks through the reduction of a test of each lane, which would tie the lanes together.
Trigger trigger_of(const Op& check) {
  Trigger trigger{check.operands[0], quiet_branch(check) == 0};
  for (const Op* op = trigger.value->op; op != nullptr; op = trigger.value->op) {
    if (op->operands.empty() || op->operands[0]->type.dtype != DType::kBool) break;
    const bool joins =
        op->kind == OpKind::kReduce && op->results.size() == 1 &&
        simple_combiner(op->regions[0]) == (trigger.wanted ? OpKind::kOr : OpKind::kAnd) &&
        is_splat_of(op->operands[1], trigger.wanted ? 0 : 1);
    if (!joins && op->kind != OpKind::kConvert && op->kind != OpKind::kNot) break;
    trigger = {op->operands[0], trigger.wanted != (op->kind == OpKind::kNot)};
  }
  return trigger;
}

Value* fires(Builder& builder, Value* value, bool wanted) {
  if (value->type.dtype != DType::kBool)
    return builder.compare(wanted ? "NE" : "EQ", value, builder.splat(value->type, 0));
  return wanted ? value : builder.map(OpKind::kNot, {value});
}

Value* mapped(const ValueMap& map, Value* value) {
  const auto found = map.find(value);
  return found == map.end() ? value : found->second;
}

Values mapped(const ValueMap& map, Values values) {
  for (Value*& value : values) value = mapped(map, value);
  return values;
}

// A lane that has stopped still goes through its checks while others run, so none may leave early.
void tie_lanes(Region& turn) {
  for (const auto& op : turn.ops) op->attributes.erase("any_lane");
}

bool is_token(const Value* value) { return value->type.dtype == DType::kToken; }

Values without_tokens(Values values) {
  std::erase_if(values, is_token);
  return values;
}

// Puts the values in the places of the model that are no tokens.
Values with_tokens(const Values& values, Values model) {
  auto next = values.begin();
  for (Value*& value : model) value = is_token(value) ? value : *next++;
  return model;
}

// Copies ops with each check replaced by its quiet branch, and by a flag that says whether it would
// have fired. Loops without a trip count end once one has, since the check may be what ends them.
class QuietCopy {
 public:
  QuietCopy(Builder& builder, std::vector<const Op*> checks) : checks_(std::move(checks)) {
    for (const Op* check : checks_)
      flags_.push_back(builder.splat({DType::kBool, trigger_of(*check).value->type.dims}, 0));
  }

  // Tokens stay those from before the loop.
  Values copy_loop(Builder& builder, const Op& loop) {
    const Values initial = mapped(map_, loop.operands);
    const Dims own = checks_in(loop);
    Region turn;
    Builder inside(turn);
    inside.set_location(loop.location);
    Values operands = without_tokens(initial);
    for (const Value* operand : operands) turn.add_argument(operand->type);
    const Values arguments = with_tokens(turn.argument_values(), initial);
    if (!is_counted(loop)) operands[0] = unless_fired(builder, operands[0]);
    for (const int64_t i : own) {
      operands.push_back(flags_[i]);
      flags_[i] = turn.add_argument(flags_[i]->type);
    }
    turn.results = without_tokens(copy(inside, loop.regions[0], arguments));
    if (!own.empty()) tie_lanes(turn);
    if (!is_counted(loop)) turn.results[0] = unless_fired(inside, turn.results[0]);
    for (const int64_t i : own) turn.results.push_back(flags_[i]);
    std::vector<Region> regions;
    regions.push_back(std::move(turn));
    return with_tokens(take_flags(builder.add(OpKind::kLoop, operands, types_of(operands),
                                              loop.attributes, std::move(regions)),
                                  own),
                       initial);
  }

  // With `any_lane`, a group of lanes in a loop kernel may look at its own flags alone.
  Value* has_fired(Builder& builder, const Attributes& attributes = {}) const {
    Value* no = builder.splat({DType::kBool, {}}, 0);
    Value* fired = no;
    for (Value* flag : flags_) {
      if (flag->type.rank() > 0) {
        flag = builder.reduce({flag, no}, iota_dims(flag->type.rank()),
                              combiner_region(OpKind::kOr, DType::kBool), attributes)[0];
      }
      fired = builder.map(OpKind::kOr, {fired, flag});
    }
    return fired;
  }

 private:
  Values copy(Builder& builder, const Region& region, const Values& arguments) {
    for (const auto& argument : region.arguments) map_[argument.get()] = arguments[argument->index];
    for (const auto& op : region.ops) {
      builder.set_location(op->location);
      if (!is_control_flow(op->kind)) {
        builder.copy(*op, map_);
        continue;
      }
      const Values made = op->kind == OpKind::kLoop ? copy_loop(builder, *op)
                          : quiet_branch(*op)       ? copy_check(builder, *op)
                                                    : copy_case(builder, *op);
      for (const auto& result : op->results) map_[result.get()] = made[result->index];
    }
    return mapped(map_, region.results);
  }

  Values copy_check(Builder& builder, const Op& check) {
    const auto [value, wanted] = trigger_of(check);
    Value*& flag = flags_[std::ranges::find(checks_, &check) - checks_.begin()];
    flag = builder.map(OpKind::kOr, {flag, fires(builder, mapped(map_, value), wanted)});
    return copy(builder, check.regions[*quiet_branch(check)], {});
  }

  Values copy_case(Builder& builder, const Op& choice) {
    const Dims own = checks_in(choice);
    const Values before = flags_;
    std::vector<Region> branches(choice.regions.size());
    Values model;
    for (size_t i = 0; i < branches.size(); ++i) {
      Builder inside(branches[i]);
      model = copy(inside, choice.regions[i], {});
      branches[i].results = without_tokens(model);
      for (const int64_t check : own) branches[i].results.push_back(flags_[check]);
      flags_ = before;
    }
    const std::vector<TensorType> types = types_of(branches[0].results);
    return with_tokens(take_flags(builder.add(OpKind::kCase, mapped(map_, choice.operands), types,
                                              choice.attributes, std::move(branches)),
                                  own),
                       model);
  }

  Dims checks_in(const Op& op) const {
    std::vector<const Op*> found;
    for (const Region& region : op.regions) find_checks(region, found);
    Dims places;
    for (const Op* check : found)
      places.push_back(std::ranges::find(checks_, check) - checks_.begin());
    return places;
  }

  Values take_flags(Values results, const Dims& own) {
    const size_t first = results.size() - own.size();
    for (size_t i = 0; i < own.size(); ++i) flags_[own[i]] = results[first + i];
    results.resize(first);
    return results;
  }

  Value* unless_fired(Builder& builder, Value* verdict) const {
    Value* fired = has_fired(builder, {{"any_lane", int64_t{1}}});
    return builder.map(OpKind::kAnd, {verdict, builder.map(OpKind::kNot, {fired})});
  }

  std::vector<const Op*> checks_;
  // One for each check, as it stands at this point of the copy.
  Values flags_;
  ValueMap map_;
};

Values add_while(Builder& builder, const Values& operands, Region turn) {
  std::vector<Region> regions;
  regions.push_back(std::move(turn));
  return builder.add(OpKind::kLoop, operands, types_of(operands), {}, std::move(regions));
}

// The quiet copy has no effects. So if a check has fired, the loop itself starts again.
Values run_quietly_first(Builder& builder, const Op& loop, const std::vector<const Op*>& checks) {
  QuietCopy quiet(builder, checks);
  const Values results = quiet.copy_loop(builder, loop);
  Region again;
  Builder inside(again);
  inside.set_location(loop.location);
  ValueMap map;
  inside.copy(loop, map);
  again.ops.back()->attributes.set("is_fallback", int64_t{1});
  again.results = mapped(map, loop.result_values());
  return builder.choose(quiet.has_fired(builder), results, std::move(again));
}

// The ops of the turn that decide whether its checks fire, if they are a few on scalars.
std::optional<Region> forecast_of(const Region& turn, const std::vector<const Op*>& checks) {
  Region forecast = clone_region(turn);
  Builder builder(forecast);
  Value* any = builder.splat({DType::kBool, {}}, 0);
  size_t found = 0;
  for (size_t i = 0; i < turn.ops.size(); ++i) {
    const Op& op = *forecast.ops[i];
    if (const std::optional<size_t> quiet = quiet_branch(op)) {
      any = builder.map(OpKind::kOr, {any, fires(builder, op.operands[0], quiet == 0)});
      ++found;
    }
  }
  forecast.results = {any};
  ValueSet needed{any};
  for (size_t i = forecast.ops.size(); i-- > 0;) {
    const Op& op = *forecast.ops[i];
    if (std::ranges::none_of(op.results,
                             [&](const auto& one) { return needed.contains(one.get()); })) {
      forecast.ops.erase(forecast.ops.begin() + static_cast<int64_t>(i));
    } else if (op.regions.empty() && op.result()->type.elements() == 1) {
      needed.insert(op.operands.begin(), op.operands.end());
    } else {
      return std::nullopt;
    }
  }
  if (found < checks.size() || forecast.ops.size() > kMostOpsOfAForecast) return std::nullopt;
  return forecast;
}

// An inner loop takes quiet turns until a check is about to fire. The outer one takes that turn.
// Both carry a verdict on going on, and a count of the turns, before the loop's own carries.
Values run_quietly_between(Builder& builder, const Op& loop, const Region& forecast) {
  const TensorType count{DType::kI64, {}};
  const auto own_of = [](const Values& state) { return Values(state.begin() + 2, state.end()); };
  const auto goes_on = [&](Builder& where, const Values& state) {
    if (!is_counted(loop)) return state[2];
    return where.compare(
        "LT", state[1],
        where.constant(Array::scalar(count.dtype, static_cast<double>(trip_count(loop)))));
  };
  const auto after_turn = [&](Builder& where, const Region& turn, const Values& state) {
    Values next{state[0], where.map(OpKind::kAdd, {state[1], where.splat(count, 1)})};
    for (Value* value : where.splice(turn, own_of(state))) next.push_back(value);
    return next;
  };
  const auto while_quiet = [&](Builder& where, Values state) {
    Value* is_quiet = where.map(OpKind::kNot, {where.splice(forecast, own_of(state))[0]});
    state[0] = where.map(OpKind::kAnd, {goes_on(where, state), is_quiet});
    return state;
  };
  Region quiet = clone_region(loop.regions[0]);
  tie_lanes(quiet);
  rewrite(quiet, [](Builder& where, Op& op) -> std::optional<Values> {
    const std::optional<size_t> branch = quiet_branch(op);
    if (!branch) return std::nullopt;
    return where.splice(op.regions[*branch], {});
  });

  Values initial{nullptr, builder.splat(count, 0)};
  initial.insert(initial.end(), loop.operands.begin(), loop.operands.end());
  initial[0] = goes_on(builder, initial);
  Region outer;
  Region inner;
  Region loud;
  Builder in_outer(outer);
  Builder in_inner(inner);
  Builder in_loud(loud);
  for (Builder* one : {&in_outer, &in_inner, &in_loud}) one->set_location(loop.location);
  for (const Value* value : initial) outer.add_argument(value->type);
  Values state = while_quiet(in_outer, outer.argument_values());
  Values arguments = state;
  for (Value*& value : arguments) value = is_token(value) ? value : inner.add_argument(value->type);
  inner.results = without_tokens(while_quiet(in_inner, after_turn(in_inner, quiet, arguments)));
  state = with_tokens(add_while(in_outer, without_tokens(state), std::move(inner)), state);
  loud.results = after_turn(in_loud, loop.regions[0], state);
  outer.results = in_outer.choose(goes_on(in_outer, state), state, std::move(loud));
  outer.results[0] = goes_on(in_outer, outer.results);
  return own_of(add_while(builder, initial, std::move(outer)));
}

std::optional<Values> quieten(Builder& builder, const Op& loop, const Machine& machine) {
  std::vector<const Op*> checks;
  if (!find_checks(loop.regions[0], checks) || checks.empty()) return std::nullopt;
  int64_t bytes = 0;
  for (const Value* carry : loop.operands) bytes += carry->type.bytes();
  // Starting again needs the first state kept, and wastes the quiet run's time.
  const bool may_start_again = bytes <= machine.cache_bytes;
  if (may_start_again &&
      std::ranges::all_of(checks, [](const Op* one) { return only_raises(*one); }))
    return run_quietly_first(builder, loop, checks);
  if (const std::optional<Region> forecast = forecast_of(loop.regions[0], checks))
    return run_quietly_between(builder, loop, *forecast);
  const auto light =
      static_cast<double>(kLaunchesOfALightTurn * CostModel(machine).elements_of_a_launch());
  if (may_start_again && work_of(loop.regions[0]) <= light)
    return run_quietly_first(builder, loop, checks);
  return std::nullopt;
}

}  // namespace

// Outer loops first. What is made of one is not looked at again.
void quieten_loops(Region& body, const Machine& machine) {
  std::unordered_set<const Op*> original;
  for (const auto& op : body.ops) original.insert(op.get());
  rewrite(
      body,
      [&](Builder& builder, Op& op) -> std::optional<Values> {
        if (!original.contains(&op) || !is_control_flow(op.kind)) return std::nullopt;
        if (op.kind == OpKind::kLoop) {
          if (std::optional<Values> results = quieten(builder, op, machine)) return results;
        }
        for (Region& nested : op.regions) quieten_loops(nested, machine);
        return std::nullopt;
      },
      Reach::kThisRegion);
}

}  // namespace reprise::passes
