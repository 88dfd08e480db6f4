#include <algorithm>
#include <utility>

#include "base/nibbles.h"
#include "index/op_maps.h"
#include "ir/queries.h"
#include "passes/lower/gated_units.h"
#include "passes/lower/library_dots.h"
#include "passes/lower/packed_nibbles.h"
#include "passes/lower/stored_weights.h"
#include "passes/lower/streamed_tiles.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

// A step for each warp of a block, and a line of each row.
constexpr int64_t kLeastTerms = 256;
constexpr int64_t kLeastStreamedColumns = 64;
// Two sectors. Shorter rows would waste most of what memory gives.
constexpr int64_t kLeastStoredRowBytes = 64;

// As [batch, groups, terms, columns].
Value* by_groups(Builder& builder, Value* factors, const Side& weights, int64_t group) {
  return builder.reshape(builder.transpose(factors, weights.free_last()),
                         {weights.size(weights.batch), weights.size(weights.contracted) / group,
                          group, weights.size(weights.free)});
}

// Adds the zeros and the scales, for the longest groups of terms that share them.
bool add_factors(Builder& builder, const StoredWeights& parts, const Side& weights,
                 StreamedDot& dot, Values& operands) {
  dot.has_zeros = parts.zeros != nullptr;
  const Values factors = dot.has_zeros ? Values{parts.zeros, parts.scales} : Values{parts.scales};
  if (dot.k % dot.step_terms() != 0) return false;
  for (dot.group = dot.k; dot.group >= 32; dot.group -= 32) {
    if (dot.k % dot.group != 0) continue;
    Values grouped;
    for (Value* one : factors) grouped.push_back(by_groups(builder, one, weights, dot.group));
    if (!std::ranges::all_of(grouped, is_same_within_groups)) continue;
    const int64_t groups = dot.k / dot.group;
    for (Value* one : grouped) {
      operands.push_back(
          builder.reshape(builder.slice(one, {0, 0, 0, 0}, {dot.batch, groups, 1, dot.n}),
                          {dot.batch, groups, dot.n}));
    }
    return true;
  }
  return false;
}

// Each word once. Null unless its nibbles are neighbouring terms, or neighbours in memory.
Value* stored_words(Builder& builder, Value* words, StreamedDot& dot) {
  const int64_t stride = std::exchange(dot.nibbles.stride, 1);
  if (stride != 1 && (dot.terms_last || stride != dot.n)) return nullptr;
  dot.words_by_columns = stride != 1;
  dot.terms_last |= dot.words_by_columns;
  const int64_t count = words->type.elements() / (kNibblesOfAWord * stride);
  words = builder.reshape(words, {1, count, kNibblesOfAWord, stride});
  return is_same_within_groups(words)
             ? as_addressed(builder, builder.slice(words, {0, 0, 0, 0}, {1, count, 1, stride}))
             : nullptr;
}

Value* stored_codes(Builder& builder, Value* codes, StreamedDot& dot) {
  dot.code = codes->type.dtype;
  dot.bits = 4;
  if (Value* pairs = is_nibble(dot.code) ? as_addressed_pairs(builder, codes) : nullptr)
    return pairs;
  if (const std::optional<PackedNibbles> nibbles = as_packed_nibbles(builder, codes)) {
    dot.code = nibbles->code;
    dot.nibbles = nibbles->order;
    codes = nibbles->stored;
    if (storage_bytes(codes->type.dtype) > 1) return stored_words(builder, codes, dot);
  }
  if (dot.nibbles.stride != 1) {
    dot.bits = 8 * storage_bytes(dot.code);
    return as_addressed(builder, codes);
  }
  const int64_t count = codes->type.elements() / 2;
  return as_addressed(builder,
                      builder.slice(builder.reshape(codes, {count, 2}), {0, 0}, {count, 1}));
}

// Null unless they lie in memory, in rows of whole vectors.
Value* arranged_codes(Builder& builder, Value* codes, const Side& weights, StreamedDot& dot) {
  const Dims order = dot.terms_last ? weights.contracted_last() : weights.free_last();
  Value* stored = stored_codes(builder, builder.transpose(codes, order), dot);
  const int64_t row_bits = weights.value->type.dims.back() * dot.bits;
  const bool has_long_rows =
      row_bits % (8 * kVectorBytes) == 0 && row_bits >= 8 * kLeastStoredRowBytes;
  return stored != nullptr && has_long_rows && lies_in_vectors(stored) ? stored : nullptr;
}

// From a stack, of which a library would need a copy.
bool is_selected(const Value* codes) {
  const Op* source = behind_views(codes)->op;
  return source != nullptr && source->attributes.has("addressed");
}

// By a map, which could as well store the 16 bits.
bool is_computed(const Value* value) {
  const Op* source = behind_views(value)->op;
  return source != nullptr && has_trait(source->kind, kElementwise);
}

