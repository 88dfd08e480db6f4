#include "passes/patterns/attention/softmax_terms.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "ir/builder.h"
#include "ir/queries.h"

namespace reprise::passes {
namespace {

using OriginKind = FlashAttention::Origin::Kind;

// A fill that nothing is added to need only be this low, since the maximum is compared with it.
constexpr double kHighestFill = -1e4;

bool changes_precision(const Op& op) {
  const auto is_wide = [](const Value* value) {
    return is_narrow_float(value->type.dtype) || value->type.dtype == DType::kF32;
  };
  return op.kind == OpKind::kConvert && is_wide(op.result()) && is_wide(op.operands[0]);
}

template <typename AnyValue>
AnyValue* in_any_precision(AnyValue* value) {
  for (const Op* op = value->op; op != nullptr; op = value->op) {
    // A sum of one term starts from zero.
    const bool adds_zero = op->kind == OpKind::kAdd && is_splat_of(op->operands[0], 0);
    if (!adds_zero && !changes_precision(*op)) break;
    value = op->operands.back();
  }
  return value;
}

Value* before_widening(Value* value) {
  const Op* op = value->op;
  return op != nullptr && changes_precision(*op) && value->type.dtype == DType::kF32
             ? op->operands[0]
             : value;
}

std::optional<double> number_of(const Value* value) {
  const Array* splat = known_splat(value);
  return splat != nullptr ? std::optional(splat->number(0)) : std::nullopt;
}

// From the logits back towards their product.
void find_masks(const FlashAttention& attention, SoftmaxTerms& softmax) {
  const auto is_tensor = [&](const Value* value) {
    return value->op == nullptr && attention.origins[value->index].kind == OriginKind::kTensor;
  };
  double scale = 1;
  double highest_fill = kHighestFill;
  for (const Op* op = in_any_precision(softmax.logits)->op; op != nullptr;) {
    if (op->kind != OpKind::kSelect && op->kind != OpKind::kAdd && op->kind != OpKind::kMultiply)
      return;
    const size_t last = op->operands.size() - 1;
    const auto is_given = [&](size_t i) {
      return number_of(op->operands[i]) || is_tensor(in_any_precision(op->operands[i]));
    };
    if (is_given(last) == is_given(last - 1)) return;
    const size_t own = is_given(last) ? last - 1 : last;
    const Value* other = in_any_precision(op->operands[2 * last - 1 - own]);
    const std::optional<double> number = number_of(other);
    if (op->kind == OpKind::kMultiply) {
      if (!(number > 0)) return;
      scale *= *number;
    } else if (op->kind == OpKind::kAdd) {
      highest_fill = kHiddenScore;
      if (!number) {
        softmax.masks.push_back({static_cast<size_t>(other->index), 0, kHiddenScore / scale});
        softmax.dark_below = std::max(softmax.dark_below, kHiddenScore / 2);
      }
    } else {
      if (!number || !(*number * scale <= highest_fill) || !is_tensor(op->operands[0])) return;
      softmax.masks.push_back({static_cast<size_t>(op->operands[0]->index), own == 1});
      softmax.dark_below = std::max(softmax.dark_below, *number * scale / 2);
    }
    op = in_any_precision(op->operands[own])->op;
  }
}

// Splits terms into what is summed, and a factor that follows from the finished reductions.
class OnlineRewriter {
 public:
  struct Split {
    Value* term;
    Value* factor = nullptr;
    Value* kept = nullptr;
    bool selects_last = false;
  };

  OnlineRewriter(const SoftmaxTerms& softmax, const FlashAttention& attention, Region& region,
                 Value* weight)
      : softmax_(softmax), builder_(region), weight_(weight) {
    for (size_t i = 0; i < attention.origins.size(); ++i) {
      const bool is_late = attention.origins[i].kind == OriginKind::kReduction;
      (is_late ? late_ : early_).insert(region.arguments[i].get());
    }
    for (const auto& op : region.ops) {
      for (const Value* operand : op->operands) {
        if (late_.contains(operand)) late_.insert(op->result());
        if (early_.contains(operand)) early_.insert(op->result());
      }
    }
  }

