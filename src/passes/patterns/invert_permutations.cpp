#include <algorithm>
#include <unordered_map>

#include "index/op_maps.h"
#include "ir/builder.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/cleanup/fold_constants.h"
#include "passes/lower/comparators.h"
#include "passes/passes.h"
#include "reference/interpreter.h"

namespace reprise::passes {
namespace {

// The interpreter works out where each row goes, which must not take long.
constexpr int64_t kMostRows = int64_t{1} << 20;
constexpr size_t kMostLookupValues = 64;
// With shorter rows, finding the inverse would take as long as the scatter does.
constexpr int64_t kLeastGatheredBytes = 64;

// A vector of integers counts from 0 only if its type can hold them all.
bool counts_up(const Value* value) {
  const TensorType& type = value->type;
  return defined_by(value, OpKind::kIota) != nullptr && type.rank() == 1 &&
         is_integer(type.dtype) && bit_width(type.dtype) >= 32 && type.elements() <= kMostRows;
}

// It has one index for each row of its updates, and these are whole rows of the target.
bool scatters_rows(const Op& op) {
  if (op.kind != OpKind::kScatter || op.results.size() > 1) return false;
  const WindowPlacement placement = window_placement(op);
  const Dims& updates = op.operands[2]->type.dims;
  const Dims& whole = op.result()->type.dims;
  return placement.indexed_axes == Dims{0} && placement.operand_batch_axes.empty() &&
         updates.size() == whole.size() &&
         std::ranges::equal(updates.begin() + 1, updates.end(), whole.begin() + 1, whole.end()) &&
         placement.window_axes == other_axes(std::ssize(updates), {0}) &&
         placement.spanned_axes == placement.window_axes;
}

bool overwrites(const Op& scatter) {
  const Region& region = scatter.regions[0];
  return region.results[0] == region.arguments[1].get();
}

// Indices as a function of a permutation alone: element i is table[permutation[i]].
class Lookup {
 public:
  // Nothing unless they are one. A permutation's definition may nest so many others.
  static std::optional<Lookup> of(Value* indices, int depth = 2) {
    Lookup lookup(depth);
    if (!lookup.trace(indices, true) || lookup.permutation == nullptr) return std::nullopt;
    lookup.table_ = lookup.evaluate(indices);
    return lookup;
  }

  template <typename Function>
  bool follows(const Function& function) const {
    for (int64_t i = 0; i < table_.elements(); ++i) {
      if (table_.number(i) != static_cast<double>(function(i))) return false;
    }
    return true;
  }
  bool is_identity() const { return follows(std::identity()); }

  Value* permutation = nullptr;
  // If the program has it already.
  Value* inverse = nullptr;

 private:
  explicit Lookup(int depth) : depth_(depth) {}

  // Whether it is the result of an argsort, or an inverse that a scatter has made.
  bool starts_at(Value* value) {
    const Op& op = *value->op;
    if (op.kind == OpKind::kSort) {
      if (!counts_up(op.operands[value->index]) || !as_strict_weak_order(op.regions[0]))
        return false;
    } else {
      const bool may_invert = depth_ > 0 && scatters_rows(op) && overwrites(op) &&
                              counts_up(op.operands[2]) && op.operands[2]->type == value->type;
      const auto places = may_invert ? of(op.operands[1], depth_ - 1) : std::nullopt;
      if (!places || !places->is_identity()) return false;
      inverse = places->permutation;
    }
    permutation = value;
    return true;
  }

  // If `is_permuted`, its elements must not depend on their own places. Else it is a fixed table.
  bool trace(Value* value, bool is_permuted) {
    const Op* op = value->op;
    const auto [known, is_new] = is_permuted_.emplace(value, is_permuted);
    if (known_splat(value) != nullptr) return value->type.elements() <= kMostRows;
    if (!is_new) return known->second == is_permuted;
    if (op == nullptr || is_permuted_.size() > kMostLookupValues ||
        value->type.elements() > kMostRows)
      return false;
    const auto operands_do = [&] {
      return std::ranges::all_of(op->operands, [&](Value* one) { return trace(one, is_permuted); });
    };
    const bool is_map = has_trait(op->kind, kElementwise) && has_trait(op->kind, kExact) &&
                        op->kind != OpKind::kBitcastConvert;
    if (is_map || op->kind == OpKind::kReshape) return operands_do();
    if (!is_permuted) {
      return known_constant(value) != nullptr || op->kind == OpKind::kIota ||
             (is_view(op->kind) && operands_do());
    }
    if (op->kind == OpKind::kGather) {
      return op->operands[0]->type.rank() == 1 &&
             window_placement(*op).operand_batch_axes.empty() &&
             op->operands[1]->type.elements() == value->type.elements() &&
             trace(op->operands[0], false) && trace(op->operands[1], true);
    }
    return permutation == nullptr && starts_at(value);
  }

