#include "device/host/gloo/module.h"

#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/store.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>

#include <memory>
#include <mutex>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace reprise::host {

struct GlooLink {
  std::shared_ptr<gloo::rendezvous::Context> context;
  std::string error;
  // For these two, which interrupt() reaches from another thread.
  std::mutex mutex;
  std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> in_flight;
  bool interrupted = false;
};

namespace {

// Messages between two ranks keep their order within a slot.
constexpr uint64_t kSlot = 1;

class BorrowedStore final : public gloo::rendezvous::Store {
 public:
  explicit BorrowedStore(const GlooSetup& setup) : setup_(setup) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    if (!setup_.put(setup_.store, key.c_str(), data.data(), data.size())) {
      throw std::runtime_error("cannot put " + key);
    }
  }

  std::vector<char> get(const std::string& key) override {
    const char* value = nullptr;
    size_t size = 0;
    if (!setup_.get(setup_.store, key.c_str(), &value, &size)) {
      throw std::runtime_error("cannot get " + key);
    }
    return {value, value + size};
  }

  using Store::wait;
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) get(key);
  }

 private:
  const GlooSetup& setup_;
};

template <typename Work>
const char* error_of(GlooLink& link, const Work& work) {
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    link.error = error.what();
    return link.error.c_str();
  }
}

// Later releases of Gloo take the store by a pointer.
template <typename Context>
void connect_all(Context& context, const std::shared_ptr<gloo::rendezvous::Store>& store,
                 std::shared_ptr<gloo::transport::Device> device) {
  if constexpr (requires { context.connectFullMesh(*store, device); }) {
    context.connectFullMesh(*store, device);
  } else {
    context.connectFullMesh(store, device);
  }
}

const char* connect_link(GlooLink* link, const GlooSetup& setup) {
  return error_of(*link, [&] {
    gloo::transport::tcp::attr address;
    if (setup.interface != nullptr) address.iface = setup.interface;
    link->context = std::make_shared<gloo::rendezvous::Context>(setup.rank, setup.ranks);
    link->context->setTimeout(std::chrono::milliseconds(setup.timeout_milliseconds));
    connect_all(*link->context, std::make_shared<BorrowedStore>(setup),
                gloo::transport::tcp::CreateDevice(address));
  });
}

void start(GlooLink& link, std::span<const Message> sent, std::span<const Message> received) {
  const std::scoped_lock lock(link.mutex);
  if (link.interrupted) throw std::runtime_error("interrupted");
  const auto buffer_for = [&](const Message& message) {
    return link.in_flight
        .emplace_back(link.context->createUnboundBuffer(message.data, message.bytes))
        .get();
  };
  for (const Message& message : received) buffer_for(message)->recv(message.peer, kSlot);
  for (const Message& message : sent) buffer_for(message)->send(message.peer, kSlot);
}

const char* exchange(GlooLink* link, const Message* sent, size_t sent_count,
                     const Message* received, size_t received_count) {
  const char* error = error_of(*link, [&] {
    start(*link, {sent, sent_count}, {received, received_count});
    for (size_t i = 0; i < link->in_flight.size(); ++i) {
      gloo::transport::UnboundBuffer& buffer = *link->in_flight[i];
      const bool done = i < received_count ? buffer.waitRecv() : buffer.waitSend();
      if (!done) throw std::runtime_error("interrupted");
    }
  });
  const std::scoped_lock lock(link->mutex);
  link->in_flight.clear();
  return error;
}

void interrupt(GlooLink* link) {
  const std::scoped_lock lock(link->mutex);
  link->interrupted = true;
  for (const auto& buffer : link->in_flight) {
    buffer->abortWaitRecv();
    buffer->abortWaitSend();
  }
  try {
    link->context->closeConnections();
  } catch (const std::exception&) {
    return;  // The peers then find out by their timeout.
  }
}

}  // namespace
}  // namespace reprise::host

const reprise::host::GlooFunctions* reprise_gloo_functions() {
  using namespace reprise::host;
  static constexpr GlooFunctions kFunctions{[] { return new GlooLink; }, connect_link, exchange,
                                            interrupt, [](GlooLink* link) { delete link; }};
  return &kFunctions;
}