// The conversion of stored f32 to 16 bits that the operand is a view of, if that is its only use.
const Value* private_rounding(const Value* value, const UseCounts& uses) {
  while (uses.at(value) == 1 && value->op != nullptr && is_view(value->op->kind))
    value = value->op->operands[0];
  const Op* convert = uses.at(value) == 1 ? defined_by(value, OpKind::kConvert) : nullptr;
  const bool rounds = convert != nullptr && !convert->attributes.has("held") &&
                      is_narrow_float(value->type.dtype) &&
                      convert->operands[0]->type.dtype == DType::kF32;
  return rounds && !is_computed(convert->operands[0]) ? value : nullptr;
}

// Those that a product had better make itself. A loop keeps the ones that have moved out of it if
// they stay in the cache. More would take half as much memory again as the weights do.
ValueSet copies_to_spare(Region& body, const Machine& machine) {
  const UseCounts uses = count_uses(body);
  ValueSet copies;
  ValueSet hoisted;
  int64_t hoisted_bytes = 0;
  for_each_body(body, [&](const Region& region) {
    ValueSet own;
    for (const auto& op : region.ops) {
      if (op->kind == OpKind::kConvert) own.insert(op->result());
      for (size_t i = 0; op->kind == OpKind::kDotGeneral && i < 2; ++i) {
        const Value* copy = private_rounding(op->operands[i], uses);
        if (copy == nullptr) continue;
        (own.contains(copy) ? copies : hoisted).insert(copy);
        if (!own.contains(copy)) hoisted_bytes += copy->type.bytes();
      }
    }
  });
  if (hoisted_bytes > machine.cache_bytes) copies.merge(hoisted);
  return copies;
}

// Null unless the weights are a view of one of those.
Value* before_rounding(Builder& builder, const Value* weights, const ValueSet& copies) {
  if (copies.contains(weights)) return weights->op->operands[0];
  if (weights->op == nullptr || !is_view(weights->op->kind)) return nullptr;
  return builder.same_view(*weights->op,
                           before_rounding(builder, weights->op->operands[0], copies));
}

Value* as_streamed(Builder& builder, const Op& op, const Machine& machine, int64_t least_weights,
                   const ValueSet& copies) {
  Side rows = side_of(op, 0);
  Side weights = side_of(op, 1);
  const bool is_swapped = rows.size(rows.free) > weights.size(weights.free);
  if (is_swapped) std::swap(rows, weights);
  const DType dtype = rows.value->type.dtype;
  const TensorType& type = op.result()->type;
  StreamedDot dot{.batch = rows.size(rows.batch),
                  .m = rows.size(rows.free),
                  .n = weights.size(weights.free),
                  .k = rows.size(rows.contracted)};
  if ((dtype != DType::kBF16 && dtype != DType::kF16) || weights.value->type.dtype != dtype ||
      (type.dtype != dtype && type.dtype != DType::kF32) || type.elements() == 0 ||
      dot.m > StreamedDot::kMostRows || dot.n * dot.k < least_weights || dot.k % 8 != 0 ||
      dot.k < kLeastTerms || dot.n < kLeastStreamedColumns ||
      contains(weights.batch, weights.value->type.rank() - 1)) {
    return nullptr;
  }
  contract_in_stored_order(weights, rows);
  dot.terms_last = contains(weights.contracted, weights.value->type.rank() - 1);

  Value* unrounded = before_rounding(builder, weights.value, copies);
  const StoredWeights parts =
      unrounded != nullptr ? StoredWeights{unrounded} : split_weights(builder, weights.value);
  Values operands = {builder.transpose(rows.value, rows.contracted_last()),
                     arranged_codes(builder, parts.codes, weights, dot)};
  if (operands[1] == nullptr ||
      (parts.codes != weights.value && parts.codes != unrounded && !is_code(dot.code)) ||
      (parts.scales != nullptr && !add_factors(builder, parts, weights, dot, operands))) {
    return nullptr;
  }
  std::vector<StreamedDot> tiled = {dot};
  if (!choose_streamed_tiles(tiled, machine) ||
      (dot.bits == 16 && !is_selected(operands[1]) && !beats_the_library(tiled[0], machine))) {
    return nullptr;
  }
  const Dims order = is_swapped ? order_when_swapped(op) : iota_dims(type.rank());
  Value* product = builder.add_one(OpKind::kStreamedDot, operands,
                                   {type.dtype, pick(type.dims, order)}, tiled[0].attributes());
  return builder.transpose(product, inverse_permutation(order));
}

}  // namespace

void stream_dots(Region& body, const Machine& machine, int64_t least_weights) {
  const ValueSet copies = copies_to_spare(body, machine);
  split_gated_dots(body, [&](Builder& builder, Op& half) {
    if (Value* product = as_streamed(builder, half, machine, least_weights, copies)) return product;
    // Products with a vector become reductions, which can share a kernel too.
    const auto is_vector = [&](size_t i) {
      return side_of(half, i).size(side_of(half, i).free) == 1;
    };
    return is_vector(0) || is_vector(1) ? half.result() : nullptr;
  });
  eliminate_dead_code(body);
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kDotGeneral) return std::nullopt;
    Value* product = as_streamed(builder, op, machine, least_weights, copies);
    return product != nullptr ? std::optional(Values{product}) : std::nullopt;
  });
  eliminate_dead_code(body);
}

}  // namespace reprise::passes
