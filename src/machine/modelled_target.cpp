#include "machine/modelled_target.h"

#include "machine/library_rules.h"

namespace reprise::inline machine {

bool ModelledTarget::accepts(const LibraryProblem& problem) {
  const auto* convolution = std::get_if<ConvolutionProblem>(&problem);
  return has_library_types(problem) && (convolution == nullptr || has_even_padding(*convolution));
}

std::vector<std::optional<LibraryChoice>> ModelledTarget::choose_algorithms(
    const std::vector<LibraryProblem>& problems) {
  return {problems.size(), LibraryChoice{"any algorithm"}};
}

std::optional<int64_t> ModelledTarget::scratch_for(const Routine& routine) {
  return is_worth_a_gpu_call(routine) ? std::optional<int64_t>(0) : std::nullopt;
}

}  // namespace reprise::inline machine
