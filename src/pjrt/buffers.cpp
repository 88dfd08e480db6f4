#include "pjrt/buffers.h"

#include <algorithm>

#include "pjrt/elements.h"
#include "pjrt/entry_points.h"
#include "pjrt/layouts.h"
#include "pjrt/python_callbacks.h"
#include "pjrt/python_waits.h"
#include "pjrt/sharing.h"

reprise::DeviceMemory PJRT_Buffer::memory() const {
  const std::scoped_lock lock(mutex_);
  if (!memory_) throw reprise::InputError("Buffer has been deleted or donated.");
  return memory_;
}

bool PJRT_Buffer::is_deleted() const {
  const std::scoped_lock lock(mutex_);
  return !memory_;
}

void PJRT_Buffer::wait_until_written() const {
  if (!written->is_finished() && device.backend().stream->is_own_thread()) {
    throw reprise::InputError(
        "a callback cannot use this array: it comes from a call that is queued behind the "
        "callback");
  }
  written->wait_beside_python();
}

void PJRT_Buffer::release() {
  // Its owner is told without the lock.
  reprise::DeviceMemory released;
  const std::scoped_lock lock(mutex_);
  released.swap(memory_);
}

void PJRT_Buffer::lend(reprise::DeviceMemory memory) {
  const std::scoped_lock lock(mutex_);
  if (loans_++ == 0) lent_.swap(memory);
}

void PJRT_Buffer::end_loan() {
  reprise::DeviceMemory released;
  const std::scoped_lock lock(mutex_);
  if (loans_ == 0) throw reprise::InputError("the buffer has no external reference");
  if (--loans_ == 0) released.swap(lent_);
}

std::byte* PJRT_Buffer::lent_address() const {
  if (type.elements() == 0) return nullptr;
  std::unique_lock lock(mutex_);
  if (lent_) return lent_.get();
  lock.unlock();
  return memory().get();
}

