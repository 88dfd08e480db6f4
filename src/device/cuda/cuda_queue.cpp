#include "device/cuda/cuda_queue.h"

#include <algorithm>

#include <memory>
#include <utility>

#include "base/error.h"

namespace reprise::cuda {

CudaQueue::CudaQueue(const Context& context, MemoryPool& pool, std::optional<void*> native)
    : context_(context), flag_(context.allocate_flag()) {
  context_.enter();
  if (native) {
    stream_ = static_cast<CUstream>(*native);
    if (stream_ == CU_STREAM_PER_THREAD) {
      throw InputError("the per-thread default stream cannot be used: it differs between threads");
    }
    CUcontext owner = nullptr;
    REPRISE_CU(cuStreamGetCtx, stream_, &owner);
    if (owner != context_.handle()) {
      throw InputError("the stream belongs to another GPU, or not to this one's primary context");
    }
  } else {
    streams_[0] = create_stream();
    stream_ = streams_[0].get();
    default_stream_reached_ = create_event();
  }
  workspace_ = std::make_unique<Workspace>(context, pool, stream_);
}

CudaQueue::~CudaQueue() {
  driver().cuCtxSetCurrent(context_.handle());
  driver().cuStreamSynchronize(stream_);
  if (is_borrowed()) context_.gate().forget(stream_);
  for (const Stream& own : streams_) {
    if (own) context_.gate().forget(own.get());
  }
}

void CudaQueue::check_ready() const {
  if (!is_borrowed()) return;
  context_.enter();
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  REPRISE_CU(cuStreamIsCapturing, stream_, &status);
  if (status != CU_STREAM_CAPTURE_STATUS_NONE) {
    throw InputError("the stream is being captured, and a program cannot be part of a capture");
  }
}

// The caller orders the work on a stream of its own.
void CudaQueue::follow_default_stream() {
  if (!is_borrowed()) context_.follow_default_stream(stream_, default_stream_reached_.get());
}

void CudaQueue::order(CUstream first, CUstream second) const {
  if (first == second) return;
  context_.enter();
  const Event reached = create_event();
  REPRISE_CU(cuEventRecord, reached.get(), first);
  REPRISE_CU(cuStreamWaitEvent, second, reached.get(), 0);
}

void CudaQueue::copy(std::byte* to, const std::byte* from, int64_t bytes) {
  if (bytes == 0) return;
  context_.enter();
  REPRISE_CU(cuMemcpyAsync, device_pointer(to), device_pointer(from), bytes, stream_);
}

// Not by cuMemcpy2DAsync, which may refuse a pitch that cuMemAllocPitch has not chosen.
void CudaQueue::copy_pieces(std::byte* to, int64_t to_pitch, const std::byte* from,
                            int64_t from_pitch, int64_t bytes, int64_t count) {
  // CU_DEVICE_ATTRIBUTE_MAX_PITCH. Few pieces that far apart fit in memory.
  constexpr int64_t kLargestPitch = INT32_MAX;
  if (count <= 1 || bytes == 0 || std::max(to_pitch, from_pitch) > kLargestPitch) {
    return Queue::copy_pieces(to, to_pitch, from, from_pitch, bytes, count);
  }
  context_.enter();
  CUDA_MEMCPY3D pieces{};
  pieces.srcMemoryType = pieces.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  pieces.srcDevice = device_pointer(from);
  pieces.dstDevice = device_pointer(to);
  pieces.srcPitch = from_pitch;
  pieces.dstPitch = to_pitch;
  pieces.WidthInBytes = bytes;
  pieces.srcHeight = pieces.dstHeight = pieces.Height = count;
  pieces.Depth = 1;
  REPRISE_CU(cuMemcpy3DAsync, &pieces, stream_);
}

void CudaQueue::clear(std::byte* to, int64_t bytes) {
  context_.enter();
  REPRISE_CU(cuMemsetD8Async, device_pointer(to), 0, bytes, stream_);
}

// By fills, which take their values along. A copy would need the host's memory to last.
void CudaQueue::write(std::byte* to, uint64_t number) {
  context_.enter();
  for (const int half : {0, 1}) {
    REPRISE_CU(cuMemsetD32Async, device_pointer(to) + half * sizeof(uint32_t),
               static_cast<uint32_t>(number >> 32 * half), 1, stream_);
  }
}

void CudaQueue::wait() {
  context_.enter();
  const uint64_t loop = context_.gate().last_loop();
  REPRISE_CU(cuStreamSynchronize, stream_);
  context_.gate().note_ended(stream_, loop);
}

std::function<void()> CudaQueue::mark() {
  context_.enter();
  std::unique_lock lock(marking_);
  if (spare_marks_.empty()) spare_marks_.push_back(create_event());
  CUevent reached = spare_marks_.back().release();
  spare_marks_.pop_back();
  lock.unlock();
  const std::shared_ptr<CUevent_st> lent(reached, [this](CUevent event) {
    const std::scoped_lock returning(marking_);
    spare_marks_.emplace_back(event);
  });
  const uint64_t loop = context_.gate().last_loop();
  REPRISE_CU(cuEventRecord, reached, stream_);
  return [this, lent, loop] {
    context_.enter();
    REPRISE_CU(cuEventSynchronize, lent.get());
    context_.gate().note_ended(stream_, loop);
  };
}

CUstream CudaQueue::stream_at(int number) {
  if (number == 0) return stream_;
  if (!streams_.at(number)) streams_[number] = create_stream();
  return streams_[number].get();
}

CUevent CudaQueue::event(size_t number) {
  if (number >= events_.size()) events_.resize(number + 1);
  if (!events_[number]) events_[number] = create_event();
  return events_[number].get();
}

}  // namespace reprise::cuda