  // With the identity in place of the permutation.
  Array evaluate(const Value* value) {
    if (const auto known = arrays_.find(value); known != arrays_.end()) return known->second;
    if (known_constant(value) != nullptr) return arrays_[value] = expanded_constant(value);
    if (value == permutation) {
      Array identity(value->type);
      for (int64_t i = 0; i < identity.elements(); ++i) identity.set_bits(i, i);
      return arrays_[value] = identity;
    }
    std::vector<Array> operands;
    for (const Value* operand : value->op->operands) operands.push_back(evaluate(operand));
    return arrays_[value] = reference::interpret_op(*value->op, operands)[0];
  }

  int depth_;
  std::unordered_map<const Value*, bool> is_permuted_;
  std::unordered_map<const Value*, Array> arrays_;
  Array table_;
};

Value* inverse_of(Builder& builder, const Lookup& lookup, DType dtype) {
  if (lookup.inverse != nullptr) return builder.convert(lookup.inverse, dtype);
  const TensorType type{dtype, lookup.permutation->type.dims};
  std::vector<Region> regions(1);
  regions[0].add_argument({dtype, {}});
  regions[0].results = {regions[0].add_argument({dtype, {}})};
  return builder.add(OpKind::kScatter,
                     {builder.splat(type, 0), lookup.permutation, builder.iota(type, 0)}, {type},
                     {{"update_window_dims", Dims{}},
                      {"inserted_window_dims", Dims{0}},
                      {"input_batching_dims", Dims{}},
                      {"scatter_indices_batching_dims", Dims{}},
                      {"scatter_dims_to_operand_dims", Dims{0}},
                      {"index_vector_dim", int64_t{1}},
                      {"unique_indices", int64_t{1}}},
                     std::move(regions))[0];
}

std::optional<Values> argsort_of_permutation(Builder& builder, const Op& sort) {
  if (sort.operands.size() != 2 || !counts_up(sort.operands[1])) return std::nullopt;
  const Region& order = sort.regions[0];
  const Op* compare = defined_by(order.results[0], OpKind::kCompare);
  if (compare == nullptr || compare->attributes.text("comparison_direction") != "LT" ||
      compare->operands != Values{order.arguments[0].get(), order.arguments[1].get()}) {
    return std::nullopt;
  }
  const auto keys = Lookup::of(sort.operands[0]);
  if (!keys || keys->permutation != sort.operands[0]) return std::nullopt;
  return Values{builder.iota(sort.result(0)->type, 0),
                inverse_of(builder, *keys, sort.result(1)->type.dtype)};
}

std::optional<Values> scatter_as_gather(Builder& builder, const Op& op) {
  const TensorType& whole = op.result()->type;
  const int64_t targets = whole.dims[0];
  const int64_t rows = op.operands[2]->type.dims[0];
  const bool adds = simple_combiner(op.regions[0]) == OpKind::kAdd && whole.dtype != DType::kBool;
  if (targets == 0 || rows == 0 || rows % targets != 0 ||
      whole.bytes() < kLeastGatheredBytes * targets ||
      !(adds || (overwrites(op) && rows == targets))) {
    return std::nullopt;
  }
  const auto places = Lookup::of(op.operands[1]);
  if (!places) return std::nullopt;
  const int64_t shares = rows / targets;
  const bool are_neighbours = places->follows([&](int64_t i) { return i / shares; });
  if (!are_neighbours && !places->follows([&](int64_t i) { return i % targets; }))
    return std::nullopt;

  const int64_t length = whole.elements() / targets;
  Value* terms = builder.take_in_rows(
      builder.reshape(op.operands[2], {1, rows, length}), 1,
      builder.reshape(inverse_of(builder, *places, places->permutation->type.dtype), {1, rows}));
  if (!adds) return Values{builder.reshape(terms, whole.dims)};
  const DType wide = is_float(whole.dtype) ? std::max(whole.dtype, DType::kF32) : whole.dtype;
  terms = builder.convert(terms, wide);
  if (shares > 1) {
    terms = are_neighbours ? builder.sum(builder.reshape(terms, {targets, shares, length}), {1})
                           : builder.sum(builder.reshape(terms, {shares, targets, length}), {0});
  }
  Value* sums = builder.map(
      OpKind::kAdd, {builder.convert(op.operands[0], wide), builder.reshape(terms, whole.dims)});
  return Values{builder.convert(sums, whole.dtype)};
}

}  // namespace

void invert_permutations(Region& body) {
  rewrite(body, [](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind == OpKind::kSort) return argsort_of_permutation(builder, op);
    return scatters_rows(op) ? scatter_as_gather(builder, op) : std::nullopt;
  });
}

}  // namespace reprise::passes
