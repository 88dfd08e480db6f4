#include "device/cuda/libraries/rehearsal.h"

#include <vector>

#include "device/cuda/capture.h"

namespace reprise::cuda {
namespace {

// A call's operands, side by side in one allocation.
class Staging {
 public:
  Staging(const LibraryProblem& problem, const LibraryCall& call) {
    const auto [lhs, rhs, out] = operand_bytes(problem);
    add(&LibraryOperands::lhs, lhs);
    add(&LibraryOperands::rhs, rhs);
    add(&LibraryOperands::out, out);
    add(&LibraryOperands::scratch, call.scratch_bytes);
    const Epilogue epilogue = epilogue_of(problem);
    if (epilogue.bias) add(&LibraryOperands::bias, bias_bytes(problem));
    if (epilogue.residual) add(&LibraryOperands::residual, out);
  }

  int64_t bytes() const { return bytes_; }

  LibraryOperands at(std::byte* start) const {
    LibraryOperands operands;
    for (const auto& [operand, offset] : offsets_) operands.*operand = start + offset;
    return operands;
  }

 private:
  using Operand = std::byte* LibraryOperands::*;

  void add(Operand operand, int64_t bytes) {
    if (bytes > 0) offsets_.emplace_back(operand, bytes_);
    bytes_ += round_up(bytes, kBufferAlignment);
  }

  std::vector<std::pair<Operand, int64_t>> offsets_;
  int64_t bytes_ = 0;
};

}  // namespace

void rehearse(const Context& context, const LibraryProblem& problem, const LibraryCall& call) {
  const Staging staging(problem, call);
  // Taken first, since freeing memory waits for the device, which no capture should see.
  const auto held = context.hold_capture_stream();
  // The driver checks the addresses of what it captures.
  const DeviceMemory memory = context.allocate(staging.bytes());
  capture_alone(context.capture_stream(),
                [&] { call.issue(staging.at(memory.get()), context.capture_stream()); });
}

}  // namespace reprise::cuda
