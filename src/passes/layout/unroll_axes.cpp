#include <algorithm>
#include <map>
#include <utility>

#include "index/op_maps.h"
#include "ir/axis_rules.h"
#include "ir/builder.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/layout/short_axes.h"

namespace reprise::passes {
namespace {

// Names a component: an index along each axis, or kAll. The component keeps those axes, with size
// one, so that the attributes of ops still apply.
using Rows = Dims;
constexpr int64_t kAll = -1;

Rows all_of(const Value* value) {
  Rows rows(value->type.dims.size(), kAll);
  return rows;
}

TensorType type_of(const Value* value, const Rows& rows) {
  TensorType type = value->type;
  for (size_t axis = 0; axis < rows.size(); ++axis) {
    if (rows[axis] != kAll) type.dims[axis] = 1;
  }
  return type;
}

// Each choice of indices along these axes, in row-major order.
std::vector<Rows> components(const Value* value, const Dims& axes, const Rows& others) {
  std::vector<Rows> list = {others};
  for (const int64_t axis : axes) {
    for (Rows rows : std::exchange(list, {})) {
      for (rows[axis] = 0; rows[axis] < value->type.dims[axis]; ++rows[axis]) list.push_back(rows);
    }
  }
  return list;
}

std::vector<Rows> components(const Value* value, const Dims& axes) {
  return components(value, axes, all_of(value));
}

// The index along an axis of the result, which for an axis of one need not be named.
int64_t row_along(const Op& op, const Rows& rows, int64_t axis) {
  return op.result()->type.dims[axis] == 1 ? 0 : rows[axis];
}

// Where an update starts, if that is known and it takes no part's offset.
std::optional<Dims> known_starts(const Op& op) {
  if (op.kind != OpKind::kDynamicUpdateSlice || !op.attributes.entries().empty()) return {};
  Dims starts;
  for (size_t axis = 0; axis + 2 < op.operands.size(); ++axis) {
    const auto start = known_start(op.operands[axis + 2],
                                   op.result()->type.dims[axis] - op.operands[1]->type.dims[axis]);
    if (!start) return std::nullopt;
    starts.push_back(*start);
  }
  return starts;
}

class Unroller {
 public:
  explicit Unroller(const ShortAxes& wanted) : wanted_(wanted) {}

  Region unroll(const Region& body) {
    return write_region(body, std::vector<Dims>(body.arguments.size()),
                        std::vector<Dims>(body.results.size()));
  }

 private:
  Dims wanted_of(const Value* value) const {
    const auto found = wanted_.find(value);
    return found == wanted_.end() ? Dims() : found->second;
  }

  // Any component, whichever the value was made in.
  Value* take(const Value* value, Rows rows) {
    for (size_t axis = 0; axis < rows.size(); ++axis) {
      if (value->type.dims[axis] == 1) rows[axis] = kAll;
    }
    if (const auto known = made_.find({value, rows}); known != made_.end()) return known->second;
    const Dims& split = split_.at(value);
    const auto joined = std::ranges::find(split, kAll, [&](int64_t axis) { return rows[axis]; });
    Value* component = nullptr;
    if (joined != split.end()) {
      Values pieces;
      for (const Rows& piece : components(value, {*joined}, rows))
        pieces.push_back(take(value, piece));
      component = builder_->concatenate(pieces, *joined);
    } else {
      Rows held = all_of(value);
      Dims starts(rows.size());
      for (int64_t axis = 0; axis < std::ssize(rows); ++axis)
        (contains(split, axis) ? held : starts)[axis] = std::max<int64_t>(rows[axis], 0);
      component = builder_->slice(made_.at({value, held}), starts, type_of(value, rows).dims);
    }
    return made_[{value, rows}] = component;
  }

  Value* whole(const Value* value) { return take(value, all_of(value)); }

  void define(const Value* value, const Dims& axes, Values::const_iterator& next) {
    split_[value] = axes;
    for (const Rows& rows : components(value, axes)) made_[{value, rows}] = *next++;
  }

  void append(Values& list, const Value* value, const Dims& axes) {
    for (const Rows& rows : components(value, axes)) list.push_back(take(value, rows));
  }

  Region write_region(const Region& region, const std::vector<Dims>& argument_axes,
                      const std::vector<Dims>& result_axes) {
    Region written;
    Builder builder(written);
    Builder* outer = std::exchange(builder_, &builder);
    // What is made in here cannot be used after it.
    auto outside = made_;
    for (const auto& argument : region.arguments) {
      const Dims& axes = argument_axes[argument->index];
      split_[argument.get()] = axes;
      for (const Rows& rows : components(argument.get(), axes))
        made_[{argument.get(), rows}] = written.add_argument(type_of(argument.get(), rows));
    }
    for (const auto& op : region.ops) {
      builder.set_location(op->location);
      is_control_flow(op->kind) ? write_control_flow(*op) : write_op(*op);
    }
    for (size_t i = 0; i < region.results.size(); ++i)
      append(written.results, region.results[i], result_axes[i]);
    made_ = std::move(outside);
    builder_ = outer;
    return written;
  }