namespace reprise::pjrt {
namespace {

void require_row_major(const PJRT_Buffer_MemoryLayout* layout, const TensorType& type) {
  if (std::ranges::is_sorted(axes_of(layout, type))) return;
  throw Unimplemented("Reprise stores arrays in row-major order only");
}

// The caller's memory is always copied, so it can never be donated.
void upload(PJRT_Client_BufferFromHostBuffer_Args& call) {
  Memory& place = chosen_memory(*call.client, call.device, call.memory);
  const TensorType type = tensor_type(call.type, {call.dims, call.num_dims});
  require_row_major(call.device_layout, type);
  const std::span strides(call.byte_strides, call.num_byte_strides);
  const auto* first = static_cast<const std::byte*>(call.data);
  // This is also how JAX asks for a copy of a DLPack tensor that is on the GPU.
  const bool may_wait =
      call.host_buffer_semantics != PJRT_HostBufferSemantics_kImmutableOnlyDuringCall;
  if (may_wait && call.client->topology.on_gpu && place.device->backend().device->reaches(first)) {
    call.buffer = copy_of_shared(place, type, first, strides);
    call.done_with_host_buffer = new PJRT_Event{call.buffer->written};
    return;
  }
  if (is_stored_alike(type, strides)) {
    call.buffer = uploaded(place, type, first);
  } else {
    const Array elements = gather_elements(type, first, strides);
    const Array stored = is_nibble(type.dtype) ? packed(elements) : elements;
    call.buffer = uploaded(place, type, stored.data());
  }
  call.done_with_host_buffer = new PJRT_Event{Outcome::success()};
}

// Holding the memory keeps it from being reused, or changed in place, before it is read.
std::shared_ptr<Outcome> once_written(const PJRT_Buffer& buffer,
                                      std::function<void(const std::byte*)> read) {
  auto done = std::make_shared<Outcome>();
  buffer.written->then(
      [done, memory = buffer.memory(), read = std::move(read)](std::exception_ptr error) mutable {
        try {
          if (!error) read(memory.get());
        } catch (...) {
          error = std::current_exception();
        }
        memory.reset();
        done->finish(error);
      });
  return done;
}

void download(PJRT_Buffer_ToHostBuffer_Args& call) {
  const TensorType& type = call.src->type;
  require_row_major(call.host_layout, type);
  if (call.dst == nullptr) {
    call.dst_size = type.bytes();
    call.event = new PJRT_Event{Outcome::success()};
    return;
  }
  if (static_cast<int64_t>(call.dst_size) < type.bytes()) {
    throw InputError("the destination is smaller than " + type.str());
  }
  // JAX copies to another platform while it holds Python's lock, which a queued callback needs.
  if (!call.src->written->is_finished() &&
      (is_in_callback() ||
       (call.src->device.backend().runs_with_callbacks > 0 && holds_python_lock()))) {
    call.src->wait_until_written();
  }
  auto* to = static_cast<std::byte*>(call.dst);
  call.event = new PJRT_Event{
      once_written(*call.src, [&backend = call.src->device.backend(), type, to](const auto* from) {
        backend.transfer(to, from, packed_type(type).bytes());
        if (is_nibble(type.dtype)) unpack_in_place(type, to);
        clear_spare_bits(type, to);
      })};
}

PJRT_Buffer* copy_to(const PJRT_Buffer& buffer, Memory& place) {
  return new PJRT_Buffer(place, buffer.type, copy_of(buffer, place), Outcome::success());
}

}  // namespace

DeviceMemory copy_of(const PJRT_Buffer& buffer, const Memory& destination) {
  const int64_t bytes = buffer.bytes();
  const DeviceMemory source = buffer.memory();
  buffer.wait_until_written();
  DeviceMemory copy = destination.blocks().allocate(bytes, BlockCache::Use::kNow);
  destination.device->backend().transfer(copy.get(), source.get(), bytes);
  return copy;
}

PJRT_Buffer* uploaded(Memory& place, const TensorType& type, const std::byte* elements) {
  const int64_t bytes = packed_type(type).bytes();
  DeviceMemory memory = place.blocks().allocate(bytes, BlockCache::Use::kNow);
  place.device->backend().transfer(memory.get(), elements, bytes);
  return new PJRT_Buffer(place, type, std::move(memory), Outcome::success());
}

void define_buffers(PJRT_Api& api) {
  define(api.PJRT_Client_BufferFromHostBuffer, [](auto& call) { upload(call); });
  define(api.PJRT_Buffer_ToHostBuffer, [](auto& call) { download(call); });
  define(api.PJRT_Buffer_CopyToDevice,
         [](auto& call) { call.dst_buffer = copy_to(*call.buffer, call.dst_device->own_memory); });
  define(api.PJRT_Buffer_CopyToMemory,
         [](auto& call) { call.dst_buffer = copy_to(*call.buffer, ours(call.dst_memory)); });
  define(api.PJRT_Buffer_Destroy, [](auto& call) { delete call.buffer; });
  define(api.PJRT_Buffer_Delete, [](auto& call) { call.buffer->release(); });
  define(api.PJRT_Buffer_IsDeleted,
         [](auto& call) { call.is_deleted = call.buffer->is_deleted(); });
  define(api.PJRT_Buffer_ReadyEvent,
         [](auto& call) { call.event = new PJRT_Event{call.buffer->written}; });
  define(api.PJRT_Buffer_ElementType,
         [](auto& call) { call.type = buffer_type(call.buffer->type.dtype); });
  define(api.PJRT_Buffer_Dimensions, [](auto& call) {
    call.dims = call.buffer->type.dims.data();
    call.num_dims = call.buffer->type.dims.size();
  });
  define(api.PJRT_Buffer_UnpaddedDimensions, [](auto& call) {
    call.unpadded_dims = call.buffer->type.dims.data();
    call.num_dims = call.buffer->type.dims.size();
  });
  define(api.PJRT_Buffer_DynamicDimensionIndices, [](auto& call) {
    call.dynamic_dim_indices = nullptr;
    call.num_dynamic_dims = 0;
  });
  define(api.PJRT_Buffer_OnDeviceSizeInBytes,
         [](auto& call) { call.on_device_size_in_bytes = call.buffer->bytes(); });
  define(api.PJRT_Buffer_Device, [](auto& call) { call.device = &call.buffer->device; });
  define(api.PJRT_Buffer_Memory, [](auto& call) { call.memory = &call.buffer->place; });
  // NumPy then views the memory in place, as a loan.
  define(api.PJRT_Buffer_IsOnCpu,
         [](auto& call) { call.is_on_cpu = call.buffer->place.is_on_host; });
  define(api.PJRT_Buffer_UnsafePointer, [](auto& call) {
    call.buffer_pointer = reinterpret_cast<uintptr_t>(call.buffer->memory().get());
  });
}

}  // namespace reprise::pjrt
