#include "passes/patterns/attention/library_checks.h"

#include <algorithm>

#include "passes/patterns/attention/magnitudes.h"

namespace reprise::passes {
namespace {

// Half of the highest fill that hides, the lowest f16. Below it, hidden scores may have a weight.
constexpr double kMostLogSum = 3e4;

// A result's row is not finite if any row that it sees of the other side is not. So it is enough to
// look at the first, the last, and one for each width of the band.
void flag_rows(Builder& builder, const Routine& routine, Value* result, Values& flags) {
  const AttentionCall& call = routine.attention;
  const size_t axis = call.heads_first ? 2 : 1;
  const Dims& dims = result->type.dims;
  const int64_t width = call.most_behind + call.most_ahead + 1;
  for (const auto& [first, step] :
       {std::pair(int64_t{0}, dims[axis]), std::pair((dims[axis] - 1) % width, width)}) {
    Dims starts(dims.size());
    Dims steps(dims.size(), 1);
    TensorType type = result->type;
    starts[axis] = first;
    steps[axis] = step;
    type.dims[axis] = ceil_div(dims[axis] - first, step);
    Value* rows =
        builder.add_one(OpKind::kSlice, {result}, type,
                        {{"start_indices", starts}, {"limit_indices", dims}, {"strides", steps}});
    flags.push_back(exceeds(builder, rows, kMostFinite));
  }
}

}  // namespace

Value* output_is_suspect(Builder& builder, const Routine& routine, const Values& results) {
  Values flags = {exceeds(builder, results[1], kMostLogSum)};
  flag_rows(builder, routine, results[0], flags);
  return any_of(builder, flags);
}

Value* gradients_are_suspect(Builder& builder, const Routine& routine, const Values& gradients) {
  Values flags;
  for (Value* gradient : gradients) flag_rows(builder, routine, gradient, flags);
  return any_of(builder, flags);
}

}  // namespace reprise::passes
