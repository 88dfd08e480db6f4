#include <gmock/gmock.h>

#include <set>

#include "base/text.h"
#include "contraction/random_contractions.h"
#include "contraction/variant_target.h"
#include "convolution/convolution.h"
#include "device/devices.h"
#include "device/nvrtc.h"
#include "formats/programs/stablehlo_text.h"
#include "reference/interpreter.h"
#include "runtime/executable.h"
#include "support/calls.h"
#include "support/programs.h"
#include "support/targets.h"

namespace reprise {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr DType kBF16 = DType::kBF16;

// Plans as an H100 would get them, which the host runs.
class ContractionPlans : public ::testing::Test {
 protected:
  Plan plan_of(const TestProgram& program, const compiler::CompileOptions& options = {}) {
    return compiler::compile(formats::parse_stablehlo(program.text, "plan.mlir"), target, options);
  }

  // The kind of each thunk's kernel, or "library".
  static Strings kinds(const Plan& plan) {
    Strings found;
    for (const Thunk& thunk : plan.thunks) {
      const auto* call = std::get_if<KernelThunk>(&thunk.work);
      const std::string name = call == nullptr ? "library" : plan.kernels[call->kernel].name;
      found.push_back(name.substr(0, name.find('_')));
    }
    return found;
  }

  Strings kinds_if_right(const Tensors& results) {
    const TestProgram program = w.finish(results);
    const Plan plan = plan_of(program);
    EXPECT_TRUE(
        equal_results(Executable(*host, plan).run(program.arguments),
                      reference::interpret(formats::parse_stablehlo(program.text, "plan.mlir"),
                                           program.arguments)));
    return kinds(plan);
  }

  Tensor numbers(const Dims& dims) { return w.whole_numbers({kBF16, dims}, -1, 1); }
  Tensor product(const Tensor& x, int64_t columns) {
    return dot(w, x, 1, numbers({x.dims()[1], columns}), 0, 0, kBF16);
  }
  Tensor layer(const Tensor& x, int64_t columns) {
    const Tensor y = product(x, columns);
    return w.map("maximum", w.map("add", {y, w.broadcast(numbers({columns}), y.dims(), {1})}), 0);
  }
  Tensor less_row_maxima(const Tensor& x) {
    const Tensor top = w.reduce("maximum", x, w.scalar(kBF16, -999), {1});
    return w.map("subtract", {x, w.broadcast(top, x.dims(), {0})});
  }
  // 3x3 at stride 2, padded at the far side alone as JAX's "SAME" is.
  Tensor window(const Tensor& x, int64_t channels, int64_t groups = 1) {
    const Convolution c{.input_axes = {0, 3, 1, 2},
                        .kernel_axes = {3, 2, 0, 1},
                        .output_axes = {0, 3, 1, 2},
                        .strides = {2, 2},
                        .padding_low = {0, 0},
                        .padding_high = {1, 1},
                        .input_dilations = {1, 1},
                        .kernel_dilations = {1, 1},
                        .feature_groups = groups,
                        .result = kBF16};
    return w.map("maximum", convolve(w, c, x, numbers({3, 3, x.dims()[3] / groups, channels})), 0);
  }

