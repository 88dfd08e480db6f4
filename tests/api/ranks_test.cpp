#include <filesystem>
#include <future>

#include "api/fixture.h"

namespace reprise::testing {
namespace {

constexpr std::string_view kSwapHalves = R"(
module attributes {mhlo.num_partitions = 2 : i32} {
  sdy.mesh @mesh = <["x"=2]>
  func.func @main(%whole: tensor<4xf32>) -> tensor<4xf32> {
    %swapped = sdy.manual_computation(%whole) in_shardings=[<@mesh, [{"x"}]>]
        out_shardings=[<@mesh, [{"x"}]>] manual_axes={"x"} (%half: tensor<2xf32>) {
      %other = "stablehlo.collective_permute"(%half) {
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,
        source_target_pairs = dense<[[0, 1], [1, 0]]> : tensor<2x2xi64>
      } : (tensor<2xf32>) -> tensor<2xf32>
      sdy.return %other : tensor<2xf32>
    } : (tensor<4xf32>) -> tensor<4xf32>
    return %swapped : tensor<4xf32>
  }
})";

TEST(JoinedDevices, RunOnTheirShardsFromASourceOrASavedFile) {
  const std::string saved = ::testing::TempDir() + "swap_halves.reprise";
  const Device first("host");
  Executable(first, source(kSwapHalves)).save(saved);
  const reprise_communicator_id id = first.create_communicator_id();
  const auto run_as = [&](int32_t rank, Pair half) {
    const Device device("host");
    device.join(id, rank, 2, 60);
    auto options = source(rank == 0 ? kSwapHalves : std::string_view());
    if (rank == 1) options.path = saved.c_str();
    Executable executable(device, options);
    Pair other{};
    executable.run({tensor(half)}, {tensor(other)});
    return other;
  };
  std::future<Pair> second = std::async(std::launch::async, run_as, 1, Pair{3, 4});
  EXPECT_EQ(run_as(0, {1, 2}), (Pair{3, 4}));
  EXPECT_EQ(second.get(), (Pair{1, 2}));
  std::filesystem::remove(saved);
}

TEST(JoinedDevices, MistakesAreNamed) {
  const Device device("host");
  const reprise_communicator_id id = device.create_communicator_id();
  expect_error(REPRISE_INVALID, "no rank 2 of 2", [&] { device.join(id, 2, 2); });
  expect_error(REPRISE_INVALID, "the id was not made", [&] { device.join({}, 0, 2); });
  expect_error(REPRISE_FAILED, "rank 1 did not join within 0.1 s",
               [&] { device.join(id, 0, 2, 0.1); });
  Pair half{};
  Pair other{};
  expect_error(REPRISE_INVALID, "reprise_device_join", [&] {
    Executable(device, source(kSwapHalves)).run({tensor(half)}, {tensor(other)});
  });
}

}  // namespace
}  // namespace reprise::testing
