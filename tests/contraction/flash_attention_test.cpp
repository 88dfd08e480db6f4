#include <gmock/gmock.h>

#include "base/text.h"
#include "contraction/random_contractions.h"
#include "contraction/variant_target.h"
#include "device/nvrtc.h"
#include "formats/programs/stablehlo_text.h"
#include "reference/interpreter.h"
#include "runtime/executable.h"
#include "support/device_test.h"
#include "support/programs.h"
#include "support/seeds.h"

namespace reprise {
namespace {

constexpr DType kF32 = DType::kF32;

// 1 where a row has its maximum and 0 elsewhere, so that all sums are exact.
Tensor hard_softmax(OpWriter& w, const Tensor& scores) {
  const Tensor top = w.reduce("maximum", scores, w.scalar(kF32, -999), {2});
  const Tensor below = w.map("subtract", {scores, w.broadcast(top, scores.dims(), {0, 1})});
  return w.map("exponential", {w.map("multiply", below, 1000)});
}

// Of ragged sizes, with the products and reductions of a gradient.
TestProgram random_training_step(uint64_t seed) {
  OpWriter w(seed);
  const DType dtype = w.dice.one_of({DType::kBF16, DType::kF16});
  const int64_t heads = w.dice.between(1, 2);
  const auto length = [&] {
    const int64_t size =
        seed % 4 == 0 || w.dice.percent(15) ? w.dice.between(129, 200) : w.dice.between(2, 70);
    return w.dice.percent(50) ? round_up(size, 8) : size;
  };
  const int64_t queries = length();
  const int64_t keys = length();
  const int64_t depth = 8 * w.dice.between(1, w.dice.percent(20) ? 16 : 5);
  const int64_t width = 8 * w.dice.between(1, w.dice.percent(20) ? 16 : 5);
  const auto matrix = [&](int64_t rows, int64_t features) {
    const Dims order = w.dice.one_of<Dims>({{0, 1, 2}, {1, 0, 2}, {0, 2, 1}});
    const Dims dims = pick({heads, rows, features}, order);
    return w.transpose(w.whole_numbers({dtype, dims}, -1, 1), order);
  };
  const Tensor q = matrix(queries, depth);
  const Tensor k = matrix(keys, depth);
  const Tensor v = matrix(keys, width);
  Tensor scores = w.convert(dot(w, q, 2, k, 2, 1, w.dice.one_of({dtype, kF32})), kF32);
  const Dims dims = scores.dims();
  const Dims axes = w.dice.one_of<Dims>({{}, {2}, {0, 2}, {1, 2}, {2, 1}, {0, 1, 2}});
  scores =
      w.map("add", {scores, w.broadcast(w.whole_numbers({kF32, pick(dims, axes)}), dims, axes)});
  if (seed % 2 == 0) {
    const Tensor key = w.iota({DType::kI32, {queries, keys}}, 1);
    const Tensor seen = w.compare("GT", w.iota(key.type, 0), key);
    scores = w.map("select", {w.broadcast(seen, dims, {1, 2}), scores, w.splat(scores.type, -500)});
  }
  const Tensor weights = hard_softmax(w, scores);
  const Tensor narrow = w.convert(weights, dtype);
  const Tensor mixed = dot(w, narrow, 2, v, 1, 1, dtype);

  const Tensor pulled = w.dice.percent(70) ? w.map("sign", {mixed}) : matrix(queries, width);
  const Tensor change = w.map("multiply", {weights, dot(w, pulled, 2, v, 2, 1, kF32)});
  const Tensor total = w.broadcast(w.sum(change, {2}), dims, {0, 1});
  const Tensor slope = w.convert(w.map("sign", {w.map("subtract", {change, total})}), dtype);
  return w.finish({mixed, w.sum(weights, {2}), dot(w, pulled, 1, narrow, 1, 1, kF32),
                   dot(w, slope, 1, q, 1, 1, dtype), dot(w, slope, 2, k, 1, 1, kF32)});
}

// With scores a thousand apart, every weight is 0 or 1 here too. Some rows see no key.
TestProgram random_softmax(uint64_t seed) {
  OpWriter w(seed);
  const DType dtype = seed % 2 == 1 ? kF32 : w.dice.one_of({DType::kBF16, DType::kF16});
  const int64_t heads = w.dice.between(1, 2);
  const int64_t queries = w.dice.between(60, 200);
  const int64_t keys = w.dice.percent(50) ? w.dice.between(129, 600) : 256;
  const auto features = [&] {
    return 8 * w.dice.between(1, w.dice.percent(25) ? 64 / storage_bytes(dtype) : 8);
  };
  const int64_t depth = features();
  const int64_t width = features();
  const auto matrix = [&](const Dims& dims) { return w.whole_numbers({dtype, dims}, -1, 1); };
  const Tensor q = matrix({heads, queries, depth});
  const Tensor k = matrix({heads, keys, depth});
  const Tensor v = matrix({heads, keys, width});
  Tensor scores = w.map("multiply", dot(w, q, 2, k, 2, 1, kF32), 1000);
  const Dims dims = scores.dims();
  const Tensor key = w.iota({DType::kI32, {queries, keys}}, 1);
  const Tensor ahead = w.map("subtract", {key, w.iota(key.type, 0)});
  const Tensor limit = w.splat(key.type, static_cast<double>(w.dice.between(-20, 100)));
  const Tensor seen = w.compare(w.dice.one_of({"LE", "GT"}), ahead, limit);
  scores = w.map("select", {w.broadcast(seen, dims, {1, 2}), scores, w.splat(scores.type, -1e9)});
  const Tensor top = w.reduce("maximum", scores, w.scalar(kF32, -2e9), {2});
  const Tensor weights =
      w.map("exponential", {w.map("subtract", {scores, w.broadcast(top, dims, {0, 1})})});
  const Tensor narrow = w.convert(weights, dtype);
  const Tensor pulled = matrix({heads, queries, width});
  const Tensor change =
      w.convert(w.map("multiply", {weights, dot(w, pulled, 2, v, 2, 1, kF32)}), dtype);
  return w.finish({top, w.sum(weights, {2}), dot(w, narrow, 2, v, 1, 1, kF32),
                   dot(w, pulled, 1, narrow, 1, 1, kF32), dot(w, change, 1, q, 1, 1, kF32),
                   dot(w, change, 2, k, 1, 1, kF32)});
}

// On a large card, so few rows are split among the blocks of a cluster.
Plan flash_plan(const Module& module, Device& device, bool warp_groups = true, uint64_t seed = 0) {
  Dice dice(seed);
  VariantTarget target(device, dice.one_of({1, 132}));
  target.variant = dice.between(0, 99);
  target.warp_groups = warp_groups;
  return compiler::compile(module, target, {.contractions = Contractions::kFlash});
}

int64_t count_flash_kernels(const Plan& plan) {
  return std::ranges::count_if(
      plan.thunks, [](const Thunk& thunk) { return thunk.label.starts_with("flash_attention"); });
}

class FlashAttentions : public DeviceTest {
 protected:
  // Gives the number of kernels of flash attention.
  int64_t check(const TestProgram& program, bool warp_groups = true, uint64_t seed = 0) {
    const Module module = formats::parse_stablehlo(program.text, "attention.mlir");
    const Plan plan = flash_plan(module, device(), warp_groups, seed);
    EXPECT_TRUE(equal_results(Executable(device(), plan).run(program.arguments),
                              reference::interpret(module, program.arguments)));
    return count_flash_kernels(plan);
  }

