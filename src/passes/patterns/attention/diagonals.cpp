#include "passes/patterns/attention/diagonals.h"

#include <algorithm>
#include <cmath>

#include "ir/queries.h"
#include "reference/interpreter.h"

namespace reprise::passes {
namespace {

constexpr int kMostValues = 256;
// Up to here, whole numbers are exact in i32 and in f32.
constexpr double kMostExact = 1 << 24;

// A tensor where each diagonal starts, in the first row or the first column. From there it grows by
// `slope` with each step to the next query and the next key.
struct Diagonals {
  Array starts;
  double slope = 0;
};

class Evaluator {
 public:
  Evaluator(const ScoreAxes& axes, int64_t query, int64_t key)
      : axes_(axes), query_(query), key_(key), count_(axes.sizes[query] + axes.sizes[key] - 1) {}

  std::optional<Diagonals> evaluate(const Value* value, const Layout& layout) {
    if (value->op == nullptr || ++visited_ > kMostValues) return std::nullopt;
    std::optional<Diagonals> found = of_op(*value->op, layout);
    return found && (found->slope == 0 || stays_exact(*found)) ? found : std::nullopt;
  }

 private:
  std::optional<Diagonals> of_op(const Op& op, const Layout& layout) {
    const TensorType& type = op.result()->type;
    if (const Array* splat = known_splat(op.result())) return of_constant(*splat, {});
    if (const Array* array = known_constant(op.result())) return of_constant(*array, layout);
    if (op.kind == OpKind::kIota) return of_iota(op, layout);
    std::vector<Diagonals> operands;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const std::optional<Layout> inner = axes_.operand_layout(op, i, layout);
      std::optional<Diagonals> operand = inner ? evaluate(op.operands[i], *inner) : std::nullopt;
      if (!operand || !has_trait(op.kind, kElementwise)) return operand;
      operands.push_back(std::move(*operand));
    }
    const std::optional<double> slope = slope_of(op, operands);
    if (!slope || !has_trait(op.kind, kElementwise) || !has_trait(op.kind, kExact))
      return std::nullopt;
    Region vectors;
    std::vector<Array> arrays;
    for (const Diagonals& operand : operands)
      vectors.add_argument(arrays.emplace_back(operand.starts).type());
    const Op* on_vectors =
        vectors.append(op.kind, vectors.argument_values(), {{type.dtype, {count_}}}, op.attributes);
    return Diagonals{reference::interpret_op(*on_vectors, arrays)[0], *slope};
  }

  static std::optional<double> slope_of(const Op& op, const std::vector<Diagonals>& operands) {
    if (std::ranges::all_of(operands, [](const Diagonals& one) { return one.slope == 0; }))
      return 0;
    if (op.kind == OpKind::kConvert) return operands[0].slope;
    if (op.kind == OpKind::kAdd) return operands[0].slope + operands[1].slope;
    if (op.kind == OpKind::kSubtract) return operands[0].slope - operands[1].slope;
    if (op.kind == OpKind::kCompare && operands[0].slope == operands[1].slope) return 0;
    return std::nullopt;
  }

  bool stays_exact(const Diagonals& diagonals) const {
    const DType dtype = diagonals.starts.dtype();
    if (bit_width(dtype) < 32 || is_complex(dtype) || (is_unsigned(dtype) && diagonals.slope < 0))
      return false;
    const double growth = std::fabs(diagonals.slope) * static_cast<double>(count_);
    for (int64_t i = 0; i < count_; ++i) {
      const double start = diagonals.starts.number(i);
      if (start != std::trunc(start) || !(std::fabs(start) + growth < kMostExact)) return false;
    }
    return diagonals.slope == std::trunc(diagonals.slope);
  }

  // Where a diagonal starts along one of the two axes.
  int64_t start_along(int64_t axis, int64_t diagonal) const {
    const int64_t ahead = diagonal - (axes_.sizes[key_] - 1);
    return std::max<int64_t>(axis == query_ ? ahead : -ahead, 0);
  }

  std::optional<Diagonals> of_iota(const Op& op, const Layout& layout) const {
    const TensorType& type = op.result()->type;
    const std::optional<Parts> parts = axes_.split(layout, type.dims);
    if (!parts) return std::nullopt;
    const Layout& along = (*parts)[op.attributes.integer("iota_dimension")];
    if (along != Layout{query_} && along != Layout{key_}) return std::nullopt;
    Array starts({type.dtype, {count_}});
    for (int64_t i = 0; i < count_; ++i)
      starts.set_number(i, static_cast<double>(start_along(along[0], i)));
    return Diagonals{starts, 1};
  }

  std::optional<Diagonals> of_constant(const Array& array, const Layout& layout) const {
    if (is_complex(array.dtype())) return std::nullopt;
    const Dims strides = row_major_strides(pick(axes_.sizes, layout));
    const auto stride_of = [&](int64_t axis) {
      return contains(layout, axis) ? strides[std::ranges::find(layout, axis) - layout.begin()] : 0;
    };
    const int64_t per_query = stride_of(query_);
    const int64_t per_key = stride_of(key_);
    Diagonals found{Array({array.dtype(), {count_}})};
    for (int64_t i = 0; i < count_; ++i) {
      found.starts.set_bits(
          i, array.bits(start_along(query_, i) * per_query + start_along(key_, i) * per_key));
    }
    // A vector of positions has a slope. A matrix must not.
    const bool is_matrix = per_query > 0 && per_key > 0;
    if (!is_matrix && per_query + per_key > 0)
      found.slope = array.number(per_query + per_key) - array.number(0);
    for (int64_t at = 0; at < array.elements(); ++at) {
      const int64_t i = per_query > 0 ? at / per_query % axes_.sizes[query_] : 0;
      const int64_t j = per_key > 0 ? at / per_key % axes_.sizes[key_] : 0;
      const double expected = is_matrix
                                  ? found.starts.number(i - j + axes_.sizes[key_] - 1)
                                  : array.number(0) + found.slope * static_cast<double>(i + j);
      if (array.number(at) != expected) return std::nullopt;
    }
    return found;
  }

  const ScoreAxes& axes_;
  int64_t query_;
  int64_t key_;
  int64_t count_;
  int visited_ = 0;
};

}  // namespace

std::optional<Array> diagonals_of(const Value* tensor, const Layout& layout, const ScoreAxes& axes,
                                  int64_t query, int64_t key) {
  const std::optional<Diagonals> found = Evaluator(axes, query, key).evaluate(tensor, layout);
  return found && found->slope == 0 ? std::optional(found->starts) : std::nullopt;
}

}  // namespace reprise::passes