  // Both are in f32.
  std::optional<Split> split(Value* value) {
    value = in_any_precision(value);
    if (value == softmax_.exponential) return Split{weight_};
    const Op* op = value->op;
    if (op == nullptr || !late_.contains(value)) return std::nullopt;
    if (op->kind == OpKind::kNegate) return scaled(op->operands[0], OpKind::kMultiply, number(-1));
    if (op->kind == OpKind::kSelect) return masked(*op);
    if (op->kind != OpKind::kMultiply && op->kind != OpKind::kDivide) return std::nullopt;
    const size_t own = op->kind == OpKind::kMultiply && !is_mixed(op->operands[0]) ? 1 : 0;
    return scaled(op->operands[own], op->kind, op->operands[1 - own]);
  }

 private:
  bool is_mixed(const Value* value) const {
    return softmax_.varying.contains(value) && late_.contains(value);
  }
  Value* number(double value) { return builder_.splat({DType::kF32, {}}, value); }

  std::optional<Split> scaled(Value* value, OpKind kind, Value* by) {
    if (!is_mixed(by)) return times(split(value), kind, by);
    if (kind != OpKind::kMultiply) return std::nullopt;
    if (vanishes(softmax_, by))
      return vanishes(softmax_, value) ? std::nullopt : scaled(by, kind, value);
    // As in the gradient of a sum: weight * (g / total).
    const Op& op = *in_any_precision(by)->op;
    if ((op.kind != OpKind::kMultiply && op.kind != OpKind::kDivide) || is_mixed(op.operands[0]) ||
        is_mixed(op.operands[1])) {
      return std::nullopt;
    }
    return times(times(split(value), kind, op.operands[0]), op.kind, op.operands[1]);
  }

  std::optional<Split> times(std::optional<Split> inner, OpKind kind, Value* by) {
    if (!inner) return inner;
    if (late_.contains(by)) inner->selects_last = false;
    Value*& part = early_.contains(by) && !late_.contains(by) ? inner->term : inner->factor;
    part =
        builder_.map(kind, {part != nullptr ? part : number(1), builder_.convert(by, DType::kF32)});
    return inner;
  }

  std::optional<Split> masked(const Op& select) {
    const size_t own = number_of(select.operands[2]) == 0 ? 1 : 2;
    Value* predicate = select.operands[0];
    if (late_.contains(predicate) || number_of(select.operands[3 - own]) != 0) return std::nullopt;
    std::optional<Split> inner = split(select.operands[own]);
    if (!inner) return inner;
    Values operands = {predicate, number(0), number(0)};
    operands[own] = inner->term;
    inner->term = builder_.map(OpKind::kSelect, operands);
    Value* keeps = own == 1 ? predicate : builder_.map(OpKind::kNot, {predicate});
    inner->kept = inner->kept != nullptr ? builder_.map(OpKind::kAnd, {inner->kept, keeps}) : keeps;
    inner->selects_last = true;
    return inner;
  }

