#include "device/cuda/libraries/capture_probe.h"

#include <vector>

#include "base/text.h"
#include "device/cuda/capture.h"
#include "device/cuda/loading.h"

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
    const auto* matmul = std::get_if<MatmulProblem>(&problem);
    const int64_t length = std::ranges::max(
        concat({output_channels(problem)}, matmul != nullptr ? matmul->scale_counts() : Dims()));
    // No type is wider.
    const int64_t vector_bytes = length * storage_bytes(DType::kF64);
    if (epilogue.bias) add(&LibraryOperands::bias, vector_bytes);
    steps_ = epilogue.steps.size();
    vectors_ = std::exchange(bytes_, bytes_ + round_up(vector_bytes, kBufferAlignment));
    if (epilogue.residual) add(&LibraryOperands::residual, out);
  }

  int64_t bytes() const { return bytes_; }

  LibraryOperands at(std::byte* start) const {
    LibraryOperands operands;
    for (const auto& [operand, offset] : offsets_) operands.*operand = start + offset;
    std::fill_n(operands.vectors.begin(), steps_, start + vectors_);
    operands.scales.fill(start + vectors_);
    return operands;
  }

 private:
  using Operand = std::byte* LibraryOperands::*;

  void add(Operand operand, int64_t bytes) {
    if (bytes > 0) offsets_.emplace_back(operand, bytes_);
    bytes_ += round_up(bytes, kBufferAlignment);
  }

  std::vector<std::pair<Operand, int64_t>> offsets_;
  // The vectors of all steps and scales lie in one place.
  size_t steps_ = 0;
  int64_t vectors_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace

void probe_capture(const Context& context, const LibraryProblem& problem, LibraryCall& call) {
  const Staging staging(problem, call);
  // The driver checks the addresses of what it captures.
  const DeviceMemory memory = context.allocate(staging.bytes());
  const auto held = context.hold_capture_stream();
  const LibraryOperands operands = staging.at(memory.get());
  const auto capture_on = [&](CUstream stream) {
    retry_if_disturbed([&] {
      require_fit_for_a_body(capture_alone(stream, [&] { call.issue(operands, stream); }).get());
    });
  };
  try {
    if (call.populate) {
      graph_of_one_kernel([&](CUgraph graph) { call.populate(operands, graph); });
      return;
    }
  } catch (const RunError& error) {
    log_fallback(strf("capturing a call instead of asking for its graph: {}", error.what()));
    call.populate = nullptr;
  }
  try {
    capture_on(context.capture_stream());
  } catch (const RunError& error) {
    capture_on(context.primary_capture_stream());
    log_fallback(strf("capturing a call in the primary context: {}", error.what()));
    call.is_captured_in_primary_context = true;
  }
}

}  // namespace reprise::cuda
