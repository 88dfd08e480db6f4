#include "compiler/loops/placement.h"

#include <algorithm>
#include <utility>

#include "compiler/step_facts.h"
#include "ir/queries.h"
#include "ir/views.h"

namespace reprise::compiler {
namespace {

// As plan/costs.h counts them.
double flops_of(const Op& op) {
  if (is_control_flow(op.kind)) {
    double most = 0;
    for (const Region& region : op.regions) {
      double sum = 0;
      for (const auto& inner : region.ops) sum += flops_of(*inner);
      most = std::max(most, sum);
    }
    return most * static_cast<double>(is_counted(op) ? trip_count(op) : 1);
  }
  return static_cast<double>(arithmetic_of(op));
}

}  // namespace

Values place_loop_kernel(Builder& builder, const Op& loop, const LoopKernel& chosen,
                         const kernel::KernelProgram& program, int multiprocessors,
                         std::vector<Kernel>& kernels) {
  // Earlier loops have been replaced since, so the inputs are found again.
  const passes::LoopOutline outline = passes::outline_loop(loop, chosen.wanted);
  kernel::AssembledKernel made = kernel::assemble(program, multiprocessors);

  const size_t stacks = outline.function.stacks;
  Values operands;
  for (size_t i = 0; i < stacks; ++i) operands.push_back(loop.operands[outline.carries[i]]);
  if (made.counter_words > 0) {
    operands.push_back(builder.splat({DType::kU32, {made.counter_words}}, 0));
  }
  std::vector<TensorType> types = types_of(operands);
  const size_t in_place = operands.size();
  for (size_t i = stacks; i < outline.carries.size(); ++i) {
    types.push_back(loop.result(outline.carries[i])->type);
  }
  if (made.scratch_bytes > 0) types.push_back({DType::kU8, {made.scratch_bytes}});
  operands.insert(operands.end(), outline.inputs.begin(), outline.inputs.end());
  for (const Array& constant : chosen.candidate->constants)
    operands.push_back(builder.constant(constant));

  const Values filled =
      builder.add(OpKind::kLoopKernel, operands, types,
                  {{"in_place", static_cast<int64_t>(in_place)},
                   {"kernel", std::ssize(kernels)},
                   {"flops", static_cast<int64_t>(std::min(flops_of(loop), 1e18))},
                   {"note", loop.attributes.text("note")}});
  made.kernel.may_not_end = !is_counted(loop);
  for_each_op(loop.regions[0], [&](const Op& inner) {
    made.kernel.may_not_end |= inner.kind == OpKind::kLoop && !is_counted(inner);
  });
  kernels.push_back(std::move(made.kernel));
  // Any value of the right type will do for a result that has no use.
  Values results = loop.operands;
  for (size_t i = 0; i < outline.carries.size(); ++i) {
    results[outline.carries[i]] = filled[i < stacks ? i : i - stacks + in_place];
  }
  return results;
}

}  // namespace reprise::compiler