  const SoftmaxTerms& softmax_;
  Builder builder_;
  Value* weight_;
  // Those that follow from a score's own values, and from reductions.
  ValueSet early_;
  ValueSet late_;
};

}  // namespace

std::optional<SoftmaxTerms> find_softmax(const FlashAttention& attention, const Region& region,
                                         const ValueSet& of_rows) {
  const auto is_own = [&](const Value* value) {
    return value->op == nullptr && attention.origins[value->index].kind == OriginKind::kReduction;
  };
  SoftmaxTerms found{.dark_below = std::numeric_limits<float>::lowest()};
  for (const auto& argument : region.arguments) {
    if (!is_own(argument.get()) && !of_rows.contains(argument.get()))
      found.varying.insert(argument.get());
  }
  for (const auto& op : region.ops) {
    if (std::ranges::none_of(op->operands, [&](auto* one) { return found.varying.contains(one); }))
      continue;
    found.varying.insert(op->result());
    if (op->kind != OpKind::kExponential) continue;
    const Op* difference = defined_by(in_any_precision(op->operands[0]), OpKind::kSubtract);
    if (found.exponential != nullptr || difference == nullptr) return std::nullopt;
    found.exponential = op->result();
    found.logits = difference->operands[0];
    found.shift = before_widening(difference->operands[1]);
  }
  if (found.exponential == nullptr) return std::nullopt;
  if (const Op* greater = defined_by(found.shift, OpKind::kMaximum)) {
    const size_t own = is_own(greater->operands[0]) ? 0 : 1;
    found.shift = greater->operands[own];
    found.floor = before_widening(greater->operands[1 - own]);
    if (!is_own(found.shift) || !of_rows.contains(found.floor)) return std::nullopt;
  }
  if (found.shift->op != nullptr) return std::nullopt;
  find_masks(attention, found);
  return found;
}

bool vanishes(const SoftmaxTerms& softmax, const Value* term) {
  term = in_any_precision(term);
  if (term == softmax.exponential || number_of(term) == 0) return true;
  if (term->op == nullptr) return false;
  const auto operand = [&](size_t i) { return vanishes(softmax, term->op->operands[i]); };
  switch (term->op->kind) {
    case OpKind::kNegate:
    case OpKind::kDivide:
      return operand(0);
    case OpKind::kMultiply:
      return operand(0) || operand(1);
    case OpKind::kAdd:
    case OpKind::kSubtract:
      return operand(0) && operand(1);
    case OpKind::kSelect:
      return operand(1) && operand(2);
    default:
      return false;
  }
}

std::set<size_t> read_where_hidden(const std::vector<SoftmaxTerms::Mask>& masks,
                                   const Values& values) {
  std::set<size_t> arguments;
  for (const SoftmaxTerms::Mask& mask : masks) {
    ValueSet seen;
    for (Values pending = values; !pending.empty();) {
      const Value* value = pending.back();
      pending.pop_back();
      const Op* op = value->op;
      if (!seen.insert(value).second) continue;
      if (op == nullptr) {
        arguments.insert(value->index);
      } else if (op->kind == OpKind::kSelect && op->operands[0]->op == nullptr &&
                 std::cmp_equal(op->operands[0]->index, mask.argument)) {
        pending.push_back(op->operands[mask.shown != 0 ? 2 : 1]);
      } else {
        pending.insert(pending.end(), op->operands.begin(), op->operands.end());
      }
    }
  }
  return arguments;
}

bool make_online(const SoftmaxTerms& softmax, FlashAttention& attention, Region& region) {
  const auto [kind, maximum] = attention.origins[softmax.shift->index];
  if (kind != OriginKind::kReduction || attention.results[maximum].combiner != OpKind::kMaximum ||
      before_widening(region.results[maximum]) != before_widening(softmax.logits) ||
      region.results[maximum]->type.dtype == DType::kF64) {
    return false;
  }
  FlashAttention online = attention;
  Values results = region.results;
  const size_t ops = region.ops.size();
  OnlineRewriter rewriter(softmax, attention, region, region.add_argument({DType::kF32, {}}));
  if (softmax.floor != nullptr) online.floor = softmax.floor->index;
  online.origins.push_back({OriginKind::kExponential, maximum});
  for (size_t i = 0; i < attention.results.size(); ++i) {
    if (i == maximum) continue;
    FlashAttention::Result& result = online.results[i];
    const bool sums = !result.combiner ||
                      (result.combiner == OpKind::kAdd && results[i]->type.dtype == DType::kF32);
    const auto split = sums ? rewriter.split(results[i]) : std::nullopt;
    if (!split) {
      region.ops.resize(ops);
      region.arguments.pop_back();
      return false;
    }
    results[i] = split->term;
    result.selects_last = split->selects_last;
    for (const auto& [place, value] :
         {std::pair(&result.factor, split->factor), std::pair(&result.kept, split->kept)}) {
      if (value == nullptr) continue;
      *place = results.size();
      results.push_back(value);
    }
  }
  region.results = results;
  attention = online;
  return true;
}

Monomial monomial_of(const Value* term) {
  term = in_any_precision(term);
  if (const std::optional<double> number = number_of(term)) return {*number};
  const Op* op = term->op;
  const auto times = [](Monomial a, const Monomial& b, int power) {
    a.coefficient *= std::pow(b.coefficient, power);
    for (const auto& [symbol, own] : b.powers) a.powers[symbol] += own * power;
    return a;
  };
  const auto operand = [&](size_t i) { return monomial_of(op->operands[i]); };
  if (defined_by(term, OpKind::kNegate)) return times(operand(0), {-1}, 1);
  if (defined_by(term, OpKind::kMultiply)) return times(operand(0), operand(1), 1);
  if (defined_by(term, OpKind::kDivide)) return times(operand(0), operand(1), -1);
  if (!defined_by(term, OpKind::kSelect) || number_of(op->operands[2]) != 0)
    return {1, {{term, 1}}};
  Monomial kept = operand(1);
  kept.powers[op->operands[0]] = 1;
  return kept;
}

}  // namespace reprise::passes
