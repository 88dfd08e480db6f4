#include <gmock/gmock.h>

#include <algorithm>
#include <stdexcept>

#include "device/nvrtc.h"
#include "formats/programs/stablehlo_text.h"
#include "loops/random_loop.h"
#include "loops/samples.h"
#include "reference/interpreter.h"
#include "runtime/executable.h"
#include "support/programs.h"
#include "support/rungs.h"
#include "support/targets.h"

namespace reprise {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

Plan plan_of(const TestProgram& program, HopperTarget target = {},
             LoopRung rung = LoopRung::kAuto) {
  return compiler::compile(formats::parse_stablehlo(program.text, "loop.mlir"), target,
                           {.loop_rung = rung});
}

std::string note_for(const TestProgram& program, const HopperTarget& target = {}) {
  return loop_notes(plan_of(program, target)).at(0);
}

TEST(Ladder, GivesEachLaneAThreadAndNothingElse) {
  const Plan plan = plan_of(ensemble({48, 100}, 1000));
  EXPECT_THAT(loop_notes(plan), ElementsAre(HasSubstr("a thread for each of 4800 groups")));
  EXPECT_EQ(plan.thunks.size(), 1);
  EXPECT_EQ(plan.arena_bytes, 0);
}

TEST(Ladder, LetsMaskedLanesStopOnTheirOwn) {
  EXPECT_THAT(note_for(collatz_steps(1009)), HasSubstr("a thread for each of 1009 groups"));
}

TEST(Ladder, HoldsSmallWeightsInOneBlock) {
  EXPECT_THAT(note_for(recurrent_network(32, 64, 50)), StartsWith("one kernel: a block"));
}

TEST(Ladder, GroupsAPrimeNumberOfLanesAsItsNeighbours) {
  for (const int64_t lanes : {4096, 4093}) {
    EXPECT_THAT(note_for(recurrent_network(lanes, 64, 50)),
                ::testing::ContainsRegex("a block .* each of [0-9]{3} groups"));
  }
}

// The inputs' half of the weights is multiplied before the loop, or the rest would not fit.
TEST(Ladder, SpreadsLargerWeightsOverAClusterWithOneExchange) {
  EXPECT_THAT(note_for(recurrent_network(8, 256, 50)),
              AllOf(StartsWith("one kernel: a cluster of 8"), HasSubstr(" 1 exchanges")));
}

TEST(Ladder, TakesAGridWhereThereAreNoClusters) {
  HopperTarget older;
  older.card.cluster_blocks = 1;
  EXPECT_THAT(note_for(recurrent_network(8, 256, 50), older), StartsWith("one kernel: a grid"));
}

TEST(Ladder, ExchangesVectorsAndNotTheirOuterProduct) {
  HopperTarget target;
  target.card.cache_bytes = 1 << 20;
  EXPECT_THAT(loop_notes(plan_of(alternating_reductions(1500, 2000, 50), target, LoopRung::kGrid)),
              ElementsAre(StartsWith("one kernel: a grid")));
}

TEST(Ladder, KeepsTheLanesOfAGradientApart) {
  EXPECT_THAT(note_for(gradient_of_recurrence(32, 128, 50)),
              AllOf(StartsWith("one kernel: a block"), HasSubstr("each of 32 groups")));
}

TEST(Ladder, TakesSeveralTurnsOfAStencilForEachExchange) {
  const Plan plan = plan_of(stencil(256, 800));
  EXPECT_THAT(loop_notes(plan), ElementsAre(HasSubstr(" 1 exchanges")));
  EXPECT_THAT(plan.kernels.front().source + plan.kernels.back().source,
              ::testing::ContainsRegex("n[0-9]+ < [124]00; "));
}

TEST(Ladder, DoesSoForPeriodicBoundariesToo) {
  for (const int64_t side : {256, 250})
    EXPECT_THAT(note_for(periodic_stencil(side, 800)), HasSubstr("turns at a time"));
}

TEST(Ladder, RingsOfBlocksGiveTheRightResultsOnTheHost) {
  HopperTarget target;
  target.card.multiprocessors = 16;
  for (const LoopRung rung : {LoopRung::kCluster, LoopRung::kGrid}) {
    for (const int64_t side : {16, 45, 64, 600}) {
      const TestProgram program = periodic_stencil(side, side > 100 ? 2 : 8);
      EXPECT_TRUE(runs_as_interpreted(
          *open_host_device({.shuffle_seed = 1}), plan_of(program, target, rung),
          formats::parse_stablehlo(program.text, "loop.mlir"), program.arguments))
          << side;
    }
  }
}

TEST(Ladder, NeverAsksForMoreBlocksThanCanBeResident) {
  for (const TestProgram& program : {stencil(1000, 10), recurrent_network(64, 512, 10)}) {
    int grids = 0;
    for (const Kernel& kernel : plan_of(program, {}, LoopRung::kGrid).kernels) {
      if (!kernel.cooperative) continue;
      ++grids;
      EXPECT_LE(kernel.blocks, 132);
      EXPECT_LE(kernel.shared_bytes, 227 << 10);
    }
    EXPECT_EQ(grids, 1);
  }
}

TEST(Ladder, SaysWhyALoopStaysInTheGraph) {
  EXPECT_THAT(note_for(recurrent_network(1, 1500, 2)), HasSubstr("must stream from memory"));
  EXPECT_THAT(note_for(stencil(3000, 10)), HasSubstr("does not fit on chip"));
}

TEST(Ladder, FindsTheLanesOfASort) {
  EXPECT_THAT(loop_notes(plan_of(shuffling(5000, 8), {}, LoopRung::kThread)),
              ElementsAre(HasSubstr("a thread for each of 5000 groups")));
}

TEST(Ladder, LeavesBarriersToTheGraphOnTheHost) {
  const auto host = open_host_device();
  const auto notes = [&](const TestProgram& program) {
    return loop_notes(
        compiler::compile(formats::parse_stablehlo(program.text, "loop.mlir"), *host));
  };
  EXPECT_THAT(notes(ensemble({64}, 100)), ElementsAre(StartsWith(note_of(LoopRung::kThread))));
  EXPECT_THAT(notes(stencil(64, 100)), ElementsAre(StartsWith(note_of(LoopRung::kGraph))));
}

// The host's own clusters have two blocks.
TEST(Ladder, AnH100sClustersGiveTheRightResultsOnTheHost) {
  const auto host = open_host_device({.shuffle_seed = 1});
  for (const TestProgram& program :
       {recurrent_network(2, 72, 3), relaxation_until_settled(50), resampling(1000, 3)}) {
    const Plan plan = plan_of(program, {}, LoopRung::kCluster);
    EXPECT_THAT(loop_notes(plan), ElementsAre(HasSubstr("a cluster of 8")));
    EXPECT_TRUE(
        equal_results(Executable(*host, plan).run(program.arguments),
                      reference::interpret(formats::parse_stablehlo(program.text, "loop.mlir"),
                                           program.arguments)));
  }
}

// The first random loop in whose block some stages run side by side.
TestProgram with_stages_side_by_side() {
  const auto has_them = [](const Kernel& kernel) {
    return kernel.source.find("rp_from_thread(worker, ") != std::string::npos;
  };
  for (uint64_t seed = 0; seed < 100; ++seed) {
    TestProgram program = random_loop(seed);
    if (std::ranges::any_of(plan_of(program, {}, LoopRung::kBlock).kernels, has_them))
      return program;
  }
  throw std::logic_error("no random loop runs stages side by side");
}

TEST(Ladder, NvrtcBuildsEachRung) {
  if (!nvrtc_available()) GTEST_SKIP() << "NVRTC is not installed";
  std::string source;
  std::vector<std::string> names;
  for (const auto& [program, rung] : {std::pair(collatz_steps(64), LoopRung::kThread),
                                      {collatz_steps(5000), LoopRung::kThread},
                                      {resampling(500, 2000), LoopRung::kBlock},
                                      {shuffling(4, 300), LoopRung::kBlock},
                                      {with_stages_side_by_side(), LoopRung::kBlock},
                                      {shuffling(64, 6), LoopRung::kThread},
                                      {recurrent_network(2, 128, 2000), LoopRung::kCluster},
                                      {relaxation_until_settled(200), LoopRung::kGrid}}) {
    const Plan plan = plan_of(program, {}, rung);
    if (source.empty()) source = plan.prelude;
    for (const Kernel& kernel : plan.kernels) {
      if (!kernel.name.starts_with("loop_")) continue;
      source += kernel.source;
      names.push_back(kernel.name);
    }
  }
  EXPECT_THAT(source, HasSubstr("rp_from_thread(worker, "));
  ASSERT_EQ(names.size(), 8);
  for (const int capability : {80, 90, 120}) {
    const std::string cubin = compile_to_cubin(source, capability);
    for (const std::string& name : names) EXPECT_NE(cubin.find(name), std::string::npos);
  }
}

}  // namespace
}  // namespace reprise
