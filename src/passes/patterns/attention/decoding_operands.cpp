#include "passes/patterns/attention/decoding_operands.h"

#include <algorithm>

#include "base/nibbles.h"
#include "index/op_maps.h"
#include "machine/machine.h"
#include "passes/lower/stored_weights.h"

namespace reprise::passes {
namespace {

using OriginKind = FlashAttention::Origin::Kind;

// Or else a cache would be copied whole, as when it is computed or its features lie apart.
bool is_stored_anyway(const Value* matrix, const UseCounts& uses) {
  if (!lies_in_vectors(matrix)) return false;
  matrix = behind_views(matrix);
  return matrix->op == nullptr || !has_trait(matrix->op->kind, kElementwise) ||
         (uses.contains(matrix) && uses.at(matrix) > 1);
}

// Seen as [groups, times, rest], its first of each group. Null unless all of a group are the same.
Value* without_repeats(Builder& builder, Value* tensor, int64_t times, int64_t rest) {
  const int64_t groups = tensor->type.elements() / (times * rest);
  Value* grouped = builder.reshape(tensor, {1, groups, times, rest});
  return is_same_within_groups(grouped) ? builder.slice(grouped, {0, 0, 0, 0}, {1, groups, 1, rest})
                                        : nullptr;
}

// Leaves a matrix alone unless it is made of bytes, with a zero and a scale for each column at
// most.
void read_codes(Builder& builder, size_t matrix, FlashAttention& attention, Values& operands) {
  const StoredWeights parts = split_weights(builder, operands[matrix]);
  const DType code = parts.codes->type.dtype;
  const int64_t features = parts.codes->type.dims[2];
  if (!is_code(code) || is_nibble(code) || features % kVectorBytes != 0) return;
  Values factors;
  for (Value* part : {parts.zeros, parts.scales}) {
    if (part == nullptr) continue;
    factors.push_back(without_repeats(builder, part, features, 1));
    if (factors.back() == nullptr) return;
  }
  operands[matrix] = parts.codes;
  FlashAttention::Quantised& quantised =
      attention.quantised.emplace_back(FlashAttention::Quantised{matrix});
  for (Value* factor : factors) {
    quantised.factors.push_back(operands.size());
    operands.push_back(builder.reshape(factor, {attention.batch, 1, attention.columns}));
  }
}

// Neighbouring heads with the same keys and values become the rows of one.
void join_repeated_heads(Builder& builder, FlashAttention& attention, Values& operands) {
  std::vector<bool> has_rows(operands.size());
  for (const auto& [kind, index] : attention.origins) {
    if (kind != OriginKind::kReduction) has_rows[index] = true;
  }
  for (int64_t times = kMostDecodedRows / attention.rows; times > 1; --times) {
    if (attention.batch % times != 0) continue;
    Values joined = operands;
    for (size_t i = 0; i < joined.size() && std::ranges::count(joined, nullptr) == 0; ++i) {
      Dims dims = operands[i]->type.dims;
      if (dims.empty()) continue;
      if (!has_rows[i]) joined[i] = without_repeats(builder, joined[i], times, dims[1] * dims[2]);
      dims[0] /= times;
      dims[1] *= has_rows[i] ? times : 1;
      if (joined[i] != nullptr) joined[i] = builder.reshape(joined[i], dims);
    }
    if (std::ranges::count(joined, nullptr) > 0) continue;
    operands = joined;
    attention.batch /= times;
    attention.rows *= times;
    return;
  }
}

}  // namespace

bool prepare_decoding(Builder& builder, const UseCounts& uses, const Region& terms,
                      FlashAttention& attention, Values& operands) {
  const auto fits_a_word = [](const Value* term) { return storage_bytes(term->type.dtype) <= 4; };
  if (!std::ranges::all_of(kept_terms(attention, terms), fits_a_word) ||
      !std::ranges::all_of(terms.results, fits_a_word) ||
      !std::ranges::all_of(operands, fits_a_word)) {
    return false;
  }
  const DType dtype = operands[attention.keys()]->type.dtype;
  for (const size_t matrix : {attention.keys(), attention.values()}) {
    if (operands[matrix]->type.dtype == dtype) read_codes(builder, matrix, attention, operands);
    if (!is_stored_anyway(operands[matrix], uses)) return false;
  }
  join_repeated_heads(builder, attention, operands);
  for (const size_t table : attention.tables()) {
    const int64_t rows = operands[table]->type.dims[1];
    if (Value* row = without_repeats(builder, operands[table], rows, attention.columns))
      operands[table] = builder.reshape(row, {attention.batch, 1, attention.columns});
  }
  // A layer of a stack of caches is read where it lies.
  for (Value*& operand : operands) {
    if (Value* same = as_addressed(builder, operand)) operand = same;
  }
  return true;
}

}  // namespace reprise::passes