  // A carry that is updated in place, such as a stack, stays whole.
  Dims axes_of_carry(const Op& loop, int carry) const {
    const Value* next = loop.regions[0].results[carry];
    const Op* op = storage_of(next)->op;
    if (op == nullptr) return {};
    if (op->kind == OpKind::kLoop) return next->op == op ? axes_of_carry(*op, next->index) : Dims();
    return overwritten_operands(*op) > 0 ? Dims() : wanted_of(loop.result(carry));
  }

  void write_control_flow(const Op& op) {
    const bool is_loop = op.kind == OpKind::kLoop;
    std::vector<Dims> axes(op.results.size());
    Values operands;
    for (int i = 0; i < std::ssize(op.operands); ++i) {
      if (is_loop) axes[i] = axes_of_carry(op, i);
      append(operands, op.operands[i], is_loop ? axes[i] : Dims());
    }
    std::vector<Region> regions;
    for (const Region& region : op.regions) regions.push_back(write_region(region, axes, axes));
    const std::vector<TensorType> types = types_of(regions[0].results);
    const Values results =
        builder_->add(op.kind, operands, types, op.attributes, std::move(regions));
    auto next = results.cbegin();
    for (const auto& result : op.results) define(result.get(), axes[result->index], next);
  }

  void write_op(const Op& op) {
    Values results;
    const std::optional<Dims> axes = axes_of(op);
    if (axes) {
      for (const Rows& rows : components(op.result(), *axes)) results.push_back(make(op, rows));
    } else {
      ValueMap map;
      for (const Value* used : values_used_by(op)) map[used] = whole(used);
      builder_->copy(op, map);
      for (const auto& result : op.results) results.push_back(map.at(result.get()));
    }
    auto next = results.cbegin();
    for (const auto& result : op.results) define(result.get(), axes.value_or(Dims()), next);
  }

  // Those along which the op is made by components. Nothing if it needs its operands whole.
  std::optional<Dims> axes_of(const Op& op) const {
    if (op.results.size() != 1 || op.operands.empty()) return std::nullopt;
    Dims axes = wanted_of(op.result());
    const auto is_open = [&](int64_t axis) {
      return op.result()->type.dims[axis] > 1 && !contains(axes, axis);
    };
    if (op.kind == OpKind::kReshape) {
      const Dims kept = kept_axes(op);
      const auto is_lost = [&](int64_t axis) { return kept[axis] < 0 && is_open(axis); };
      if (std::ranges::any_of(iota_dims(std::ssize(kept)), is_lost))
        std::erase_if(axes, [&](int64_t axis) { return kept[axis] < 0; });
      return axes;
    }
    if (known_starts(op)) {
      for (int64_t axis = 0; axis < op.result()->type.rank(); ++axis) {
        if (is_open(axis) && op.operands[1]->type.dims[axis] < op.result()->type.dims[axis])
          return std::nullopt;
      }
      return axes;
    }
    if (known_rows(op)) return axes;
    const bool is_plain =
        has_operand_map(op.kind) || is_indexed(op.kind) || op.kind == OpKind::kOptimizationBarrier;
    if (!is_plain && !(op.kind == OpKind::kReduce && simple_combiner(op.regions[0]))) return {};
    std::erase_if(axes, [&](int64_t axis) {
      return op.kind != OpKind::kConcatenate &&
             axis_source(op, axis, 0).kind == AxisSource::Kind::kMixed;
    });
    return axes;
  }

  Value* make(const Op& op, const Rows& rows) {
    if (op.kind == OpKind::kReshape) return make_reshape(op, rows);
    if (op.kind == OpKind::kReduce) return make_reduction(op, rows);
    if (op.kind == OpKind::kDynamicUpdateSlice) return make_update(op, rows);
    if (Value* picked = pick_piece(op, rows)) return picked;
    if (Value* picked = pick_known_row(op, rows)) return picked;

    // The op as it is along the axes that are whole, and on one row along the others.
    const TensorType type = type_of(op.result(), rows);
    std::vector<Rows> needs;
    for (const Value* operand : op.operands) needs.push_back(all_of(operand));
    Region holder;
    Op& narrowed = *holder.append(op.kind, op.operands, {op.result()->type}, op.attributes);
    for (int64_t axis = 0; axis < std::ssize(rows); ++axis) {
      const int64_t row = row_along(op, rows, axis);
      if (row == kAll || axis_source(op, axis, 0).kind == AxisSource::Kind::kMixed) continue;
      for (size_t i = 0; i < needs.size(); ++i) {
        const AxisSource source = axis_source(op, axis, i);
        if (source.kind != AxisSource::Kind::kRow) continue;
        const int64_t own = needs[i][source.axis] = row * source.stride + source.first;
        if (own < 0 || own >= op.operands[i]->type.dims[source.axis])
          return builder_->broadcast(whole(op.operands[1]), type.dims);
      }
      narrowed.attributes = with_rows(narrowed, axis, 1);
    }
    Values operands;
    for (size_t i = 0; i < needs.size(); ++i) operands.push_back(take(op.operands[i], needs[i]));
    return builder_->add_one(op.kind, operands, type, narrowed.attributes);
  }

