#pragma once

#include <string>
#include <string_view>

#include "ir/sharding.h"
#include "pjrt/client.h"

namespace reprise::pjrt {

// Which devices run a program.
struct Assignment {
  DeviceGrid grid;
  // Their ids, in the order of ranks.
  Dims devices;
};

// This process's own if it has enough.
Dims default_devices(PJRT_Client& client, int64_t count);

// From XLA's CompileOptionsProto. Throws an InputError if that is damaged, or does not suit the
// client.
Assignment assignment_in_options(PJRT_Client& client, std::string_view options);
// As XLA's DeviceAssignmentProto.
std::string proto_of(const Assignment& assignment);

// A serialised executable is a .reprise file, behind its options unless it runs on device 0 alone.
struct SerializedParts {
  std::string_view options;
  std::string_view program;
};
std::string with_options(const SerializedParts& parts);
SerializedParts split_serialized(std::string_view bytes);

}  // namespace reprise::pjrt
