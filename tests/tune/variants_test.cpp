#include <gmock/gmock.h>

#include "base/text.h"
#include "tune/planted_device.h"

namespace reprise::testing {
namespace {

using ::testing::ElementsAre;

// A sum of 64 floats, a count of bools, and a NaN and an infinity that belong there.
Kernel sum_kernel(const std::string& loop, const std::string& afterwards = "") {
  return planted_kernel(
      strf("float* x = (float*)p[0], *y = (float*)p[2]; int* n = (int*)p[3]; y[0] = 0; *n = 0;"
           "for ({}) y[0] += x[i], *n += ((char*)p[1])[i];"
           "y[1] = 1 / (x[0] - x[0]); y[2] = y[1] - y[1]; {}",
           loop, afterwards),
      4);
}

constexpr const char* kUpwards = "int i = 0; i < 64; ++i";

class Variants : public TunerTest {
 protected:
  // Each variant is faster than the one before.
  int choose(const std::vector<Kernel>& variants) {
    PlantedDevice device(*real, {{.name = "library", .time_us = rival_us}});
    KernelProblem problem{.name = "sum",
                          .inputs = {{DType::kF32, {64}}, {DType::kBool, {64}}},
                          .outputs = {{DType::kF32, {3}}, {DType::kI32, {}}},
                          .variants = variants,
                          .plain = sum_kernel(kUpwards, ";"),
                          .rival_extra_us = rival_extra_us};
    if (rival_us > 0) problem.rival = kSmallMatmul;
    for (int i = 0; i < std::ssize(variants); ++i) {
      problem.variant_names.push_back(strf("v{}", i));
      device.kernel_us[variants[i].name] = 100 - 10 * i;
    }
    options.candidates = static_cast<int>(problem.variants.size());
    tune::Tuner tuner(device, options);
    const int choice = tuner.choose_variants({.prelude = planted_prelude()}, {problem}).at(0);
    result = tuner.report().problems.at(0);
    launches = device.launches;
    return choice;
  }

  std::vector<Kernel> honest = {sum_kernel(kUpwards), sum_kernel("int i = 63; i >= 0; --i")};
  tune::ProblemResult result;
  int launches = 0;
  double rival_us = 0;
  double rival_extra_us = 0;
};

TEST_P(Variants, AnotherOrderPassesAndFaultsDoNot) {
  EXPECT_EQ(choose({honest[0], honest[1], sum_kernel(kUpwards, "y[0] -= x[63];"),
                    sum_kernel(kUpwards, "++*n;"), sum_kernel(kUpwards, "y[1] = 1;"),
                    sum_kernel(kUpwards, "y[2] = 0;"), sum_kernel(kUpwards, "n[1] = 0;"),
                    sum_kernel(kUpwards, "does not compile")}),
            1);
  EXPECT_THAT(outcomes(result),
              ElementsAre("timed", "timed", "wrong_result", "wrong_result", "wrong_result",
                          "wrong_result", "redzone_modified", "launch_failed"));
}

TEST_P(Variants, TheFirstStandsIfNonePasses) {
  EXPECT_EQ(choose({sum_kernel(kUpwards, "++*n;"), sum_kernel(kUpwards, "--*n;")}), 0);
}

TEST_P(Variants, AreCachedButNotForDeterministicRuns) {
  EXPECT_EQ(choose(honest), 1);
  EXPECT_EQ(choose(honest), 1);
  EXPECT_EQ(launches, 0);
  options.deterministic = true;
  EXPECT_EQ(choose(honest), 0);
  options.deny = {"v0"};
  EXPECT_EQ(choose(honest), 1);
  EXPECT_EQ(launches, 0);
}

// The better variant takes 90 us.
TEST_P(Variants, LoseOnlyToARivalThatIsFasterWithItsKernels) {
  rival_us = 89.5;
  EXPECT_EQ(choose(honest), kRivalIsFaster);
  rival_extra_us = 1;
  EXPECT_EQ(choose(honest), 1);
}

TEST_P(Variants, LoseToAnyRivalIfNonePasses) {
  rival_us = 1000;
  EXPECT_EQ(choose({sum_kernel(kUpwards, "++*n;")}), kRivalIsFaster);
}

REPRISE_TUNER_TESTS(Variants);

}  // namespace
}  // namespace reprise::testing
