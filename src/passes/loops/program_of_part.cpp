#include <utility>

#include "ir/queries.h"
#include "passes/loops/division.h"

namespace reprise::passes {
namespace {

// Up to these sizes, a whole exchange or a neighbour's edge arrives sooner with tags than behind a
// barrier.
constexpr int64_t kMostTaggedBytes = 8 << 10;
constexpr int64_t kMostTaggedEdgeBytes = 2 << 10;

class PartWriter {
 public:
  explicit PartWriter(const Division& division) : division_(division), level_(division.level) {}

  Region write_function(const Region& body) {
    Region part = begin(body);
    Builder builder(part);
    write_ops(builder, body);
    for (const Value* result : body.results) part.results.push_back(own_.at(result));
    return part;
  }

 private:
  TensorType type_of_part(const Value* value) const {
    TensorType type = value->type;
    if (const Need rows = division_.rows_of(value)) type.dims[rows->axis] = rows->extent;
    return type;
  }

  Region begin(const Region& region) {
    Region part;
    for (const auto& argument : region.arguments) {
      own_[argument.get()] = part.add_argument(type_of_part(argument.get()));
    }
    return part;
  }

  // The last part's rows may reach past the end, so the buffer has room for them.
  Value* exchange(Builder& builder, Value* rows, int64_t axis, int64_t length) {
    TensorType type = rows->type;
    const Window own{axis, type.dims[axis], 0, type.dims[axis]};
    type.dims[axis] *= level_.parts;
    Attributes attributes{{"exchange", axis}};
    if (type.bytes() <= kMostTaggedBytes) attributes.set("neighbour", int64_t{0});
    add_part_offset(attributes, own, level_);
    Value* all = builder.add_one(OpKind::kShare, {rows}, type, std::move(attributes));
    return slice_rows(builder, all, axis, 0, length);
  }

  // Each part offers only the rows at its edges.
  Value* with_halos(Builder& builder, Value* own, const Window& wide) {
    const int64_t axis = wide.axis;
    const auto from_neighbour = [&](int64_t start, int64_t count, int64_t direction) {
      Value* edge = slice_rows(builder, own, axis, start, count);
      TensorType type = edge->type;
      if (type.bytes() > kMostTaggedEdgeBytes) {
        return window_of(builder, exchange(builder, edge, axis, count * level_.parts),
                         {axis, count, direction * count, count}, level_);
      }
      type.dims[axis] *= 2;
      Value* both = builder.add_one(OpKind::kShare, {edge}, type,
                                    {{"exchange", axis}, {"neighbour", direction}});
      return slice_rows(builder, both, axis, count, count);
    };
    const int64_t before = -wide.first;
    const int64_t after = wide.extent - wide.step - before;
    Values pieces;
    if (before > 0) pieces.push_back(from_neighbour(wide.step - before, before, -1));
    pieces.push_back(own);
    if (after > 0) pieces.push_back(from_neighbour(0, after, 1));
    return builder.concatenate(pieces, axis);
  }

  void publish(Builder& builder, const Value* value) {
    const auto entry = division_.exchanged.find(value);
    if (entry == division_.exchanged.end()) return;
    const int64_t axis = division_.rows.at(value).axis;
    gathered_[value] = entry->second
                           ? with_halos(builder, own_.at(value), *entry->second)
                           : exchange(builder, own_.at(value), axis, value->type.dims[axis]);
  }

  Value* take_view(Builder& builder, const Op& op, const Need& need) {
    const auto needs = need ? operand_needs(op, *need) : std::nullopt;
    const Values operands = fetch_operands(builder, op, needs.value_or(Needs(op.operands.size())));
    if (needs) return narrow(builder, op, *need, level_, operands, {})[0];
    Value* whole = builder.add_one(op.kind, operands, op.result()->type, op.attributes);
    return need ? window_of(builder, whole, *need, level_) : whole;
  }

  Value* fetch(Builder& builder, const Value* value, const Need& need) {
    if (value->op != nullptr && is_taken_as_needed(*value->op)) {
      return take_view(builder, *value->op, need);
    }
    Need rows = division_.rows_of(value);
    Value* held = own_.at(value);
    if (rows && !(need && rows->covers(*need))) {
      rows = division_.exchanged.at(value);
      held = gathered_.at(value);
    }
    if (rows) return slice_rows(builder, held, rows->axis, need->first - rows->first, need->extent);
    return need ? window_of(builder, held, *need, level_) : held;
  }

  Values fetch_operands(Builder& builder, const Op& op, const Needs& needs) {
    Values operands;
    for (size_t i = 0; i < needs.size(); ++i) {
      operands.push_back(fetch(builder, op.operands[i], needs[i]));
    }
    return operands;
  }

