#pragma once

#include <map>
#include <unordered_map>
#include <utility>

#include "ir/flash_attention.h"
#include "machine/machine.h"
#include "passes/patterns/attention/score_tensors.h"
#include "passes/patterns/attention/scores.h"

namespace reprise::passes {

// The `flash_attention` op that would compute these sinks, which keep the same side.
class FlashDraft {
 public:
  FlashDraft(const Scores& scores, std::vector<const Sink*> sinks);

  // What the op would read. That may depend on one of its own sinks.
  Values inputs() const;
  // How many products of rows and columns its terms need.
  int64_t sources() const;
  // That product will be stored in this type, and so will its replacement be.
  void round_to(size_t sink, DType dtype) { dtypes_[sink] = dtype; }
  // Once. Gives a replacement for each sink's result, or none if the op would not fit.
  Values add_to(Builder& builder, const Machine& machine);
  // The same by flash decoding. Empty if that does not fit, or would be slower than separate
  // kernels.
  Values add_for_few_rows(Builder& builder, const UseCounts& uses, const Machine& machine);
  // The sinks are a sum and a product. In a softmax's gradient, the first is the second times the
  // output's gradient, summed over the features. Gives that, or null.
  Value* sum_from_product(Builder& builder, const Machine& machine);

 private:
  struct Input {
    // Or else a tensor.
    const std::array<Matrix, 2>* source = nullptr;
    Value* tensor = nullptr;
    Layout layout;
    bool is_reciprocal = false;
  };

  Value* scalar(Value* value, const Layout& layout);
  Value* trace(Value* value, const Layout& layout);
  Value* add_argument(DType dtype, FlashAttention::Origin::Kind kind, size_t index);
  Value* add_input(DType dtype, Input input);
  bool follows_own_reduction(const Value* value, int steps);
  Value* times_reciprocal(const Op& divide, const Layout& layout);
  // Without the tensors, which are left null.
  Values arranged_matrices(Builder& builder, const Machine& machine);
  void add_tensors(Builder& builder, Values& operands) const;
  Value* tensor_of(Builder& builder, const Input& input) const;
  // The region's arguments that are the same along a row.
  ValueSet row_arguments(const Region& region) const;
  bool is_online_sooner(const Machine& machine) const;
  bool add_tiles(Builder& builder, const Machine& machine, Values& operands);
  Value* dark_cells(ScoreTensors& tensors, const SoftmaxTerms& softmax,
                    const std::vector<SoftmaxTerms::Mask>& masks, const ScoreTensor& shift) const;
  void add_visits(Builder& builder, const SoftmaxTerms& softmax, const Tensors& arranged,
                  Values& operands);
  Value* reduce_stored(Builder& builder, const Sink& sink, Value* terms) const;
  static Value* reduce_later_axes(Builder& builder, const Sink& sink, Value* parts);
  Values add_op(Builder& builder, const Values& operands);
  Dims stored_order(const Sink& sink) const;

  const Scores& scores_;
  const ScoreAxes& axes_;
  std::vector<const Sink*> sinks_;
  std::vector<DType> dtypes_;
  size_t side_;
  FlashAttention attention_;
  Region region_;
  Builder inside_{region_};
  std::vector<Input> inputs_;
  // For each, its argument of the region.
  Values arguments_;
  std::map<std::pair<const Value*, Layout>, Value*> reciprocals_;
  size_t operands_;
  std::map<std::pair<const Value*, Layout>, Value*> scalars_;
  std::unordered_map<const Value*, bool> follows_;
};

}  // namespace reprise::passes
