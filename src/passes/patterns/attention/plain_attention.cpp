#include "passes/patterns/attention/plain_attention.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "index/op_maps.h"
#include "passes/patterns/attention/diagonals.h"
#include "passes/patterns/attention/magnitudes.h"

namespace reprise::passes {
namespace {

constexpr int kMostExpandedOps = 512;

// Each way to spell a softmax or its gradient is a polynomial in these. With E = exp(x - max x),
// they are E, its sum L over a row, the gradient G of the weights, and the row's sum of G * E / L.
enum Symbol : uint8_t { kExponential, kSum, kGradient, kMeanGradient, kSymbols };
using Powers = std::array<int, kSymbols>;
// The coefficient of each product of powers.
using Polynomial = std::map<Powers, double>;

constexpr Powers kOfExponentials{1, 0, 0, 0};
constexpr Powers kOfWeights{1, -1, 0, 0};

Polynomial operator+(Polynomial a, const Polynomial& b) {
  for (const auto& [powers, coefficient] : b) a[powers] += coefficient;
  std::erase_if(a, [](const auto& term) { return term.second == 0; });
  return a;
}

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const auto& [these, first] : a) {
    for (const auto& [those, second] : b) {
      Powers powers;
      std::ranges::transform(these, those, powers.begin(), std::plus());
      product = product + Polynomial{{powers, first * second}};
    }
  }
  return product;
}

Polynomial number(double value) { return Polynomial() + Polynomial{{Powers{}, value}}; }

// A division may have become a product with a rounded reciprocal.
bool are_close(const Polynomial& a, const Polynomial& b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
    return x.first == y.first && std::fabs(x.second - y.second) <= 0x1p-22 * std::fabs(y.second);
  });
}

struct Laid {
  const Value* value = nullptr;
  Layout layout;

  bool operator==(const Laid&) const = default;
};

class Matcher {
 public:
  Matcher(const Scores& scores, size_t side, int64_t position)
      : scores_(scores),
        axes_(scores.axes),
        found_{.side = side, .position = position},
        key_(axes_.sides[1 - side][0]),
        visible_(axes_.sizes[position] + axes_.sizes[key_] - 1, true) {}

  std::optional<PlainAttention> match(const Value* exponential) {
    exponential_ = {exponential, scores_.layouts.at(exponential)};
    const Laid shifted = operand(exponential_, 0);
    if (defined_by(shifted.value, OpKind::kSubtract) == nullptr) return std::nullopt;
    const Laid logits = operand(shifted, 0);
    const Sink* maximum = reduction_at(operand(shifted, 1), OpKind::kMaximum);
    if (maximum == nullptr || !is_splat_of(maximum->op->operands[1], -INFINITY) ||
        terms_of(*maximum) != logits || !read_logits(logits) || !read_band()) {
      return std::nullopt;
    }
    for (const Sink& sink : scores_.sinks) {
      if (sink.matrix && !classify(sink)) return std::nullopt;
    }
    return found_;
  }

 private:
  // Looks through changes of layout and of precision.
  Laid plainly(Laid laid) const {
    for (const Op* op = laid.value->op; op != nullptr; op = laid.value->op) {
      const auto is_wide = [](const Value* value) {
        return is_float(value->type.dtype) && !is_tiny_float(value->type.dtype);
      };
      const bool converts =
          op->kind == OpKind::kConvert && is_wide(laid.value) && is_wide(op->operands[0]);
      const auto inner =
          converts || is_view(op->kind) ? axes_.operand_layout(*op, 0, laid.layout) : std::nullopt;
      if (!inner) break;
      laid = {op->operands[0], *inner};
    }
    return laid;
  }

  // Of an elementwise op.
  Laid operand(const Laid& laid, size_t i) const {
    const Op& op = *laid.value->op;
    return plainly({op.operands[i], op.operands[i]->type.elements() == 1 ? Layout{} : laid.layout});
  }

  Laid terms_of(const Sink& sink) const {
    return plainly({sink.terms, scores_.layouts.at(sink.terms)});
  }

  // Over the keys, and of the row that the value is used in.
  const Sink* reduction_at(const Laid& laid, OpKind combiner) const {
    const auto sink = std::ranges::find(scores_.sinks, laid.value->op, &Sink::op);
    const bool fits = sink != scores_.sinks.end() && sink->combiner() == combiner &&
                      sink->side == found_.side && flattened(sink->parts) == laid.layout;
    return fits ? &*sink : nullptr;
  }

  std::optional<Array> diagonals(const Laid& laid) const {
    return diagonals_of(laid.value, laid.layout, axes_, found_.position, key_);
  }

