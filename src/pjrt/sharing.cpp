#include "pjrt/sharing.h"

#include <xla/pjrt/c/pjrt_c_api_stream_extension.h>

#include <algorithm>
#include <bit>

#include "api/archive.h"
#include "base/text.h"
#include "pjrt/elements.h"
#include "pjrt/entry_points.h"
#include "pjrt/layouts.h"
#include "pjrt/loaded_program.h"
#include "pjrt/python_waits.h"

namespace reprise::pjrt {
namespace {

// DLPack's way to say that the consumer orders nothing.
constexpr intptr_t kNoStream = -1;
// The host device has no stream, and 0 is not allowed.
constexpr intptr_t kDefaultStream = 1;

// Other libraries pack these, and we do not.
void require_sharable(const TensorType& type) {
  const int bits = bit_width(type.dtype);
  if (bits == 2 || bits == 6)
    throw Unimplemented(strf("arrays of {} cannot be shared", dtype_name(type.dtype)));
}

// The producer has put its work on that stream, or has made it wait, or has used the default one.
std::shared_ptr<Outcome> arrival(Backend& backend, intptr_t stream) {
  Queue& queue = backend.stream->queue();
  if (!queue.is_asynchronous()) return Outcome::success();
  queue.follow_default_stream();
  if (stream > 0) queue.follow(std::bit_cast<void*>(stream));
  if (!is_in_callback()) return backend.reach_here();
  // No run can pass the callback's own.
  queue.wait();
  return Outcome::success();
}

PJRT_Buffer* transposed_copy(PJRT_Buffer& source, const Dims& permutation) {
  const TensorType type{source.type.dtype, pick(source.type.dims, permutation)};
  const std::string text = strf(
      "func.func @main(%x: {0}) -> ({1} {{mhlo.memory_kind = \"{2}\"}}) {{\n"
      "  %y = stablehlo.transpose %x, dims = [{3}] : ({0}) -> {1}\n  return %y : {1}\n}}\n",
      source.type.str(), type.str(), memory_kind(source.place.is_on_host), join(permutation, ", "));
  PJRT_Device& device = source.device;
  std::unique_lock lock(device.copying);
  std::shared_ptr<LoadedProgram>& copier = device.copiers[text];
  if (!copier) {
    const auto program = std::make_shared<api::Program>(api::shared_copy(text), "a copy");
    copier =
        LoadedProgram::load(device, program, program->module(), nullptr, {.enabled = false}, 0);
  }
  lock.unlock();
  PJRT_Buffer* copy = nullptr;
  copier->run(std::array{&source}, {}, &copy);
  return copy;
}

// `axes` are in the order in which `memory` has them.
PJRT_Buffer* adopt(Memory& place, const TensorType& type, DeviceMemory memory, const Dims& axes,
                   intptr_t stream, bool copies) {
  if (type.elements() == 0) return uploaded(place, type, nullptr);
  const TensorType stored{type.dtype, pick(type.dims, axes)};
  std::shared_ptr<Outcome> ready = arrival(place.device->backend(), stream);
  require_sharable(type);
  auto buffer =
      std::make_unique<PJRT_Buffer>(place, stored, std::move(memory), std::move(ready), true);
  if (std::ranges::is_sorted(axes) && !copies) return buffer.release();
  return transposed_copy(*buffer, inverse_permutation(axes));
}

void create_view(PJRT_Client_CreateViewOfDeviceBuffer_Args& call) {
  Memory& place = chosen_memory(*call.client, call.device, call.memory);
  const TensorType type = tensor_type(call.element_type, {call.dims, call.num_dims});
  auto* const first = static_cast<std::byte*>(call.device_buffer_ptr);
  const int alignment = storage_bytes(real_dtype(type.dtype));
  if (std::bit_cast<uintptr_t>(first) % alignment != 0) {
    throw InputError(strf("the array's address is not aligned to {} bytes", alignment));
  }
  // If this fails, the caller still owns the memory.
  const auto is_taken = std::make_shared<bool>(false);
  const DeviceMemory memory(first, [is_taken, tell = call.on_delete_callback,
                                    argument = call.on_delete_callback_arg](std::byte* address) {
    if (*is_taken && tell != nullptr) tell(address, argument);
  });
  call.buffer = adopt(place, type, memory, axes_of(call.layout, type), call.stream, false);
  *is_taken = true;
}

void start_loan(PJRT_Buffer& buffer) {
  require_sharable(buffer.type);
  DeviceMemory memory = buffer.memory();
  // Only __cuda_array_interface__ asks with Python's lock held, and it tells the reader no stream.
  if (holds_python_lock()) buffer.wait_until_written();
  buffer.lend(std::move(memory));
}

void end_loan(PJRT_Buffer& buffer) {
  try {
    // The reader's kernels may still be queued, and the memory may be reused at once.
    buffer.device.backend().follow_default_stream();
  } catch (const RunError&) {
    // The device is lost, so nothing runs any more. JAX would abort on an error here.
  }
  buffer.end_loan();
}

void make_stream_wait(const PJRT_Buffer& buffer, intptr_t stream) {
  if (stream == kNoStream) return;
  Stream& runs = *buffer.device.backend().stream;
  // A run that the host has yet to issue, or that has failed, has no place on the stream.
  if (!runs.queue().is_asynchronous() || !runs.is_all_issued() || buffer.written->is_finished()) {
    return buffer.wait_until_written();
  }
  runs.queue().precede(std::bit_cast<void*>(stream));
}

}  // namespace

PJRT_Buffer* copy_of_shared(Memory& place, const TensorType& type, const std::byte* first,
                            std::span<const int64_t> byte_strides) {
  const DeviceMemory memory(const_cast<std::byte*>(first), [](std::byte* /*theirs*/) {});
  // JAX's strides mean nothing for elements smaller than a byte.
  const Dims axes = is_nibble(type.dtype) ? iota_dims(type.rank()) : axes_of(byte_strides, type);
  return adopt(place, type, memory, axes, 0, true);
}

void define_sharing(PJRT_Api& api) {
  define(api.PJRT_Client_CreateViewOfDeviceBuffer, [](auto& call) { create_view(call); });
  define(api.PJRT_Buffer_IncreaseExternalReferenceCount,
         [](auto& call) { start_loan(*call.buffer); });
  define(api.PJRT_Buffer_DecreaseExternalReferenceCount,
         [](auto& call) { end_loan(*call.buffer); });
  define(api.PJRT_Buffer_OpaqueDeviceMemoryDataPointer,
         [](auto& call) { call.device_memory_ptr = call.buffer->lent_address(); });

  auto& streams = add_extension<PJRT_Stream_Extension>(api, PJRT_Extension_Type_Stream);
  define(streams.get_stream, [](auto& call) {
    const void* stream = call.device->backend().stream->queue().native();
    call.stream = stream != nullptr ? std::bit_cast<intptr_t>(stream) : kDefaultStream;
  });
  define(streams.wait_stream, [](auto& call) { make_stream_wait(*call.buffer, call.stream); });
}

}  // namespace reprise::pjrt
