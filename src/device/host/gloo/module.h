#pragma once

#include <cstddef>
#include <cstdint>

// Gloo comes only as a shared library, with others in its wake. So its one user is a module of its
// own, libreprise_gloo.so, which is loaded when host devices span processes. The module has another
// C++ runtime than we do: neither an exception nor a string may cross over.
namespace reprise::host {

struct Message {
  int peer = 0;
  std::byte* data = nullptr;
  int64_t bytes = 0;
};

struct GlooLink;

struct GlooSetup {
  int rank = 0;
  int ranks = 0;
  int64_t timeout_milliseconds = 0;
  // Null for the address of the machine's name.
  const char* interface = nullptr;
  // A store of keys and values. Each returns false if it fails. A value lasts until the next call.
  void* store = nullptr;
  bool (*put)(void* store, const char* key, const char* value, size_t size) = nullptr;
  bool (*get)(void* store, const char* key, const char** value, size_t* size) = nullptr;
};

// Those that return text give null for success, or a message that lasts until their next call.
struct GlooFunctions {
  GlooLink* (*create)();
  const char* (*connect)(GlooLink* link, const GlooSetup& setup);
  const char* (*exchange)(GlooLink* link, const Message* sent, size_t sent_count,
                          const Message* received, size_t received_count);
  void (*interrupt)(GlooLink* link);
  void (*destroy)(GlooLink* link);
};

}  // namespace reprise::host

extern "C" const reprise::host::GlooFunctions* reprise_gloo_functions();
