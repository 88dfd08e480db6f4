#include "passes/legalize/split_complex.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ir/queries.h"
#include "ir/views.h"
#include "passes/legalize/complex_math.h"

namespace reprise::passes {
namespace {

using expand::Cursor;
using expand::Expr;
using expand::Exprs;
using Types = std::vector<TensorType>;

constexpr int64_t kLongestShortDot = 4;

bool is_complex_value(const Value* value) { return is_complex(value->type.dtype); }

bool touches_complex(const Op& op) {
  return std::ranges::any_of(op.operands, is_complex_value) ||
         std::ranges::any_of(op.result_values(), is_complex_value);
}

TensorType part_type(const TensorType& type) { return {real_dtype(type.dtype), type.dims}; }

Types flat_types(const Values& values) {
  Types types;
  for (const Value* value : values) {
    types.insert(types.end(), is_complex_value(value) ? 2 : 1, part_type(value->type));
  }
  return types;
}

Dims complex_positions(const Values& values) {
  Dims positions;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (is_complex_value(values[i])) positions.push_back(i);
  }
  return positions;
}

// Whether the op does the same to both parts. Such a reduction stays a plain sum.
bool works_on_parts(const Op& op) {
  if (op.regions.empty()) return op.kind != OpKind::kOptimizationBarrier;
  return op.kind != OpKind::kSort && !is_control_flow(op.kind) &&
         simple_combiner(op.regions[0]) == OpKind::kAdd;
}

// Copies a body. Each old value maps to one new value, or to two.
class Splitter {
 public:
  Region split_body(const Region& old) {
    Region body;
    Builder builder(body);
    cursor_.builder = &builder;
    for (const auto& argument : old.arguments) {
      Value* packed = body.add_argument(argument->type.as_real());
      packed->name = argument->name;
      unpack(argument.get(), packed);
    }
    for (const auto& op : old.ops) split(*op);
    for (const Value* result : old.results) body.results.push_back(pack(result));
    return body;
  }

 private:
  Builder& builder() const { return *cursor_.builder; }

  Values flat(const Values& old) const {
    Values values;
    for (const Value* value : old) {
      const Values& parts = parts_.at(value);
      values.insert(values.end(), parts.begin(), parts.end());
    }
    return values;
  }

  void bind(const Values& old, const Values& values) {
    auto next = values.begin();
    for (const Value* value : old) {
      const auto first = std::exchange(next, next + (is_complex_value(value) ? 2 : 1));
      parts_[value].assign(first, next);
      if ((*first)->name.empty()) (*first)->name = value->name;
    }
  }

  Value* pack(const Value* old) {
    if (!is_complex_value(old)) return parts_.at(old)[0];
    if (packed_.contains(old)) return packed_[old];
    const Exprs parts = cursor_.wrap(parts_.at(old));
    return expand::concatenate({parts[0].insert_axis(-1), parts[1].insert_axis(-1)}, -1).value();
  }

  void unpack(const Value* old, Value* packed) {
    parts_[old] = {packed};
    if (!is_complex_value(old)) return;
    packed_[old] = packed;
    const Expr pairs(cursor_, packed);
    parts_[old] = {pairs.slice(-1, 0, 1).drop_axis(-1).value(),
                   pairs.slice(-1, 1, 1).drop_axis(-1).value()};
  }

  // A comparator takes the two sides of each operand in turn.
  Region split_region(const Region& old, bool is_comparator) {
    Region region;
    const size_t group = is_comparator ? 2 : 1;
    for (size_t first = 0; first < old.arguments.size(); first += group) {
      for (int part = 0; part < (is_complex_value(old.arguments[first].get()) ? 2 : 1); ++part) {
        for (size_t i = first; i < first + group; ++i) {
          parts_[old.arguments[i].get()].push_back(
              region.add_argument(part_type(old.arguments[i]->type)));
        }
      }
    }
    Builder inside(region);
    Builder* outside = std::exchange(cursor_.builder, &inside);
    for (const auto& op : old.ops) split(*op);
    cursor_.builder = outside;
    region.results = flat(old.results);
    return region;
  }

  void split(const Op& op) {
    builder().set_location(op.location);
    if (!touches_complex(op)) return copy(op, flat(op.operands));
    if (op.kind == OpKind::kConstant) return split_constant(op);
    if (op.kind == OpKind::kBitcastConvert || op.kind == OpKind::kRoutine ||
        has_trait(op.kind, kEffect))
      return keep_packed(op);
    if (op.kind == OpKind::kDotGeneral || op.kind == OpKind::kConvolution) return contract(op);
    if (op.kind == OpKind::kIota) {
      const TensorType type = part_type(op.result()->type);
      return bind({op.result()},
                  {builder().add_one(op.kind, {}, type, op.attributes), builder().splat(type, 0)});
    }
    if (has_trait(op.kind, kElementwise) && op.kind != OpKind::kSelect) {
      std::vector<Exprs> operands;
      for (const Value* operand : op.operands) operands.push_back(cursor_.wrap(parts_.at(operand)));
      return bind({op.result()}, values_of(complex_elementwise(op, operands)));
    }
    if (works_on_parts(op)) return bind({op.result()}, {on_part(op, 0), on_part(op, 1)});
    copy(op, flat(op.operands));
  }

