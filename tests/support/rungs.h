#pragma once

#include <gtest/gtest.h>

#include <string>
#include <tuple>
#include <vector>

#include "compiler/compiler.h"
#include "device/devices.h"

namespace reprise {

// A fixture that runs each TEST_P on each device and each rung of a loop kernel.
class RungTest : public ::testing::TestWithParam<std::tuple<std::string, LoopRung>> {
 protected:
  void SetUp() override;

  LoopRung rung() const { return std::get<1>(GetParam()); }
  // On the host, a hostile device of that seed.
  Device& device(uint64_t seed = 0);

  // Fails the test unless the program gives the interpreter's results. Returns whether a loop of it
  // took the rung.
  bool check(const std::string& text, const std::vector<Array>& arguments, uint64_t seed);

 private:
  std::unique_ptr<Device> device_;
};

// Whether the plan gives the interpreter's results, and makes the same calls of
// LoopWriter::kReport.
::testing::AssertionResult runs_as_interpreted(Device& device, const Plan& plan,
                                               const Module& module,
                                               const std::vector<Array>& arguments);

// What each loop of the plan says of its rung, outer loops first.
std::vector<std::string> loop_notes(const Plan& plan);
// How such a note begins.
std::string note_of(LoopRung rung);

std::string name_of_rung_test(const ::testing::TestParamInfo<RungTest::ParamType>& test);

#define REPRISE_ON_EVERY_RUNG(Fixture)                                            \
  INSTANTIATE_TEST_SUITE_P(                                                       \
      Rungs, Fixture,                                                             \
      ::testing::Combine(::testing::Values("host", "cuda"),                       \
                         ::testing::Values(LoopRung::kThread, LoopRung::kBlock,   \
                                           LoopRung::kCluster, LoopRung::kGrid)), \
      name_of_rung_test)

}  // namespace reprise
