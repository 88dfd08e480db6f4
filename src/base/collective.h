#pragma once

#include <cstdint>
#include <string_view>

namespace reprise {

// What the members of a group of devices do with their operands. Pieces are equal, and lie in the
// order of the group.
enum class CollectiveKind : uint8_t {
  // Each gets the sum of all.
  kAllReduce,
  // Each gets all, as pieces.
  kAllGather,
  // Each gets its piece of the sum of all.
  kReduceScatter,
  // Each gets its piece of every operand.
  kAllToAll,
  // Each gets the operand of the first. A device in no group gets zeros.
  kBroadcast,
  // A group is a source and a target. A device that is no target gets zeros.
  kPermute,
  // Without an operand or groups: the device's own rank, as a u32.
  kRank,
};

constexpr std::string_view collective_name(CollectiveKind kind) {
  constexpr std::string_view kNames[] = {"all_reduce", "all_gather",           "reduce_scatter",
                                         "all_to_all", "collective_broadcast", "collective_permute",
                                         "rank"};
  return kNames[static_cast<size_t>(kind)];
}

}  // namespace reprise
