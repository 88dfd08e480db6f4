#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/gelu.h"
#include "passes/library_ops.h"
#include "passes/passes.h"

namespace reprise {
namespace {

// An op of a chain, and which of its operands is not the running value.
struct Link {
  const Op* op = nullptr;
  size_t other = 0;

  Value* operand() const { return op->operands[other]; }
};

// What follows a library call: per-channel arithmetic, perhaps in a wider type, then a residual and
// perhaps more biases, then a relu or a GELU.
struct Chain {
  const Op* call;
  std::vector<Link> affine;
  Link residual;
  bool relu = false;
  bool gelu = false;
  // An explicit rounding, which only a relu may cross.
  bool rounded = false;
};

// Whether the value varies along its last axis only.
bool is_per_channel(const Value* value) {
  if (known_splat(value) != nullptr || value->type.elements() == value->type.dims.back())
    return true;
  const Op* broadcast = defined_by(value, OpKind::kBroadcastInDim);
  if (broadcast == nullptr) return false;
  const Dims& axes = broadcast->attributes.dims("broadcast_dimensions");
  for (size_t i = 0; i < axes.size(); ++i) {
    if (broadcast->operands[0]->type.dims[i] > 1 && axes[i] != value->type.rank() - 1) return false;
  }
  return true;
}

// Simplification reduces this to the vector that was broadcast.
Value* channel_vector(Builder& builder, Value* value, DType dtype) {
  Dims first_pixel(value->type.dims.size(), 1);
  first_pixel.back() = value->type.dims.back();
  value = builder.slice(value, Dims(first_pixel.size()), first_pixel);
  return builder.convert(builder.reshape(value, {first_pixel.back()}), dtype);
}

std::optional<Chain> extend(Chain chain, const Op& op, size_t running) {
  const DType dtype = chain.call->result()->type.dtype;
  const DType to = op.result()->type.dtype;
  const Link link{&op, 1 - running};
  if (chain.relu || chain.gelu) return std::nullopt;
  if (op.kind == OpKind::kMaximum && is_splat_of(link.operand(), 0)) {
    chain.relu = true;
    return chain;
  }
  if (chain.rounded) return std::nullopt;
  if (op.kind == OpKind::kConvert && is_narrow_float(dtype) && (to == dtype || to == DType::kF32)) {
    chain.rounded = to == dtype;
    return chain;
  }
  const bool shifts = op.kind == OpKind::kAdd || (op.kind == OpKind::kSubtract && running == 0);
  // Scaled weights could leave the small range of f16 where no value of the program does. Those of
  // a matmul are too large to scale on each run.
  const bool scales =
      chain.call->kind != OpKind::kMatmul && dtype != DType::kF16 &&
      (op.kind == OpKind::kMultiply || (op.kind == OpKind::kDivide && running == 0));
  const bool has_residual = chain.residual.op != nullptr;
  if ((shifts || (scales && !has_residual)) && is_per_channel(link.operand())) {
    chain.affine.push_back(link);
    return chain;
  }
  if (op.kind == OpKind::kAdd && !has_residual && to == dtype &&
      defined_by(link.operand(), OpKind::kBroadcastInDim) == nullptr) {
    chain.residual = link;
    return chain;
  }
  return std::nullopt;
}

bool may_have_epilogue(const Op& call, const ContractionPolicy& generated) {
  const auto is_generated = [&](const LibraryProblem& problem) {
    const std::optional<Contraction> contraction = as_contraction(problem);
    return contraction && generated(*contraction);
  };
  if (call.kind == OpKind::kMatmul) {
    const MatmulProblem problem = matmul_problem(call);
    return problem.batch == 1 && problem.n == call.result()->type.dims.back() &&
           !is_generated(problem);
  }
  const ConvolutionProblem problem = convolution_problem(call);
  if (is_generated(problem)) return false;
  // For few channels in a group, only cuDNN's slow engines have an epilogue.
  return problem.kind == ConvolutionKind::kForward && is_float(problem.dtype) &&
         (problem.groups == 1 || problem.in_channels / problem.groups >= 8);
}

// By their last values.
using Chains = std::unordered_map<const Value*, Chain>;

// The longest chain of each call that is worth fusing. None crosses into a nested region.
void find_chains(const Region& region, OpKind calls, UseCounts& uses,
                 const ContractionPolicy& generated, Chains& chains) {
  // Uses by ops whose kernel would do the chain's work at no cost.
  UseCounts fusing_uses;
  Chains growing;
  std::unordered_map<const Op*, const Value*> ends;
  const auto continues_a_chain = [&](const Op& op) {
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const auto known = growing.find(op.operands[i]);
      if (known == growing.end() || uses[op.operands[i]] != 1) continue;
      if (auto longer = extend(known->second, op, i)) {
        if (op.result()->type == longer->call->result()->type) ends[longer->call] = op.result();
        growing[op.result()] = std::move(*longer);
        return true;
      }
    }
    if (calls != OpKind::kMatmul || !is_narrow_float(op.result()->type.dtype)) return false;
    const auto known = growing.find(gelu_argument(op, uses));
    if (known == growing.end() || known->second.relu || known->second.gelu ||
        known->second.call->result()->type != op.result()->type)
      return false;
    Chain longer = known->second;
    longer.gelu = true;
    ends[longer.call] = op.result();
    growing[op.result()] = std::move(longer);
    return true;
  };
  for (const auto& op : region.ops) {
    for (const Region& nested : op->regions) find_chains(nested, calls, uses, generated, chains);
    if (op->kind == calls && may_have_epilogue(*op, generated)) {
      growing[op->result()] = {op.get()};
    } else if (has_trait(op->kind, kElementwise)
                   ? !continues_a_chain(*op)
                   : op->kind == OpKind::kConcatenate || op->kind == OpKind::kReduce) {
      for (const Value* operand : op->operands) ++fusing_uses[operand];
    }
  }
  for (const auto& [call, end] : ends) {
    const Chain& chain = growing.at(end);
    if ((chain.relu || chain.gelu || !chain.affine.empty()) && fusing_uses[end] < uses[end])
      chains[end] = chain;
  }
}

template <typename Problem>
std::optional<Values> fuse(Builder& builder, const Chain& chain, Problem problem, Target& target) {
  const Op& call = *chain.call;
  const DType dtype = call.result()->type.dtype;
  const auto shifts = [](const Link& link) {
    return link.op->kind == OpKind::kAdd || link.op->kind == OpKind::kSubtract;
  };
  problem.epilogue = {std::any_of(chain.affine.begin(), chain.affine.end(), shifts),
                      chain.residual.op != nullptr, chain.relu, chain.gelu};
  if (!target.accepts(problem)) return std::nullopt;

  const DType wide = std::max(dtype, DType::kF32);
  Value* weights = builder.convert(call.operands[1], wide);
  Value* bias = nullptr;
  bool scaled = false;
  for (const Link& link : chain.affine) {
    const OpKind kind = link.op->kind;
    Value* vector = channel_vector(builder, link.operand(), wide);
    if (!shifts(link)) {
      weights = builder.map(kind, {weights, builder.broadcast(vector, weights->type.dims, {0})});
      scaled = true;
    }
    if (bias != nullptr) {
      bias = builder.map(kind, {bias, vector});
    } else if (shifts(link)) {
      bias = kind == OpKind::kAdd ? vector : builder.map(OpKind::kNegate, {vector});
    }
  }
  Values operands = {call.operands[0], scaled ? builder.convert(weights, dtype) : call.operands[1]};
  if (bias != nullptr) operands.push_back(builder.convert(bias, dtype));
  if (problem.epilogue.residual) operands.push_back(chain.residual.operand());
  return builder.add(call.kind, operands, {call.result()->type}, to_attributes(problem));
}

}  // namespace

void fuse_epilogues(Region& body, OpKind calls, Target& target,
                    const ContractionPolicy& generated) {
  UseCounts uses = count_uses(body);
  Chains chains;
  find_chains(body, calls, uses, generated, chains);
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    auto chain = chains.extract(op.result());
    if (!chain) return std::nullopt;
    const Op& call = *chain.mapped().call;
    return calls == OpKind::kMatmul
               ? fuse(builder, chain.mapped(), matmul_problem(call), target)
               : fuse(builder, chain.mapped(), convolution_problem(call), target);
  });
}

}  // namespace reprise
