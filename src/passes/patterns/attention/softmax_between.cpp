#include "passes/patterns/attention/softmax_between.h"

#include <set>

namespace reprise::passes {
namespace {

constexpr size_t kMostValuesFollowed = 256;

bool passes_scores_on(const Op& op) {
  return has_trait(op.kind, kElementwise) || op.kind == OpKind::kReshape ||
         op.kind == OpKind::kTranspose || op.kind == OpKind::kConcatenate ||
         op.kind == OpKind::kSlice;
}

}  // namespace

// The gradient of a classifier's loss has the same ops, but adds the labels to its softmax.
std::optional<SoftmaxBetween> softmax_behind(const Op& dot, const Users& users) {
  SoftmaxBetween found;
  bool is_summed = false;
  enum Place : uint8_t { kLogits, kWeights, kBehindASum };
  std::vector<std::pair<const Value*, Place>> pending = {{dot.result(), kLogits}};
  std::set<std::pair<const Value*, Place>> seen;
  while (!pending.empty() && seen.size() < kMostValuesFollowed) {
    const auto [value, place] = pending.back();
    pending.pop_back();
    found.scores.insert(value);
    if (!seen.emplace(value, place).second || !users.contains(value)) continue;
    for (const Op* user : users.at(value)) {
      is_summed |= place == kWeights && user->kind == OpKind::kReduce;
      if (place == kWeights && user->kind == OpKind::kDotGeneral && found.mix == nullptr)
        found.mix = user;
      if (!passes_scores_on(*user)) continue;
      const bool adds = user->kind == OpKind::kAdd || user->kind == OpKind::kSubtract;
      const bool moves_on = place == kLogits ? user->kind == OpKind::kExponential : adds;
      pending.emplace_back(user->result(), !moves_on          ? place
                                           : place == kLogits ? kWeights
                                                              : kBehindASum);
    }
  }
  return is_summed && found.mix != nullptr ? std::optional(std::move(found)) : std::nullopt;
}

}  // namespace reprise::passes
