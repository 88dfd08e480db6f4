#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/passes.h"

namespace reprise::passes {

void dilate_windows(Region& body) {
  rewrite(body, [](Builder& /*builder*/, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kReduceWindow || op.results.size() > 1) return std::nullopt;
    const Op* pad = defined_by(op.operands[0], OpKind::kPad);
    if (pad == nullptr || pad->operands[1] != op.operands[1]) return std::nullopt;
    Dims dilations = pad->attributes.dims("interior_padding");
    const Dims& low = pad->attributes.dims("edge_padding_low");
    const Dims& high = pad->attributes.dims("edge_padding_high");
    const auto has_none = [&](const char* padding) {
      return all_are(op.attributes.dims(padding), 0);
    };
    if (all_are(dilations, 0) || !all_are(op.attributes.dims("base_dilations"), 1) ||
        !has_none("padding_low") || !has_none("padding_high")) {
      return std::nullopt;
    }
    for (int64_t& dilation : dilations) ++dilation;
    op.attributes.set("base_dilations", dilations);
    op.attributes.set("padding_low", low);
    op.attributes.set("padding_high", high);
    op.operands[0] = pad->operands[0];
    return std::nullopt;
  });
}

}  // namespace reprise::passes
