#include <algorithm>

#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

// Whether the value is what the update is about to overwrite.
bool is_old_part(const Value* value, const Op& update) {
  const Op* slice = defined_by(storage_of(value), OpKind::kDynamicSlice);
  return slice != nullptr && slice->operands[0] == update.operands[0] &&
         slice->result()->type == update.operands[1]->type &&
         std::equal(slice->operands.begin() + 1, slice->operands.end(),
                    update.operands.begin() + 2);
}

}  // namespace

void guard_updates(Region& body) {
  rewrite(body, [](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kDynamicUpdateSlice) return std::nullopt;
    const Op* select = defined_by(storage_of(op.operands[1]), OpKind::kSelect);
    if (select == nullptr || !is_old_part(select->operands[2], op)) return std::nullopt;
    Value* guard = select->operands[0];
    if (const Op* spread = defined_by(storage_of(guard), OpKind::kBroadcastInDim))
      guard = spread->operands[0];
    if (guard->type.elements() != 1) return std::nullopt;
    op.operands[1] = builder.reshape(select->operands[1], op.operands[1]->type.dims);
    op.operands.push_back(builder.reshape(guard, {}));
    op.attributes.set("guarded", int64_t{1});
    return std::nullopt;
  });
}

}  // namespace reprise::passes
