#include <algorithm>
#include <chrono>
#include <map>
#include <utility>

#include "base/text.h"
#include "device/host/wire.h"

namespace reprise::host {
namespace {

// What the ranks of one id share.
struct Meeting {
  explicit Meeting(int ranks) : arrived(ranks), departures(ranks) {}

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<bool> arrived;
  // Why each has left.
  std::vector<std::optional<std::string>> departures;
  // By sender and receiver: the one message that is on its way.
  std::map<std::pair<int, int>, std::vector<std::byte>> mail;
};

std::shared_ptr<Meeting> meeting_for(const Membership& membership) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<Meeting>> meetings;
  const std::scoped_lock lock(mutex);
  std::erase_if(meetings, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Meeting> meeting = meetings[membership.id].lock();
  if (!meeting) meetings[membership.id] = meeting = std::make_shared<Meeting>(membership.ranks);
  return meeting;
}

class ThreadWire final : public Wire {
 public:
  explicit ThreadWire(const Membership& membership)
      : rank_(membership.rank), timeout_(membership.timeout), meeting_(meeting_for(membership)) {
    const std::scoped_lock lock(meeting_->mutex);
    if (std::ssize(meeting_->arrived) != membership.ranks) {
      throw InputError(strf("another rank has joined this id as one of {}, not of {}",
                            meeting_->arrived.size(), membership.ranks));
    }
    if (meeting_->arrived[rank_])
      throw InputError(strf("rank {} has joined this id already", rank_));
    meeting_->arrived[rank_] = true;
    meeting_->changed.notify_all();
  }

  ~ThreadWire() override { interrupt("it was closed"); }

  void wait_for_all() {
    std::unique_lock lock(meeting_->mutex);
    for (int peer = 0; peer < std::ssize(meeting_->arrived); ++peer) {
      wait_for(peer, "join", lock, [&]() -> bool { return meeting_->arrived[peer]; });
    }
  }

  void exchange(const Messages& sent, const Messages& received) override {
    auto& mail = meeting_->mail;
    for (const Message& message : sent) {
      std::vector<std::byte> bytes(message.data, message.data + message.bytes);
      const std::pair link(rank_, message.peer);
      std::unique_lock lock(meeting_->mutex);
      wait_for(message.peer, "reach a collective", lock, [&] { return !mail.contains(link); });
      mail.emplace(link, std::move(bytes));
      meeting_->changed.notify_all();
    }
    for (const Message& message : received) {
      const std::pair link(message.peer, rank_);
      std::unique_lock lock(meeting_->mutex);
      wait_for(message.peer, "reach a collective", lock, [&] { return mail.contains(link); });
      const std::vector<std::byte> bytes = std::move(mail.extract(link).mapped());
      meeting_->changed.notify_all();
      lock.unlock();
      if (std::ssize(bytes) != message.bytes) {
        throw RunError(strf("rank {} sent {} bytes for {}: the ranks run different programs",
                            message.peer, bytes.size(), message.bytes));
      }
      std::ranges::copy(bytes, message.data);
    }
  }

  void interrupt(const std::string& reason) override {
    const std::scoped_lock lock(meeting_->mutex);
    if (!meeting_->departures[rank_]) meeting_->departures[rank_] = reason;
    meeting_->changed.notify_all();
  }

 private:
  template <typename Ready>
  void wait_for(int peer, const char* deed, std::unique_lock<std::mutex>& lock,
                const Ready& ready) {
    const auto& departures = meeting_->departures;
    meeting_->changed.wait_for(lock, std::chrono::duration<double>(timeout_),
                               [&] { return ready() || departures[peer] || departures[rank_]; });
    if (ready()) return;
    for (const int rank : {rank_, peer}) {
      if (const auto& reason = departures[rank])
        throw RunError(strf("rank {} has left: {}", rank, *reason));
    }
    throw RunError(strf("rank {} did not {} within {} s", peer, deed, timeout_));
  }

  const int rank_;
  const double timeout_;
  const std::shared_ptr<Meeting> meeting_;
};

}  // namespace

std::unique_ptr<Wire> join_threads(const Membership& membership) {
  auto wire = std::make_unique<ThreadWire>(membership);
  wire->wait_for_all();
  return wire;
}

}  // namespace reprise::host
