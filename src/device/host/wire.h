#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/communicator.h"
#include "device/host/gloo/module.h"

namespace reprise::host {

using Messages = std::vector<Message>;

// Carries bytes between host devices.
class Wire {
 public:
  virtual ~Wire() = default;

  // At most one message to and one from each other rank, none empty. Throws a RunError if a peer
  // has left, or keeps it waiting beyond the timeout.
  virtual void exchange(const Messages& sent, const Messages& received) = 0;
  // As Transport's.
  virtual void interrupt(const std::string& reason) = 0;
};

// Each returns once all ranks have called it. The first is for threads of one process.
std::unique_ptr<Wire> join_threads(const Membership& membership);
std::unique_ptr<Wire> join_processes(const Membership& membership, const KeyValueStore& store);

}  // namespace reprise::host
