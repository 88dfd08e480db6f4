// Lanes that a program hides, and programs that only seem to have them.

#include <gmock/gmock.h>

#include "formats/programs/stablehlo_text.h"
#include "loops/samples.h"
#include "support/loop_writer.h"
#include "support/rungs.h"

namespace reprise {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr int64_t kLanes = 24;
constexpr int64_t kSaved = 5;

// How a solver departs from the plain one.
enum class Twist : uint8_t {
  kNone,
  kHasAnOpening,
  // Each of these ties the lanes.
  kOpeningReturns,
  kTurnsAreUsed,
  kIdleLanesCount,
  kIdleLanesSaveOtherEntries,
  kIdleLanesWake,
  kTestIsStricterThanMask,
  kMaskIsOfOtherLanes,
};
constexpr Twist kTies[] = {Twist::kOpeningReturns,    Twist::kTurnsAreUsed,
                           Twist::kIdleLanesCount,    Twist::kIdleLanesSaveOtherEntries,
                           Twist::kIdleLanesWake,     Twist::kTestIsStricterThanMask,
                           Twist::kMaskIsOfOtherLanes};

// Each lane counts its own steps down, and saves some of its values, as Diffrax would have it.
TestProgram solver(Twist twist) {
  enum Carry : uint8_t { kLeft, kValue, kSaves, kIsFirst, kMask, kTurn };
  LoopWriter w;
  const auto above = [&](const Tensor& x, int64_t least) {
    return w.compare("GT", x, w.splat(x.type, least));
  };
  const auto test = [&](const Tensors& now) {
    const int64_t least = twist == Twist::kTestIsStricterThanMask ? 2 : 0;
    const Tensor has_time = w.compare("LT", now[kTurn], w.scalar(DType::kI32, 11));
    return w.map("and", {w.any_of(above(now[kLeft], least)), has_time});
  };
  const auto turn = [&](const Tensors& now) {
    const Tensor& mask = now[kMask];
    const Tensor turns = w.broadcast(now[kTurn], {kLanes});
    const Tensor left = w.map("subtract", now[kLeft], 1);
    Tensor value = w.map("add", {w.map("multiply", now[kValue], 3), turns});
    if (twist == Twist::kHasAnOpening || twist == Twist::kOpeningReturns)
      value = w.map("select", {w.any_of(now[kIsFirst]), w.map("xor", value, 5), value});
    Tensor is_first = w.map("and", {now[kIsFirst], above(left, 10)});
    if (twist == Twist::kOpeningReturns) is_first = w.compare("EQ", left, w.splat(left.type, 9));

    const Tensor rows = w.iota(left.type, 0);
    const Tensor places = w.pairs(rows, w.map("and", now[kValue], 7));
    const Tensor old = w.gather(
        now[kSaves], twist == Twist::kIdleLanesSaveOtherEntries ? w.pairs(rows, turns) : places);
    const Tensor saves = w.scatter({now[kSaves]}, places, {w.where(mask, value, old)},
                                   [](const Tensors& a) { return Tensors{a[1]}; })[0];
    const Tensor goes_on = w.map("and", {mask, above(left, 0)});
    return Tensors{w.where(twist == Twist::kMaskIsOfOtherLanes ? w.reverse(mask, {0}) : mask, left,
                           now[kLeft]),
                   twist == Twist::kIdleLanesCount ? value : w.where(mask, value, now[kValue]),
                   saves,
                   w.where(mask, is_first, now[kIsFirst]),
                   twist == Twist::kIdleLanesWake
                       ? w.map("or", {goes_on, w.compare("EQ", turns, w.splat(left.type, 6))})
                       : goes_on,
                   w.map("add", now[kTurn], 1)};
  };
  // Later lanes take longer, so that groups differ.
  const TensorType lanes{DType::kI32, {kLanes}};
  const Tensor left =
      w.map("add", {w.map("divide", w.iota(lanes, 0), 2), w.whole_numbers(lanes, 1, 2)});
  const Tensors last =
      w.loop_while(test,
                   {left, w.integers({kLanes}), w.integers({kLanes, kSaved}),
                    w.splat({DType::kBool, {kLanes}}, 1), above(left, 0), w.zeros({})},
                   turn);
  return w.finish(
      {last[kValue], last[kSaves], twist == Twist::kTurnsAreUsed ? last[kTurn] : last[kLeft]});
}

// Each row of a table is read and written at a place of its own.
TestProgram table_updates(const std::function<Tensor(LoopWriter&)>& rows) {
  LoopWriter w;
  const auto turn = [&](const Tensor& /*counter*/, const Tensors& now) {
    const Tensor own = rows(w);
    const Tensor found = w.gather(now[0], w.pairs(own, w.map("and", now[1], 7)));
    const Tensor table = w.scatter({now[0]}, w.pairs(own, w.map("and", found, 7)), {now[1]},
                                   [&](const Tensors& a) { return Tensors{w.map("add", a)}; })[0];
    return Tensors{table, w.map("add", {found, now[1]})};
  };
  return w.finish(w.repeat(6, {w.integers({kLanes, kSaved}), w.integers({kLanes})}, turn));
}

Tensor counted_rows(LoopWriter& w) { return w.iota({DType::kI32, {kLanes}}, 0); }
Tensor listed_rows(LoopWriter& w) { return w.table(iota_dims(kLanes)); }
Tensor wrapped_rows(LoopWriter& w) {
  const Tensor rows = counted_rows(w);
  return w.where(w.compare("LT", rows, w.zeros({kLanes})), w.map("add", rows, kLanes), rows);
}
Tensor swapped_rows(LoopWriter& w) {
  Dims rows = iota_dims(kLanes);
  std::swap(rows[3], rows.back());
  return w.table(rows);
}
Tensor clipped_rows(LoopWriter& w) {
  const Tensor rows = counted_rows(w);
  const Tensor least = w.splat(rows.type, 4);
  return w.where(w.compare("LT", rows, least), least, rows);
}

std::vector<std::string> notes_for(const TestProgram& program) {
  HopperTarget target;
  return loop_notes(compiler::compile(formats::parse_stablehlo(program.text, "loop.mlir"), target,
                                      {.loop_rung = LoopRung::kThread}));
}

auto has_lanes() { return HasSubstr("a thread for each of 24 groups"); }

TEST(Lanes, MayCarryTheirMask) {
  EXPECT_THAT(notes_for(solver(Twist::kNone)), ElementsAre(has_lanes()));
}

TEST(Lanes, PartAfterTheirOpeningTurns) {
  EXPECT_THAT(notes_for(solver(Twist::kHasAnOpening)), ElementsAre(Not(has_lanes()), has_lanes()));
}

TEST(Lanes, StayTogetherIfIdleOnesMatter) {
  for (const Twist twist : kTies)
    EXPECT_THAT(notes_for(solver(twist)), ElementsAre(Not(has_lanes()))) << static_cast<int>(twist);
}

// Here a lane's test looks at its partner, which may be idle, so the mask does not imply it.
TEST(Lanes, StayTogetherIfTheirTestsMix) {
  const auto in_pairs = [](const Dims& mixed) {
    LoopWriter w;
    const auto test = [&](const Tensors& now) {
      return w.reverse(w.compare("NE", now[0], w.zeros(now[0].dims())), mixed);
    };
    const auto turn = [&](const Tensors& now) { return Tensors{w.map("subtract", now[0], 1)}; };
    return w.finish({w.loop_while_masked(test, {w.integers({kLanes, 2})}, turn, 9)[0]});
  };
  EXPECT_THAT(notes_for(in_pairs({})), ElementsAre(HasSubstr("groups")));
  EXPECT_THAT(notes_for(in_pairs({1})), ElementsAre(Not(HasSubstr("groups"))));
}

TEST(Lanes, MayBeIndexedByTheirNumbers) {
  for (const auto rows : {counted_rows, listed_rows, wrapped_rows})
    EXPECT_THAT(notes_for(table_updates(rows)), ElementsAre(has_lanes()));
}

class HiddenLanes : public RungTest {
 protected:
  // Returns whether a loop took the rung.
  bool expect_right(const TestProgram& program) {
    return check(program.text, program.arguments, 0);
  }
};

TEST_P(HiddenLanes, OfSolvers) {
  EXPECT_TRUE(expect_right(solver(Twist::kNone)));
  EXPECT_TRUE(expect_right(solver(Twist::kHasAnOpening)));
  for (const Twist twist : kTies) {
    SCOPED_TRACE(static_cast<int>(twist));
    expect_right(solver(twist));
  }
}

TEST_P(HiddenLanes, OfTables) {
  for (const auto rows : {counted_rows, listed_rows, wrapped_rows, swapped_rows, clipped_rows})
    expect_right(table_updates(rows));
}

REPRISE_ON_EVERY_RUNG(HiddenLanes);

}  // namespace
}  // namespace reprise
