#include "plan/library_problem.h"

#include <algorithm>

namespace reprise::inline plan {

std::string MatmulProblem::fp8_str() const {
  return (mixes_types ? strf(" by {}", dtype_name(rhs_input())) : "") +
         (is_tiny_float(input) && !sums_quickly ? " +wide_sums" : "") +
         (scales == Scales::kNone      ? ""
          : scales == Scales::kScalars ? " +scalars"
                                       : " +vectors");
}

std::string name_of(const MatmulProblem& p) {
  return strf("matmul {}->{} batch={} m={} n={} k={}{}{}{}", dtype_name(p.input),
              dtype_name(p.output), p.batch, p.m, p.n, p.k,
              p.lhs_transposed ? " lhs_transposed" : "", p.rhs_transposed ? " rhs_transposed" : "",
              p.allow_tf32 ? " tf32" : "") +
         p.fp8_str() + p.epilogue.str();
}

std::string name_of(const ConvolutionProblem& p) {
  const auto unless_all = [](int64_t usual, const char* label, const Dims& dims) {
    const bool plain = std::ranges::count(dims, usual) == std::ssize(dims);
    return plain ? "" : strf(" {}={}", label, join(dims, "x"));
  };
  const char* gradient =
      p.kind == ConvolutionKind::kBackwardData ? "backward_data" : "backward_filter";
  return strf("convolution {} {} batch={} image={} channels={}->{} window={}",
              p.kind == ConvolutionKind::kForward ? "forward" : gradient, dtype_name(p.dtype),
              p.batch, join(p.image, "x"), p.in_channels, p.out_channels, join(p.window, "x")) +
         unless_all(1, "groups", {p.groups}) + unless_all(1, "stride", p.strides) +
         unless_all(1, "dilation", p.dilations) + unless_all(0, "pad_low", p.padding_low) +
         unless_all(0, "pad_high", p.padding_high) + (p.allow_tf32 ? " tf32" : "") +
         p.epilogue.str();
}

}  // namespace reprise::inline plan
