#include "plan/costs.h"

#include <algorithm>

#include "plan/walk.h"

namespace reprise::inline plan {
namespace {

double flops_of(const Thunk& thunk) {
  const auto* call = std::get_if<CallThunk>(&thunk.work);
  if (call != nullptr && call->matmul() != nullptr) {
    const MatmulProblem& p = *call->matmul();
    return 2 * static_cast<double>(p.batch * p.m * p.n) * static_cast<double>(p.k);
  }
  if (call != nullptr && call->convolution() != nullptr) {
    const ConvolutionProblem& p = *call->convolution();
    const int64_t terms = product(p.window) * (p.in_channels / p.groups);
    return 2 * static_cast<double>(p.batch * product(p.output) * p.out_channels) *
           static_cast<double>(terms);
  }
  if (call != nullptr && call->routine() != nullptr && call->routine()->is_attention()) {
    const Routine& r = *call->routine();
    // The products that the program has, whatever is skipped or computed again.
    return (r.kind == RoutineKind::kAttention ? 2.0 : 4.0) *
           static_cast<double>(r.batch * r.attention.heads * r.rows) *
           static_cast<double>(r.columns * (r.attention.features + r.attention.value_features));
  }
  return static_cast<double>(thunk.flops);
}

double bytes_of(const Thunk& thunk) {
  int64_t bytes = 0;
  for_each_operand(thunk, [&](const Slice& slice) { bytes += slice.bytes; });
  if (const auto* call = std::get_if<CallThunk>(&thunk.work)) bytes -= call->scratch.bytes;
  return static_cast<double>(bytes);
}

}  // namespace

Costs costs_of(const Thunk& thunk) {
  if (!is_control_flow(thunk)) return {flops_of(thunk), bytes_of(thunk)};
  const auto* loop = std::get_if<WhileThunk>(&thunk.work);
  const auto turns = static_cast<double>(loop != nullptr ? loop->trip_count.value_or(1) : 1);
  Costs most;
  for_each_body(thunk, [&](const Sequence& body) {
    const Costs once = costs_of(body);
    most = {std::max(most.flops, turns * once.flops), std::max(most.bytes, turns * once.bytes)};
  });
  return most;
}

Costs costs_of(const Sequence& sequence) {
  Costs sum;
  for (const Thunk& thunk : sequence) {
    const Costs one = costs_of(thunk);
    sum = {sum.flops + one.flops, sum.bytes + one.bytes};
  }
  return sum;
}

}  // namespace reprise::inline plan
