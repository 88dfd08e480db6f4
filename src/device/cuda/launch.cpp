#include "device/cuda/launch.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "base/text.h"

namespace reprise::cuda {
namespace {

constexpr int kCopyThreads = 256;
constexpr uint64_t kCopyVectorBytes = 16;

}  // namespace

Launch launch_of(const Kernel& kernel, CUfunction function) {
  return {.function = function,
          .blocks = kernel.blocks,
          .threads = kernel.threads,
          .shared_bytes = kernel.shared_bytes,
          .cluster_blocks = kernel.cluster_blocks,
          .cooperative = kernel.cooperative,
          .waits = true,
          .one_struct = true};
}

void Launch::set(const PlanResources& ingredients, const Thunk& thunk, const Bindings& bindings) {
  const auto address = [&](const Slice& slice) { return device_pointer(bindings.address(slice)); };
  Launch next;
  words.clear();
  if (const auto* call = std::get_if<KernelThunk>(&thunk.work)) {
    next =
        launch_of(ingredients.plan.kernels.at(call->kernel), ingredients.functions[call->kernel]);
    for (const Slice& slice : call->arguments) words.push_back(address(slice));
    // An empty struct still has a byte for the driver to read.
    if (words.empty()) words.push_back(0);
  } else {
    const auto& copy = std::get<CopyThunk>(thunk.work);
    const uint64_t to = address(copy.to);
    const uint64_t from = address(copy.from);
    const uint64_t bytes = copy.from.bytes;
    const uint64_t vectors = (to | from) % kCopyVectorBytes == 0 ? bytes / kCopyVectorBytes : 0;
    const uint64_t tail = bytes - vectors * kCopyVectorBytes;
    const auto items = static_cast<int64_t>(std::max<uint64_t>({vectors, tail, 1}));
    next = {.function = ingredients.services.copy,
            .blocks = ceil_div(items, kCopyThreads),
            .threads = kCopyThreads,
            .waits = true};
    words.assign({to, from, vectors, tail});
  }
  next.words = std::move(words);
  next.parameters = std::move(parameters);
  *this = std::move(next);
}

std::optional<CUlaunchAttribute> Launch::attribute() const {
  if (cluster_blocks == 1 && !cooperative) return std::nullopt;
  CUlaunchAttribute attribute;
  std::memset(&attribute, 0, sizeof attribute);
  if (cooperative) {
    attribute.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    attribute.value.cooperative = 1;
  } else {
    attribute.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attribute.value.clusterDim = {static_cast<unsigned>(cluster_blocks), 1, 1};
  }
  return attribute;
}

void Launch::onto(CUstream stream) {
  std::optional<CUlaunchAttribute> special = attribute();
  CUlaunchConfig config = configuration(special);
  config.hStream = stream;
  REPRISE_CU(cuLaunchKernelEx, &config, function, point_at_words(), nullptr);
}

void Launch::require_resident(const Card& card) const {
  if (blocks == 0) return;
  int most = 0;
  if (cooperative) {
    expect(cluster_blocks == 1, "a cooperative kernel has clusters");
    REPRISE_CU(cuOccupancyMaxActiveBlocksPerMultiprocessor, &most, function, threads, shared_bytes);
    const int64_t room = int64_t{most} * card.machine.multiprocessors;
    if (blocks > room) throw RunError(strf("the GPU holds only {} such blocks at once", room));
  } else if (cluster_blocks > 1) {
    expect(blocks % cluster_blocks == 0, "a kernel's blocks are not whole clusters");
    std::optional<CUlaunchAttribute> special = attribute();
    const CUlaunchConfig config = configuration(special);
    REPRISE_CU(cuOccupancyMaxActiveClusters, &most, function, &config);
    if (most == 0)
      throw RunError(strf("the GPU holds no cluster of {} such blocks", cluster_blocks));
  }
}

unsigned Launch::grid() const {
  expect(blocks <= std::numeric_limits<int32_t>::max(), "a kernel has too many blocks");
  return static_cast<unsigned>(blocks);
}

void** Launch::point_at_words() {
  parameters.resize(one_struct ? 1 : words.size());
  for (size_t i = 0; i < parameters.size(); ++i) parameters[i] = &words[i];
  return parameters.empty() ? nullptr : parameters.data();
}

CUlaunchConfig Launch::configuration(std::optional<CUlaunchAttribute>& attribute) const {
  CUlaunchConfig config{};
  config.gridDimX = grid();
  config.blockDimX = threads;
  config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
  config.sharedMemBytes = shared_bytes;
  config.attrs = attribute ? &*attribute : nullptr;
  config.numAttrs = attribute ? 1 : 0;
  return config;
}

std::string describe(const Kernel& kernel) {
  return strf("kernel {} ({} blocks of {} threads, {} bytes shared)", kernel.name, kernel.blocks,
              kernel.threads, kernel.shared_bytes);
}

}  // namespace reprise::cuda
