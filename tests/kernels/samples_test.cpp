#include "kernels/samples.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "formats/programs/stablehlo_text.h"
#include "reference/interpreter.h"
#include "runtime/executable.h"
#include "support/device_test.h"
#include "support/programs.h"
#include "support/targets.h"

namespace reprise {
namespace {

// What a kernel gets on every GPU without asking for more.
constexpr int kSharedBytes = 48 * 1024;

class Kernels : public ::testing::TestWithParam<KernelSample> {
 protected:
  void check(Device& device, const std::function<Plan(const Module&)>& make_plan) {
    const TestProgram program = GetParam().program();
    const Module module = formats::parse_stablehlo(program.text, "sample.mlir");
    Executable executable(device, make_plan(module));
    for (const Kernel& kernel : executable.plan().kernels) {
      // These may claim much of a multiprocessor's memory, to have one to themselves.
      const bool claims =
          kernel.name.starts_with("attention_") || kernel.name.starts_with("columns_");
      EXPECT_LE(kernel.shared_bytes,
                std::max(kSharedBytes, claims ? device.machine().shared_bytes : 0));
      EXPECT_LE(kernel.threads, 1024);
    }
    EXPECT_TRUE(equal_results(executable.run(program.arguments),
                              reference::interpret(module, program.arguments)));
  }
};

TEST_P(Kernels, MatchTheReferenceOnTheHost) {
  const std::unique_ptr<Device> host = open_host_device({.shuffle_seed = 1});
  check(*host, [&](const Module& module) { return compile_for(*host, module); });
}

// A large GPU's kernels divide their work differently.
TEST_P(Kernels, OfALargeGpuMatchTheReferenceOnTheHost) {
  LargeTarget target;
  check(*open_host_device({.shuffle_seed = 2}),
        [&](const Module& module) { return compiler::compile(module, target); });
}

TEST_P(Kernels, MatchTheReferenceOnTheGpu) {
  if (describe_cuda_devices().empty()) GTEST_SKIP() << "needs a GPU";
  const std::unique_ptr<Device> gpu = open_cuda_device();
  check(*gpu, [&](const Module& module) { return compile_for(*gpu, module); });
}

INSTANTIATE_TEST_SUITE_P(Samples, Kernels, ::testing::ValuesIn(all_samples()),
                         ::testing::PrintToStringParamName());

TEST(PackedStages, ShareKernels) {
  LargeTarget target;
  std::vector<size_t> thunks;
  for (const KernelSample& sample : packing_samples()) {
    thunks.push_back(
        compiler::compile(formats::parse_stablehlo(sample.program().text, "sample.mlir"), target)
            .thunks.size());
  }
  EXPECT_EQ(thunks, (std::vector<size_t>{1, 1, 2, 1, 2, 2}));
}

// Weights are on their way while the kernel before still runs, but what that one writes is not.
TEST(PackedStages, LoadOnlyArgumentsEarly) {
  LargeTarget target;
  OpWriter w;
  const Tensor sums = w.sum(w.whole_numbers({DType::kF32, {900, 4096}}), {0});
  const Tensor scaled = w.map("multiply", {w.reverse(sums, {0}), w.whole_numbers(sums.type)});
  const Plan plan =
      compiler::compile(formats::parse_stablehlo(w.finish({scaled}).text, "sample.mlir"), target);
  const auto& call = std::get<KernelThunk>(plan.thunks.back().work);
  const std::string& source = plan.kernels[call.kernel].source;
  const size_t first = source.find(".early0(");
  ASSERT_LT(first, source.find("RP_WAIT"));
  const std::string early = source.substr(first, source.find("RP_WAIT") - first);
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    EXPECT_EQ(early.find("RP_ARGUMENT(" + std::to_string(i) + ")") != std::string::npos,
              call.arguments[i].space == Space::kArgument)
        << early;
  }
}

class Calls : public DeviceTest {};

TEST_P(Calls, WorkInFunctionsLoopsAndReducers) {
  expect_matches_reference(R"(
    func.func @main(%x: tensor<5x70xi32>, %y: tensor<5x70xi32>) -> (tensor<5xi32>, tensor<5x70xi32>) {
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %three = stablehlo.constant dense<3> : tensor<i32>
      %a:2 = call @twice(%x, %y) : (tensor<5x70xi32>, tensor<5x70xi32>) -> (tensor<5x70xi32>, tensor<5x70xi32>)
      %b:3 = stablehlo.while(%i = %zero, %p = %a#1, %q = %a#0) : tensor<i32>, tensor<5x70xi32>, tensor<5x70xi32>
      cond {
        %more = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      } do {
        %one = stablehlo.constant dense<1> : tensor<i32>
        %next = func.call @plus(%i, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
        %c:2 = func.call @step(%p, %q) : (tensor<5x70xi32>, tensor<5x70xi32>) -> (tensor<5x70xi32>, tensor<5x70xi32>)
        stablehlo.return %next, %c#0, %c#1 : tensor<i32>, tensor<5x70xi32>, tensor<5x70xi32>
      }
      %sum = "stablehlo.reduce"(%b#1, %zero) <{dimensions = array<i64: 1>}> ({
      ^bb0(%l: tensor<i32>, %r: tensor<i32>):
        %s = func.call @plus(%l, %r) : (tensor<i32>, tensor<i32>) -> tensor<i32>
        stablehlo.return %s : tensor<i32>
      }) : (tensor<5x70xi32>, tensor<i32>) -> tensor<5xi32>
      return %sum, %b#2 : tensor<5xi32>, tensor<5x70xi32>
    }
    func.func private @twice(%x: tensor<5x70xi32>, %y: tensor<5x70xi32>) -> (tensor<5x70xi32>, tensor<5x70xi32>) {
      %a:2 = call @step(%x, %y) : (tensor<5x70xi32>, tensor<5x70xi32>) -> (tensor<5x70xi32>, tensor<5x70xi32>)
      %b:2 = call @step(%a#0, %a#1) : (tensor<5x70xi32>, tensor<5x70xi32>) -> (tensor<5x70xi32>, tensor<5x70xi32>)
      return %b#0, %b#1 : tensor<5x70xi32>, tensor<5x70xi32>
    }
    func.func private @step(%x: tensor<5x70xi32>, %y: tensor<5x70xi32>) -> (tensor<5x70xi32>, tensor<5x70xi32>) {
      %mirrored = stablehlo.reverse %x, dims = [1] : tensor<5x70xi32>
      %sum = stablehlo.add %mirrored, %y : tensor<5x70xi32>
      return %y, %sum : tensor<5x70xi32>, tensor<5x70xi32>
    }
    func.func private @plus(%x: tensor<i32>, %y: tensor<i32>) -> tensor<i32> {
      %sum = stablehlo.add %x, %y : tensor<i32>
      return %sum : tensor<i32>
    })",
                           device());
}

REPRISE_ON_EVERY_DEVICE(Calls);

}  // namespace
}  // namespace reprise
