#include "formats/programs/stablehlo_text.h"
#include "loops/random_loop.h"
#include "loops/samples.h"
#include "reference/interpreter.h"
#include "runtime/executable.h"
#include "support/device_test.h"
#include "support/programs.h"
#include "support/rungs.h"
#include "support/seeds.h"

namespace reprise {
namespace {

class RandomLoops : public RungTest {};

TEST_P(RandomLoops, MatchTheReference) {
  const std::vector<uint64_t> seeds = chosen_seeds(24);
  size_t on_the_rung = 0;
  for (const uint64_t seed : seeds) {
    const TestProgram program = random_loop(seed);
    save_program(program, seed);
    on_the_rung += check(program.text, program.arguments, seed) ? 1 : 0;
  }
  // Or the test would only be one of the graph's loops.
  EXPECT_GE(on_the_rung, seeds.size() / 3);
  RecordProperty("on_the_rung", static_cast<int>(on_the_rung));
}

REPRISE_ON_EVERY_RUNG(RandomLoops);

// Runs each trial as the tuner would, and then picks any rung.
class CapriciousTarget : public HopperTarget {
 public:
  CapriciousTarget(Device& device, uint64_t seed) : device_(device), dice_(seed) {
    card = device.kind() == "host" ? Machine{5, 227 << 10, 2, true, true} : device.machine();
    // So slow a card makes every loop worth timing.
    card.cycles_per_us = 10;
    card.prices.kernel = 100;
  }

  bool compares_variants() const override { return true; }
  std::string choose_way(const PlanProblem& problem) override {
    std::string way = dice_.one_of(problem.ways);
    std::vector<Array> inputs;
    for (const TensorType& type : problem.inputs) {
      Array& input = inputs.emplace_back(type);
      for (int64_t i = 0; i < input.elements(); ++i) input.set_bits(i, dice_.bits());
    }
    HopperTarget untuned;
    untuned.card = card;
    Executable(device_, problem.compile(way, untuned)).run(inputs);
    ++trials;
    return way;
  }

  size_t trials = 0;

 private:
  Device& device_;
  Dice dice_;
};

class TimedLoops : public DeviceTest {};
REPRISE_ON_EVERY_DEVICE(TimedLoops);

TEST_P(TimedLoops, TrialsEndOnAnyDataAndEachRungIsRight) {
  const std::vector<uint64_t> seeds = chosen_seeds(24);
  size_t trials = 0;
  for (const uint64_t seed : seeds) {
    const TestProgram program = random_loop(seed);
    const Module module = formats::parse_stablehlo(program.text, "loop.mlir");
    CapriciousTarget target(device(), seed);
    const Plan plan = compiler::compile(module, target);
    trials += target.trials;
    EXPECT_TRUE(runs_as_interpreted(device(), plan, module, program.arguments))
        << "REPRISE_SEED_FIRST=" << seed << " REPRISE_SEED_COUNT=1";
  }
  EXPECT_GE(trials, seeds.size() / 2);
}

TEST_P(TimedLoops, TheTrialOfAnEndlessLoopEnds) {
  size_t trials = 0;
  for (uint64_t seed = 0; seed < 6; ++seed) {
    const TestProgram program = endless_unless_zero(seed < 3 ? 64 : 5000, seed % 2 == 0);
    CapriciousTarget target(device(), seed);
    compiler::compile(formats::parse_stablehlo(program.text, "loop.mlir"), target);
    trials += target.trials;
  }
  EXPECT_GE(trials, 2);
}

// The host's own teams have two or four blocks. In larger ones, parts are thin or lie past the end.
class LargeTeams : public ::testing::TestWithParam<LoopRung> {};

TEST_P(LargeTeams, MatchTheReferenceOnTheHost) {
  HopperTarget target;
  // The host has no room for the fibers of a whole grid.
  if (GetParam() == LoopRung::kGrid) target.card.multiprocessors = 32;
  for (const uint64_t seed : chosen_seeds(24)) {
    const TestProgram program = random_loop(seed);
    const Module module = formats::parse_stablehlo(program.text, "loop.mlir");
    const Plan plan = compiler::compile(module, target, {.loop_rung = GetParam()});
    const auto host = open_host_device({.shuffle_seed = seed});
    EXPECT_TRUE(runs_as_interpreted(*host, plan, module, program.arguments))
        << "REPRISE_SEED_FIRST=" << seed << " REPRISE_SEED_COUNT=1";
  }
}

INSTANTIATE_TEST_SUITE_P(Rungs, LargeTeams, ::testing::Values(LoopRung::kCluster, LoopRung::kGrid),
                         [](const auto& test) {
                           return test.param == LoopRung::kGrid ? "grid" : "cluster";
                         });

// With so little time allowed, nearly every loop is cut into several kernels.
TEST(Watchdog, LoopsInPiecesMatchTheReference) {
  HopperTarget target;
  target.card.multiprocessors = 4;
  target.card.longest_kernel_us = 0.01;
  const std::vector<uint64_t> seeds = chosen_seeds(24);
  size_t cut = 0;
  for (const uint64_t seed : seeds) {
    const TestProgram program = random_loop(seed);
    const Module module = formats::parse_stablehlo(program.text, "loop.mlir");
    const Plan plan = compiler::compile(module, target);
    cut += std::ranges::any_of(loop_notes(plan),
                               [](const std::string& note) { return note.starts_with("spans"); });
    const auto host = open_host_device({.shuffle_seed = seed});
    EXPECT_TRUE(runs_as_interpreted(*host, plan, module, program.arguments))
        << "REPRISE_SEED_FIRST=" << seed << " REPRISE_SEED_COUNT=1";
  }
  EXPECT_GE(cut, seeds.size() / 3);
}

TEST(Watchdog, LanesThatStopOnTheirOwnAreCutToo) {
  HopperTarget target;
  target.card.longest_kernel_us = 0.2;
  const TestProgram program = collatz_steps(100);
  const Module module = formats::parse_stablehlo(program.text, "loop.mlir");
  const Plan plan = compiler::compile(module, target);
  EXPECT_TRUE(loop_notes(plan).at(0).starts_with("spans"));
  EXPECT_TRUE(loop_notes(plan).at(1).starts_with("one kernel"));
  EXPECT_TRUE(equal_results(Executable(*open_host_device(), plan).run(program.arguments),
                            reference::interpret(module, program.arguments)));
}

}  // namespace
}  // namespace reprise
