#pragma once

#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "compiler/compiler.h"
#include "ir/pipelined_dot.h"
#include "stages/stage.h"

namespace reprise::compiler {

// Which contractions are generated: the small ones, until the tuner finds a library faster.
class ContractionChoices {
 public:
  ContractionChoices(const Target& target, Contractions mode) : target_(target), mode_(mode) {}

  // A ContractionPolicy.
  bool operator()(const Contraction& contraction);

  // Whether one that a library would need steps for is generated, though too large otherwise.
  bool spares_steps(const Contraction& contraction);

  // So is one of few rows for which a library would need its rhs widened or moved in memory.
  void spare_preparing(const Contraction& contraction);

  // Whether one kernel for a ragged dot is quicker than a loop of a library's calls.
  bool beats_expansion(const PipelinedDot& dot) const;

  // An UnpackingPolicy.
  bool unpacks(const PipelinedDot& dot, int64_t users);

  // Whether one that does the maps behind it beats a library's call and their kernel.
  bool spares_a_pass(const PipelinedDot& dot, DType result);

  // A SumSplitter.
  std::optional<Contraction> split(const Contraction& whole);

  // Whether any can be.
  bool are_generated() const {
    return mode_ == Contractions::kGenerated ||
           (mode_ != Contractions::kLibrary && target_.machine().tensor_cores);
  }

  // From what size on attention becomes flash attention, if at all.
  std::optional<int64_t> least_flash_rows() const;
  // And from what size on a library may take it.
  std::optional<int64_t> least_library_attention_rows() const;

  // From how many weights on a product of few rows streams them, if at all.
  std::optional<int64_t> least_streamed_weights() const;

  // Names the library call that could replace these stages' kernel, if one could.
  void add_rival(const std::vector<stages::Stage>& stages, KernelProblem& problem) const;
  void leave_to_library(const Op& contraction);

  // Whether all choices that had been made at the first call are still the same.
  void note_early_choices() { early_ = generated_; }
  bool early_choices_stand() const;

 private:
  // The same for a convolution of single pixels and the matmul that it becomes.
  using Key = std::tuple<DType, int64_t, int64_t, int64_t, int64_t, int64_t>;
  static Key key_of(const Contraction& contraction);

  bool pays(const Contraction& contraction) const;
  double pipeline_us(const PipelinedDot& dot) const;
  double spared_by_unpacking(const PipelinedDot& dot, int64_t users) const;
  bool insist_on(const Contraction& contraction);

  const Target& target_;
  Contractions mode_;
  std::map<Key, bool> generated_;
  std::map<Key, bool> early_;
  // For these the time of a plain call says nothing, since it would leave a large pass to do.
  std::set<Key> unrivalled_;
  // Pipelined dots that have lost to a library.
  std::set<Key> unpipelined_;
};

}  // namespace reprise::compiler
