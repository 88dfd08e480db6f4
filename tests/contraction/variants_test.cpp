#include <gtest/gtest.h>

#include "base/text.h"
#include "contraction/random_contractions.h"
#include "contraction/variant_target.h"
#include "formats/programs/stablehlo_text.h"
#include "reference/interpreter.h"
#include "runtime/executable.h"
#include "support/device_test.h"
#include "support/programs.h"
#include "support/seeds.h"

namespace reprise {
namespace {

constexpr uint64_t kGpuSeeds = 48;
// Each test takes the seeds with one remainder, so that they can run side by side.
constexpr uint64_t kShares = 4;

struct Setting {
  bool warp_groups = true;
  Contractions mode = Contractions::kGenerated;
  std::optional<int> card_size;
  double memory_slowdown = 1;
};

// No product is small enough for a contraction there, and none is better off with widened weights.
Setting for_packed_weights(bool warp_groups) { return {warp_groups, Contractions::kAuto, 3, 1000}; }

class RandomContractions : public DeviceTest {
 protected:
  void check_seeds(TestProgram (*write)(uint64_t), const char* kind, uint64_t share,
                   const Setting& setting = {}) {
    for (const uint64_t seed : chosen_seeds(on_host() ? kHostSeeds : kGpuSeeds)) {
      if (seed % kShares != share) continue;
      SCOPED_TRACE(strf("REPRISE_SEED_FIRST={} REPRISE_SEED_COUNT=1", seed));
      const TestProgram program = write(seed);
      save_program(program, seed);
      VariantTarget target(device(), setting.card_size.value_or(random_card_size(seed)));
      target.warp_groups = setting.warp_groups;
      target.memory_slowdown = setting.memory_slowdown;
      check(program, kind, target, setting.mode);
    }
  }

 private:
  // Runs each variant, and the plain kernel that the tuner holds them to.
  void check(const TestProgram& program, const char* kind, VariantTarget& target,
             Contractions mode) {
    const Module module = formats::parse_stablehlo(program.text, "contraction.mlir");
    const std::vector<Array> expected = reference::interpret(module, program.arguments);
    Plan plan = compiler::compile(module, target, {.contractions = mode});
    ASSERT_EQ(target.problems.size(), 1);
    KernelProblem& problem = target.problems[0];
    ASSERT_TRUE(problem.name.find(kind) != std::string::npos) << problem.name;
    problem.variants.push_back(problem.plain);
    problem.variant_names.emplace_back("plain");

    // One plan holds them all, so that they are built together.
    const auto slot = std::ranges::find(plan.kernels, problem.variants[0].name, &Kernel::name) -
                      plan.kernels.begin();
    const auto known = std::ssize(plan.kernels);
    plan.kernels.insert(plan.kernels.end(), problem.variants.begin() + 1, problem.variants.end());
    for (int i = 0; i < std::ssize(problem.variants); ++i) {
      Plan varied = plan;
      for (Thunk& thunk : varied.thunks) {
        auto* call = std::get_if<KernelThunk>(&thunk.work);
        if (call != nullptr && call->kernel == slot && i > 0)
          call->kernel = static_cast<int>(known) + i - 1;
      }
      EXPECT_TRUE(
          equal_results(Executable(device(), std::move(varied)).run(program.arguments), expected))
          << problem.name << ": " << problem.variant_names[i];
    }
  }
};

#define REPRISE_SHARE(share)                                                                       \
  TEST_P(RandomContractions, Matmuls##share) { check_seeds(random_matmul, "contraction", share); } \
  TEST_P(RandomContractions, Windows##share) { check_seeds(random_window, "contraction", share); } \
  TEST_P(RandomContractions, Quantised##share) {                                                   \
    check_seeds(random_quantised, "contraction", share);                                           \
  }                                                                                                \
  TEST_P(RandomContractions, Ragged##share) {                                                      \
    check_seeds(random_ragged, "ragged dot", share, {share > 0});                                  \
  }                                                                                                \
  TEST_P(RandomContractions, Packed##share) {                                                      \
    check_seeds(random_packed, "16 and ", share, for_packed_weights(share > 0));                   \
  }                                                                                                \
  TEST_P(RandomContractions, Attention##share) {                                                   \
    check_seeds(random_attention, "attention", share);                                             \
  }
// clang-format off
REPRISE_SHARE(0) REPRISE_SHARE(1) REPRISE_SHARE(2) REPRISE_SHARE(3)
REPRISE_ON_EVERY_DEVICE(RandomContractions);
// clang-format on

TEST(RandomAttention, IsOneKernelForEverySeedThatAGpuRuns) {
  const std::unique_ptr<Device> host = open_host_device({});
  for (uint64_t seed = 0; seed < kGpuSeeds; ++seed) {
    VariantTarget target(*host, random_card_size(seed));
    compiler::compile(formats::parse_stablehlo(random_attention(seed).text, "attention.mlir"),
                      target, {.contractions = Contractions::kGenerated});
    EXPECT_EQ(target.problems.size(), 1) << seed;
  }
}

}  // namespace
}  // namespace reprise
