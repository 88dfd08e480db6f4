#include "loops/samples.h"

#include <thread>

#include "formats/programs/stablehlo_text.h"
#include "reference/interpreter.h"
#include "runtime/errors.h"
#include "runtime/executable.h"
#include "support/device_test.h"
#include "support/programs.h"
#include "support/rungs.h"

namespace reprise {
namespace {

class LoopSamples : public RungTest {
 protected:
  void expect_right_on_the_rung(const TestProgram& program) {
    for (const uint64_t seed : {0, 1}) EXPECT_TRUE(check(program.text, program.arguments, seed));
  }

  Plan expect_timeouts_and_then_a_result(int64_t lanes, bool coupled) {
    TestProgram program = endless_unless_zero(lanes, coupled);
    const Module module = formats::parse_stablehlo(program.text, "endless.mlir");
    Device& where = device();
    Executable executable(where, compiler::compile(module, where, {.loop_rung = rung()}));
    // The second run finds what the first has left in the call's temporaries.
    BoundCall endless = executable.bind(program.arguments);
    for (int run = 0; run < 2; ++run) EXPECT_THROW(endless.run(0.05), TimedOut);
    program.arguments[0] = Array::scalar(DType::kI32, 0);
    EXPECT_TRUE(equal_results(executable.run(program.arguments),
                              reference::interpret(module, program.arguments)));
    return executable.plan();
  }
};

TEST_P(LoopSamples, Ensemble) { expect_right_on_the_rung(ensemble({5, 12}, 7)); }
TEST_P(LoopSamples, LanesWithTheirOwnTripCounts) { expect_right_on_the_rung(collatz_steps(67)); }
TEST_P(LoopSamples, RecurrentNetwork) { expect_right_on_the_rung(recurrent_network(4, 24, 5)); }
TEST_P(LoopSamples, Gradient) { expect_right_on_the_rung(gradient_of_recurrence(6, 16, 5)); }
TEST_P(LoopSamples, AlternatingReductions) {
  expect_right_on_the_rung(rung() == LoopRung::kThread ? alternating_reductions(5, 7, 4)
                                                       : alternating_reductions(131, 150, 4));
}
TEST_P(LoopSamples, Stencil) {
  expect_right_on_the_rung(stencil(rung() == LoopRung::kThread ? 5 : 37, 12));
}
TEST_P(LoopSamples, Relaxation) {
  expect_right_on_the_rung(relaxation_until_settled(rung() == LoopRung::kThread ? 6 : 42));
}
TEST_P(LoopSamples, Resampling) {
  expect_right_on_the_rung(resampling(rung() == LoopRung::kThread ? 40 : 700, 4));
}

TEST_P(LoopSamples, Sorts) {
  expect_right_on_the_rung(shuffling(12, 7));
  expect_right_on_the_rung(shuffling(4, rung() == LoopRung::kThread ? 40 : 300));
}

// Past the turn on which a team first looks at the cancel flag.
TEST_P(LoopSamples, LongLoop) {
  const TestProgram program = stencil(4, 1031);
  EXPECT_TRUE(check(program.text, program.arguments, 0));
}

TEST_P(LoopSamples, AnEndlessLoopEndsAtItsDeadlineAndTheNextRunIsRight) {
  const Plan plan = expect_timeouts_and_then_a_result(24, rung() != LoopRung::kThread);
  EXPECT_TRUE(loop_notes(plan).at(0).starts_with(note_of(rung())));
}

// One of them reads the cancel flag for all.
TEST_P(LoopSamples, ManyTeamsEndAtTheDeadlineAndTheNextRunIsRight) {
  expect_timeouts_and_then_a_result(5000, false);
}

TEST_P(LoopSamples, ManyTeamsInALongLoop) {
  const TestProgram program = ensemble({3, 100}, 1031);
  EXPECT_TRUE(check(program.text, program.arguments, 0));
}

TEST_P(LoopSamples, TwoThreadsRunOneLoopAtOnce) {
  const TestProgram program = relaxation_until_settled(rung() == LoopRung::kThread ? 6 : 42);
  const Module module = formats::parse_stablehlo(program.text, "loop.mlir");
  Device& where = device();
  Executable executable(where, compiler::compile(module, where, {.loop_rung = rung()}));
  const std::vector<Array> expected = reference::interpret(module, program.arguments);
  const auto run_often = [&] {
    for (int i = 0; i < 5; ++i)
      EXPECT_TRUE(equal_results(executable.run(program.arguments), expected));
  };
  const std::jthread other(run_often);
  run_often();
}

// The lanes that are done would change, so all must take as many turns as the slowest.
TEST_P(LoopSamples, LanesThatAreNotMasked) {
  LoopWriter w;
  const TestProgram program = w.finish(w.loop_while(
      [&](const Tensors& now) {
        return w.reduce("or", w.compare("GT", now[0], w.zeros({24})), w.scalar(DType::kBool, 0),
                        {0});
      },
      {w.integers({24})},
      [&](const Tensors& now) { return Tensors{w.map("subtract", now[0], 1)}; }));
  expect_right_on_the_rung(program);
}

REPRISE_ON_EVERY_RUNG(LoopSamples);

class Scans : public DeviceTest {
 protected:
  void expect_right(const TestProgram& program) {
    EXPECT_TRUE(equals_reference(formats::parse_stablehlo(program.text, "scan.mlir"),
                                 program.arguments, device()));
  }
};

TEST_P(Scans, MatchTheReferenceAlongEachAxisAndInEachDirection) {
  LoopWriter w;
  Tensors results;
  for (const Dims& dims : {Dims{33, 2}, Dims{3, 256}, Dims{257, 1}, Dims{2, 700}}) {
    const Tensor x = w.whole_numbers({DType::kF32, dims});
    const int64_t axis = dims[0] > dims[1] ? 0 : 1;
    for (const bool backwards : {false, true}) {
      results.push_back(w.scan("add", x, w.scalar(x.dtype(), 0), axis, backwards));
      results.push_back(w.scan("maximum", w.map("add", {x, w.iota(x.type, axis)}),
                               w.scalar(x.dtype(), 20), axis, backwards));
    }
  }
  expect_right(w.finish(results));
}

// Here the padding adds to the sum.
TEST_P(Scans, CountAnInitialValueThatIsNotNeutral) {
  LoopWriter w;
  expect_right(w.finish({w.scan("add", w.integers({100}), w.scalar(DType::kI32, 2), 0)}));
}

// The last value that is not zero: associative, but not commutative.
TEST_P(Scans, KeepTheOrderOfTheirElements) {
  LoopWriter w;
  const Tensor x =
      w.map("and", {w.integers({300}), w.map("and", {w.integers({300}), w.integers({300})})});
  const std::string last = w.combiner({x}, [&](const Tensors& a) {
    return Tensors{w.map("select", {w.compare("NE", a[1], w.zeros({})), a[1], a[0]})};
  });
  Tensors results;
  for (const std::string& padding :
       {padding_attribute({299}, {0}), padding_attribute({0}, {299})}) {
    results.push_back(w.op("reduce_window", {x, w.zeros({})}, x.type, kUnbounded,
                           {array_attribute("window_dimensions", {300}), padding}, {last}));
  }
  expect_right(w.finish(results));
}

// In quadratic time this would take hours.
TEST_P(Scans, AreLinear) {
  constexpr int64_t kLength = 3'000'001;
  LoopWriter w;
  const TestProgram program = w.finish({w.scan("add", w.integers({kLength}), w.zeros({}), 0)});
  const Array sums = compile_and_run(formats::parse_stablehlo(program.text, "scan.mlir"),
                                     program.arguments, device())[0];
  int64_t sum = 0;
  for (int64_t i = 0; i < kLength; ++i) {
    sum += program.arguments[0].integer(i);
    if (sums.integer(i) != sum) FAIL() << "element " << i;
  }
}

REPRISE_ON_EVERY_DEVICE(Scans);

}  // namespace
}  // namespace reprise
