#pragma once

#include <pjrt_c_api.h>

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "pjrt/backend.h"
#include "pjrt/topology.h"

namespace reprise::pjrt {

class Team;

inline constexpr std::string_view kMemoryKind = "device";

struct Memory : PJRT_Memory {
  PJRT_Device* device = nullptr;
  std::string name;
  // What the caller attaches to it.
  std::mutex mutex;
  std::map<const void*, std::shared_ptr<void>> attachments;
};

}  // namespace reprise::pjrt

// NOLINTBEGIN(readability-identifier-naming)
struct PJRT_DeviceDescription {
  int id = 0;
  reprise::pjrt::Topology::Site site;
  std::string short_name;
  std::string name;
};

// Of any process. It has one memory.
struct PJRT_Device {
  bool is_addressable() const;
  // Throws an InputError if it is another process's.
  reprise::pjrt::Backend& backend();

  PJRT_Client* client = nullptr;
  PJRT_DeviceDescription description;
  reprise::pjrt::Memory the_memory;
  // It also serves as a list of one.
  PJRT_Memory* const memory = &the_memory;
  std::atomic<reprise::pjrt::Backend*> opened = nullptr;
};

struct PJRT_Client {
  // Throws an InputError if there is none.
  PJRT_Device& device_with_id(int64_t id);

  const reprise::pjrt::Topology topology;
  std::deque<PJRT_Device> all;
  // Lists that the caller is lent.
  std::vector<PJRT_Device*> devices;
  std::vector<PJRT_Device*> addressable_devices;
  std::vector<PJRT_Memory*> addressable_memories;
  // Held while a run is submitted to several devices, so that all get their runs in one order.
  std::mutex spreading;
  // By the ids of their devices, in the order of ranks. Guarded by `spreading`.
  std::map<reprise::Dims, std::shared_ptr<reprise::pjrt::Team>> teams;
};
// NOLINTEND(readability-identifier-naming)

namespace reprise::pjrt {

inline PJRT_Device& device_of(PJRT_Memory* memory) { return *static_cast<Memory*>(memory)->device; }

}  // namespace reprise::pjrt
