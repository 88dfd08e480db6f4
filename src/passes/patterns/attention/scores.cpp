#include "passes/patterns/attention/scores.h"

#include <algorithm>
#include <set>
#include <string>
#include <unordered_set>

#include "ir/flash_tiles.h"
#include "ir/views.h"
#include "passes/lower/generate_contractions.h"

namespace reprise::passes {
namespace {

// Those of a warp.
constexpr int64_t kLeastRowsOfAHead = 16;
// Up to here, the kernel for small batches is quicker while the card is not full.
constexpr int64_t kMostColumnsOfASmallBatch = 256;
constexpr size_t kMostTensors = 128;
// The scores, which may be a sum of two products, and the gradient of the weights.
constexpr size_t kMostSources = 3;
// Without a softmax, each side must be so many times the features. That of a perceptron is not.
constexpr int64_t kLeastLengthByFeatures = 8;
// With heads of so many features, flash attention needs the whole card to beat stored scores. A
// block that has at most that many columns is soon done anyway.
constexpr int64_t kFeaturesThatNeedTheCard = 400;
constexpr int64_t kFewColumnsOfABlock = 512;
// How far a source may lie behind the op at which it meets the scores.
constexpr int kMostStepsBack = 16;

// Up to here, scores of f32 are quicker stored. Wider heads have larger copies to round and
// transpose, and also get smaller tiles.
int64_t most_stored_columns(int64_t features) {
  constexpr int64_t kFeaturesAtParity = 48;
  return std::max(kMostHeldColumns, features * features / kFeaturesAtParity);
}

Parts pick_parts(const Parts& parts, const Dims& axes) {
  Parts selected;
  for (const int64_t axis : axes) selected.push_back(parts[axis]);
  return selected;
}

Parts operator+(Parts first, const Parts& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// `parts` are those of the value's `axes`. It looks through a transpose.
std::optional<Matrix> as_matrix(Value* value, const Dims& axes, const Parts& parts,
                                const Dims& feature_axes) {
  const Op* transpose = defined_by(value, OpKind::kTranspose);
  const Dims from = transpose != nullptr ? transpose->attributes.dims("permutation")
                                         : iota_dims(value->type.rank());
  Matrix matrix{transpose != nullptr ? transpose->operands[0] : value, Parts(from.size()),
                pick(from, feature_axes)};
  for (size_t i = 0; i < axes.size(); ++i) matrix.parts[from[axes[i]]] = parts[i];
  if (matrix.features() % 8 != 0 || matrix.features() > kMostFlashFeatures) return std::nullopt;
  return matrix;
}

bool allows_tf32(const Op& dot) {
  return dot.attributes.text("precision") == "DEFAULT" && !dot.attributes.has("operand_precision");
}

bool suits_tensor_cores(const Op& dot, const Value* operand) {
  const DType dtype = operand->type.dtype;
  const DType result = dot.result()->type.dtype;
  return passes::suits_tensor_cores(dtype, allows_tf32(dot)) &&
         (result == dtype || result == DType::kF32);
}

bool may_be_source(const Op& op) {
  return op.kind == OpKind::kDotGeneral && suits_tensor_cores(op, op.operands[0]) &&
         op.operands[0]->type.dtype == op.operands[1]->type.dtype;
}

// The narrow tensor that an operand was widened from, if the dot's algorithm rounds both to that.
Value* as_rounded(const Op& dot, Value* operand) {
  const Op* convert = defined_by(operand, OpKind::kConvert);
  const bool rounds =
      convert != nullptr && operand->type.dtype == DType::kF32 &&
      dot.attributes.has("operand_precision") &&
      dot.attributes.text("operand_precision") == dtype_name(convert->operands[0]->type.dtype);
  return rounds ? convert->operands[0] : operand;
}

// The bf16 tensor that an operand was widened from, if the dot may use TF32. JAX makes such dots
// in the gradient of one that has a result of f32.
Value* as_widened_bf16(const Op& dot, Value* operand) {
  const Op* convert = defined_by(operand, OpKind::kConvert);
  const bool fits = convert != nullptr && operand->type.dtype == DType::kF32 &&
                    convert->operands[0]->type.dtype == DType::kBF16 && allows_tf32(dot);
  return fits ? convert->operands[0] : nullptr;
}

// Every thread starts from the initial value.
bool may_repeat_initial_value(const Op& reduce) {
  const std::optional<OpKind> combiner = simple_combiner(reduce.regions[0]);
  return combiner == OpKind::kMaximum || combiner == OpKind::kMinimum ||
         (combiner == OpKind::kAdd && is_splat_of(reduce.operands[1], 0));
}

class Finder {
 public:
  Finder(const Users& users, const UseCounts& uses) : users_(users), uses_(uses) {}

  std::optional<Scores> find(const Op& dot) {
    if (!choose_axes(dot) || !add_source(dot, iota_dims(std::ssize(axes_.sizes))))
      return std::nullopt;
    while (!pending_.empty() && is_whole_) {
      const Value* value = pending_.back();
      pending_.pop_back();
      const auto users = users_.find(value);
      if (users == users_.end() || std::ssize(users->second) != uses_.at(value))
        return std::nullopt;
      for (const Op* user : users->second) {
        if (follow(*user, value)) continue;
        is_whole_ = false;
        culprit = user;
      }
    }
    if (!is_whole_ || !is_attention()) return std::nullopt;
    return std::move(scores_);
  }

  const Op* culprit = nullptr;

 private:
  // Front ends that multiply [batch * heads, ...] reshape the product at once.
  void add_cuts(const Value* value, int steps, std::set<int64_t>& cuts) const {
    for (const int64_t stride : row_major_strides(value->type.dims)) cuts.insert(stride);
    const auto users = users_.find(value);
    if (steps == 0 || users == users_.end() || users->second.size() > 1) return;
    const Op& user = *users->second[0];
    if (user.kind == OpKind::kReshape || has_trait(user.kind, kElementwise))
      add_cuts(user.result(), steps - 1, cuts);
  }

  bool choose_axes(const Op& dot) {
    if (!may_be_source(dot)) return false;
    std::set<int64_t> cuts = {1, dot.result()->type.elements()};
    add_cuts(dot.result(), kMostStepsBack, cuts);
    for (auto cut = cuts.rbegin(); *cut > 1; ++cut) {
      if (*cut % *std::next(cut) != 0) return false;
      axes_.sizes.push_back(*cut / *std::next(cut));
    }
    const DotSide lhs = dot_side(dot, 0);
    const DotSide rhs = dot_side(dot, 1);
    const auto parts = axes_.split(iota_dims(std::ssize(axes_.sizes)),
                                   {lhs.size(lhs.batch), lhs.size(lhs.free), rhs.size(rhs.free)});
    if (!parts || ((*parts)[1].empty() && (*parts)[2].empty())) return false;
    axes_.batch = (*parts)[0];
    axes_.sides = {(*parts)[1], (*parts)[2]};
    return true;
  }

  int64_t shorter_side() const {
    return std::min(axes_.size(axes_.sides[0]), axes_.size(axes_.sides[1]));
  }

  // A head's axis is free in a dot whose other operand is the same for all heads. Flash decoding
  // takes only one product, so it is better off with the result of such a dot stored.
  Layout without_batch(Layout layout) const {
    if (shorter_side() <= kMostDecodedRows) return layout;
    std::erase_if(layout, [&](int64_t axis) { return contains(axes_.batch, axis); });
    return layout;
  }

  void add(const Value* value, const Layout& layout) {
    const auto [known, is_new] = scores_.layouts.emplace(value, layout);
    if (is_new) pending_.push_back(value);
    is_whole_ &= known->second == layout && scores_.layouts.size() <= kMostTensors;
  }

  bool add_source(const Op& dot, const Layout& layout) {
    if (!may_be_source(dot) || scores_.sources.size() == kMostSources) return false;
    const std::optional<Parts> parts = axes_.split(layout, dot.result()->type.dims);
    if (!parts) return false;
    auto next = parts->begin() + std::ssize(dot_side(dot, 0).batch);
    const Parts batch(parts->begin(), next);
    std::array<Matrix, 2> matrices;
    for (const size_t operand : {0, 1}) {
      const DotSide factor = dot_side(dot, operand);
      const Parts free(next, next + std::ssize(factor.free));
      next += std::ssize(free);
      const std::optional<size_t> side = axes_.side_of(without_batch(flattened(free)));
      const std::optional<Matrix> matrix = as_matrix(
          factor.value, concat(factor.batch, factor.free), batch + free, factor.contracted);
      if (!side || !matrix) return false;
      matrices[*side] = *matrix;
    }
    scores_.sources[&dot] = matrices;
    add(dot.result(), layout);
    return true;
  }

  // Whether the value comes from a source, which makes it one of the scores.
  bool look_back(const Value* value, const Layout& layout, int steps) {
    if (!scores_.layouts.contains(value)) {
      const Op* op = value->op;
      if (op == nullptr || steps == 0 || layout.size() < axes_.sizes.size() ||
          !searched_.insert(value).second)
        return false;
      if (!add_source(*op, layout) && !look_behind(*op, layout, steps - 1)) return false;
    }
    add(value, layout);
    return true;
  }

  bool look_behind(const Op& op, const Layout& layout, int steps) {
    bool found = false;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      if (const auto inner = axes_.operand_layout(op, i, layout))
        found |= look_back(op.operands[i], *inner, steps);
    }
    return found;
  }

  bool follow(const Op& user, const Value* value) {
    const Layout layout = scores_.layouts.at(value);
    if (has_trait(user.kind, kElementwise) || user.kind == OpKind::kReshape) {
      add(user.result(), layout);
      return look_behind(user, layout, kMostStepsBack);
    }
    const std::optional<Parts> parts = axes_.split(layout, value->type.dims);
    if (!parts) return false;
    if (user.kind == OpKind::kTranspose) {
      add(user.result(), flattened(*parts, user.attributes.dims("permutation")));
      return true;
    }
    if (user.kind == OpKind::kReduce) return add_reduction(user, *parts);
    const size_t operand = user.operands[0] == value ? 0 : 1;
    return user.kind == OpKind::kDotGeneral && add_product(user, operand, *parts);
  }

  bool add_reduction(const Op& reduce, const Parts& parts) {
    const Dims& reduced = reduce.attributes.dims("dimensions");
    const Layout gone = flattened(parts, reduced);
    const auto is_of_the_batch = [&](int64_t axis) { return contains(axes_.batch, axis); };
    if (reduce.results.size() == 1 && !gone.empty() && std::ranges::all_of(gone, is_of_the_batch)) {
      const size_t side = contains(axes_.sides[0], flattened(parts).back()) ? 1 : 0;
      scores_.sinks.push_back({&reduce, reduce.operands[0], side, parts});
      return scores_.sinks.back().is_stored = true;
    }
    const auto is_gone = [&](size_t side) {
      return std::ranges::all_of(axes_.sides[side],
                                 [&](int64_t axis) { return contains(gone, axis); });
    };
    std::optional<size_t> summed = axes_.side_of(gone);
    // As for the gradient of a scale. The side that lies innermost is usually that of the keys.
    if (!summed) summed = contains(axes_.sides[0], flattened(parts).back()) ? 0 : 1;
    if (!is_gone(*summed)) summed = 1 - *summed;
    if (!is_gone(*summed) || !may_repeat_initial_value(reduce)) return false;
    add_sink({&reduce, reduce.operands[0], 1 - *summed,
              pick_parts(parts, other_axes(std::ssize(parts), reduced))},
             gone);
    return true;
  }

  // The op sums these axes, of which the kernel takes only one side.
  void add_sink(Sink sink, const Layout& summed) {
    for (const int64_t axis : summed) {
      if (contains(axes_.sides[1 - sink.side], axis)) continue;
      sink.parts.insert(sink.parts.begin() + sink.later_axes++, {axis});
      for (int64_t& feature_axis : sink.feature_axes) ++feature_axis;
    }
    scores_.sinks.push_back(std::move(sink));
  }

  bool add_product(const Op& dot, size_t operand, const Parts& parts) {
    const DotSide terms = dot_side(dot, operand);
    const DotSide other = dot_side(dot, 1 - operand);
    Value* narrow = as_rounded(dot, other.value);
    Value* widened = narrow == other.value ? as_widened_bf16(dot, narrow) : nullptr;
    if (widened != nullptr) narrow = widened;
    if (!suits_tensor_cores(dot, narrow) || terms.value->type.dtype != other.value->type.dtype)
      return false;
    const Layout contracted = flattened(parts, terms.contracted);
    const std::optional<size_t> summed = axes_.side_of(without_batch(contracted));
    const std::optional<Matrix> matrix =
        as_matrix(narrow, concat(other.batch, other.contracted),
                  pick_parts(parts, concat(terms.batch, terms.contracted)), other.free);
    if (!summed || !matrix ||
        axes_.side_of(without_batch(flattened(parts, terms.free))) != 1 - *summed)
      return false;
    const Parts rows = pick_parts(parts, terms.free);
    const Parts features(other.free.size());
    Dims feature_axes = iota_dims(std::ssize(features));
    for (int64_t& axis : feature_axes)
      axis += std::ssize(terms.batch) + (operand == 0 ? std::ssize(rows) : 0);
    add_sink({&dot, terms.value, 1 - *summed,
              pick_parts(parts, terms.batch) + (operand == 0 ? rows + features : features + rows),
              matrix, feature_axes, widened != nullptr},
             contracted);
    return true;
  }

  bool is_attention() const {
    const auto is_a_score = [&](const Matrix& matrix) {
      return scores_.layouts.contains(matrix.value);
    };
    for (const auto& [dot, matrices] : scores_.sources) {
      if (std::ranges::any_of(matrices, is_a_score)) return false;
    }
    size_t products = 0;
    for (const Sink& sink : scores_.sinks) {
      if (sink.matrix && is_a_score(*sink.matrix)) return false;
      products += sink.matrix ? 1 : 0;
    }
    const bool has_softmax =
        std::ranges::any_of(scores_.sinks, [](auto& one) { return one.combiner().has_value(); }) &&
        std::ranges::any_of(scores_.layouts, [](const auto& entry) {
          return entry.first->op->kind == OpKind::kExponential;
        });
    return products > 0 &&
           (has_softmax || shorter_side() >= kLeastLengthByFeatures *
                                                 round_up(scores_.most_features(), kStripFeatures));
  }

  const Users& users_;
  const UseCounts& uses_;
  Scores scores_;
  ScoreAxes& axes_ = scores_.axes;
  std::vector<const Value*> pending_;
  std::unordered_set<const Value*> searched_;
  // Whether nothing so far needs the scores in memory.
  bool is_whole_ = true;
};

}  // namespace

bool Scores::has_tf32() const {
  const auto is_wide = [](const Matrix& matrix) { return matrix.value->type.dtype == DType::kF32; };
  return std::ranges::any_of(sources, [&](const auto& one) { return is_wide(one.second[0]); }) ||
         std::ranges::any_of(sinks,
                             [&](const Sink& one) { return one.matrix && is_wide(*one.matrix); });
}

bool Scores::fill_a_kernel(int64_t least_rows) const {
  if (has_one_query() || least_rows == 0) return !has_one_query();
  bool has_enough = false;
  for (const Sink& sink : sinks) {
    const int64_t rows = axes.size(axes.sides[sink.side]);
    const int64_t columns = axes.size(axes.sides[1 - sink.side]);
    if (rows < kLeastRowsOfAHead || (has_tf32() && columns <= most_stored_columns(most_features())))
      return false;
    // The kernel for small batches takes no gradient, and flash decoding is better at few rows.
    const bool has_no_better_kernel =
        sink.side != sinks[0].side ||
        (rows > kMostDecodedRows && columns > kMostColumnsOfASmallBatch);
    has_enough |= has_no_better_kernel || axes.size(axes.batch) * rows >= least_rows;
  }
  return has_enough;
}

bool Scores::occupy(const Machine& machine) const {
  return std::ranges::all_of(sinks, [&](const Sink& sink) {
    const int64_t blocks = axes.size(axes.batch) * machine.cluster_blocks *
                           ceil_div(axes.size(axes.sides[sink.side]), kGroupRows);
    return axes.size(axes.sides[1 - sink.side]) <= kFewColumnsOfABlock * machine.cluster_blocks ||
           blocks * kFeaturesThatNeedTheCard >=
               machine.multiprocessors * round_up(most_features(), kStripFeatures);
  });
}

int64_t Scores::most_features() const {
  int64_t most = 0;
  for (const auto& [dot, matrices] : sources) most = std::max(most, matrices[0].features());
  for (const Sink& sink : sinks) most = std::max(most, sink.matrix ? sink.matrix->features() : 0);
  return most;
}

std::optional<Scores> find_scores(const Op& dot, const Users& users, const UseCounts& uses,
                                  const Op** culprit) {
  Finder finder(users, uses);
  std::optional<Scores> scores = finder.find(dot);
  if (culprit != nullptr) *culprit = finder.culprit;
  return scores;
}

}  // namespace reprise::passes
