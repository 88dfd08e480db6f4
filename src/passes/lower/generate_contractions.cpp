#include "passes/lower/generate_contractions.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/lower/library_ops.h"

namespace reprise::passes {
namespace {

// Copies of a chain stop here, since those of nested concatenations multiply.
constexpr int kMostCopiedOps = 32;
// Enough for a conversion, an offset, a scale and their reshapes.
constexpr int kMostWideningOps = 6;
// Moving an rhs of so many times the size of lhs takes longer than the product.
constexpr int64_t kLargeShare = 4;

std::optional<Contraction> describe(const MatmulProblem& problem) {
  if (!suits_tensor_cores(problem.input, problem.allow_tf32) || problem.epilogue != Epilogue{})
    return std::nullopt;
  return Contraction{.dtype = problem.input,
                     .batch = problem.batch,
                     .m = problem.m,
                     .n = problem.n,
                     .k = problem.k,
                     .lhs_transposed = problem.lhs_transposed,
                     .rhs_transposed = problem.rhs_transposed};
}

std::optional<Contraction> describe(const ConvolutionProblem& problem) {
  if (!suits_tensor_cores(problem.dtype, problem.allow_tf32) || problem.groups > 1 ||
      problem.kind != ConvolutionKind::kForward || problem.epilogue != Epilogue{}) {
    return std::nullopt;
  }
  return Contraction{.dtype = problem.dtype,
                     .m = problem.batch * product(problem.output),
                     .n = problem.out_channels,
                     .k = product(problem.window) * problem.in_channels,
                     .rhs_transposed = true,
                     .window = problem.window,
                     .image = problem.image,
                     .output = problem.output,
                     .strides = problem.strides,
                     .dilations = problem.dilations,
                     .padding_low = problem.padding_low};
}

// Neighbouring threads store neighbouring columns. So the result's innermost axis must be one of n,
// or become one as the operands change places. They keep theirs if only that suits the lhs.
void absorb_transpose(Contraction& contraction, const Dims& order) {
  const Dims& dims = contraction.product_dims;
  Dims axes = order;
  std::erase_if(axes, [&](int64_t axis) { return dims[axis] == 1; });
  if (axes.empty()) return;
  const int64_t stride = row_major_strides(dims)[axes.back()];
  if (stride == 1) {
    contraction.order = order;
  } else if (stride == contraction.n && contraction.m > 1 && contraction.window.empty() &&
             (contraction.rhs_transposed || contraction.lhs_transposed)) {
    contraction.order = order;
    contraction.swapped = true;
    std::swap(contraction.m, contraction.n);
    contraction.lhs_transposed =
        !std::exchange(contraction.rhs_transposed, !contraction.lhs_transposed);
  }
}

Value* private_copy(Builder& builder, Value* value, int& budget) {
  const Op* op = value->op;
  if (op == nullptr || !is_addressable(*op) || --budget < 0) return value;
  Values operands;
  for (Value* operand : op->operands) operands.push_back(private_copy(builder, operand, budget));
  return builder.add_one(op->kind, operands, value->type, op->attributes);
}

bool is_widened(const Value* value, const TensorType& type, int depth) {
  if (value->type.elements() != type.elements()) return false;
  if (storage_bytes(value->type.dtype) < storage_bytes(type.dtype)) return true;
  const Op* op = value->op;
  if (op == nullptr || depth == 0 ||
      !(op->kind == OpKind::kReshape || has_trait(op->kind, kElementwise)))
    return false;
  return std::ranges::any_of(op->operands,
                             [&](const Value* x) { return is_widened(x, type, depth - 1); });
}

}  // namespace

bool suits_tensor_cores(DType dtype, bool allow_tf32) {
  return dtype == DType::kBF16 || dtype == DType::kF16 || (dtype == DType::kF32 && allow_tf32);
}

std::vector<Contraction> products_with_rhs_to_prepare(const Region& body) {
  std::vector<Contraction> found;
  for_each_op(body, [&](const Op& op) {
    if (op.kind != OpKind::kMatmul) return;
    const Value* rhs = op.operands[1];
    const bool is_moved = defined_by(rhs, OpKind::kTranspose) != nullptr &&
                          rhs->type.elements() > kLargeShare * op.operands[0]->type.elements();
    if (!is_moved && !is_widened(rhs, rhs->type, kMostWideningOps)) return;
    if (const auto contraction = describe(matmul_problem(op))) found.push_back(*contraction);
  });
  return found;
}

std::optional<Contraction> as_contraction(const LibraryProblem& problem) {
  return std::visit([](const auto& one) { return describe(one); }, problem);
}

void generate_contractions(Region& body, const ContractionPolicy& wanted) {
  UseCounts uses = count_uses(body);
  std::unordered_map<const Value*, Dims> only_transposed_by;
  for_each_op(body, [&](const Op& op) {
    if (op.kind == OpKind::kTranspose && uses[op.operands[0]] == 1) {
      only_transposed_by[op.operands[0]] = op.attributes.dims("permutation");
    }
  });
  // A transposed result is turned back for its user, and the two transposes then cancel.
  std::unordered_map<const Value*, Value*> transposed;
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind == OpKind::kTranspose && transposed.contains(op.operands[0])) {
      return Values{transposed.at(op.operands[0])};
    }
    const auto problem = library_problem(op);
    std::optional<Contraction> contraction = problem ? as_contraction(*problem) : std::nullopt;
    if (!contraction) return std::nullopt;
    const TensorType& type = op.result()->type;
    contraction->product_dims = type.dims;
    contraction->order = iota_dims(type.rank());
    const auto user = only_transposed_by.find(op.result());
    if (user != only_transposed_by.end()) absorb_transpose(*contraction, user->second);
    if (!wanted(*contraction)) return std::nullopt;

    Values operands;
    for (const bool second : {false, true}) {
      int budget = kMostCopiedOps;
      operands.push_back(
          private_copy(builder, op.operands[second != contraction->swapped], budget));
    }
    Attributes attributes = op.attributes;
    add_attributes(*contraction, attributes);
    Value* result = builder.add_one(OpKind::kContraction, operands,
                                    {type.dtype, pick(type.dims, contraction->order)}, attributes);
    Value* restored = builder.transpose(result, inverse_permutation(contraction->order));
    if (restored != result) transposed[restored] = result;
    return Values{restored};
  });
}

void split_long_sums(Region& body, const SumSplitter& split) {
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kMatmul) return std::nullopt;
    const std::optional<Contraction> whole = describe(matmul_problem(op));
    std::optional<Contraction> part = whole ? split(*whole) : std::nullopt;
    if (!part) return std::nullopt;
    part->product_dims = {whole->batch, part->parts(), whole->m, whole->n};
    part->order = iota_dims(4);
    Attributes attributes = op.attributes;
    add_attributes(*part, attributes);
    Value* products = builder.add_one(OpKind::kContraction, op.operands,
                                      {DType::kF32, part->product_dims}, attributes);
    const TensorType& type = op.result()->type;
    return Values{
        builder.reshape(builder.convert(builder.sum(products, {1}), type.dtype), type.dims)};
  });
}

LibraryProblem replaced_problem(const Op& contraction) {
  if (contraction_of(contraction).window.empty()) return matmul_problem(contraction);
  return convolution_problem(contraction);
}

}  // namespace reprise::passes
