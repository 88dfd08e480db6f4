#include <gmock/gmock.h>

#include <atomic>
#include <map>

#include "base/text.h"
#include "tune/planted_device.h"

namespace reprise::testing {
namespace {

class Ways : public TunerTest {
 protected:
  // Each way is two thunks: an input and a constant are added up in the arena, and then scaled.
  std::string choose(const std::vector<std::string>& ways) {
    PlantedDevice device(*real, {});
    const TensorType type{DType::kF32, {}};
    std::map<std::string, Plan> plans;
    for (const std::string& way : ways) {
      const Kernel add =
          planted_kernel(strf("*(float*)p[2] = *(float*)p[0] + *(float*)p[1]; /* {} */", way), 3);
      const Kernel scale =
          planted_kernel(strf("*(float*)p[1] = *(float*)p[0] * {};", way == "wrong" ? 3 : 2), 2);
      const Slice between{Space::kArena, 0, 0, 4};
      plans[way] = {
          .arguments = {type},
          .results = {type},
          .constants = {Array::scalar(DType::kF32, 5)},
          .arena_bytes = 4,
          .prelude = planted_prelude(),
          .kernels = {add, scale},
          .thunks = {
              {KernelThunk{0, {{Space::kArgument, 0, 0, 4}, {Space::kConstant, 0, 0, 4}, between}}},
              {.work = KernelThunk{1, {between, {Space::kResult, 0, 0, 4}}}, .after = {0}}}};
      device.kernel_us[add.name] = way == "slow" ? 100 : 50;
    }
    const auto compile = [&](const std::string& way, Target& /*target*/) {
      ++compiles;
      return plans.at(way);
    };
    tune::Tuner tuner(device, options);
    return tuner.choose_way({"sum", join(ways, " "), {type}, {type}, ways, compile});
  }

  std::atomic<int> compiles = 0;
};

TEST_P(Ways, TheQuickerWinsIfItAgreesWithTheFirst) {
  EXPECT_EQ(choose({"slow", "quick"}), "quick");
  EXPECT_EQ(choose({"quick", "slow"}), "quick");
  EXPECT_EQ(choose({"slow", "wrong"}), "slow");
}

TEST_P(Ways, AKnownChoiceCompilesNothing) {
  EXPECT_EQ(choose({"slow", "quick"}), "quick");
  EXPECT_EQ(compiles, 2);
  EXPECT_EQ(choose({"slow", "quick"}), "quick");
  EXPECT_EQ(compiles, 2);
}

TEST_P(Ways, TimesDecideNothingUnderDeterministic) {
  options.deterministic = true;
  EXPECT_EQ(choose({"slow", "quick"}), "slow");
}

TEST_P(Ways, OneThatIsDeniedLosesEvenIfNoOtherCanBeTried) {
  options.deny = {"qu*"};
  EXPECT_EQ(choose({"quick", "slow"}), "slow");
  options.scratch_limit = 0;
  EXPECT_EQ(choose({"quick", "slow"}), "slow");
}

REPRISE_TUNER_TESTS(Ways);

}  // namespace
}  // namespace reprise::testing