  std::unique_ptr<Device> host = open_host_device({.shuffle_seed = 1});
  VariantTarget target{*host, 132};
  OpWriter w;
};

TEST_F(ContractionPlans, MapsJoinALargeProductThatMemoryBoundsUnlessTheLibraryIsQuicker) {
  target.size = 1;
  target.memory_slowdown = 1000;
  target.cache_bytes = 64 << 10;
  const Tensor y = product(numbers({2700, 40}), 40);
  const Tensor mapped = w.map("abs", {product(w.map("sign", {y}), 40)});
  const OpWriter before = w;
  EXPECT_THAT(kinds_if_right({mapped}), ElementsAre("pipelined", "pipelined"));
  w = before;
  EXPECT_THAT(kinds(plan_of(w.finish({w.sum(mapped, {1})}))), ::testing::Contains("library"));
  w = before;
  target.rivals_win = true;
  EXPECT_THAT(kinds(plan_of(w.finish({mapped}))), ElementsAre("library", "map", "library", "map"));
}

TEST_F(ContractionPlans, QuantisedWeightsAreWidenedAsTheyAreRead) {
  const Tensor bytes = w.whole_numbers({DType::kI8, {200, 72}}, -1, 1);
  const Tensor nibbles = w.whole_numbers({DType::kI4, {37, 72}}, -1, 1);
  const Tensor hidden = dot(w, numbers({20, 200}), 1, w.convert(bytes, kBF16), 0, 0, kBF16);
  const Tensor small = w.map("remainder", hidden, 3);
  EXPECT_THAT(kinds_if_right({dot(w, small, 1, w.convert(nibbles, kBF16), 1, 0, kBF16)}),
              ElementsAre("contraction", "contraction"));
}

TEST_F(ContractionPlans, SoAreLargeOnesForFewRows) {
  const Tensor weights = w.convert(w.whole_numbers({DType::kI8, {2048, 8192}}), kBF16);
  const Plan plan = plan_of(w.finish({dot(w, numbers({48, 2048}), 1, weights, 0, 0, kBF16)}));
  EXPECT_THAT(kinds(plan), ElementsAre("contraction"));
  EXPECT_EQ(plan.arena_bytes, 0);
}

TEST_F(ContractionPlans, ALongSumOfFewResultsIsSplitUnlessTheLibraryWins) {
  for (const int64_t k : {160'001, 160'008}) {
    for (const int64_t axis : {0, 1}) {
      w = OpWriter();
      const auto operand = [&](int64_t across) {
        return w.whole_numbers({DType::kF32, axis == 0 ? Dims{2, k, across} : Dims{2, across, k}},
                               -1, 1);
      };
      const Tensor sums =
          dot(w, operand(5), axis + 1, w.map("multiply", operand(12), 2), axis + 1, 1, DType::kF32);
      target.rivals_win = false;
      EXPECT_THAT(kinds_if_right({sums}), ElementsAre("contraction", "columns"));
      target.rivals_win = true;
      EXPECT_THAT(kinds_if_right({sums}), ElementsAre("map", "library"));
    }
  }
}

TEST_F(ContractionPlans, ALayerIsOneKernelAndReadsAConcatenationInPlace) {
  const Tensor x = numbers({20, 32});
  const Tensor joined = w.concatenate({layer(x, 16), layer(x, 24)}, 1);
  EXPECT_THAT(kinds_if_right({layer(joined, 24)}),
              ElementsAre("contraction", "contraction", "contraction"));
}

TEST_F(ContractionPlans, AConvolutionNeedsNoKernelForItsPaddingOrWeights) {
  EXPECT_THAT(kinds_if_right({window(numbers({1, 10, 10, 16}), 24)}), ElementsAre("contraction"));
}

TEST_F(ContractionPlans, ASmallDepthwiseConvolutionIsOneMap) {
  EXPECT_THAT(kinds_if_right({window(numbers({2, 10, 8, 12}), 24, 12)}), ElementsAre("map"));
}

TEST_F(ContractionPlans, WeightsAreStagedBeforeTheWaitAndResultsAfterIt) {
  const Tensor y = layer(numbers({24, 32}), 24);
  const Plan plan = plan_of(w.finish({dot(w, numbers({20, 24}), 1, y, 0, 0, kBF16)}));
  ASSERT_EQ(plan.kernels.size(), 2);
  const auto stages_early = [](const Kernel& kernel) {
    return kernel.source.rfind(".early") < kernel.source.find("RP_WAIT");
  };
  EXPECT_TRUE(stages_early(plan.kernels[0]));
  EXPECT_FALSE(stages_early(plan.kernels[1]));
}

TEST_F(ContractionPlans, AttentionIsOneKernelUnlessItsWeightsAreKept) {
  const Tensor weights = less_row_maxima(product(numbers({20, 16}), 24));
  const Tensor mixed = product(weights, 16);
  EXPECT_THAT(kinds(plan_of(OpWriter(w).finish({mixed, weights}))),
              ElementsAre("contraction", "rows", "contraction"));
  EXPECT_THAT(kinds_if_right({mixed}), ElementsAre("attention"));
}

// A block has only its own rows.
TEST_F(ContractionPlans, RowsThatAreReadInAnotherOrderAreNoAttention) {
  const Tensor weights = less_row_maxima(product(numbers({40, 16}), 40));
  const Tensor reversed = product(w.reverse(weights, {0}), 16);
  const Tensor added = w.map("add", {product(weights, 40), w.reverse(weights, {0})});
  const Tensor squared = dot(w, weights, 1, weights, 0, 0, kBF16);
  for (const Tensor& result : {reversed, added, squared}) {
    EXPECT_THAT(kinds(plan_of(OpWriter(w).finish({result}))),
                ElementsAre("contraction", "rows", "contraction"));
  }
}

TEST_F(ContractionPlans, ALibraryThatWinsGetsTheCallAndItsEpilogue) {
  target.rivals_win = true;
  const TestProgram program = w.finish({window(numbers({1, 10, 10, 16}), 24)});
  const Plan plan = plan_of(program);
  EXPECT_TRUE(std::get<CallThunk>(plan.thunks.back().work).convolution()->epilogue.relu);
}

TEST_F(ContractionPlans, AMatmulThatLosesDoesNotSearchLoopsAgain) {
  target.rivals_win = true;
  int searches = 0;
  const auto count = [&](const compiler::FinishedPass& pass) {
    searches += pass.name == "make_loop_kernels";
  };
  const Plan plan = plan_of(w.finish({layer(numbers({20, 32}), 32)}), {.after_pass = count});
  EXPECT_EQ(matmuls_in(plan.thunks).size(), 1);
  EXPECT_EQ(searches, 1);
}

TEST_F(ContractionPlans, LargeAndExactProductsStayWithTheLibrary) {
  constexpr const char* kProduct = R"(
func.func @main(%a: tensor<{0}x{0}xf32>) -> tensor<{0}x{0}xf32> {{
  %c = stablehlo.dot_general %a, %a, contracting_dims = [1] x [0], precision = [{1}, {1}]
    : (tensor<{0}x{0}xf32>, tensor<{0}x{0}xf32>) -> tensor<{0}x{0}xf32>
  return %c : tensor<{0}x{0}xf32>
}})";
  EXPECT_THAT(kinds(plan_of({strf(kProduct, 64, "DEFAULT")})), ElementsAre("contraction"));
  EXPECT_THAT(kinds(plan_of({strf(kProduct, 64, "HIGHEST")})), ElementsAre("library"));
  EXPECT_THAT(kinds(plan_of({strf(kProduct, 4096, "DEFAULT")})), ElementsAre("library"));
}

