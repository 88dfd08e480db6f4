#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "ir/builder.h"
#include "ir/views.h"
#include "machine/target.h"
#include "passes/lower/library_ops.h"

// The ways in which a dot becomes a call of the library.
namespace reprise::passes {

// Below these, a reduction that fuses with its neighbours beats a call to the library.
constexpr int64_t kMostFusedDepth = 4;
constexpr int64_t kMostFusedProducts = int64_t{1} << 12;
// So does one for a small product with so thin a side that a library's tiles would be mostly empty.
constexpr int64_t kThinSide = 16;
constexpr int64_t kMostThinProducts = int64_t{1} << 20;
// Unaligned, so many products lose about the time that copying one element takes.
constexpr int64_t kProductsWorthACopy = 160;

// An operand of a dot.
struct Side : DotSide {
  bool is_stored_as(Dims axes) const {
    std::erase_if(axes, [&](int64_t axis) { return value->type.dims[axis] == 1; });
    return std::is_sorted(axes.begin(), axes.end());
  }
  bool suits_a_library() const {
    return is_stored_as(contracted_last()) || is_stored_as(free_last());
  }
  Dims contracted_last() const { return concat(concat(batch, free), contracted); }
  Dims free_last() const { return concat(concat(batch, contracted), free); }
};

// Where neither layout is there already, the innermost axis stays innermost.
inline bool stores_contracted_last(const Side& side) {
  if (side.is_stored_as(side.contracted_last())) return true;
  return !side.is_stored_as(side.free_last()) &&
         contains(side.contracted, side.value->type.rank() - 1);
}

// Looks through a transpose, which may then turn out to be needless.
Side side_of(const Op& dot, size_t operand);
// The order of the contracted axes is free, as long as both sides agree.
void contract_in_stored_order(Side& leader, Side& follower);
// The axes of dot(a, b), in the order that dot(b, a) has them.
Dims order_when_swapped(const Op& dot);

// Nothing if the library should not, or cannot, compute it.
std::optional<MatmulProblem> find_matmul(const Op& dot, const Side& lhs, const Side& rhs,
                                         Target& target);
// Warp groups read TF32 only where the summed axis is the last. A library makes up for one operand
// that lies otherwise at a small cost, and for two at a large one. This has those transposed that
// are worth a copy, which for each operand so many products would share.
MatmulProblem with_sums_last(MatmulProblem problem, const std::array<int, 2>& sharers,
                             Target& target);
Value* as_matmul(Builder& builder, const Op& dot, const Side& lhs, const Side& rhs,
                 const MatmulProblem& problem);

// Tensor cores reach their speed only if every row is a whole number of vectors. Null if that is so
// already, or if padded copies would cost more than they gain.
Value* as_padded_matmul(Builder& builder, const Op& dot, const Side& lhs, const Side& rhs,
                        const MatmulProblem& problem, Target& target);

}  // namespace reprise::passes
