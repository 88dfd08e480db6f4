#include "formats/programs/stablehlo_text.h"
#include "loops/random_loop.h"
#include "loops/samples.h"
#include "reference/interpreter.h"
#include "runtime/executable.h"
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
    EXPECT_TRUE(equal_results(Executable(*host, plan).run(program.arguments),
                              reference::interpret(module, program.arguments)))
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
    EXPECT_TRUE(equal_results(Executable(*host, plan).run(program.arguments),
                              reference::interpret(module, program.arguments)))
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
