#include "passes/layout/short_axes.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "index/op_maps.h"
#include "ir/axis_rules.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/cleanup/fold_constants.h"

namespace reprise::passes {
namespace {

// A thread holds several values' components at once, so they must be few beside its registers.
constexpr int64_t kLongestAxis = 16;
constexpr int64_t kMostComponents = 32;
// The ops along an axis multiply, so enough of them must be of those that vanish.
constexpr int64_t kMostOpsForEachThatVanishes = 32;
// Ops that are so many times smaller count as little.
constexpr int64_t kFarSmaller = 16;
// The components of a constant are copies, which plans for other shapes would not share.
constexpr int64_t kMostCutBytes = 16 << 10;

bool is_short(const Value* value, int64_t axis) {
  return value->type.dims[axis] > 1 && value->type.dims[axis] <= kLongestAxis;
}

// Axes that run through an op from an operand to its result are one family, and are written out
// together or not at all.
class Families {
 public:
  explicit Families(const Region& body) {
    for_each_op(body, [&](const Op& op) {
      op.kind == OpKind::kLoop ? link_carries(op) : link_operands(op);
      count_what_vanishes(op);
    });
  }

  ShortAxes choose() {
    std::map<int, Family> families;
    for (int i = 0; i < std::ssize(axes_); ++i) {
      Family& family = families[find(i)];
      family.members.push_back(i);
      family.vanishing += axes_[i].vanishing;
      if (axes_[i].vanishing > 0)
        family.largest = std::max(family.largest, axes_[i].value->type.elements());
    }
    std::vector<Family*> wanted;
    for (auto& [root, family] : families) {
      if (pays(family)) wanted.push_back(&family);
    }
    // Components are shorter than the axes of bodies or of contacts, which should stay parallel.
    std::ranges::stable_sort(wanted, {}, [&](const Family* family) {
      const Axis& first = axes_[family->members[0]];
      return std::pair(first.value->type.dims[first.axis], -family->vanishing);
    });
    ShortAxes chosen;
    for (Family* family : wanted) family->is_chosen = add_if_it_fits(*family, chosen);
    // A few ops on a piece of such an axis would only have to be put together again.
    for (bool has_changed = true; std::exchange(has_changed, false);) {
      for (const auto& [a, b] : kin_) {
        Family& small = families.at(find(a));
        const Family& kin = families.at(find(b));
        const Family& large = kin.outweighed_by != nullptr ? *kin.outweighed_by : kin;
        if (!small.is_chosen || large.is_chosen || large.members.size() <= small.members.size() ||
            share_a_value(small, large)) {
          continue;
        }
        remove(small, chosen);
        small.is_chosen = false;
        small.outweighed_by = &large;
        has_changed = true;
      }
    }
    for (auto& [value, axes] : chosen) std::ranges::sort(axes);
    return chosen;
  }

 private:
  struct Axis {
    const Value* value;
    int64_t axis;
    int parent;
    int64_t vanishing = 0;
    bool cuts_weights = false;
  };
  struct Family {
    std::vector<int> members;
    int64_t vanishing = 0;
    // Of the elements of those that vanish.
    int64_t largest = 0;
    bool is_chosen = false;
    // The kin for whose sake it was given up.
    const Family* outweighed_by = nullptr;
  };

  bool pays(const Family& family) const {
    double ops = 0;
    for (const int member : family.members) {
      if (axes_[member].cuts_weights) return false;
      const Value* value = axes_[member].value;
      if (value->op == nullptr || value->op->operands.empty() || is_view(value->op->kind)) continue;
      ops += kFarSmaller * value->type.elements() < family.largest ? 1.0 / kFarSmaller : 1;
    }
    return family.vanishing > 0 &&
           ops <= static_cast<double>(kMostOpsForEachThatVanishes * family.vanishing);
  }

  int number(const Value* value, int64_t axis) {
    const auto [entry, is_new] = numbers_.try_emplace({value, axis}, axes_.size());
    if (is_new) axes_.push_back({value, axis, entry->second});
    return entry->second;
  }

  int find(int i) {
    while (axes_[i].parent != i) i = axes_[i].parent = axes_[axes_[i].parent].parent;
    return i;
  }

  // Constants are shared among uses that have nothing else in common.
  void link(const Value* a, int64_t a_axis, const Value* b, int64_t b_axis) {
    if (!is_short(a, a_axis) || a->type.dims[a_axis] != b->type.dims[b_axis]) return;
    const int first = find(number(a, a_axis));
    if (defined_by(b, OpKind::kConstant) != nullptr) {
      axes_[first].cuts_weights |= known_splat(b) == nullptr && b->type.bytes() > kMostCutBytes;
      return;
    }
    const int second = find(number(b, b_axis));
    axes_[std::max(first, second)].parent = std::min(first, second);
  }

  void link_carries(const Op& loop) {
    const Region& turn = loop.regions[0];
    for (const auto& result : loop.results) {
      const int i = result->index;
      for (int64_t axis = 0; axis < result->type.rank(); ++axis) {
        for (const Value* other : {loop.operands[i], turn.arguments[i].get(), turn.results[i]})
          link(result.get(), axis, other, axis);
      }
    }
  }

