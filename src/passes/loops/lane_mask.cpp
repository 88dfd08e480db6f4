#include <map>
#include <utility>

#include "ir/queries.h"
#include "passes/loops/loops.h"

namespace reprise::passes {
namespace {

// Whether values of a loop's condition and of its body are the same function of the carries.
class SameFunction {
 public:
  explicit SameFunction(const Op& loop) {
    for (size_t i = 0; i < loop.operands.size(); ++i) {
      known_[{loop.regions[0].arguments[i].get(), loop.regions[1].arguments[i].get()}] = true;
    }
  }

  bool operator()(const Value* a, const Value* b) {
    if (a == b) return true;
    if (const auto found = known_.find({a, b}); found != known_.end()) return found->second;
    return known_[{a, b}] = a->op != nullptr && b->op != nullptr && a->index == b->index &&
                            a->type == b->type && same_op(*a->op, *b->op);
  }

 private:
  bool same_op(const Op& a, const Op& b) {
    if (!is_same_operation(a, b)) return false;
    for (size_t i = 0; i < a.operands.size(); ++i) {
      if (!(*this)(a.operands[i], b.operands[i])) return false;
    }
    return true;
  }

  std::map<std::pair<const Value*, const Value*>, bool> known_;
};

Value* before_repeating(Value* value) {
  while (defined_by(value, OpKind::kReshape) != nullptr ||
         defined_by(value, OpKind::kBroadcastInDim) != nullptr) {
    value = value->op->operands[0];
  }
  return value;
}

}  // namespace

std::optional<LaneMask> find_lane_mask(const Op& loop, const Dims& carried) {
  const Op* any = defined_by(loop.regions[0].results[0], OpKind::kReduce);
  if (any == nullptr || simple_combiner(any->regions[0]) != OpKind::kOr ||
      !is_splat_of(any->operands[1], 0) || carried.empty()) {
    return std::nullopt;
  }
  LaneMask mask{before_repeating(any->operands[0])};
  const Region& body = loop.regions[1];
  SameFunction same(loop);
  for (const int64_t i : carried) {
    const Op* keep = defined_by(body.results[i], OpKind::kSelect);
    if (keep == nullptr || keep->operands[2] != body.arguments[i].get()) return std::nullopt;
    mask.in_body = before_repeating(keep->operands[0]);
    if (!same(mask.in_condition, mask.in_body)) return std::nullopt;
  }
  return mask;
}

}  // namespace reprise::passes
