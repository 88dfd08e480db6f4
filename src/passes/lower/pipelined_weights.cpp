#include "passes/lower/pipelined_weights.h"

#include <algorithm>

#include "base/nibbles.h"
#include "index/op_maps.h"
#include "ir/queries.h"
#include "passes/lower/generate_contractions.h"
#include "passes/lower/library_ops.h"
#include "passes/lower/stored_weights.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

using Ragged = PipelinedDot::Ragged;

// A vector of terms must share its zero and its scale, or these would outweigh the codes.
constexpr int64_t kLeastScaledTerms = 8;
// Two steps, so that a step lies within a usual group of terms.
constexpr int64_t kPartAlignment = 128;

// Turns a tensor in the shape of the rhs into matrices with either axis last.
Value* as_matrices(Builder& builder, Value* value, const PipelinedDot& dot, bool terms_last) {
  value = builder.reshape(
      value, dot.rhs_transposed ? Dims{dot.batch, dot.n, dot.k} : Dims{dot.batch, dot.k, dot.n});
  return terms_last == dot.rhs_transposed ? value : builder.transpose(value, {0, 2, 1});
}

// Null unless they lie in memory with that axis last, in rows of whole vectors.
Value* stored_codes(Builder& builder, Value* codes, PipelinedDot& dot, bool terms_last) {
  codes = as_matrices(builder, codes, dot, terms_last);
  dot.code = codes->type.dtype;
  Value* stored = is_nibble(dot.code) ? as_addressed_pairs(builder, codes) : nullptr;
  dot.bits = stored != nullptr ? 4 : 8;
  if (stored == nullptr) stored = as_addressed(builder, codes);
  const bool has_vectors =
      stored != nullptr && stored->type.dims.back() % kVectorBytes == 0 && lies_in_vectors(stored);
  return has_vectors ? stored : nullptr;
}

// Replaces the rhs among the operands by its codes, and adds its zeros and scales.
bool take_apart(Builder& builder, PipelinedDot& dot, Values& operands) {
  if (dot.dtype == DType::kF32 || dot.k % kLeastScaledTerms != 0) return false;
  const StoredWeights parts = split_weights(builder, operands[1]);
  if (!is_code(parts.codes->type.dtype)) return false;
  for (const bool terms_last : {dot.rhs_transposed, !dot.rhs_transposed}) {
    operands[1] = stored_codes(builder, parts.codes, dot, terms_last);
    if (operands[1] == nullptr) continue;
    for (Value* factors : {parts.zeros, parts.scales}) {
      if (factors == nullptr) continue;
      if (!is_same_within_groups(
              builder.reshape(as_matrices(builder, factors, dot, false),
                              {dot.batch, dot.k / kLeastScaledTerms, kLeastScaledTerms, dot.n})))
        return false;
      operands.push_back(as_matrices(builder, factors, dot, terms_last));
    }
    dot.rhs_transposed = terms_last;
    return true;
  }
  return false;
}

std::optional<PipelinedDot> candidate_of(const Op& op) {
  if (op.kind == OpKind::kPipelinedDot) {
    const PipelinedDot dot = PipelinedDot::of(op);
    return dot.ragged == Ragged::kRows && !dot.is_quantised() ? std::optional(dot) : std::nullopt;
  }
  const auto whole = op.kind == OpKind::kMatmul ? as_contraction(matmul_problem(op)) : std::nullopt;
  if (!whole ||
      (whole->lhs_transposed && whole->m * storage_bytes(whole->dtype) % kVectorBytes != 0))
    return std::nullopt;
  const PipelinedDot dot{*whole};
  return dot.has_sizes_in_range() ? std::optional(dot) : std::nullopt;
}

// Those of the tensor that would be stored.
int64_t users_of(const Value* weights, UseCounts& uses) {
  int users = uses[weights];
  for (; weights->op != nullptr && is_view(weights->op->kind); weights = weights->op->operands[0])
    users += uses[weights->op->operands[0]] - 1;
  return std::max(users, 1);
}

}  // namespace

void pipeline_quantised_dots(Region& body, const Machine& machine, const UnpackingPolicy& wanted) {
  UseCounts uses = count_uses(body);
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    std::optional<PipelinedDot> dot = candidate_of(op);
    Values operands = op.operands;
    if (!dot || !take_apart(builder, *dot, operands)) return std::nullopt;
    const int64_t batch = dot->batch;
    if (const int64_t parts = dot->parts_to_fill(machine.multiprocessors); parts > 1) {
      dot->whole_k = dot->k;
      dot->k = round_up(ceil_div(dot->k, parts), kPartAlignment);
      dot->batch *= dot->parts();
    }
    const int64_t users = users_of(op.operands[1], uses);
    if (!wanted(*dot, users)) return std::nullopt;

    Attributes attributes = dot->attributes(op.attributes);
    attributes.set("users", users);
    const TensorType& type = op.result()->type;
    if (dot->parts() == 1)
      return Values{builder.add_one(OpKind::kPipelinedDot, operands, type, attributes)};
    Value* sums = builder.add_one(OpKind::kPipelinedDot, operands,
                                  {DType::kF32, {batch, dot->parts(), dot->m, dot->n}}, attributes);
    return Values{builder.reshape(builder.convert(builder.sum(sums, {1}), type.dtype), type.dims)};
  });
  eliminate_dead_code(body);
}

void address_pipelined_weights(Region& body) {
  rewrite(body, [](Builder& builder, Op& op) -> std::optional<Values> {
    // Looking up the rows of each step would hold up a sum over ragged terms.
    if (op.kind != OpKind::kPipelinedDot || PipelinedDot::of(op).ragged == Ragged::kTerms)
      return std::nullopt;
    if (Value* addressed = as_addressed(builder, op.operands[1])) op.operands[1] = addressed;
    return std::nullopt;
  });
}

}  // namespace reprise::passes
