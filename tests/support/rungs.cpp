#include "support/rungs.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/text.h"
#include "formats/programs/stablehlo_text.h"
#include "plan/walk.h"
#include "reference/interpreter.h"
#include "runtime/executable.h"
#include "support/loop_writer.h"
#include "support/programs.h"
#include "support/targets.h"

namespace reprise {
namespace {

const char* name_of(LoopRung rung) {
  return std::array{"auto", "thread", "block", "cluster", "grid", "graph"}[static_cast<int>(rung)];
}

}  // namespace

void RungTest::SetUp() {
  if (std::get<0>(GetParam()) == "host") return;
  if (describe_cuda_devices().empty()) GTEST_SKIP() << "there is no GPU";
  device_ = open_cuda_device();
  if (rung() == LoopRung::kCluster && device_->machine().cluster_blocks == 1) {
    GTEST_SKIP() << "the GPU has no clusters";
  }
}

Device& RungTest::device(uint64_t seed) {
  if (std::get<0>(GetParam()) == "host") device_ = open_host_device({.shuffle_seed = seed});
  return *device_;
}

bool RungTest::check(const std::string& text, const std::vector<Array>& arguments, uint64_t seed) {
  const std::string context = strf("REPRISE_SEED_FIRST={} REPRISE_SEED_COUNT=1\n", seed);
  try {
    const Module module = formats::parse_stablehlo(text, "loop.mlir");
    Device& where = device(seed);
    const Plan plan = compile_for(where, module, {.loop_rung = rung()});
    const std::vector<std::string> notes = loop_notes(plan);
    EXPECT_TRUE(runs_as_interpreted(where, plan, module, arguments))
        << context << join(notes, "\n") << "\n"
        << text;
    return std::ranges::any_of(notes,
                               [&](auto& note) { return note.starts_with(note_of(rung())); });
  } catch (const std::exception& error) {
    ADD_FAILURE() << context << error.what() << "\n" << text;
    return false;
  }
}

::testing::AssertionResult runs_as_interpreted(Device& device, const Plan& plan,
                                               const Module& module,
                                               const std::vector<Array>& arguments) {
  Dims found;
  Dims expected;
  const auto report = [&](const HostThunk& /*thunk*/, auto operands, auto /*results*/, void*) {
    int32_t value = 0;
    std::memcpy(&value, operands[0], sizeof value);
    found.push_back(value);
  };
  const auto note = [&](const Op& /*call*/, const std::vector<Array>& operands) {
    expected.push_back(operands[0].integer(0));
    return std::vector<Array>();
  };
  Executable executable(device, plan, {.custom_calls = {{LoopWriter::kReport, {report, true}}}});
  const ::testing::AssertionResult result = equal_results(
      executable.run(arguments), reference::interpret(module, arguments, {.external = note}));
  if (!result || found == expected) return result;
  return ::testing::AssertionFailure()
         << strf("it reported [{}], not [{}]", join(found, ", "), join(expected, ", "));
}

std::vector<std::string> loop_notes(const Plan& plan) {
  std::vector<std::string> notes;
  for_each_thunk(plan.thunks, [&](const Thunk& thunk) {
    if (!thunk.note.empty()) notes.push_back(thunk.note);
  });
  return notes;
}

std::string note_of(LoopRung rung) {
  return rung == LoopRung::kGraph ? "a loop of the graph" : strf("one kernel: a {}", name_of(rung));
}

std::string name_of_rung_test(const ::testing::TestParamInfo<RungTest::ParamType>& test) {
  return strf("{}_{}", std::get<0>(test.param), name_of(std::get<1>(test.param)));
}

}  // namespace reprise