  static std::optional<double> splat_at(const Laid& laid) {
    const Array* splat = known_splat(laid.value);
    return splat != nullptr ? std::optional(splat->number(0)) : std::nullopt;
  }

  // From the softmax's operand back to the product of queries and keys.
  bool read_logits(Laid laid) {
    while (!scores_.sources.contains(laid.value->op)) {
      const Op* op = laid.value->op;
      if (op == nullptr || !has_trait(op->kind, kElementwise) || op->operands.size() < 2)
        return false;
      const size_t last = op->operands.size() - 1;
      const size_t own = scores_.layouts.contains(op->operands[last - 1]) ? last - 1 : last;
      if (!read_step(laid, own, operand(laid, 2 * last - 1 - own))) return false;
      laid = operand(laid, own);
    }
    found_.factors = &scores_.sources.at(laid.value->op);
    return true;
  }

  bool read_step(const Laid& step, size_t own, const Laid& other) {
    const OpKind kind = step.value->op->kind;
    const std::optional<double> constant = splat_at(other);
    if (constant && (kind == OpKind::kMultiply || (kind == OpKind::kDivide && own == 0))) {
      found_.scale *= kind == OpKind::kMultiply ? *constant : 1 / *constant;
      return found_.scale > 0 && std::isnormal(static_cast<float>(found_.scale));
    }
    if (kind == OpKind::kAdd) return add_bias(other);
    if (kind != OpKind::kSelect || !constant) return false;
    // No f16 is as low as kHiddenScore.
    const bool is_lowest = step.value->type.dtype == DType::kF16 && *constant == -65504;
    const std::optional<Array> mask = diagonals(operand(step, 0));
    if (!mask || !(*constant * found_.scale <= kHiddenScore || (is_lowest && found_.scale >= 1)))
      return false;
    for (int64_t i = 0; i < mask->elements(); ++i)
      visible_[i] = visible_[i] && (mask->number(i) != 0) == (own == 1);
    return true;
  }

  bool add_bias(const Laid& laid) {
    const std::optional<Array> bias = diagonals(laid);
    for (int64_t i = 0; bias && i < bias->elements(); ++i) {
      if (bias->number(i) == 0) continue;
      if (!(bias->number(i) * found_.scale <= kHiddenScore)) return false;
      visible_[i] = false;
      found_.adds_mask = true;
    }
    return bias.has_value();
  }

  // A library gives zeros for a query that sees no key, and the program does not.
  bool read_band() {
    const auto first = std::ranges::find(visible_, true);
    const auto end = std::find(first, visible_.end(), false);
    const int64_t keys = axes_.sizes[key_];
    found_.most_ahead = keys - 1 - (first - visible_.begin());
    found_.most_behind = (end - visible_.begin()) - keys;
    return std::find(end, visible_.end(), true) == visible_.end() && found_.most_ahead >= 0 &&
           found_.most_behind >= std::max<int64_t>(axes_.sizes[found_.position] - keys, 0);
  }

  std::optional<Polynomial> expand(const Laid& laid) {
    const Op* op = laid.value->op;
    if (op == nullptr || ++steps_ > kMostExpandedOps) return std::nullopt;
    if (const std::optional<double> constant = splat_at(laid)) return number(*constant);
    if (laid == exponential_) return Polynomial{{kOfExponentials, 1}};
    if (const Sink* sum = reduction_at(laid, OpKind::kAdd)) return expand_sum(*sum);
    if (const auto source = scores_.sources.find(op); source != scores_.sources.end()) {
      if (&source->second == found_.factors) return std::nullopt;
      found_.gradient_factors = &source->second;
      return Polynomial{{{0, 0, 1, 0}, 1}};
    }
    if (op->kind == OpKind::kSelect) return expand_masked(laid);
    if (!has_trait(op->kind, kElementwise)) return std::nullopt;
    const std::optional<Polynomial> a = expand(operand(laid, 0));
    if (a && op->kind == OpKind::kNegate) return *a * number(-1);
    const auto b = a && op->operands.size() == 2 ? expand(operand(laid, 1)) : std::nullopt;
    if (!b) return std::nullopt;
    if (op->kind == OpKind::kAdd) return *a + *b;
    if (op->kind == OpKind::kSubtract) return *a + *b * number(-1);
    if (op->kind == OpKind::kMultiply) return *a * *b;
    if (op->kind != OpKind::kDivide || b->size() != 1) return std::nullopt;
    // The other symbols may be zero.
    const auto& [powers, coefficient] = *b->begin();
    if (powers != Powers{0, powers[kSum], 0, 0}) return std::nullopt;
    return *a * Polynomial{{{0, -powers[kSum], 0, 0}, 1 / coefficient}};
  }

