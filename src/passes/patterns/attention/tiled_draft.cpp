#include "passes/patterns/attention/flash_draft.h"
#include "passes/patterns/attention/flash_tiles.h"
#include "passes/patterns/attention/score_tensors.h"

// The part of a FlashDraft that is for many columns.
namespace reprise::passes {
namespace {

// Looking for hidden tiles takes a pass over a bias, which is worth it if so many scores share each
// element.
constexpr int64_t kLeastUsesOfASummedBias = 4;

// By their arguments.
using Tensors = std::map<size_t, ScoreTensor>;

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

void add_visits(const SoftmaxTerms& softmax, ScoreTensors& tensors, const Tensors& arranged,
                FlashAttention& attention, Values& operands) {
  FlashAttention::Visits visits{operands.size(), {}, softmax.dark_below};
  const int64_t scores = attention.batch * attention.rows * attention.columns;
  std::vector<std::pair<SoftmaxTerms::Mask, ScoreTensor>> masks;
  for (const SoftmaxTerms::Mask& mask : softmax.masks) {
    const ScoreTensor& tensor = arranged.at(mask.argument);
    const TensorType& type = tensor.value->type;
    if (type.dtype != DType::kBool && type.elements() * kLeastUsesOfASummedBias > scores) continue;
    masks.emplace_back(mask, tensor);
    visits.shown[mask.argument] = mask.shown;
  }
  if (masks.empty()) return;
  Value* states = tensors.visits(attention, masks);
  if (!attention.online_maximum()) {
    states = tensors.with_dark_tiles(attention, states, arranged.at(softmax.shift->index),
                                     softmax.dark_below);
  }
  operands.push_back(states);
  attention.visits = visits;
}

}  // namespace

// Few columns could stay in shared memory, but a softmax would then compute its scores three times.
// That is quicker only if they would leave half of a tile empty.
bool FlashDraft::is_online_sooner(const Machine& machine) const {
  if (!machine.warp_groups || sources() > 1 || attention_.columns <= kFlashChunk) return false;
  FlashAttention attention = attention_;
  Region region = clone_region(region_);
  const std::optional<SoftmaxTerms> softmax = find_softmax(attention, region);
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
  if (!choose_flash_tiles(attention_, operands, machine)) return false;
  const std::optional<SoftmaxTerms> softmax = find_softmax(attention_, region_);
  if (!softmax) return true;
  const auto shift = arranged.find(softmax->shift->index);
  const bool is_online = make_online(*softmax, attention_, region_);
  // Under a causal mask, the last queries and the first keys have the most to do.
  attention_.tiles.last_first =
      shift == arranged.end() || tensors.varies_along(shift->second, side_);
  // Two tiles are too few to look for hidden ones.
  if (attention_.columns <= kMostHeldColumns) return true;
  if (is_online || (shift != arranged.end() && all_results_vanish(*softmax, attention_, region_)))
    add_visits(*softmax, tensors, arranged, attention_, operands);
  return true;
}

}  // namespace reprise::passes
