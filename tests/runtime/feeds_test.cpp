#include <future>
#include <numeric>

#include "base/environment.h"
#include "runtime/feed.h"
#include "runtime/fixture.h"

namespace reprise::testing {
namespace {

class Feeds : public RuntimeTest {
 protected:
  static TensorType words(int64_t count) { return {DType::kU32, {count}}; }

  // Each turn takes an entry, adds its last word to a total, and gives the entry and the total.
  static Plan running_total(int64_t turns, int64_t count = 1) {
    PlanWriter plan;
    const Slice entry = plan.temporary(4 * count);
    const Slice total = plan.result(1);
    const Slice last{Space::kArena, 0, entry.offset + entry.bytes - 4, 4};
    const Thunk take{HostThunk{
        .action = HostAction::kInfeed, .results = {entry}, .result_types = {words(count)}}};
    const Thunk give{HostThunk{.action = HostAction::kOutfeed,
                               .operands = {entry, total},
                               .operand_types = {words(count), words(1)}}};
    const Sequence body = chain({take, plan.statement("*p[1] += *p[0];", {last, total}), give});
    return plan.finish(
        chain({copy(plan.constant({0}), total), repeat(turns, plan.temporary(8), body)}));
  }

  static std::future<Words> start(Executable& executable) {
    return std::async(std::launch::async, [&] { return words_of(executable.run({})[0]); });
  }
  bool on_gpu() { return device().kind() == "cuda"; }
  static Feed& in(Executable& executable) { return *executable.feed(HostAction::kInfeed); }
  static Feed& out(Executable& executable) { return *executable.feed(HostAction::kOutfeed); }
};
REPRISE_ON_EVERY_DEVICE(Feeds);

TEST_P(Feeds, LoseNothingAndKeepTheOrder) {
  const auto entries = static_cast<uint32_t>(
      std::stoul(environment_variable("REPRISE_FEED_ENTRIES").value_or("1000")));
  for (const Mode mode : {Mode::kAuto, Mode::kGraph}) {
    Executable executable(device(), running_total(entries), {.mode = mode});
    auto running = start(executable);
    auto producer = std::async(std::launch::async, [&] {
      for (uint32_t i = 0; i < entries; ++i) in(executable).push({array_of({i})});
    });
    uint32_t total = 0;
    uint32_t wrong = 0;
    for (uint32_t i = 0; i < entries; ++i) {
      const std::vector<Array> entry = out(executable).pop();
      total += i;
      wrong += entry[0].bits(0) != i || entry[1].bits(0) != total ? 1 : 0;
    }
    EXPECT_EQ(wrong, 0);
    EXPECT_EQ(running.get(), Words{total});
    EXPECT_EQ(executable.counters().builds, mode == Mode::kGraph ? 1 : 0);
  }
}

TEST_P(Feeds, CarryLargeEntriesAndCopyThemWhenPushed) {
  for (const Mode mode : {Mode::kAuto, Mode::kGraph}) {
    constexpr int64_t kCount = 100'000;
    Executable executable(device(), running_total(3, kCount), {.mode = mode});
    Array entry(words(kCount));
    for (int turn = 0; turn < 3; ++turn) {
      for (int64_t i = 0; i < kCount; ++i) entry.set_bits(i, i + turn);
      in(executable).push({entry});
    }
    EXPECT_EQ(start(executable).get(), Words{3 * kCount});
    Words expected(kCount);
    for (uint32_t turn = 0; turn < 3; ++turn) {
      std::iota(expected.begin(), expected.end(), turn);
      EXPECT_EQ(words_of(out(executable).pop()[0]), expected);
    }
  }
}

TEST_P(Feeds, AreBoundedAndChecked) {
  Executable executable(device(), running_total(1), {.feed_capacity = 2});
  EXPECT_THAT(
      [&] {
        in(executable).push({array_of({1, 2})});
      },
      fails_with<InputError>("the infeed is (tensor<1xui32>), not (tensor<2xui32>)"));
  EXPECT_THAT([&] { out(executable).pop(0.001); }, fails_with<TimedOut>("still empty"));
  in(executable).push({array_of({1})});
  in(executable).push({array_of({2})});
  EXPECT_THAT([&] { in(executable).push({array_of({3})}, 0.001); },
              fails_with<TimedOut>("still full"));
  EXPECT_EQ(executable.feed(HostAction::kRecv, 1), nullptr);
  // What one run leaves is there for the next.
  EXPECT_EQ(start(executable).get(), Words{1});
  EXPECT_EQ(start(executable).get(), Words{2});
}

TEST_P(Feeds, GiveWhatTheyHoldOnceClosed) {
  for (const Mode mode : {Mode::kAuto, Mode::kGraph}) {
    Executable executable(device(), running_total(5), {.mode = mode});
    in(executable).push({array_of({4})});
    in(executable).close();
    EXPECT_THROW(in(executable).push({array_of({4})}), FeedClosed);
    EXPECT_THAT([&] { start(executable).get(); },
                fails_with<FeedClosed>("the infeed is exhausted after 1 entry"));
    out(executable).close();
    EXPECT_EQ(words_of(out(executable).pop()[1]), Words{4});
    EXPECT_THROW(out(executable).pop(), FeedClosed);
  }
}

TEST_P(Feeds, ACancelEndsAWaitOnEitherSideAndTheNextRunIsRight) {
  for (const Mode mode : {Mode::kAuto, Mode::kGraph}) {
    Executable executable(device(), running_total(3), {.mode = mode, .feed_capacity = 1});
    const Addresses total{place({0})};
    const auto stream = open_stream();
    // With no entry it waits for the infeed, and with three for the outfeed.
    for (const int entries : {0, 3}) {
      executable.enqueue(stream, {{}, total});
      for (int i = 0; i < entries; ++i) in(executable).push({array_of({100})});
      stream->cancel();
      EXPECT_THROW(stream->wait(), Cancelled);
      executable.reset_feeds();
    }
    executable.enqueue(stream, {{}, total});
    for (uint32_t i = 1; i <= 3; ++i) {
      in(executable).push({array_of({i})});
      EXPECT_EQ(words_of(out(executable).pop()[0]), Words{i});
    }
    stream->wait();
    EXPECT_EQ(fetch(total[0]), Words{6});
  }
}

TEST_P(Feeds, TheirProducerMayCompileAndFreeWhileTheyWait) {
  for (const Mode mode : {Mode::kAuto, Mode::kGraph}) {
    Executable executable(device(), running_total(2), {.mode = mode});
    auto other = std::make_unique<Executable>(device(), increment());
    DeviceMemory large = device().allocate(on_gpu() ? int64_t{257} << 20 : 1);
    auto running = start(executable);
    in(executable).push({array_of({1})});
    out(executable).pop();
    other.reset();
    large.reset();
    if (on_gpu()) {
      EXPECT_THROW(device().allocate(int64_t{1} << 42), OutOfMemory);
    }
    const auto compile = [&] { Executable(device(), increment()); };
    if (on_gpu() && mode == Mode::kGraph) {
      EXPECT_THAT(compile, fails_with<InputError>("kernels cannot be loaded"));
    } else {
      compile();
    }
    in(executable).push({array_of({2})});
    EXPECT_EQ(running.get(), Words{3});
  }
}

TEST_P(Feeds, AHostCallbackMayCompileRunAndFree) {
  PlanWriter plan;
  const Slice out = plan.result(1);
  const Thunk call{HostThunk{.target = "nested",
                             .operands = {plan.argument(1)},
                             .results = {out},
                             .operand_types = {words(1)},
                             .result_types = {words(1)}}};
  int calls = 0;
  const auto nested = [&](const HostThunk&, auto operands, auto results, void*) {
    ++calls;
    Executable(device(), increment()).run_on({operands, results});
  };
  Executable executable(device(), plan.finish({call}),
                        {.custom_calls = {{"nested", {nested, true}}}});
  EXPECT_EQ(calls, 0);
  EXPECT_EQ(words_of(executable.run({array_of({41})})[0]), Words{42});
  EXPECT_EQ(calls, 1);
  EXPECT_THAT([&] { Executable(device(), plan.finish({call})); },
              fails_with<InputError>("custom call 'nested', which is not registered"));
}

}  // namespace
}  // namespace reprise::testing