  std::vector<Region> scalar_regions(Builder& builder, const Op& op) {
    ValueMap captured;
    for (const Value* value : captured_values(op)) captured[value] = fetch(builder, value, {});
    std::vector<Region> regions;
    for (const Region& region : op.regions) regions.push_back(clone_region(region, captured));
    return regions;
  }

  Values write_control_flow(Builder& builder, const Op& op) {
    Needs needs(op.operands.size());
    std::vector<TensorType> types;
    for (const auto& result : op.results) {
      if (op.kind == OpKind::kLoop) needs[result->index] = division_.rows_of(result.get());
      types.push_back(type_of_part(result.get()));
    }
    std::vector<Region> regions;
    for (const Region& region : op.regions) {
      Region& part = regions.emplace_back(begin(region));
      Builder inside(part);
      inside.set_location(op.location);
      for (const auto& argument : region.arguments) publish(inside, argument.get());
      write_ops(inside, region);
      for (const auto& result : op.results) {
        part.results.push_back(
            fetch(inside, region.results[result->index], division_.rows_of(result.get())));
      }
    }
    return builder.add(op.kind, fetch_operands(builder, op, needs), types, op.attributes,
                       std::move(regions));
  }

  Values write_own_rows(Builder& builder, const Op& op, const Window& own) {
    Needs needs(op.operands.size());
    needs[overwritten_operands(op)] = own;
    Values operands = fetch_operands(builder, op, needs);
    if (op.kind == OpKind::kDynamicUpdateSlice) {
      Value*& start = operands[2 + own.axis];
      start = builder.splat(start->type, 0);
    }
    Attributes attributes = op.attributes;
    add_part_offset(attributes, own, level_);
    return builder.add(op.kind, operands, {op.result()->type}, std::move(attributes));
  }

  // Every part adds up all the partial results, in the same order, and so gets the same bits.
  Values write_partial_reduction(Builder& builder, const Op& op, const Window& own) {
    const size_t count = op.results.size();
    const TensorType& input = op.operands[0]->type;
    Needs needs(count, own);
    needs.resize(2 * count);
    Values operands = fetch_operands(builder, op, needs);
    for (size_t i = 0; i < count; ++i) {
      operands[i] = fill_outside(builder, operands[i], own, input.dims[own.axis], level_,
                                 operands[count + i]);
    }
    const auto reduce = [&](const Dims& axes) {
      return builder.reduce(operands, axes, std::move(scalar_regions(builder, op)[0]),
                            op.attributes);
    };
    Values partials = reduce(op.attributes.dims("dimensions"));
    if (division_.coupling == Coupling::kLanes) return partials;
    for (size_t i = 0; i < count; ++i) {
      Value* row = builder.reshape(partials[i], concat({1}, partials[i]->type.dims));
      operands[i] = exchange(builder, row, 0, level_.parts);
    }
    return reduce({0});
  }

  Values write_op(Builder& builder, const Op& op) {
    if (is_control_flow(op.kind)) return write_control_flow(builder, op);
    if (const auto own = division_.written.find(&op); own != division_.written.end()) {
      return write_own_rows(builder, op, own->second);
    }
    if (const auto own = division_.partial.find(&op); own != division_.partial.end()) {
      return write_partial_reduction(builder, op, own->second);
    }
    const Need rows = division_.rows_of(op.result());
    const Values operands =
        fetch_operands(builder, op, rows ? *operand_needs(op, *rows) : Needs(op.operands.size()));
    std::vector<Region> regions = scalar_regions(builder, op);
    Values results = rows ? narrow(builder, op, *rows, level_, operands, std::move(regions))
                          : builder.add(op.kind, operands, types_of(op.result_values()),
                                        op.attributes, std::move(regions));
    // Parts that repeat a scatter must agree on its result, even if its indices collide.
    if (op.kind == OpKind::kScatter && (!rows || rows->extent != rows->step * level_.span)) {
      results[0]->op->attributes.set("ordered", int64_t{1});
      results[0]->op->attributes.set("unique_indices", int64_t{0});
    }
    return results;
  }

  void write_ops(Builder& builder, const Region& region) {
    for (const auto& op : region.ops) {
      if (is_taken_as_needed(*op)) continue;
      builder.set_location(op->location);
      const Values results = write_op(builder, *op);
      for (const auto& result : op->results) {
        own_[result.get()] = results[result->index];
        publish(builder, result.get());
      }
    }
  }

  const Division& division_;
  Level level_;
  ValueMap own_;
  ValueMap gathered_;
};

}  // namespace

LoopFunction program_of_part(const LoopFunction& function, const Division& division) {
  return {PartWriter(division).write_function(function.body), function.stacks, function.outputs};
}

}  // namespace reprise::passes