  std::optional<Polynomial> expand_sum(const Sink& sum) {
    const std::optional<Polynomial> terms = expand(terms_of(sum));
    if (!terms || terms->size() != 1) return std::nullopt;
    const auto& [powers, coefficient] = *terms->begin();
    if (powers[kExponential] != 1 || powers[kGradient] > 1) return std::nullopt;
    const int means = powers[kMeanGradient] + powers[kGradient];
    return Polynomial{{{0, powers[kSum] + 1, 0, means}, coefficient}};
  }

  // A gradient puts zeros where the mask hid scores, but multiples of E are zero there anyway.
  std::optional<Polynomial> expand_masked(const Laid& select) {
    const size_t own = splat_at(operand(select, 2)) == 0 ? 1 : 2;
    const std::optional<Array> mask = diagonals(operand(select, 0));
    if (!mask || splat_at(operand(select, 3 - own)) != 0) return std::nullopt;
    for (int64_t i = 0; i < mask->elements(); ++i) {
      if (visible_[i] && (mask->number(i) != 0) != (own == 1)) return std::nullopt;
    }
    std::optional<Polynomial> kept = expand(operand(select, own));
    const auto vanishes = [](const auto& term) { return term.first[kExponential] > 0; };
    return kept && std::ranges::all_of(*kept, vanishes) ? kept : std::nullopt;
  }

  bool classify(const Sink& product) {
    const std::optional<Polynomial> terms = expand(terms_of(product));
    if (!terms || product.has_wide_terms) return false;
    const Polynomial weights{{kOfWeights, 1}};
    const Polynomial centred{{{0, 0, 1, 0}, found_.scale}, {{0, 0, 0, 1}, -found_.scale}};
    const bool keeps_queries = product.side == found_.side;
    const Sink** place = nullptr;
    if (are_close(*terms, weights)) place = keeps_queries ? &found_.output : &found_.gradients[2];
    if (are_close(*terms, weights * centred)) place = &found_.gradients[keeps_queries ? 0 : 1];
    return place != nullptr && std::exchange(*place, &product) == nullptr;
  }

  const Scores& scores_;
  const ScoreAxes& axes_;
  PlainAttention found_;
  int64_t key_;
  // For each diagonal.
  std::vector<bool> visible_;
  Laid exponential_;
  int steps_ = 0;
};

bool serves_only(const Scores& scores, const Value* value, const Users& users,
                 const UseCounts& uses, ValueSet& seen) {
  if (scores.layouts.contains(value) || !uses.contains(value) || !seen.insert(value).second)
    return true;
  const auto own = users.find(value);
  return own != users.end() && std::ssize(own->second) == uses.at(value) &&
         std::ssize(seen) < kMostExpandedOps &&
         std::ranges::all_of(own->second, [&](const Op* user) {
           return has_operand_map(user->kind) &&
                  serves_only(scores, user->result(), users, uses, seen);
         });
}

}  // namespace

std::optional<PlainAttention> as_plain_attention(const Scores& scores, const Users& users,
                                                 const UseCounts& uses) {
  ValueList exponentials;
  for (const auto& [value, layout] : scores.layouts) {
    if (value->op->kind == OpKind::kExponential) exponentials.push_back(value);
  }
  const ScoreAxes& axes = scores.axes;
  const auto is_whole = [&](const Matrix& matrix, size_t side) {
    return flattened(matrix.parts).size() == axes.batch.size() + axes.sides[side].size();
  };
  for (const auto& [dot, matrices] : scores.sources) {
    if (!is_whole(matrices[0], 0) || !is_whole(matrices[1], 1)) return std::nullopt;
  }
  ValueSet seen;
  const auto is_private = [&](const Sink& sink) {
    if (sink.later_axes > 0) return false;
    if (sink.matrix) return is_whole(*sink.matrix, 1 - sink.side);
    return !sink.is_stored && serves_only(scores, sink.op->result(), users, uses, seen);
  };
  if (exponentials.size() != 1 || !std::ranges::all_of(scores.sinks, is_private))
    return std::nullopt;
  for (const size_t side : {0, 1}) {
    if (axes.sides[1 - side].size() > 1) continue;
    // Without a mask any axis would do, and a library's tiles are best filled by the longest.
    Layout positions = axes.sides[side];
    std::ranges::stable_sort(positions, {}, [&](int64_t axis) { return -axes.sizes[axis]; });
    for (const int64_t position : positions) {
      if (auto found = Matcher(scores, side, position).match(exponentials[0])) return found;
    }
  }
  return std::nullopt;
}

}  // namespace reprise::passes
