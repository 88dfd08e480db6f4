#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "ir/flash_attention.h"
#include "passes/patterns/attention/magnitudes.h"

// What can be told of the region of a `flash_attention` op whose terms come from a softmax.
namespace reprise::passes {

struct SoftmaxTerms {
  // An argument that can hide a score.
  struct Mask {
    size_t argument;
    // Its value where it leaves a score as it is: true or false, or 0 for one that is added.
    int64_t shown;
    // What is added hides from here down.
    double hides_from = 0;
  };

  // It is exp(logits - shift), and the shift is an argument.
  Value* exponential = nullptr;
  Value* logits = nullptr;
  Value* shift = nullptr;
  std::vector<Mask> masks;
  // Hidden scores have a weight of zero, unless the shift is lower than this. Minus infinity always
  // is, since their weight is then NaN.
  double dark_below;
  // If not null, the program shifts by the greater of `shift` and this argument.
  Value* floor = nullptr;
  // The region's values that differ along a row.
  ValueSet varying;
};

// Nothing unless just one exponential varies along a row, and has that form. `of_rows` are the
// tensors among the arguments that do not.
std::optional<SoftmaxTerms> find_softmax(const FlashAttention& attention, const Region& region,
                                         const ValueSet& of_rows);

// Whether the term is zero wherever the exponential is.
bool vanishes(const SoftmaxTerms& softmax, const Value* term);

// The arguments that these values depend on wherever one of the masks hides a score.
std::set<size_t> read_where_hidden(const std::vector<SoftmaxTerms::Mask>& masks,
                                   const Values& values);

// Rewrites the terms for one pass with a running maximum. That works if the shift is the op's own
// maximum of the logits, and every other term is the exponential times factors. If not, it changes
// nothing.
bool make_online(const SoftmaxTerms& softmax, FlashAttention& attention, Region& region);

// A term as a product of powers of the region's values. A predicate stands for 1 where it holds.
struct Monomial {
  double coefficient = 1;
  std::map<const Value*, int> powers;
};
Monomial monomial_of(const Value* term);

}  // namespace reprise::passes
