#include <gtest/gtest.h>

#include "base/text.h"
#include "compiler/plans.h"
#include "support/device_test.h"
#include "support/programs.h"

namespace reprise {
namespace {

// Two layers of convolution, scale and bias, with a relu, a pooling and a residual between them.
std::string residual_block(bool channels_last) {
  std::string text = R"(
func.func @main(%x: $X, %w: $W, %scale: $C, %bias: $C) -> $X {
  %zeros = stablehlo.constant dense<0.0> : $X
  %scales = stablehlo.broadcast_in_dim %scale, dims = [$AXIS] : ($C) -> $X
  %biases = stablehlo.broadcast_in_dim %bias, dims = [$AXIS] : ($C) -> $X
  %0 = stablehlo.convolution(%x, %w) $HOW : ($X, $W) -> $X
  %1 = stablehlo.multiply %0, %scales : $X
  %2 = stablehlo.add %1, %biases : $X
  %3 = stablehlo.maximum %2, %zeros : $X
  %lowest = stablehlo.constant dense<0xFF80> : tensor<bf16>
  %4 = "stablehlo.reduce_window"(%3, %lowest) <{$POOL}> ({
  ^bb0(%a: tensor<bf16>, %b: tensor<bf16>):
    %m = stablehlo.maximum %a, %b : tensor<bf16>
    stablehlo.return %m : tensor<bf16>
  }) : ($X, tensor<bf16>) -> $X
  %5 = stablehlo.convolution(%4, %w) $HOW : ($X, $W) -> $X
  %6 = stablehlo.subtract %5, %biases : $X
  %7 = stablehlo.multiply %scales, %6 : $X
  %8 = stablehlo.add %4, %7 : $X
  %9 = stablehlo.maximum %8, %zeros : $X
  return %9 : $X
})";
  text = with(text, "$HOW",
              "dim_numbers = $Lx[o, 0, 1, i]->$L, window = {pad = [[1, 1], [1, 1]]} "
              "{batch_group_count = 1 : i64, feature_group_count = 1 : i64}");
  text = with(text, "$POOL",
              channels_last ? "window_dimensions = array<i64: 1, 2, 2, 1>, padding = dense<[[0, "
                              "0], [0, 1], [0, 1], [0, 0]]> : tensor<4x2xi64>"
                            : "window_dimensions = array<i64: 1, 1, 2, 2>, padding = dense<[[0, "
                              "0], [0, 0], [0, 1], [0, 1]]> : tensor<4x2xi64>");
  text = with(text, "$L", channels_last ? "[b, 0, 1, f]" : "[b, f, 0, 1]");
  text = with(text, "$X", channels_last ? "tensor<2x9x7x16xbf16>" : "tensor<2x16x9x7xbf16>");
  text = with(text, "$AXIS", channels_last ? "3" : "1");
  return with(with(text, "$W", "tensor<16x3x3x16xbf16>"), "$C", "tensor<16xbf16>");
}

std::string one_convolution(const std::string& lhs, const std::string& rhs,
                            const std::string& result, const std::string& how, int batch_groups = 1,
                            int feature_groups = 1) {
  return strf(
      "func.func @main(%a: tensor<{0}>, %b: tensor<{1}>) -> tensor<{2}> {{\n"
      "%c = stablehlo.convolution(%a, %b) dim_numbers = {3} {{batch_group_count = {4} : i64, "
      "feature_group_count = {5} : i64}} : (tensor<{0}>, tensor<{1}>) -> tensor<{2}>\n"
      "return %c : tensor<{2}> }}",
      lhs, rhs, result, how, batch_groups, feature_groups);
}

ConvolutionProblem problem_of(const std::string& program) {
  return *convolutions_in(plan_of(program).thunks).at(0).convolution();
}

TEST(Convolutions, ScaleBiasResidualAndReluGoIntoTheCalls) {
  const Plan plan = plan_of(residual_block(true));
  const auto calls = convolutions_in(plan.thunks);
  ASSERT_EQ(calls.size(), 2);
  EXPECT_EQ(calls[0].convolution()->epilogue, (Epilogue{.steps = "*+", .relu = true}));
  EXPECT_EQ(calls[1].convolution()->epilogue,
            (Epilogue{.steps = "-*", .residual = true, .relu = true}));
  EXPECT_EQ(calls[1].results[0].space, Space::kResult);
}

TEST(Convolutions, AShortSumWithStepsIsGenerated) {
  struct WithTensorCores : RoomyTarget {
    Machine machine() const override {
      return {.multiprocessors = 132, .shared_bytes = 227 << 10, .tensor_cores = true};
    }
  };
  const auto library_calls = [](const std::string& channels) {
    const std::string text = R"(
func.func @main(%x: tensor<64x56x56x$Cxbf16>, %w: tensor<1x1x$Cx256xbf16>, %s: tensor<256xbf16>) -> $Y {
  %scales = stablehlo.broadcast_in_dim %s, dims = [3] : (tensor<256xbf16>) -> $Y
  %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<64x56x56x$Cxbf16>, tensor<1x1x$Cx256xbf16>) -> $Y
  %1 = stablehlo.multiply %0, %scales : $Y
  return %1 : $Y
})";
    WithTensorCores target;
    const Module module = formats::parse_stablehlo(
        with(with(text, "$C", channels), "$Y", "tensor<64x56x56x256xbf16>"), "test.mlir");
    const Plan plan = compiler::compile(module, target);
    return convolutions_in(plan.thunks).size() + matmuls_in(plan.thunks).size();
  };
  EXPECT_EQ(library_calls("96"), 0);
  EXPECT_EQ(library_calls("512"), 1);
}

