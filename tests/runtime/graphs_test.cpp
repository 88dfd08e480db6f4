#include "runtime/fixture.h"

namespace reprise::testing {
namespace {

class Graphs : public RuntimeTest {
 protected:
  // Adds its arguments, each `uses` times, by a kernel for each use. Cooperative kernels cannot be
  // patched, as a library's cannot.
  static Plan sum(int arguments, int uses, bool patchable) {
    PlanWriter writer;
    const Slice total = writer.temporary(4);
    Sequence thunks{copy(writer.constant({0}), total)};
    for (int i = 0; i < arguments; ++i) {
      const Thunk add = writer.statement("*p[1] += *p[0];", {writer.argument(1), total});
      thunks.insert(thunks.end(), uses, add);
    }
    thunks.push_back(copy(total, writer.result(1)));
    Plan plan = writer.finish(chain(thunks));
    for (Kernel& kernel : plan.kernels) kernel.cooperative = !patchable;
    return plan;
  }

  // No address of an argument or a result comes twice.
  void run_on_fresh_buffers(Executable& executable, uint32_t runs, uint32_t uses) {
    const auto count = static_cast<uint32_t>(executable.plan().arguments.size());
    for (uint32_t run = 0; run < runs; ++run) {
      Addresses arguments;
      for (uint32_t i = 0; i < count; ++i) arguments.push_back(place({run}));
      const Addresses results{place({0})};
      executable.run_on({arguments, results});
      ASSERT_EQ(fetch(results[0]), Words{run * count * uses}) << run;
    }
  }
};
REPRISE_ON_EVERY_DEVICE(Graphs);

TEST_P(Graphs, AreFoundAgainForAddressesThatRecur) {
  Executable executable(device(), increment());
  const Addresses ring{place({0}), place({0}), place({0})};
  for (size_t i = 0; i < 99; ++i)
    executable.run_on({Addresses{ring[i % 3]}, Addresses{ring[(i + 1) % 3]}});
  EXPECT_EQ(fetch(ring[0]), Words{99});
  EXPECT_EQ(executable.counters().builds, 3);
  EXPECT_EQ(executable.counters().hits, 96);
}

TEST_P(Graphs, ArePatchedForAddressesThatDoNot) {
  Executable executable(device(), sum(2, 1, true));
  run_on_fresh_buffers(executable, 50, 1);
  const Counters counters = executable.counters();
  EXPECT_EQ(counters.builds, 8);
  EXPECT_EQ(counters.patches, 42);
  EXPECT_EQ(counters.copies + counters.fallbacks, 0);
}

TEST_P(Graphs, GetASlotForAnArgumentThatIsCheaperToCopy) {
  for (const bool patchable : {true, false}) {
    Executable executable(device(), sum(1, 30, patchable));
    run_on_fresh_buffers(executable, 20, 30);
    const Counters before = executable.counters();
    run_on_fresh_buffers(executable, 20, 30);
    const Counters after = executable.counters();
    EXPECT_EQ(after.copies - before.copies, 20);
    EXPECT_EQ(after.builds, before.builds);
    EXPECT_EQ(after.fallbacks, 0);
  }
}

TEST_P(Graphs, AreGivenUpWhileTheyCostMoreThanTheySave) {
  Executable executable(device(), sum(30, 1, false));
  run_on_fresh_buffers(executable, 40, 1);
  EXPECT_EQ(executable.counters().fallbacks, 1);
  EXPECT_EQ(executable.counters().builds, 16);

  const Addresses arguments(30, place({2}));
  const Addresses results{place({0})};
  for (int run = 0; run < 50; ++run) executable.run_on({arguments, results});
  EXPECT_EQ(fetch(results[0]), Words{60});
  EXPECT_GT(executable.counters().hits, 0);
}

TEST_P(Graphs, AreKeptOrLeftOutAsTheModeSays) {
  Executable graph(device(), sum(30, 1, false), {.mode = Mode::kGraph});
  run_on_fresh_buffers(graph, 30, 1);
  EXPECT_EQ(graph.counters().fallbacks, 0);
  EXPECT_EQ(graph.counters().builds + graph.counters().patches + graph.counters().hits, 30);
  Executable streams(device(), sum(30, 1, false), {.mode = Mode::kStreams});
  run_on_fresh_buffers(streams, 3, 1);
  EXPECT_EQ(streams.counters().builds, 0);
}

// More chains than lanes, which cross at every step, around a loop and a case.
TEST_P(Graphs, AndStreamsGiveTheSameBits) {
  constexpr int kWidth = 6;
  constexpr int kDepth = 4;
  PlanWriter plan;
  const Slice in = plan.argument(kWidth);
  const Slice out = plan.result(kWidth);
  const auto cell = [](const Slice& row, int64_t i) {
    return Slice{row.space, row.index, row.offset + 4 * (i % kWidth), 4};
  };
  Sequence body;
  Slice from = out;
  for (int depth = 0; depth < kDepth; ++depth) {
    const Slice to = plan.temporary(out.bytes);
    for (int i = 0; i < kWidth; ++i) {
      Thunk mix = plan.statement("*p[2] = 3 * *p[0] + *p[1];",
                                 {cell(from, i), cell(from, i + 1), cell(to, i)});
      if (depth > 0)
        mix.after = {(depth - 1) * kWidth + i, (depth - 1) * kWidth + (i + 1) % kWidth};
      body.push_back(mix);
    }
    from = to;
  }
  std::vector<int> last_row;
  for (int i = 0; i < kWidth; ++i) last_row.push_back((kDepth - 1) * kWidth + i);
  body.push_back(after(last_row, copy(from, out)));
  const Plan whole = plan.finish(chain({copy(in, out), repeat(3, plan.temporary(8), body),
                                        Thunk{CaseThunk{{{}, body}, plan.constant({5})}}}));

  Words expected{1, 2, 3, 5, 8, 13};
  const Array start = array_of(expected);
  for (int step = 0; step < 4 * kDepth; ++step) {
    const Words old = expected;
    for (int i = 0; i < kWidth; ++i) expected[i] = 3 * old[i] + old[(i + 1) % kWidth];
  }
  for (const Mode mode : {Mode::kGraph, Mode::kStreams}) {
    EXPECT_EQ(words_of(Executable(device(), whole, {.mode = mode}).run({start})[0]), expected);
  }
}

}  // namespace
}  // namespace reprise::testing
