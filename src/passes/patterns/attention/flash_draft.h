#pragma once

#include <map>
#include <unordered_map>
#include <utility>

#include "ir/flash_attention.h"
#include "machine/machine.h"
#include "passes/patterns/attention/scores.h"

namespace reprise::passes {

// The `flash_attention` op that would compute these sinks, which keep the same side.
class FlashDraft {
 public:
  FlashDraft(const Scores& scores, std::vector<const Sink*> sinks);

  // What the op would read. That may depend on one of its own sinks.
  Values inputs() const;
  // Once. Gives a replacement for each sink's result.
  Values add_to(Builder& builder);
  // The same by flash decoding. Empty if that does not fit, or would be slower than separate
  // kernels.
  Values add_for_few_rows(Builder& builder, const UseCounts& uses, const Machine& machine);

 private:
  struct Input {
    // Or else a tensor.
    const std::array<Matrix, 2>* source = nullptr;
    Value* tensor = nullptr;
    Layout layout;
  };

  Value* scalar(Value* value, const Layout& layout);
  Value* trace(Value* value, const Layout& layout);
  Value* add_argument(DType dtype, FlashAttention::Origin::Kind kind, size_t index);
  Value* add_input(DType dtype, Input input);
  bool follows_own_reduction(const Value* value, int steps);
  Values arranged_operands(Builder& builder);
  Values add_op(Builder& builder, const Values& operands);
  Dims stored_order(const Sink& sink) const;

  const Scores& scores_;
  const ScoreAxes& axes_;
  std::vector<const Sink*> sinks_;
  size_t side_;
  FlashAttention attention_;
  Region region_;
  Builder inside_{region_};
  std::vector<Input> inputs_;
  size_t operands_;
  std::map<std::pair<const Value*, Layout>, Value*> scalars_;
  std::unordered_map<const Value*, bool> follows_;
};

}  // namespace reprise::passes
