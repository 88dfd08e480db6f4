#include "tune/inspector.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace reprise::tune {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocksPerMultiprocessor = 4;
constexpr int64_t kStepsPerLaunch = 256;
constexpr int64_t kStepListBytes = (kStepsPerLaunch + 1) * sizeof(Step);

constexpr const char* kSource =
#include "inspector_text.inc"
    ;

Word mantissa_bits(DType dtype) {
  switch (dtype) {
    case DType::kF8E4M3FN:
      return 3;
    case DType::kF8E5M2:
      return 2;
    case DType::kF16:
      return 10;
    case DType::kBF16:
      return 7;
    case DType::kF32:
      return 23;
    case DType::kF64:
      return 52;
    default:
      return 0;
  }
}

}  // namespace

Elements Buffer::elements() const {
  return {data, storage_bytes(type.dtype), mantissa_bits(type.dtype), is_signed(type.dtype)};
}

Step paint_step(Action action, std::byte* data, int64_t bytes, Word paint) {
  return {.action = action, .count = bytes, .subject = {data}, .paint = paint};
}

Step copy_step(const Buffer& to, const Buffer& from) {
  return {Action::kCopy, from.type.bytes(), to.elements(), from.elements()};
}

Step comparison_step(const Buffer& actual, const Buffer& expected, const Tolerance& tolerance) {
  return {.action = Action::kFindDifferent,
          .count = expected.type.elements(),
          .subject = actual.elements(),
          .source = expected.elements(),
          .absolute = tolerance.absolute,
          .relative = tolerance.relative};
}

Kernel inspector_kernel(int multiprocessors) {
  const int blocks = kBlocksPerMultiprocessor * multiprocessors;
  return {.name = "inspect",
          .source = strf("#define BLOCKS {}\n#define THREADS {}\n{}", blocks, kThreads, kSource),
          .blocks = blocks,
          .threads = kThreads};
}

Inspector::Inspector(Device& device) : device_(device), steps_(device.allocate(kStepListBytes)) {
  Plan plan{.arena_bytes = kStepListBytes, .kernels = {inspector_kernel(device.multiprocessors())}};
  plan.thunks.push_back({KernelThunk{0, {{Space::kArena, 0, 0, kStepListBytes}}}, "inspect"});
  plan_ = device.load(std::make_shared<const Plan>(std::move(plan)));
}

std::vector<std::optional<int64_t>> Inspector::perform(const std::vector<Step>& steps) {
  std::vector<std::optional<int64_t>> findings;
  for (auto next = steps.begin(); next != steps.end();) {
    std::vector<Step> batch(next, next + std::min(kStepsPerLaunch, steps.end() - next));
    next += std::ssize(batch);
    for (Step& step : batch) step.finding = kNothingFound;
    batch.push_back({.count = -1});

    auto* bytes = reinterpret_cast<std::byte*>(batch.data());
    const auto size = static_cast<int64_t>(batch.size() * sizeof(Step));
    device_.upload(steps_.get(), bytes, size);
    plan_->launch({.arena = steps_.get()});
    device_.download(bytes, steps_.get(), size);

    batch.pop_back();
    for (const Step& step : batch) {
      findings.emplace_back();
      if (step.finding != kNothingFound) findings.back() = step.finding;
    }
  }
  return findings;
}

double Inspector::read(const Buffer& buffer, int64_t position) {
  Array element({buffer.type.dtype, {}});
  device_.download(element.data(), buffer.data + position * element.bytes(), element.bytes());
  return element.number(0);
}

std::byte* Inspector::workspace(int64_t bytes) {
  if (bytes <= workspace_bytes_) return workspace_.get();
  workspace_.reset();
  workspace_bytes_ = 0;
  try {
    workspace_ = device_.allocate(bytes);
  } catch (const DeviceLost&) {
    throw;
  } catch (const RunError&) {
    return nullptr;
  }
  workspace_bytes_ = bytes;
  return workspace_.get();
}

}  // namespace reprise::tune
