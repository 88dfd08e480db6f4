#include <gtest/gtest.h>

#include "device/nvrtc.h"
#include "tune/inspector.h"
#include "tune/planted_device.h"

namespace reprise::testing {
namespace {

// The device's own algorithms, which the direct loops must agree with.
class Libraries : public TunerTest {
 protected:
  void expect_no_rejection(const LibraryProblem& problem) {
    // The host's library takes everything, so nothing passes unseen there.
    if (GetParam() == "cuda" && !real->accepts(problem)) return;
    options.candidates = 3;
    const tune::ProblemResult result = tune(*real, problem);
    EXPECT_TRUE(result.chosen) << result.name;
    for (const tune::CandidateResult& one : result.candidates) {
      EXPECT_TRUE(one.failure != tune::Failure::kWrongResult &&
                  one.failure != tune::Failure::kRedzoneModified)
          << result.name << ", " << one.name << ": " << one.message;
    }
  }
};

ConvolutionProblem uneven_convolution(DType dtype) {
  return {.dtype = dtype,
          .batch = 2,
          .in_channels = 16,
          .out_channels = 48,
          .groups = 2,
          .image = {9, 11},
          .window = {3, 2},
          .output = {5, 9},
          .strides = {2, 1},
          .dilations = {1, 3},
          .padding_low = {1, 0},
          .padding_high = {1, 1}};
}

ConvolutionProblem volume_convolution() {
  return {.batch = 2,
          .in_channels = 4,
          .out_channels = 8,
          .image = {4, 5, 7},
          .window = {2, 3, 1},
          .output = {3, 5, 3},
          .strides = {1, 1, 3},
          .dilations = {1, 1, 1},
          .padding_low = {0, 1, 0},
          .padding_high = {0, 1, 0},
          .allow_tf32 = true};
}

TEST_P(Libraries, Matmuls) {
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32, DType::kF64}) {
    expect_no_rejection(MatmulProblem{dtype, dtype, 3, 24, 40, 56, true, false});
    expect_no_rejection(MatmulProblem{dtype, dtype, 1, 8, 8, 30000, false, true, true});
  }
  expect_no_rejection(MatmulProblem{DType::kBF16, DType::kF32, 2, 256, 256, 1024});
  for (const Epilogue& epilogue : {Epilogue{.bias = true, .residual = true, .relu = true},
                                   Epilogue{.bias = true, .gelu = true}}) {
    expect_no_rejection(MatmulProblem{.input = DType::kF16,
                                      .output = DType::kF16,
                                      .m = 40,
                                      .n = 48,
                                      .k = 8,
                                      .epilogue = epilogue});
  }
}

TEST_P(Libraries, ConvolutionsAndTheirGradients) {
  for (ConvolutionProblem problem :
       {uneven_convolution(DType::kF16), uneven_convolution(DType::kF64), volume_convolution(),
        same_convolution(DType::kBF16, 4, 24, 32), same_convolution(DType::kF32, 4, 24, 32)}) {
    for (const auto kind : {ConvolutionKind::kForward, ConvolutionKind::kBackwardData,
                            ConvolutionKind::kBackwardFilter}) {
      problem.kind = kind;
      expect_no_rejection(problem);
    }
  }
  expect_no_rejection(same_convolution(DType::kI8, 2, 8, 32));
}

TEST_P(Libraries, Fp8WithScales) {
  using enum MatmulProblem::Scales;
  for (const auto scales : {kNone, kScalars, kVectors}) {
    for (const DType input : {DType::kF8E4M3FN, DType::kF8E5M2}) {
      const MatmulProblem problem{.input = input,
                                  .output = DType::kBF16,
                                  .m = 144,
                                  .n = 80,
                                  .k = 512,
                                  .rhs_transposed = true,
                                  .mixes_types = input == DType::kF8E5M2 || scales == kScalars,
                                  .sums_quickly = input != DType::kF8E5M2,
                                  .scales = scales};
      // A GPU may be too old for them.
      if (GetParam() == "host" || real->machine().warp_groups) expect_no_rejection(problem);
    }
  }
}

TEST_P(Libraries, Epilogues) {
  ConvolutionProblem problem = same_convolution(DType::kBF16, 2, 16, 32);
  for (const Epilogue& epilogue :
       {Epilogue{.bias = true}, Epilogue{.residual = true}, Epilogue{.steps = "-/*+"},
        Epilogue{.bias = true, .residual = true, .relu = true}}) {
    problem.epilogue = epilogue;
    expect_no_rejection(problem);
  }
}

REPRISE_TUNER_TESTS(Libraries);

TEST(Inspector, BuildsForEachArchitecture) {
  if (!nvrtc_available()) GTEST_SKIP() << "NVRTC is not installed";
  const std::string planted = planted_prelude() + planted_kernel("*(int*)p[0] = 1;", 1).source;
  for (const int capability : {80, 90}) {
    EXPECT_TRUE(compile_to_cubin(tune::inspector_kernel(132).source + planted, capability)
                    .starts_with("\177ELF"));
  }
}

}  // namespace
}  // namespace reprise::testing
