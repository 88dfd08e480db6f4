#include <cmath>
#include <unordered_map>

#include "ir/builder.h"
#include "ir/indexing.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/loops/loops.h"

namespace reprise::passes {
namespace {

struct Range {
  double min;
  double max;
};

// Bounds on integers that follow from the counters of loops.
class Ranges {
 public:
  explicit Ranges(const Region& body) {
    for_each_op(body, [&](const Op& op) {
      if (op.kind != OpKind::kLoop || !is_counted(op)) return;
      for (const auto& argument : op.regions[0].arguments) add_counter(op, argument.get());
    });
  }

  // Of a value with one element.
  std::optional<Range> of(const Value* value, int depth = 0) const {
    if (!is_integer(value->type.dtype) || depth > kDeepest) return std::nullopt;
    if (const Array* splat = known_splat(value)) return Range{splat->number(0), splat->number(0)};
    if (const auto counter = counters_.find(value); counter != counters_.end()) {
      return counter->second;
    }
    return value->op == nullptr ? std::nullopt
                                : unless_wrapped(of_op(*value->op, depth + 1), value);
  }

 private:
  static constexpr int kDeepest = 8;

  static std::optional<Range> unless_wrapped(const std::optional<Range>& range,
                                             const Value* value) {
    const DType dtype = value->type.dtype;
    const double span = std::ldexp(1, std::min(bit_width(dtype), 52));
    const double lowest = is_signed(dtype) ? -span / 2 : 0;
    return range && range->min >= lowest && range->max < lowest + span ? range : std::nullopt;
  }

  void add_counter(const Op& loop, const Value* argument) {
    const Op* add = defined_by(loop.regions[0].results[argument->index], OpKind::kAdd);
    if (add == nullptr || add->operands[0] != argument || !is_integer(argument->type.dtype)) return;
    const Array* first = known_splat(loop.operands[argument->index]);
    const Array* step = known_splat(add->operands[1]);
    if (first == nullptr || step == nullptr) return;
    const auto turns = static_cast<double>(trip_count(loop));
    const double last = first->number(0) + step->number(0) * (turns - 1);
    const Range range{std::min(first->number(0), last), std::max(first->number(0), last)};
    if (unless_wrapped(range, argument)) counters_[argument] = range;
  }

  std::optional<Range> of_op(const Op& op, int depth) const {
    if (op.kind == OpKind::kConvert || op.kind == OpKind::kReshape) {
      return of(op.operands[0], depth);
    }
    if (op.kind == OpKind::kSelect) {
      // How JAX wraps a negative index.
      const Op* test = defined_by(op.operands[0], OpKind::kCompare);
      if (test == nullptr || test->attributes.text("comparison_direction") != "LT") return {};
      const auto a = of(test->operands[0], depth);
      const auto b = of(test->operands[1], depth);
      return a && b && a->min >= b->max ? of(op.operands[2], depth) : std::nullopt;
    }
    if (op.kind != OpKind::kAdd && op.kind != OpKind::kSubtract) return std::nullopt;
    const auto a = of(op.operands[0], depth);
    const auto b = of(op.operands[1], depth);
    if (!a || !b) return std::nullopt;
    if (op.kind == OpKind::kAdd) return Range{a->min + b->min, a->max + b->max};
    return Range{a->min - b->max, a->max - b->min};
  }

  std::unordered_map<const Value*, Range> counters_;
};

Value* element_of(Builder& builder, Value* indices, int64_t position) {
  const Op* pieces = defined_by(storage_of(indices), OpKind::kConcatenate);
  const int64_t count = indices->type.elements();
  if (pieces != nullptr && std::ssize(pieces->operands) == count) {
    return builder.reshape(pieces->operands[position], {});
  }
  return builder.reshape(builder.slice(builder.reshape(indices, {count}), {position}, {1}), {});
}

std::optional<Values> as_update(Builder& builder, const Op& op, const Ranges& ranges) {
  const Dims& indexed = op.attributes.dims("scatter_dims_to_operand_dims");
  const Region& region = op.regions[0];
  const bool replaces = region.results[0] == region.arguments[1].get();
  const std::optional<OpKind> combiner = simple_combiner(region);
  if (op.results.size() != 1 || !(replaces || combiner) ||
      op.operands[1]->type.elements() != std::ssize(indexed)) {
    return std::nullopt;
  }
  Value* whole = op.operands[0];
  const Dims& dims = whole->type.dims;
  const Dims sizes = window_sizes(op);
  // Empty index vectors, as of `x.at[:].set(y)`, do not show how many they are.
  if (product(sizes) != op.operands[2]->type.elements()) return std::nullopt;

  const TensorType wide{DType::kI64, {}};
  Values starts(dims.size(), builder.splat({op.operands[1]->type.dtype, {}}, 0));
  Value* inside = nullptr;
  for (int64_t i = 0; i < std::ssize(indexed); ++i) {
    Value* start = starts[indexed[i]] = element_of(builder, op.operands[1], i);
    const auto last = static_cast<double>(dims[indexed[i]] - sizes[indexed[i]]);
    const auto range = ranges.of(start);
    if (range && range->min >= 0 && range->max <= last) continue;
    start = builder.convert(start, wide.dtype);
    Value* fits =
        builder.map(OpKind::kAnd, {builder.compare("GE", start, builder.splat(wide, 0)),
                                   builder.compare("LE", start, builder.splat(wide, last))});
    inside = inside == nullptr ? fits : builder.map(OpKind::kAnd, {inside, fits});
  }

  Values operands = {whole};
  operands.insert(operands.end(), starts.begin(), starts.end());
  Value* update = builder.reshape(op.operands[2], sizes);
  Value* old =
      builder.add_one(OpKind::kDynamicSlice, operands, update->type, {{"slice_sizes", sizes}});
  if (!replaces) update = builder.map(*combiner, {old, update});
  if (inside != nullptr) {
    update = builder.map(OpKind::kSelect, {builder.broadcast(inside, sizes), update, old});
  }
  operands.insert(operands.begin() + 1, update);
  return Values{builder.add_one(OpKind::kDynamicUpdateSlice, operands, whole->type)};
}

}  // namespace

void update_instead_of_scattering(Region& body) {
  const Ranges ranges(body);
  rewrite(body, [&](Builder& /*builder*/, Op& loop) -> std::optional<Values> {
    if (loop.kind != OpKind::kLoop) return std::nullopt;
    rewrite(loop.regions[0], [&](Builder& builder, Op& op) {
      return op.kind == OpKind::kScatter ? as_update(builder, op, ranges) : std::nullopt;
    });
    return std::nullopt;
  });
}

}  // namespace reprise::passes
