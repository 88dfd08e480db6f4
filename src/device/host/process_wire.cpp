#include <dlfcn.h>

#include <cmath>
#include <filesystem>
#include <utility>

#include "base/environment.h"
#include "base/text.h"
#include "device/host/wire.h"
#include "device/shared_library.h"

namespace reprise::host {
namespace {

const GlooFunctions& load_gloo() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&load_gloo), &self);
  try {
    SharedLibrary module(
        {std::filesystem::path(self.dli_fname).replace_filename("libreprise_gloo.so")});
    const GlooFunctions* functions =
        module.function<decltype(&reprise_gloo_functions)>("reprise_gloo_functions")();
    module.keep_forever();
    return *functions;
  } catch (const RunError& error) {
    throw RunError(
        strf("host devices in several processes need Gloo (Debian's libgloo-dev), both "
             "when Reprise is built and when it runs: {}",
             error.what()));
  }
}

// Stands between the module and the store, and keeps what the store throws.
struct StoreCalls {
  template <typename Call>
  static bool attempt(void* calls, const Call& call) noexcept {
    auto& self = *static_cast<StoreCalls*>(calls);
    try {
      call(self);
      return true;
    } catch (const std::exception& error) {
      self.error = error.what();
      return false;
    }
  }

  static bool put(void* calls, const char* key, const char* value, size_t size) {
    return attempt(calls, [&](StoreCalls& self) { self.store.put(key, {value, size}); });
  }

  static bool get(void* calls, const char* key, const char** value, size_t* size) {
    return attempt(calls, [&](StoreCalls& self) {
      self.value = self.store.get(key, self.timeout);
      *value = self.value.data();
      *size = self.value.size();
    });
  }

  const KeyValueStore& store;
  double timeout;
  std::string value;
  std::string error;
};

class ProcessWire final : public Wire {
 public:
  ProcessWire(const GlooFunctions& gloo, const Membership& membership, const KeyValueStore& store)
      : gloo_(gloo), link_(gloo.create(), gloo.destroy) {
    StoreCalls calls{store, membership.timeout};
    const std::optional<std::string> interface = environment_variable("GLOO_SOCKET_IFNAME");
    const char* error = gloo_.connect(
        link_.get(),
        {membership.rank, membership.ranks, std::llround(std::ceil(membership.timeout * 1e3)),
         interface ? interface->c_str() : nullptr, &calls, StoreCalls::put, StoreCalls::get});
    if (error == nullptr) return;
    throw RunError(strf("rank {} could not join the others: {}", membership.rank,
                        calls.error.empty() ? error : calls.error));
  }

  void exchange(const Messages& sent, const Messages& received) override {
    const char* error =
        gloo_.exchange(link_.get(), sent.data(), sent.size(), received.data(), received.size());
    if (error != nullptr)
      throw RunError(strf("a peer has left a collective, or is late for it: {}", error));
  }

  void interrupt(const std::string& /*reason*/) override { gloo_.interrupt(link_.get()); }

 private:
  const GlooFunctions& gloo_;
  const std::unique_ptr<GlooLink, void (*)(GlooLink*)> link_;
};

}  // namespace

std::unique_ptr<Wire> join_processes(const Membership& membership, const KeyValueStore& store) {
  static const GlooFunctions& gloo = load_gloo();
  return std::make_unique<ProcessWire>(gloo, membership, store);
}

}  // namespace reprise::host
