#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "pjrt/client.h"

namespace reprise::pjrt {

// Devices that do collectives together, whatever the program. The client's `spreading` guards it.
class Team {
 public:
  // For each member in this process, in the order of ranks.
  using Communicators = std::vector<std::shared_ptr<Communicator>>;

  static Team& of(PJRT_Client& client, const Dims& devices);
  Team(PJRT_Client& client, Dims devices);

  // The members join when this is first called. After a failure they join anew if they are all in
  // this process. If not, it throws: the others cannot be told which run to go on from.
  const Communicators& communicators();
  // Once the members' runs have ended, calls it for all of them at once, as they may wait for each
  // other.
  void on_each_member(const std::function<void(size_t member)>& work) const;

 private:
  void join_all();

  PJRT_Client& client_;
  const Dims devices_;
  // Of the members in this process.
  std::vector<int> ranks_;
  Communicators communicators_;
  std::optional<std::string> failure_;
};

}  // namespace reprise::pjrt
