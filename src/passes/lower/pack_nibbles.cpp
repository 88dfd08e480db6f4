#include <utility>

#include "base/nibbles.h"
#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

// A smaller constant gains more from being folded.
constexpr int64_t kLeastPackedElements = 1 << 16;

Value* unpack(Builder& builder, Value* bytes, const TensorType& type) {
  const int64_t pairs = bytes->type.elements();
  Value* halves = builder.add_one(OpKind::kBitcastConvert, {bytes}, {type.dtype, {pairs, 2}});
  return builder.reshape(
      builder.slice(builder.reshape(halves, {2 * pairs}), {0}, {type.elements()}), type.dims);
}

Value* pack(Builder& builder, Value* nibbles) {
  const TensorType bytes = packed_type(nibbles->type);
  const int64_t count = nibbles->type.elements();
  Value* even = builder.pad(builder.reshape(nibbles, {count}),
                            builder.splat({nibbles->type.dtype, {}}, 0), {0}, {count % 2});
  return builder.add_one(OpKind::kBitcastConvert, {builder.reshape(even, {bytes.elements(), 2})},
                         bytes);
}

// Each region unpacks for itself, since what a loop captures is stored. `bytes_of` has the packed
// form of the values that are to go.
void unpack_where_used(Region& region, const ValueMap& bytes_of) {
  Builder builder(region);
  ValueMap unpacked;
  const auto redirect = [&](Values& uses) {
    for (Value*& use : uses) {
      const auto bytes = bytes_of.find(use);
      if (bytes == bytes_of.end()) continue;
      Value*& known = unpacked[use];
      use = known = known != nullptr ? known : unpack(builder, bytes->second, use->type);
    }
  };
  for (auto& op : std::exchange(region.ops, {})) {
    builder.set_location(op->location);
    redirect(op->operands);
    for (Region& nested : op->regions) unpack_where_used(nested, bytes_of);
    builder.insert(std::move(op));
  }
  redirect(region.results);
}

}  // namespace

void pack_nibbles(Region& body, bool of_signature) {
  ValueMap bytes_of;
  Region constants;
  for_each_op(body, [&](const Op& op) {
    if (op.kind != OpKind::kConstant) return;
    const Array& array = op.attributes.array("value");
    if (!is_nibble(array.dtype()) || array.elements() < kLeastPackedElements) return;
    bytes_of[op.result()] =
        Builder(constants).add_one(OpKind::kConstant, {}, packed_type(array.type()),
                                   {{"value", packed(array)}, {"hidden", int64_t{1}}});
  });
  body.ops.insert(body.ops.begin(), std::move_iterator(constants.ops.begin()),
                  std::move_iterator(constants.ops.end()));

  std::vector<std::unique_ptr<Value>> replaced;
  for (auto& argument : body.arguments) {
    if (!of_signature || !is_nibble(argument->type.dtype)) continue;
    auto bytes = std::make_unique<Value>(*argument);
    bytes->type = packed_type(argument->type);
    bytes_of[argument.get()] = bytes.get();
    replaced.push_back(std::exchange(argument, std::move(bytes)));
  }
  if (!bytes_of.empty()) unpack_where_used(body, bytes_of);

  Builder builder(body);
  for (Value*& result : body.results) {
    if (of_signature && is_nibble(result->type.dtype)) result = pack(builder, result);
  }
}

}  // namespace reprise::passes
