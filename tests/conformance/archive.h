#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace reprise::conformance {

inline constexpr const char* kWhereToGetIt =
    "needs $REPRISE_SHARED/conformance/stablehlo-3c9301c.tar.xz, which holds the folders "
    "stablehlo/testdata and stablehlo/tests/interpret of github.com/openxla/stablehlo at that "
    "commit, as stablehlo/testdata and stablehlo/interpret";

struct Program {
  // The file's path in the archive without .mlir, then #N for one of a file's several programs.
  std::string name;
  std::string text;
};

// Those for several call interpreter.run_parallel.
enum class Processes : uint8_t { kOne, kSeveral };

// The programs in a folder of the archive, in order of name. Nothing without it.
std::optional<std::vector<Program>> programs_in(const std::string& folder,
                                                Processes processes = Processes::kOne);

}  // namespace reprise::conformance