TEST_F(ContractionPlans, BlocksClaimAMultiprocessorInAChainButNotOnBranches) {
  const Tensor x = numbers({20, 32});
  const Tensor first = layer(x, 32);
  const Tensor chained = layer(first, 24);
  const Tensor beside = layer(x, 24);
  const int half = target.machine().shared_bytes / 2;
  EXPECT_GT(plan_of(OpWriter(w).finish({chained})).kernels[0].shared_bytes, half);
  EXPECT_LT(plan_of(w.finish({first, beside})).kernels[0].shared_bytes, half);
}

// The variants of the first random programs.
std::vector<Kernel> sample_kernels(VariantTarget& target, uint64_t seeds, std::string& prelude) {
  std::vector<Kernel> kernels;
  for (const auto write : {random_matmul, random_quantised, random_window, random_attention}) {
    for (uint64_t seed = 0; seed < seeds; ++seed) {
      target.size = random_card_size(seed);
      prelude = compiler::compile(formats::parse_stablehlo(write(seed).text, "sample.mlir"), target,
                                  {.contractions = Contractions::kGenerated})
                    .prelude;
      const std::vector<Kernel>& variants = target.problems.at(0).variants;
      kernels.insert(kernels.end(), variants.begin(), variants.end());
    }
  }
  return kernels;
}

// Text that shows a way of staging, multiplying or adding up.
const Strings kWays = {"rp_multiply<kRp_bf16>",
                       "rp_multiply<kRp_f16>",
                       "rp_multiply<kRp_f32>",
                       "rp_gather_columns_16",
                       "rp_gather_columns_32",
                       "*(const RpWords*)(worker.shared",
                       "*(RpWords*)(worker.shared",
                       "= RpWords{{",
                       "rp_shared_of",
                       "rp_widen_terms<kRp_bf16>",
                       "rp_widen_columns<kRp_f16>",
                       "rp_join_halves",
                       "attention_"};
const Strings kWaysOfGroups = {"kRp_bf16, true>", "kRp_bf16, false>", "kRp_f16, true>",
                               "kRp_f16, false>"};

class ContractionsForNvrtc : public ContractionPlans, public ::testing::WithParamInterface<int> {};

TEST_P(ContractionsForNvrtc, TheSamplesHaveEveryWayAndEachBuilds) {
  target.warp_groups = GetParam() == 90;
  Strings ways = kWays;
  if (target.warp_groups) ways.insert(ways.end(), kWaysOfGroups.begin(), kWaysOfGroups.end());
  std::string source;
  const std::vector<Kernel> kernels = sample_kernels(target, kHostSeeds, source);
  std::set<std::string> names;
  for (const std::string& way : ways) {
    const auto found = std::ranges::find_if(kernels, [&](const Kernel& kernel) {
      return kernel.source.find(way) != std::string::npos;
    });
    ASSERT_NE(found, kernels.end()) << way;
    if (names.insert(found->name).second) source += found->source;
  }
  if (!nvrtc_available()) GTEST_SKIP() << "NVRTC is not installed";
  const std::string cubin = compile_to_cubin(source, GetParam());
  for (const std::string& name : names) EXPECT_THAT(cubin, HasSubstr(name));
}

INSTANTIATE_TEST_SUITE_P(Architectures, ContractionsForNvrtc, ::testing::Values(80, 90, 120),
                         [](const auto& test) { return "sm_" + std::to_string(test.param); });

}  // namespace
}  // namespace reprise