  void link_operands(const Op& op) {
    if (op.results.size() != 1 || is_control_flow(op.kind)) return;
    const Dims kept = op.kind == OpKind::kReshape ? kept_axes(op) : Dims();
    for (int64_t axis = 0; axis < op.result()->type.rank(); ++axis) {
      if (!is_short(op.result(), axis)) continue;
      if (!kept.empty() && kept[axis] >= 0) link(op.result(), axis, op.operands[0], kept[axis]);
      for (size_t i = 0; kept.empty() && i < op.operands.size(); ++i) {
        const AxisSource source = axis_source(op, axis, i);
        if (source.kind == AxisSource::Kind::kRow)
          link(op.result(), axis, op.operands[i], source.axis);
      }
    }
  }

  void count(const Value* value, int64_t axis) {
    if (is_short(value, axis)) ++axes_[number(value, axis)].vanishing;
  }

  void count_what_vanishes(const Op& op) {
    if (op.operands.empty() || op.results.size() != 1) return;
    const Value* input = op.operands[0];
    const Value* result = op.result();
    if (op.kind == OpKind::kSlice || op.kind == OpKind::kPad || op.kind == OpKind::kConcatenate) {
      for (int64_t axis = 0; axis < input->type.rank(); ++axis) {
        const int64_t before = input->type.dims[axis];
        const int64_t after = result->type.dims[axis];
        if (before == after || std::max(before, after) > kLongestAxis) continue;
        count(result, axis);
        for (const Value* operand : op.operands) {
          if (operand->type.rank() == 0) continue;
          count(operand, axis);
          relate(operand, axis, result, axis);
        }
      }
    } else if (const std::optional<KnownRows> known = known_rows(op)) {
      for (const int64_t axis : other_axes(result->type.rank(), window_placement(op).window_axes))
        relate(input, known->axis, result, axis);
    } else if (op.kind == OpKind::kReduce && defined_by(input, OpKind::kMultiply) != nullptr) {
      for (const int64_t axis : op.attributes.dims("dimensions")) count(input, axis);
    }
  }

  void relate(const Value* a, int64_t a_axis, const Value* b, int64_t b_axis) {
    if (!is_short(a, a_axis) || !is_short(b, b_axis)) return;
    kin_.emplace_back(number(a, a_axis), number(b, b_axis));
    kin_.emplace_back(number(b, b_axis), number(a, a_axis));
  }

  // Then one is no piece of the other, as a quaternion is none of the list of bodies.
  bool share_a_value(const Family& a, const Family& b) const {
    ValueSet values;
    for (const int member : a.members) values.insert(axes_[member].value);
    return std::ranges::any_of(b.members,
                               [&](int member) { return values.contains(axes_[member].value); });
  }

  bool add_if_it_fits(const Family& family, ShortAxes& chosen) const {
    bool fits = true;
    for (const int member : family.members) {
      const Axis& axis = axes_[member];
      Dims& all = chosen[axis.value];
      all.push_back(axis.axis);
      fits &= product(pick(axis.value->type.dims, all)) <= kMostComponents;
    }
    if (!fits) remove(family, chosen);
    return fits;
  }

  void remove(const Family& family, ShortAxes& chosen) const {
    for (const int member : family.members) {
      const Axis& axis = axes_[member];
      std::erase(chosen[axis.value], axis.axis);
      if (chosen[axis.value].empty()) chosen.erase(axis.value);
    }
  }

  // Pairs of axes of which one is made of pieces of the other.
  std::vector<std::pair<int, int>> kin_;
  std::vector<Axis> axes_;
  std::map<std::pair<const Value*, int64_t>, int> numbers_;
};

}  // namespace

ShortAxes find_short_axes(const Region& body) { return Families(body).choose(); }

std::optional<KnownRows> known_rows(const Op& op) {
  if (op.kind != OpKind::kGather || known_constant(op.operands[1]) == nullptr) return std::nullopt;
  const WindowPlacement placement = window_placement(op);
  const Dims& dims = op.operands[0]->type.dims;
  if (placement.indexed_axes.size() != 1 || !placement.operand_batch_axes.empty() ||
      op.operands[1]->type.elements() > kMostComponents ||
      placement.spanned_axes != other_axes(std::ssize(dims), placement.indexed_axes) ||
      pick(dims, placement.spanned_axes) != pick(op.result()->type.dims, placement.window_axes)) {
    return std::nullopt;
  }
  KnownRows known{placement.indexed_axes[0]};
  const Array indices = expanded_constant(op.operands[1]);
  const auto last = static_cast<double>(dims[known.axis] - 1);
  for (int64_t i = 0; i < indices.elements(); ++i)
    known.rows.push_back(static_cast<int64_t>(std::clamp(indices.number(i), 0.0, last)));
  return known;
}

Dims kept_axes(const Op& reshape) {
  const Dims& from = reshape.operands[0]->type.dims;
  const Dims& to = reshape.result()->type.dims;
  const Dims from_strides = row_major_strides(from);
  const Dims to_strides = row_major_strides(to);
  Dims kept(to.size(), -1);
  for (size_t axis = 0; axis < to.size(); ++axis) {
    for (int64_t own = 0; own < std::ssize(from) && to[axis] > 1; ++own) {
      if (from[own] == to[axis] && from_strides[own] == to_strides[axis]) kept[axis] = own;
    }
  }
  return kept;
}

}  // namespace reprise::passes
