#include <algorithm>

#include "base/hash.h"
#include "device/memory_pool.h"
#include "device/plan_writer.h"
#include "device/stream_assignment.h"

namespace reprise::testing {
namespace {

TEST(Streams, KeepAChainTogetherAndBranchesApart) {
  const Thunk work = copy({}, {});
  const std::vector<StreamStep> steps = assign_streams(
      {work, after({0}, work), after({0}, work), after({2}, work), after({1, 3}, work)});
  std::vector<int> streams;
  for (const StreamStep& step : steps) streams.push_back(step.stream);
  EXPECT_EQ(streams, (std::vector{0, 0, 1, 1, 0}));
  EXPECT_EQ(steps[4].waits_for, std::vector{3});
}

TEST(Streams, HonourEveryEdge) {
  Sequence sequence;
  for (int i = 0; i < 500; ++i) {
    const auto draw = [&](uint64_t salt) { return hash_combine(hash_combine(i, salt), 1); };
    Thunk thunk = draw(1) % 25 == 0 ? repeat(1, {}, {}) : copy({}, {});
    for (int earlier = std::max(0, i - 12); earlier < i; ++earlier) {
      if (draw(2 + earlier) % 6 == 0) thunk.after.push_back(earlier);
    }
    sequence.push_back(thunk);
  }
  const std::vector<StreamStep> steps = assign_streams(sequence);
  int last_alone = -1;
  for (int i = 0; i < std::ssize(steps); ++i) {
    if (steps[i].alone) last_alone = i;
    for (const int earlier : sequence[i].after) {
      const bool waits =
          std::ranges::count(steps[i].waits_for, earlier) > 0 && steps[earlier].signals;
      EXPECT_TRUE(earlier <= last_alone || steps[earlier].stream == steps[i].stream || waits) << i;
    }
  }
}

TEST(MemoryPool, ReusesBlocksAndGivesThemUpWhenMemoryIsShort) {
  int64_t held = 0;
  MemoryPool pool(std::nullopt, 100, [&](int64_t bytes) {
    if (held + bytes > 150) throw OutOfMemory("full");
    held += bytes;
    return DeviceMemory(new std::byte[bytes], [&held, bytes](std::byte* memory) {
      held -= bytes;
      delete[] memory;
    });
  });
  const std::byte* first = pool.allocate(60).get();
  EXPECT_EQ(held, 60);
  EXPECT_EQ(pool.allocate(60).get(), first);
  pool.allocate(50);
  EXPECT_EQ(held, 50);
  pool.allocate(140);
  EXPECT_EQ(held, 0);
  EXPECT_THROW(pool.allocate(151), RunError);
}

using Cooperation = OnEveryDevice;
REPRISE_ON_EVERY_DEVICE(Cooperation);

TEST_P(Cooperation, KernelsMayTakeAllThatTheLimitsAllow) {
  const Machine limits = device().machine();
  PlanWriter writer;
  const std::string body = "if (thread == 0) { shared[" +
                           std::to_string(limits.shared_bytes / 4 - 1) +
                           "] = 1; if (block == 0) *p[0] = 5; }";
  const Slice out = writer.result(3);
  const auto word = [&](int64_t i) { return Slice{out.space, 0, 4 * i, 4}; };
  const Grid whole{device().multiprocessors(), 32, limits.shared_bytes};
  Plan plan = writer.finish(
      {writer.kernel(body, {word(0)}, whole), writer.kernel(body, {word(1)}, whole),
       writer.kernel(body, {word(2)}, {limits.cluster_blocks, 32, limits.shared_bytes})});
  plan.kernels[0].cooperative = plan.kernels[1].cooperative = limits.cooperative;
  plan.kernels[2].cluster_blocks = limits.cluster_blocks;
  for (const Mode mode : {Mode::kGraph, Mode::kStreams}) {
    EXPECT_EQ(words_of(Executable(device(), plan, {.mode = mode}).run({})[0]), (Words{5, 5, 5}));
  }
  if (device().kind() == "host") return;
  plan.kernels[0].blocks += 1;
  EXPECT_THROW(Executable(device(), plan), RunError);
}

}  // namespace
}  // namespace reprise::testing
