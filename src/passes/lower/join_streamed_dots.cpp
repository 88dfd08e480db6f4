#include <algorithm>
#include <map>
#include <utility>

#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/lower/gated_units.h"
#include "passes/lower/streamed_tiles.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

// The products that share a kernel.
constexpr size_t kMostSiblings = 4;

class SiblingDots {
 public:
  SiblingDots(Region& region, const Machine& machine) : region_(region), machine_(machine) {}

  void join() {
    std::map<std::pair<size_t, int>, std::vector<Op*>> siblings;
    std::unordered_map<const Value*, size_t> numbers;
    for (const auto& op : region_.ops) {
      int depth = 0;
      for (const Value* used : values_used_by(*op)) depth = std::max(depth, depths_[used->op]);
      depths_[op.get()] = depth + (op->kind == OpKind::kStreamedDot ? 1 : 0);
      if (op->kind != OpKind::kStreamedDot) continue;
      const size_t lhs = numbers.emplace(storage_of(op->operands[0]), numbers.size()).first->second;
      siblings[{lhs, depth}].push_back(op.get());
    }
    for (auto& [key, ops] : siblings) {
      if (ops.size() > 1 && ops.size() <= kMostSiblings && !pair(ops)) tile_together(ops);
    }
    if (replacements_.empty()) return;
    replace_uses(region_, replacements_);
    restore_order(region_);
    std::erase_if(region_.ops, [&](const auto& op) {
      return !op->results.empty() && replacements_.contains(op->result());
    });
  }

 private:
  bool pair(const std::vector<Op*>& ops) {
    const Op& first = *ops[0];
    const Op& second = *ops[1];
    std::vector<StreamedDot> tiled = {StreamedDot::of(first)};
    const auto dtypes = [](const Op& op) {
      return std::pair(op.operands[1]->type.dtype, op.operands.back()->type.dtype);
    };
    if (ops.size() != 2 || tiled[0] != StreamedDot::of(second) || dtypes(first) != dtypes(second))
      return false;
    tiled[0].matrices = 2;
    if (!units_.meet(first.result(), second.result()) || !choose_streamed_tiles(tiled, machine_))
      return false;
    Builder builder(region_);
    builder.set_location(first.location);
    Values operands = first.operands;
    operands.insert(operands.end(), second.operands.begin() + 1, second.operands.end());
    const Values results =
        builder.add(OpKind::kStreamedDot, operands, {first.result()->type, second.result()->type},
                    tiled[0].attributes());
    for (const size_t i : {0, 1}) replacements_[ops[i]->result()] = results[i];
    return true;
  }

  void tile_together(const std::vector<Op*>& ops) const {
    std::vector<StreamedDot> tiled;
    for (const Op* op : ops) tiled.push_back(StreamedDot::of(*op));
    if (!choose_streamed_tiles(tiled, machine_)) return;
    for (size_t i = 0; i < ops.size(); ++i) ops[i]->attributes = tiled[i].attributes();
  }

  Region& region_;
  const Machine& machine_;
  const GatedUnits units_{region_};
  // The streamed dots on the longest path to an op. Two of one depth cannot wait for each other.
  std::unordered_map<const Op*, int> depths_;
  ValueMap replacements_;
};

}  // namespace

void join_streamed_dots(Region& body, const Machine& machine) {
  for_each_body(body, [&](Region& region) {
    const auto streams = [](const auto& op) { return op->kind == OpKind::kStreamedDot; };
    if (std::ranges::count_if(region.ops, streams) > 1) SiblingDots(region, machine).join();
  });
}

}  // namespace reprise::passes
