#include "passes/lower/pipelined_epilogues.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/queries.h"
#include "machine/machine.h"
#include "passes/lower/generate_contractions.h"
#include "passes/lower/library_ops.h"

namespace reprise::passes {
namespace {

// Enough for a GELU's gradient.
constexpr size_t kMostMapsOfAnEpilogue = 32;

// The values from a product to those that are stored anyway. Empty if there are none, or if one
// also goes to a kernel, such as a reduction, that could compute it on the way.
ValueSet maps_behind(const Value* product, const Users& users, const UseCounts& uses) {
  ValueSet maps;
  bool computes = false;
  for (ValueList pending = {product}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    const auto needs_memory = [](const Op* user) {
      return user->kind == OpKind::kMatmul || user->kind == OpKind::kPipelinedDot;
    };
    if (!users.contains(value) || std::ssize(users.at(value)) < uses.at(value) ||
        std::ranges::any_of(users.at(value), needs_memory)) {
      continue;
    }
    for (const Op* user : users.at(value)) {
      const bool is_map = has_trait(user->kind, kElementwise);
      if ((!is_map && user->kind != OpKind::kReshape) || maps.size() > kMostMapsOfAnEpilogue)
        return {};
      computes |= is_map;
      if (maps.insert(user->result()).second) pending.push_back(user->result());
    }
  }
  return computes ? maps : ValueSet();
}

std::optional<PipelinedDot> as_pipelined(const Op& op) {
  const auto whole = op.kind == OpKind::kMatmul ? as_contraction(matmul_problem(op)) : std::nullopt;
  if (!whole || whole->lhs_transposed) return std::nullopt;
  const PipelinedDot dot{*whole};
  const int64_t run = kVectorBytes / storage_bytes(dot.dtype);
  return dot.has_sizes_in_range() && dot.k % run == 0 && dot.n % run == 0 ? std::optional(dot)
                                                                          : std::nullopt;
}

}  // namespace

void pipeline_dots_before_maps(
    Region& body, const std::function<bool(const PipelinedDot&, DType result)>& wanted) {
  const UseCounts uses = count_uses(body);
  for_each_body(body, [&](Region& region) {
    const Users users = users_in(region);
    // A map of two products can join only the later one.
    ValueSet taken;
    for (size_t i = region.ops.size(); i-- > 0;) {
      Op* op = region.ops[i].get();
      const std::optional<PipelinedDot> dot = as_pipelined(*op);
      if (!dot) continue;
      const ValueSet maps = maps_behind(op->result(), users, uses);
      if (maps.empty() ||
          std::ranges::any_of(maps, [&](auto* one) { return taken.contains(one); }) ||
          !wanted(*dot, op->result()->type.dtype)) {
        continue;
      }
      taken.insert(maps.begin(), maps.end());
      op->kind = OpKind::kPipelinedDot;
      op->attributes = dot->attributes(op->attributes);
    }
  });
}

}  // namespace reprise::passes
