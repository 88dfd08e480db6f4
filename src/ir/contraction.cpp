#include "ir/contraction.h"

#include <algorithm>

#include "ir/queries.h"

namespace reprise::inline ir {
namespace {

constexpr size_t kMostAddressedPieces = 8;

template <typename Self, typename Visit>
void for_each_list(Self& contraction, Visit visit) {
  visit("window", contraction.window);
  visit("image", contraction.image);
  visit("output_image", contraction.output);
  visit("strides", contraction.strides);
  visit("dilations", contraction.dilations);
  visit("padding_low", contraction.padding_low);
  visit("product_dims", contraction.product_dims);
  visit("order", contraction.order);
}

bool has_whole_runs(const Value* value) {
  return value->type.rank() > 0 &&
         value->type.dims.back() * storage_bytes(value->type.dtype) % 16 == 0;
}

}  // namespace

bool Contraction::keeps_order() const {
  Dims axes = order;
  std::erase_if(axes, [&](int64_t axis) { return product_dims[axis] == 1; });
  return !swapped && std::ranges::is_sorted(axes);
}

void add_attributes(const Contraction& contraction, Attributes& attributes) {
  attributes.set("sizes", Dims{contraction.batch, contraction.m, contraction.n, contraction.k,
                               contraction.whole_k});
  attributes.set("exchanged",
                 Dims{contraction.lhs_transposed, contraction.rhs_transposed, contraction.swapped});
  for_each_list(contraction,
                [&](const char* name, const Dims& list) { attributes.set(name, list); });
}

Contraction contraction_of(const Op& op) {
  const Dims& sizes = op.attributes.dims("sizes");
  const Dims& exchanged = op.attributes.dims("exchanged");
  Contraction contraction{.dtype = op.operands[0]->type.dtype,
                          .batch = sizes[0],
                          .m = sizes[1],
                          .n = sizes[2],
                          .k = sizes[3],
                          .lhs_transposed = exchanged[0] != 0,
                          .rhs_transposed = exchanged[1] != 0,
                          .whole_k = sizes[4],
                          .swapped = exchanged[2] != 0};
  for_each_list(contraction,
                [&](const char* name, Dims& list) { list = op.attributes.dims(name); });
  return contraction;
}

bool is_addressable(const Op& op) {
  switch (op.kind) {
    case OpKind::kBroadcastInDim:
    case OpKind::kReshape:
    case OpKind::kReverse:
    case OpKind::kSlice:
    case OpKind::kTranspose:
      return true;
    case OpKind::kConcatenate:
      return op.operands.size() <= kMostAddressedPieces &&
             std::ranges::all_of(op.operands, has_whole_runs);
    case OpKind::kPad:
      return is_splat_of(op.operands[1], 0) && all_are(op.attributes.dims("interior_padding"), 0) &&
             has_whole_runs(op.operands[0]) && has_whole_runs(op.result()) &&
             op.attributes.dims("edge_padding_low").back() == 0;
    default:
      return op.attributes.has("addressed");
  }
}

}  // namespace reprise::inline ir
