#pragma once

#include <optional>

#include "ir/builder.h"

namespace reprise::passes {

// Weights as (codes - zeros) * scales. Each part has the shape of the weights, or is null.
struct StoredWeights {
  Value* codes = nullptr;
  Value* zeros = nullptr;
  Value* scales = nullptr;
};

// Whether streaming kernels can widen such elements as they read them.
bool is_code(DType dtype);

// Of a tensor of bf16 or f16. If it is no such expression of integers or FP8, it is its own codes.
StoredWeights split_weights(Builder& builder, Value* weights);

// The same tensor, by ops that only choose addresses. Null if the builder's region computes its
// elements.
Value* as_addressed(Builder& builder, Value* value);
// The same for the bytes that hold a tensor's nibbles, two neighbours of its last axis in each.
Value* as_addressed_pairs(Builder& builder, Value* nibbles);

// Whether each aligned vector of such a tensor is provably one in memory.
bool lies_in_vectors(const Value* value);

// Whether a tensor of [batch, groups, terms, columns] provably repeats itself along the terms.
bool is_same_within_groups(const Value* value);

// The tensor that views make the value of.
const Value* behind_views(const Value* value);

}  // namespace reprise::passes
