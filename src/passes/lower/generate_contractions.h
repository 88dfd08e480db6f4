#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/contraction.h"
#include "plan/library_problem.h"

namespace reprise::passes {

// Whether a generated kernel should take a library's place.
using ContractionPolicy = std::function<bool(const Contraction&)>;

bool suits_tensor_cores(DType dtype, bool allow_tf32);

// Nothing if tensor cores may not compute it, or it has groups, an epilogue or is a gradient.
std::optional<Contraction> as_contraction(const LibraryProblem& problem);

// Library calls become `contraction` ops, which keep the call's attributes beside their own. Each
// gets private copies of the addressable ops that it reads through, so no CSE may follow.
void generate_contractions(Region& body, const ContractionPolicy& wanted);

// The batch of shorter products that one with a long sum should become, if any.
using SumSplitter = std::function<std::optional<Contraction>(const Contraction&)>;

// Split-K: a matmul with too few tiles to fill the device becomes a `contraction` for parts of its
// sum, and a reduction of these in f32.
void split_long_sums(Region& body, const SumSplitter& split);

// The matmuls whose rhs is converted from a narrower type, as quantised weights are, or is large
// and transposed, as a KV cache is.
std::vector<Contraction> products_with_rhs_to_prepare(const Region& body);

// The call that a `contraction` op stands for.
LibraryProblem replaced_problem(const Op& contraction);

}  // namespace reprise::passes
