#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "base/nibbles.h"
#include "pjrt/client.h"
#include "pjrt/events.h"

// An array on a device. Its elements are there once `written` has finished. Those of 4 bits are
// packed.
// NOLINTNEXTLINE(readability-identifier-naming)
struct PJRT_Buffer {
 public:
  PJRT_Buffer(reprise::pjrt::Memory& place, reprise::TensorType type, reprise::DeviceMemory memory,
              std::shared_ptr<reprise::pjrt::Outcome> written, bool is_borrowed = false)
      : place(place),
        device(*place.device),
        type(std::move(type)),
        written(std::move(written)),
        is_borrowed(is_borrowed),
        memory_(std::move(memory)) {}

  int64_t bytes() const { return reprise::packed_type(type).bytes(); }
  // Throws an InputError if it has been deleted or donated.
  reprise::DeviceMemory memory() const;
  bool is_deleted() const;
  void release();
  // Throws the error of the run that writes it, or an InputError if that would wait for this
  // thread.
  void wait_until_written() const;

  // Another library reads `memory` until the loan is ended, whatever becomes of the array.
  void lend(reprise::DeviceMemory memory);
  void end_loan();
  // Of the first loan, or else of the array. Null for an empty one, as other libraries expect.
  std::byte* lent_address() const;

  reprise::pjrt::Memory& place;
  PJRT_Device& device;
  const reprise::TensorType type;
  const std::shared_ptr<reprise::pjrt::Outcome> written;
  // Whether the memory is another library's. It is then never overwritten, and runs hold it.
  const bool is_borrowed;

 private:
  mutable std::mutex mutex_;
  reprise::DeviceMemory memory_;
  reprise::DeviceMemory lent_;
  int64_t loans_ = 0;
};

namespace reprise::pjrt {

// Later runs do not wait for transfers, so this waits, for the buffer and then for its copy.
DeviceMemory copy_of(const PJRT_Buffer& buffer, const Memory& destination);

// From the host's memory, as a device holds it. It has been written.
PJRT_Buffer* uploaded(Memory& place, const TensorType& type, const std::byte* elements);

}  // namespace reprise::pjrt
