#pragma once

#include <pjrt_c_api.h>

#include <optional>
#include <string>
#include <vector>

#include "device/communicator.h"

namespace reprise::pjrt {

// The devices of all processes, and how those reach each other.
struct Topology {
  struct Site {
    int process = 0;
    // Among the visible GPUs, or the host devices, of its process.
    int ordinal = 0;
    std::string kind;
  };

  bool on_gpu = false;
  int process = 0;
  // By the device's id.
  std::vector<Site> sites;
  // In seconds, for anything that waits for another device.
  double timeout = 0;
  // That of jax.distributed, if there are several processes.
  std::optional<KeyValueStore> store;
};

// From the environment and JAX's options. With several processes it waits for all of them.
Topology find_topology(const PJRT_Client_Create_Args& call);

// A view whose keys are apart from all others.
KeyValueStore with_prefix(const KeyValueStore& store, const std::string& prefix);

}  // namespace reprise::pjrt
