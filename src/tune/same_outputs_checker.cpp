#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "tune/task.h"

namespace reprise::tune {
namespace {

// They are the first of an output, and under a causal mask a gradient's first row is only noise.
constexpr int64_t kElementsForScale = 1 << 14;

// An output that cancels to nearly nothing errs as much as its neighbours do.
double typical_size(Device& device, const Buffer& buffer, double quantile) {
  Array head({buffer.type.dtype, {std::min(buffer.type.elements(), kElementsForScale)}});
  device.download(head.data(), buffer.data, head.bytes());
  std::vector<double> sizes;
  for (int64_t i = 0; i < head.elements(); ++i) {
    const double size = std::abs(head.number(i));
    if (std::isfinite(size) && size > 0) sizes.push_back(size);
  }
  if (sizes.empty()) return 0;
  std::ranges::sort(sizes);
  return sizes[static_cast<size_t>(quantile * as_real(std::ssize(sizes) - 1))];
}

class SameOutputsChecker final : public Checker {
 public:
  SameOutputsChecker(GuardedBuffers& buffers, double relative, double quantile)
      : buffers_(buffers) {
    std::vector<Step> copies;
    for (size_t i = 0; i < buffers.outputs().size(); ++i) {
      const Buffer& output = buffers.outputs()[i];
      const double absolute =
          relative * typical_size(buffers.inspector().device(), output, quantile);
      copies.push_back(copy_step(buffers.spares()[i], output));
      comparisons_.push_back(comparison_step(output, buffers.spares()[i], {absolute, relative}));
    }
    buffers.inspector().perform(copies);
  }

  Verdict check(const std::function<void()>& /*run*/) override {
    Inspector& inspector = buffers_.inspector();
    const auto findings = inspector.perform(comparisons_);
    for (size_t i = 0; i < findings.size(); ++i) {
      if (const auto& position = findings[i]) {
        return {strf("element {} of output {} is {:.6g}, not {:.6g}", *position, i,
                     inspector.read(buffers_.outputs()[i], *position),
                     inspector.read(buffers_.spares()[i], *position))};
      }
    }
    return {};
  }

 private:
  GuardedBuffers& buffers_;
  std::vector<Step> comparisons_;
};

}  // namespace

std::unique_ptr<Checker> same_outputs_checker(GuardedBuffers& buffers, double relative,
                                              double quantile) {
  return std::make_unique<SameOutputsChecker>(buffers, relative, quantile);
}

}  // namespace reprise::tune