  Value* pick_piece(const Op& op, Rows rows) {
    if (op.kind != OpKind::kConcatenate) return nullptr;
    const int64_t axis = op.attributes.integer("dimension");
    for (size_t i = 0; rows[axis] != kAll; ++i) {
      if (rows[axis] < op.operands[i]->type.dims[axis]) return take(op.operands[i], rows);
      rows[axis] -= op.operands[i]->type.dims[axis];
    }
    return nullptr;
  }

  Value* pick_known_row(const Op& op, const Rows& rows) {
    const std::optional<KnownRows> known = known_rows(op);
    if (!known) return nullptr;
    const WindowPlacement placement = window_placement(op);
    int64_t entry = 0;
    for (const int64_t axis : other_axes(std::ssize(rows), placement.window_axes)) {
      if (row_along(op, rows, axis) == kAll) return nullptr;
      entry = entry * op.result()->type.dims[axis] + row_along(op, rows, axis);
    }
    Rows need = pick(rows, placement.window_axes);
    need.insert(need.begin() + known->axis, known->rows[entry]);
    return builder_->reshape(take(op.operands[0], need), type_of(op.result(), rows).dims);
  }

  // Where all the axes that it changes are given, the offset names the operand's component.
  Value* make_reshape(const Op& op, const Rows& rows) {
    const Value* operand = op.operands[0];
    const Dims kept = kept_axes(op);
    const Dims strides = row_major_strides(op.result()->type.dims);
    int64_t offset = 0;
    bool is_named = true;
    for (int64_t axis = 0; axis < std::ssize(rows); ++axis) {
      if (kept[axis] >= 0) continue;
      is_named &= row_along(op, rows, axis) != kAll;
      offset += row_along(op, rows, axis) * strides[axis];
    }
    Rows need = all_of(operand);
    const Dims own_strides = row_major_strides(operand->type.dims);
    for (size_t axis = 0; is_named && axis < need.size(); ++axis)
      need[axis] = offset / own_strides[axis] % operand->type.dims[axis];
    for (size_t axis = 0; axis < kept.size(); ++axis) {
      if (kept[axis] >= 0) need[kept[axis]] = rows[axis];
    }
    return builder_->reshape(take(operand, need), type_of(op.result(), rows).dims);
  }

  Value* make_update(const Op& op, const Rows& rows) {
    const Dims starts = *known_starts(op);
    Rows need = rows;
    for (size_t axis = 0; axis < rows.size(); ++axis) {
      if (rows[axis] == kAll) continue;
      need[axis] -= starts[axis];
      if (need[axis] < 0 || need[axis] >= op.operands[1]->type.dims[axis])
        return take(op.operands[0], rows);
    }
    return take(op.operands[1], need);
  }

  Value* make_reduction(const Op& op, const Rows& rows) {
    const Value* input = op.operands[0];
    const Dims& reduced = op.attributes.dims("dimensions");
    Rows need = all_of(input);
    const Dims kept = other_axes(input->type.rank(), reduced);
    for (size_t axis = 0; axis < kept.size(); ++axis) need[kept[axis]] = rows[axis];
    Dims summed = split_.at(input);
    std::erase_if(summed, [&](int64_t axis) { return !contains(reduced, axis); });

    const std::vector<Rows> terms = components(input, summed, need);
    const Dims dims = type_of(input, terms[0]).dims;
    const bool is_done = all_are(pick(dims, reduced), 1);
    // Where the initial value goes first, a sum of products starts with a multiply-add.
    Value* total = is_done ? builder_->broadcast(whole(op.operands[1]), dims) : nullptr;
    for (const Rows& term : terms) {
      Value* next = take(input, term);
      total =
          total == nullptr ? next : builder_->map(*simple_combiner(op.regions[0]), {total, next});
    }
    if (is_done) return builder_->reshape(total, type_of(op.result(), rows).dims);
    return builder_->reduce({total, whole(op.operands[1])}, reduced, clone_region(op.regions[0]),
                            op.attributes)[0];
  }

  const ShortAxes& wanted_;
  Builder* builder_ = nullptr;
  // The axes along which each value was made, and its components so far.
  ShortAxes split_;
  std::map<std::pair<const Value*, Rows>, Value*> made_;
};

}  // namespace

Region unroll_axes(const Region& body, const ShortAxes& axes) {
  return Unroller(axes).unroll(body);
}

}  // namespace reprise::passes