  Tensor numbers(const Dims& dims) { return w.whole_numbers({DType::kBF16, dims}, -1, 1); }
  Tensor weights_of(const Tensor& q) {
    const Tensor scores = dot(w, q, 2, numbers(q.dims()), 2, 1, kF32);
    return w.convert(hard_softmax(w, scores), DType::kBF16);
  }
  Tensor mix(const Tensor& weights, const Tensor& v) {
    return dot(w, weights, 2, v, 1, 1, DType::kBF16);
  }

  OpWriter w;
};

TEST_P(FlashAttentions, RaggedTrainingStepsAreExact) {
  for (const uint64_t seed : chosen_seeds(on_host() ? 8 : 48)) {
    SCOPED_TRACE(strf("REPRISE_SEED_FIRST={} REPRISE_SEED_COUNT=1", seed));
    const TestProgram program = random_training_step(seed);
    save_program(program, seed);
    EXPECT_GE(check(program, true, seed), 2);
  }
}

TEST_P(FlashAttentions, OnlineSoftmaxesOverMaskedTilesAreExact) {
  for (const uint64_t seed : chosen_seeds(on_host() ? 6 : 48)) {
    SCOPED_TRACE(strf("REPRISE_SEED_FIRST={} REPRISE_SEED_COUNT=1", seed));
    const TestProgram program = random_softmax(seed);
    save_program(program, seed);
    EXPECT_GE(check(program, seed % 3 > 0, seed), 3);
  }
}

TEST_P(FlashAttentions, EveryTilingOfFewRowsAndManyColumnsIsExact) {
  const Tensor k = numbers({1, 1100, 16});
  const Tensor scores = dot(w, numbers({1, 70, 16}), 2, k, 2, 1, kF32);
  const Tensor weights = hard_softmax(w, scores);
  const TestProgram program =
      w.finish({mix(w.convert(weights, DType::kBF16), k), w.sum(weights, {2})});
  const Module module = formats::parse_stablehlo(program.text, "attention.mlir");
  const auto expected = reference::interpret(module, program.arguments);
  VariantTarget target(device(), 132);
  if (target.machine().cluster_blocks == 1) GTEST_SKIP() << "needs clusters";
  do {
    const Plan plan = compiler::compile(module, target, {.contractions = Contractions::kFlash});
    EXPECT_GT(plan.kernels.back().cluster_blocks, 1);
    EXPECT_TRUE(equal_results(Executable(device(), plan).run(program.arguments), expected));
  } while (++target.variant < target.problems.at(0).variants.size());
  EXPECT_GT(target.variant, 2);
}

// The first one's product would otherwise wait for the second's, which waits for the first's sum.
TEST_P(FlashAttentions, TwoThatFeedEachOtherMakeNoCycle) {
  const Dims dims = {1, 24, 8};
  const Tensor first = weights_of(numbers(dims));
  const Tensor peaks = w.reduce("maximum", first, w.scalar(DType::kBF16, 0), {2});
  const Tensor second =
      weights_of(w.map("multiply", {numbers(dims), w.broadcast(peaks, dims, {0, 1})}));
  EXPECT_EQ(check(w.finish({mix(first, w.map("sign", {mix(second, numbers(dims))}))})), 3);
}

TEST_P(FlashAttentions, WeightsWithAnotherUseAreStored) {
  const Tensor weights = weights_of(numbers({1, 24, 8}));
  const Tensor v = numbers({1, 24, 8});
  const Tensor mixed = mix(weights, v);
  const Tensor symmetric = w.map("add", {weights, w.transpose(weights, {0, 2, 1})});
  for (const Tensor& other : {weights, mix(symmetric, v), mix(weights, weights)}) {
    EXPECT_EQ(check(OpWriter(w).finish({mixed, other})), 0);
  }
}

REPRISE_ON_EVERY_DEVICE(FlashAttentions);

TEST(FlashAttentionForNvrtc, BuildFromAmpereOn) {
  if (!nvrtc_available()) GTEST_SKIP() << "NVRTC is not installed";
  for (const int capability : {80, 90, 120}) {
    for (const TestProgram& program : {random_softmax(0), random_softmax(1)}) {
      const Plan plan = flash_plan(formats::parse_stablehlo(program.text, "attention.mlir"),
                                   *open_host_device({}), capability == 90);
      std::string source;
      for (const Kernel& kernel : plan.kernels) source += kernel.source;
      EXPECT_THAT(source, ::testing::HasSubstr("rp_coarse_exponential"));
      EXPECT_THAT(compile_to_cubin(plan.prelude + source, capability),
                  ::testing::HasSubstr("flash_attention_"));
    }
  }
}

}  // namespace
}  // namespace reprise
