#include "passes/lower/library_ops.h"

#include <type_traits>

namespace reprise::passes {
namespace {

template <typename Visit>
void for_each_field(Epilogue& epilogue, Visit visit) {
  visit("steps", epilogue.steps);
  visit("bias", epilogue.bias);
  visit("residual", epilogue.residual);
  visit("relu", epilogue.relu);
  visit("gelu", epilogue.gelu);
}

template <typename Visit>
void for_each_field(MatmulProblem& problem, Visit visit) {
  visit("input", problem.input);
  visit("output", problem.output);
  visit("batch", problem.batch);
  visit("m", problem.m);
  visit("n", problem.n);
  visit("k", problem.k);
  visit("lhs_transposed", problem.lhs_transposed);
  visit("rhs_transposed", problem.rhs_transposed);
  visit("mixes_types", problem.mixes_types);
  visit("sums_quickly", problem.sums_quickly);
  visit("scales", problem.scales);
  for_each_field(problem.epilogue, visit);
  visit("allow_tf32", problem.allow_tf32);
}

template <typename Visit>
void for_each_field(ConvolutionProblem& problem, Visit visit) {
  visit("kind", problem.kind);
  visit("dtype", problem.dtype);
  visit("batch", problem.batch);
  visit("in_channels", problem.in_channels);
  visit("out_channels", problem.out_channels);
  visit("groups", problem.groups);
  visit("image", problem.image);
  visit("window", problem.window);
  visit("output", problem.output);
  visit("strides", problem.strides);
  visit("dilations", problem.dilations);
  visit("padding_low", problem.padding_low);
  visit("padding_high", problem.padding_high);
  for_each_field(problem.epilogue, visit);
  visit("allow_tf32", problem.allow_tf32);
}

template <typename Problem>
Attributes encode(Problem problem) {
  Attributes attributes;
  for_each_field(problem, [&]<typename T>(const char* name, const T& field) {
    if constexpr (std::is_same_v<T, Dims> || std::is_same_v<T, std::string>) {
      attributes.set(name, field);
    } else {
      attributes.set(name, static_cast<int64_t>(field));
    }
  });
  return attributes;
}

template <typename Problem>
Problem decode(const Attributes& attributes) {
  Problem problem;
  for_each_field(problem, [&]<typename T>(const char* name, T& field) {
    if constexpr (std::is_same_v<T, Dims>) {
      field = attributes.dims(name);
    } else if constexpr (std::is_same_v<T, std::string>) {
      field = attributes.text(name);
    } else {
      field = static_cast<T>(attributes.integer(name));
    }
  });
  return problem;
}

}  // namespace

Attributes to_attributes(const MatmulProblem& problem) { return encode(problem); }
Attributes to_attributes(const ConvolutionProblem& problem) { return encode(problem); }
MatmulProblem matmul_problem(const Op& op) { return decode<MatmulProblem>(op.attributes); }
ConvolutionProblem convolution_problem(const Op& op) {
  return decode<ConvolutionProblem>(op.attributes);
}

std::optional<LibraryProblem> library_problem(const Op& op) {
  if (op.kind == OpKind::kMatmul) return matmul_problem(op);
  if (op.kind == OpKind::kLibraryConvolution) return convolution_problem(op);
  return std::nullopt;
}

}  // namespace reprise::passes