TEST(Convolutions, ChannelsFirstPaysOnlyAtTheEdges) {
  const auto calls = convolutions_in(plan_of(residual_block(false)).thunks);
  ASSERT_EQ(calls.size(), 2);
  EXPECT_EQ(calls[1].convolution()->epilogue,
            (Epilogue{.steps = "-*", .residual = true, .relu = true}));
  EXPECT_EQ(calls[1].operands.back(), calls[1].operands[0]);
  EXPECT_LE(plan_of(residual_block(false)).thunks.size(),
            plan_of(residual_block(true)).thunks.size() + 2);
}

TEST(Convolutions, GradientsAreRecognised) {
  const ConvolutionProblem data =
      problem_of(one_convolution("2x4x4x16xf16", "3x3x8x16xf16", "2x8x8x8xf16",
                                 "[b, 0, 1, f]x[0, 1, o, i]->[b, 0, 1, f], window = {pad = [[1, "
                                 "2], [1, 2]], lhs_dilate = [2, 2]}"));
  EXPECT_EQ(data.kind, ConvolutionKind::kBackwardData);
  EXPECT_EQ(data.strides, (Dims{2, 2}));

  const ConvolutionProblem depthwise = problem_of(one_convolution(
      "2x8x8x16xf16", "2x8x8x16xf16", "3x3x1x16xf16",
      "[f, 0, 1, b]x[i, 0, 1, o]->[0, 1, b, f], window = {pad = [[1, 1], [1, 1]]}", 16));
  EXPECT_EQ(depthwise.kind, ConvolutionKind::kBackwardFilter);
  EXPECT_EQ(depthwise.groups, 16);
  EXPECT_EQ(depthwise.window, (Dims{3, 3}));
}

std::string stem() {
  return one_convolution("2x20x18x3xbf16", "5x5x3x16xbf16", "2x10x9x16xbf16",
                         "[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {stride = [2, 2], pad "
                         "= [[1, 2], [1, 2]]}");
}

TEST(Convolutions, AStemFoldsARowOfItsWindowIntoChannels) {
  const ConvolutionProblem problem = problem_of(stem());
  EXPECT_EQ(problem.in_channels, 16);
  EXPECT_EQ(problem.window, (Dims{5, 1}));
}

std::string long_sum_of_bytes() {
  return one_convolution("1x5x5x250xi8", "3x3x250x4xi8", "1x3x3x4xi32",
                         "[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {}");
}

TEST(Convolutions, ALongSumOfBytesIsSplitIntoExactOnes) {
  const auto calls = convolutions_in(plan_of(long_sum_of_bytes()).thunks);
  ASSERT_EQ(calls.size(), 3);
  for (const CallThunk& call : calls) EXPECT_LE(9 * call.convolution()->in_channels, 1024);
}

TEST(Convolutions, ScratchComesFromTheArena) {
  RoomyTarget target;
  target.scratch_bytes = 1 << 20;
  const Plan plan = plan_of(stem(), target);
  const Slice scratch = convolutions_in(plan.thunks).at(0).scratch;
  EXPECT_EQ(scratch.space, Space::kArena);
  EXPECT_EQ(scratch.bytes, 1 << 20);
  EXPECT_LE(scratch.offset + scratch.bytes, plan.arena_bytes);
}

TEST(Convolutions, AKernelIsGeneratedWhenEveryAlgorithmFails) {
  RoomyTarget target;
  target.all_algorithms_fail = true;
  const Plan plan = plan_of(residual_block(true), target);
  EXPECT_FALSE(plan.thunks.empty());
  EXPECT_EQ(all_of_kind<KernelThunk>(plan.thunks).size(), plan.thunks.size());
}

class Rewritten : public DeviceTest {};
REPRISE_ON_EVERY_DEVICE(Rewritten);

TEST_P(Rewritten, ConvolutionsKeepTheirResults) {
  for (const std::string& program :
       {residual_block(true), residual_block(false), stem(), long_sum_of_bytes()}) {
    expect_matches_reference(program, device());
  }
}

}  // namespace
}  // namespace reprise