  void copy(const Op& op, const Values& operands) {
    std::vector<Region> regions;
    for (const Region& old : op.regions) {
      regions.push_back(split_region(old, op.kind == OpKind::kSort));
    }
    const Values old = op.result_values();
    bind(old, builder().add(op.kind, operands, flat_types(old), op.attributes, std::move(regions)));
  }

  Value* on_part(const Op& op, size_t part) {
    Values operands;
    for (const Value* operand : op.operands) {
      operands.push_back(parts_.at(operand)[is_complex_value(operand) ? part : 0]);
    }
    const TensorType type = part_type(op.result()->type);
    std::vector<Region> regions;
    if (!op.regions.empty()) regions.push_back(combiner_region(OpKind::kAdd, type.dtype));
    return builder().add(op.kind, operands, {type}, op.attributes, std::move(regions))[0];
  }

  void split_constant(const Op& op) {
    const Array& value = op.attributes.array("value");
    const Array pairs = value.as_real();
    const TensorType type = part_type(op.result()->type);
    Attributes attributes = op.attributes;
    for (const int part : {0, 1}) {
      Array half(part_type(value.type()));
      for (int64_t i = 0, count = half.elements(); i < count; ++i) {
        half.set_bits(i, pairs.bits(2 * i + part));
      }
      attributes.set("value", half);
      parts_[op.result()].push_back(builder().add_one(op.kind, {}, type, attributes));
    }
  }

  void keep_packed(const Op& op) {
    Values operands;
    for (const Value* operand : op.operands) operands.push_back(pack(operand));
    Types types;
    for (const auto& result : op.results) types.push_back(result->type.as_real());
    Attributes attributes = op.attributes;
    if (has_trait(op.kind, kEffect)) {
      attributes.set("complex_operands", complex_positions(op.operands));
      attributes.set("complex_results", complex_positions(op.result_values()));
    }
    const Values results = builder().add(op.kind, operands, types, attributes);
    for (size_t i = 0; i < results.size(); ++i) unpack(op.result(i), results[i]);
  }

  // One real product, of lhs as it lies, and of rhs with each element x + iy as [[x, y], [-y, x]].
  void contract_pairs(const Op& op) {
    const Exprs b = cursor_.wrap(parts_.at(op.operands[1]));
    const auto pair = [](const Expr& first, const Expr& second) {
      return expand::concatenate({first.insert_axis(-1), second.insert_axis(-1)}, -1);
    };
    const Expr blocks = pair(pair(b[0], -b[1]), pair(b[1], b[0]));
    Attributes attributes = op.attributes;
    for (const size_t operand : {0, 1}) {
      const DotSide side = dot_side(op, operand);
      set_dot_side(attributes, operand, side.batch,
                   concat(side.contracted, {side.value->type.rank()}));
    }
    unpack(op.result(), builder().add_one(op.kind, {pack(op.operands[0]), blocks.value()},
                                          op.result()->type.as_real(), attributes));
  }

  // Four real products. A short dot sums only once they are combined, which makes it one pass: its
  // contracted axes lead the batch until then.
  void contract(const Op& op) {
    // That stores rhs twice over, where four products would store lhs and the result again.
    const auto size = [&](size_t i) { return op.operands[i]->type.elements(); };
    if (op.kind == OpKind::kDotGeneral && dot_depth(op) > kLongestShortDot &&
        is_complex_value(op.operands[0]) && is_complex_value(op.result()) &&
        size(1) <= std::min(size(0), op.result()->type.elements())) {
      return contract_pairs(op);
    }
    TensorType type = part_type(op.result()->type);
    const Values& a = parts_.at(op.operands[0]);
    const Values& b = parts_.at(op.operands[1]);
    Attributes attributes = op.attributes;
    Dims late;
    if (op.kind == OpKind::kDotGeneral && dot_depth(op) <= kLongestShortDot) {
      for (const size_t operand : {0, 1}) {
        const DotSide side = dot_side(op, operand);
        late = pick(side.value->type.dims, side.contracted);
        set_dot_side(attributes, operand, concat(side.contracted, side.batch), {});
      }
    }
    type.dims = concat(late, type.dims);
    const auto times = [&](size_t i, size_t j) {
      return Expr(cursor_, builder().add_one(op.kind, {a[i], b[j]}, type, attributes));
    };
    Exprs parts = {times(0, 0)};
    if (a.size() == 2) parts[0] = parts[0] - times(1, 1);
    if (is_complex_value(op.result())) {
      parts.push_back(a.size() == 2 ? times(0, 1) + times(1, 0) : parts[0].filled(0));
    }
    for (Expr& part : parts) {
      for (size_t i = 0; i < late.size(); ++i) part = part.sum(0).drop_axis(0);
    }
    bind({op.result()}, values_of(parts));
  }

  Cursor cursor_{};
  std::unordered_map<const Value*, Values> parts_;
  std::unordered_map<const Value*, Value*> packed_;
};

}  // namespace

void split_complex(Region& body) {
  bool found = std::ranges::any_of(body.argument_values(), is_complex_value);
  for_each_op(body, [&](const Op& op) { found = found || touches_complex(op); });
  if (found) body = Splitter().split_body(body);
}

}  // namespace reprise::passes
