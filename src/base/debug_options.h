#pragma once

#include <cstdint>
#include <string_view>

namespace reprise {

// Where a loop runs: see docs/internals/loops.md.
enum class LoopRung : uint8_t { kAuto, kThread, kBlock, kCluster, kGrid, kGraph };

// Which matmuls and convolutions are generated, of those that can be: see
// docs/internals/contractions.md. kFlash is kAuto, with flash attention at any size.
enum class Contractions : uint8_t { kAuto, kLibrary, kGenerated, kFlash };

// For tests, measurements and finding faults. docs/internals/development.md lists them.
struct DebugOptions {
  // A loop that cannot take this rung runs in the graph.
  LoopRung loop_rung = LoopRung::kAuto;
  Contractions contractions = Contractions::kAuto;
  // A GPU uses nothing that came with sm_90.
  bool old_gpu = false;
  // The host gets the kinds of kernel that a GPU would, though it runs them slowly.
  bool like_a_gpu = false;
  bool verify_passes = false;

  // Of "loop_rung=block,verify_passes". Throws an InputError that says what is expected.
  static DebugOptions parse(std::string_view text);
  // Of $REPRISE_DEBUG.
  static DebugOptions from_environment();
};

}  // namespace reprise
