#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

// Storing an element and finding it again costs about as much as so many points of a window.
constexpr int64_t kPointsOfAPass = 6;
// From this gain on, the first pass is worth keeping even in memory.
constexpr int64_t kLargeGain = 4;

// The padding and every window take in the initial value, so it must not matter how often.
bool may_repeat_initial(const Op& op) {
  const std::optional<OpKind> combiner = simple_combiner(op.regions[0]);
  if (combiner == OpKind::kAdd) return is_splat_of(op.operands[1], 0);
  return combiner == OpKind::kMaximum || combiner == OpKind::kMinimum;
}

// The op's window along some of its axes only.
Value* along(Builder& builder, const Op& op, Value* input, const Dims& axes) {
  TensorType type = input->type;
  Attributes attributes = op.attributes;
  const auto keep = [&](const char* name, int64_t otherwise) {
    Dims kept(type.dims.size(), otherwise);
    for (const int64_t axis : axes) kept[axis] = op.attributes.dims(name)[axis];
    attributes.set(name, kept);
  };
  for (const char* name : {"window_dimensions", "window_strides", "window_dilations"})
    keep(name, 1);
  for (const char* name : {"padding_low", "padding_high"}) keep(name, 0);
  for (const int64_t axis : axes) type.dims[axis] = op.result()->type.dims[axis];
  std::vector<Region> regions;
  regions.push_back(clone_region(op.regions[0]));
  return builder.add(OpKind::kReduceWindow, {input, op.operands[1]}, {type}, attributes,
                     std::move(regions))[0];
}

}  // namespace

void separate_windows(Region& body, const CostModel& costs) {
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kReduceWindow || !may_repeat_initial(op) ||
        !all_are(op.attributes.dims("base_dilations"), 1)) {
      return std::nullopt;
    }
    const Dims& window = op.attributes.dims("window_dimensions");
    const TensorType& result = op.result()->type;
    if (product(window) == 1) return std::nullopt;
    // One with a stride leaves the least for the others to do.
    const Dims& strides = op.attributes.dims("window_strides");
    const int64_t axis = std::ranges::max(
        iota_dims(result.rank()), {}, [&](int64_t a) { return window[a] > 1 ? strides[a] : 0; });
    TensorType between = op.operands[0]->type;
    between.dims[axis] = result.dims[axis];
    const int64_t direct = result.elements() * product(window);
    const int64_t separated = between.elements() * (window[axis] + kPointsOfAPass) +
                              result.elements() * (product(window) / window[axis]);
    const int64_t least_gain = between.bytes() > costs.cached_bytes() ? kLargeGain : 1;
    if (direct <= least_gain * (separated + kPointsOfAPass * costs.elements_of_a_launch()))
      return std::nullopt;
    Value* first = builder.held(along(builder, op, op.operands[0], {axis}));
    return Values{along(builder, op, first, other_axes(result.rank(), {axis}))};
  });
}

}  // namespace reprise::passes
