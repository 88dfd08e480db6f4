#include <algorithm>
#include <cmath>

#include "passes/patterns/attention/flash_draft.h"
#include "passes/patterns/attention/flash_tiles.h"

// The part of a FlashDraft that is for many columns.
namespace reprise::passes {
namespace {

// Looking for hidden tiles takes a pass over a bias, which is worth it if so many scores share each
// element.
constexpr int64_t kLeastUsesOfASummedBias = 4;

bool all_results_vanish(const SoftmaxTerms& softmax, const FlashAttention& attention,
                        const Region& region) {
  for (size_t i = 0; i < attention.results.size(); ++i) {
    if (attention.results[i].combiner.value_or(OpKind::kAdd) != OpKind::kAdd ||
        !vanishes(softmax, region.results[i])) {
      return false;
    }
  }
  return true;
}

bool is_too_large_to_search(const ScoreTensor& tensor, const FlashAttention& attention) {
  const TensorType& type = tensor.value->type;
  return is_float(type.dtype) && type.elements() * kLeastUsesOfASummedBias >
                                     attention.batch * attention.rows * attention.columns;
}

}  // namespace

// Where the shift is so low that hidden scores have weights, as for a padded query. Weights of up
// to 1 still add nothing if they multiply zeros, which the gradient of such a query's output
// usually is.
Value* FlashDraft::dark_cells(ScoreTensors& tensors, const SoftmaxTerms& softmax,
                              const std::vector<SoftmaxTerms::Mask>& masks,
                              const ScoreTensor& shift) const {
  Value* dark = tensors.cells_outside(attention_, shift, softmax.dark_below, kMostFinite);
  const double fill = 2 * softmax.dark_below;
  const auto is_added = [&](const SoftmaxTerms::Mask& mask) {
    return region_.arguments[mask.argument]->type.dtype != DType::kBool;
  };
  if (fill < -kMostFinite || std::ranges::any_of(softmax.masks, is_added)) return dark;
  Value* matters = tensors.cells_outside(attention_, shift, fill, kMostFinite);
  for (size_t i = 0; i < sinks_.size(); ++i) {
    if (!read_where_hidden(masks, {region_.results[i]}).contains(softmax.shift->index)) continue;
    if (!sinks_[i]->matrix) return dark;
    matters = tensors.join(OpKind::kOr, matters,
                           tensors.cells_outside(attention_, *sinks_[i]->matrix, 1 - side_, 0));
  }
  return tensors.join(OpKind::kAnd, dark, matters);
}

// A hidden tile may be skipped only if it adds zeros. So it is still visited where a factor is not
// finite, where a score could outweigh a mask that is added, or where the shift is too low.
void FlashDraft::add_visits(Builder& builder, const SoftmaxTerms& softmax, const Tensors& arranged,
                            Values& operands) {
  ScoreTensors tensors(builder, axes_, side_);
  FlashAttention::Visits visits{operands.size(), {}, softmax.dark_below};
  std::vector<SoftmaxTerms::Mask> masks = softmax.masks;
  std::erase_if(masks, [&](const SoftmaxTerms::Mask& mask) {
    return is_too_large_to_search(arranged.at(mask.argument), attention_);
  });
  const std::set<size_t> of_logits = read_where_hidden(masks, {softmax.logits});
  const std::set<size_t> read = read_where_hidden(masks, region_.results);
  const auto is_dear = [&](const auto& entry) {
    return read.contains(entry.first) && is_too_large_to_search(entry.second, attention_);
  };
  if (masks.empty() || std::ranges::any_of(arranged, is_dear)) return;
  for (const SoftmaxTerms::Mask& mask : masks) visits.shown[mask.argument] = mask.shown;
  visits.hides_scores =
      masks.size() == 1 && region_.arguments[masks[0].argument]->type.dtype == DType::kBool &&
      std::ranges::none_of(read, [&](size_t argument) {
        return attention_.origins[argument].kind == FlashAttention::Origin::Kind::kProduct;
      });

  Value* states = tensors.visits(attention_, masks, arranged);
  const auto also_outside = [&](const auto&... what) {
    states = tensors.join(OpKind::kOr, states, tensors.cells_outside(attention_, what...));
  };
  for (const Sink* sink : sinks_) {
    if (sink->matrix) also_outside(*sink->matrix, 1 - side_, kMostFinite);
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const size_t argument = arguments_[i]->index;
    if (!read.contains(argument) || arguments_[i] == softmax.floor ||
        !is_float(arguments_[i]->type.dtype))
      continue;
    if (const std::array<Matrix, 2>* source = inputs_[i].source) {
      const double bound =
          of_logits.contains(argument) ? most_feature((*source)[0].features()) : kMostFinite;
      for (const size_t side : {0, 1}) also_outside((*source)[side], side, bound);
    } else if (of_logits.contains(argument)) {
      also_outside(arranged.at(argument), -INFINITY, kMostScore);
    } else if (arguments_[i] == softmax.shift) {
      states = tensors.join(OpKind::kOr, states,
                            dark_cells(tensors, softmax, masks, arranged.at(argument)));
    } else {
      also_outside(arranged.at(argument), -kMostFinite, kMostFinite);
    }
  }
  operands.push_back(states);
  attention_.visits = visits;
}

ValueSet FlashDraft::row_arguments(const Region& region) const {
  ValueSet arguments;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Layout& layout = inputs_[i].layout;
    if (inputs_[i].source == nullptr &&
        std::ranges::find_first_of(layout, axes_.sides[1 - side_]) == layout.end())
      arguments.insert(region.arguments[arguments_[i]->index].get());
  }
  return arguments;
}

// Few columns could stay in shared memory, but a softmax would then compute its scores three times.
// That is quicker only if they would leave half of a tile empty.
bool FlashDraft::is_online_sooner(const Machine& machine) const {
  if (!machine.warp_groups || sources() > 1 || attention_.columns <= kFlashChunk) return false;
  FlashAttention attention = attention_;
  Region region = clone_region(region_);
  const std::optional<SoftmaxTerms> softmax =
      find_softmax(attention, region, row_arguments(region));
  return softmax && make_online(*softmax, attention, region);
}

bool FlashDraft::add_tiles(Builder& builder, const Machine& machine, Values& operands) {
  ScoreTensors tensors(builder, axes_, side_);
  Tensors arranged;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i].source != nullptr) continue;
    const size_t argument = arguments_[i]->index;
    arranged[argument] = tensors.arrange(tensor_of(builder, inputs_[i]), inputs_[i].layout);
    operands[attention_.origins[argument].index] = tensors.as_operand(arranged[argument]);
  }
  const std::optional<SoftmaxTerms> softmax =
      find_softmax(attention_, region_, row_arguments(region_));
  if (!softmax) return choose_flash_tiles(attention_, operands, machine);
  const auto shift = arranged.find(softmax->shift->index);
  const bool is_online = make_online(*softmax, attention_, region_);
  if (!choose_flash_tiles(attention_, operands, machine)) return false;
  // Under a causal mask, the last queries and the first keys have the most to do.
  attention_.tiles.last_first =
      shift == arranged.end() || tensors.varies_along(shift->second, side_);
  // Two tiles are too few to look for hidden ones.
  if (attention_.columns <= kMostHeldColumns) return true;
  if (is_online || (shift != arranged.end() && all_results_vanish(*softmax, attention_, region_)))
    add_visits(builder, *softmax, arranged, operands);
  return true;
}

}  // namespace reprise::passes
