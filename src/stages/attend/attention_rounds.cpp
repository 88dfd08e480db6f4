#include "stages/attend/attention_rounds.h"

#include <algorithm>

#include "stages/stage.h"

namespace reprise::stages {
namespace {

using OriginKind = FlashAttention::Origin::Kind;

// Those that matter to these results, given an argument that is false.
std::set<size_t> arguments_of(const Region& region, const std::vector<size_t>& results,
                              const Value* falsehood = nullptr) {
  std::set<size_t> arguments;
  ValueSet seen{falsehood};
  ValueList pending;
  for (const size_t result : results) pending.push_back(region.results[result]);
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second) continue;
    const Op* op = value->op;
    if (op == nullptr) {
      arguments.insert(value->index);
    } else if (op->kind == OpKind::kSelect && op->operands[0] == falsehood) {
      pending.push_back(op->operands[2]);
    } else {
      pending.insert(pending.end(), op->operands.begin(), op->operands.end());
    }
  }
  return arguments;
}

void choose_mask(const FlashAttention& attention, const Region& region, AttentionRound& round) {
  const auto products = [&](const std::set<size_t>& arguments) {
    return std::ranges::count_if(arguments, [&](size_t argument) {
      return attention.origins[argument].kind == OriginKind::kProduct;
    });
  };
  round.arguments_if_masked = round.arguments;
  for (const size_t argument : round.arguments) {
    const Value* mask = region.arguments[argument].get();
    if (attention.origins[argument].kind != OriginKind::kTensor || mask->type.dtype != DType::kBool)
      continue;
    std::set<size_t> remaining = arguments_of(region, round.results, mask);
    if (products(remaining) >= products(round.arguments_if_masked)) continue;
    round.mask = argument;
    round.arguments_if_masked = std::move(remaining);
  }
}

}  // namespace

std::vector<AttentionRound> rounds_of(const FlashAttention& attention, const Region& region) {
  std::vector<AttentionRound> rounds;
  std::vector<size_t> round_of;
  for (size_t result = 0; result < attention.results.size(); ++result) {
    size_t number = 0;
    for (const size_t argument : arguments_of(region, {result})) {
      const auto [kind, index] = attention.origins[argument];
      if (kind == OriginKind::kReduction) number = std::max(number, round_of[index] + 1);
    }
    rounds.resize(std::max(rounds.size(), number + 1));
    rounds[number].results.push_back(result);
    round_of.push_back(number);
  }
  for (AttentionRound& round : rounds) {
    round.arguments = arguments_of(region, round.results);
    choose_mask(attention, region, round);
  }
  return rounds;
}

}  // namespace reprise::stages
