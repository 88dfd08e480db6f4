#include "device/host/library.h"

#include <algorithm>
#include <vector>

#include "base/gelu.h"
#include "base/text.h"
#include "device/host/gemm.h"

namespace reprise::host {
namespace {

// The most elements of an image that are unfolded into patches at once.
constexpr int64_t kPatchElements = int64_t{1} << 20;
constexpr int64_t kInPadding = -1;

// An operand as elements of T: itself, or a widened copy of a narrower float or of i8.
template <typename T>
class Input {
 public:
  Input(const std::byte* bytes, DType dtype, int64_t count)
      : data_(reinterpret_cast<const T*>(bytes)) {
    if (dtype == DType::kI8) {
      const auto* integers = reinterpret_cast<const int8_t*>(bytes);
      widened_.assign(integers, integers + count);
    } else if (is_tiny_float(dtype)) {
      for (int64_t i = 0; i < count; ++i)
        widened_.push_back(static_cast<T>(float_from_bits(dtype, static_cast<uint8_t>(bytes[i]))));
    } else if (is_narrow_float(dtype)) {
      const auto* narrow = reinterpret_cast<const uint16_t*>(bytes);
      widened_.resize(count);
      for (int64_t i = 0; i < count; ++i) {
        widened_[i] = static_cast<T>(float_from_bits(dtype, narrow[i]));
      }
    } else {
      return;
    }
    data_ = widened_.data();
  }

  const T* data() const { return data_; }

 private:
  const T* data_;
  std::vector<T> widened_;
};

// Has `accumulate` add to zeroed sums of type T, and leaves them in `out`, rounded once.
template <typename T, typename Accumulate>
void produce(std::byte* out, DType dtype, int64_t count, const Accumulate& accumulate) {
  if (dtype == DType::kF32 || dtype == DType::kF64) {
    auto* sums = reinterpret_cast<T*>(out);
    std::fill_n(sums, count, 0);
    accumulate(sums);
    return;
  }
  std::vector<T> sums(count);
  accumulate(sums.data());
  if (dtype == DType::kI32) {
    std::ranges::transform(sums, reinterpret_cast<int32_t*>(out),
                           [](T sum) { return static_cast<int32_t>(sum); });
    return;
  }
  std::ranges::transform(sums, reinterpret_cast<uint16_t*>(out),
                         [&](T sum) { return static_cast<uint16_t>(float_to_bits(dtype, sum)); });
}

template <typename T>
void apply_epilogue(const Epilogue& epilogue, DType dtype, const LibraryOperands& operands,
                    int64_t columns, std::span<T> sums) {
  const int64_t count = std::ssize(sums);
  for (size_t step = 0; step < epilogue.steps.size(); ++step) {
    const auto* vector = reinterpret_cast<const float*>(operands.vectors[step]);
    const char op = epilogue.steps[step];
    for (int64_t i = 0; i < count; ++i) {
      const T x = sums[i];
      const T y = vector[i % columns];
      sums[i] = op == '+' ? x + y : op == '-' ? x - y : op == '*' ? x * y : x / y;
    }
  }
  if (epilogue.bias) {
    const Input<T> bias(operands.bias, dtype, columns);
    for (int64_t i = 0; i < count; ++i) sums[i] += bias.data()[i % columns];
  }
  if (epilogue.residual) {
    const Input<T> residual(operands.residual, dtype, count);
    for (int64_t i = 0; i < count; ++i) sums[i] += residual.data()[i];
  }
  if (epilogue.relu) {
    for (T& sum : sums) sum = sum <= 0 ? 0 : sum;
  }
  if (epilogue.gelu) {
    for (T& sum : sums) sum = static_cast<T>(gelu(sum));
  }
}

template <typename T>
void multiply(const MatmulProblem& problem, int64_t panel, const LibraryOperands& operands) {
  const int64_t m = problem.m;
  const int64_t n = problem.n;
  const int64_t k = problem.k;
  const Input<T> lhs(operands.lhs, problem.input, problem.batch * m * k);
  const Input<T> rhs(operands.rhs, problem.rhs_input(), problem.batch * k * n);
  produce<T>(operands.out, problem.output, problem.batch * m * n, [&](T* out) {
    for (int64_t i = 0; i < problem.batch; ++i) {
      add_product<T>(
          m, n, k, {lhs.data() + i * m * k, problem.lhs_transposed ? m : k, problem.lhs_transposed},
          {rhs.data() + i * k * n, problem.rhs_transposed ? k : n, problem.rhs_transposed},
          {out + i * m * n, n}, panel);
    }
    if (const Dims counts = problem.scale_counts(); !counts.empty()) {
      const auto* of_rows = reinterpret_cast<const float*>(operands.scales[0]);
      const auto* of_columns = reinterpret_cast<const float*>(operands.scales[1]);
      for (int64_t i = 0; i < problem.batch * m * n; ++i)
        out[i] *= of_rows[i / n % counts[0]] * of_columns[i % counts[1]];
    }
    apply_epilogue(problem.epilogue, problem.output, operands, n, std::span(out, m * n));
  });
}

// Appends the pixel of x under each tap of the window of one pixel of y. Both count across images.
void append_taps(const ConvolutionProblem& problem, int64_t y_pixel, Dims& x_pixels) {
  const int64_t taps = product(problem.window);
  for (int64_t tap = 0; tap < taps; ++tap) {
    int64_t y_rest = y_pixel;
    int64_t tap_rest = tap;
    int64_t x_pixel = 0;
    int64_t x_stride = 1;
    bool inside = true;
    for (size_t axis = problem.image.size(); axis-- > 0;) {
      const int64_t at = y_rest % problem.output[axis] * problem.strides[axis] +
                         tap_rest % problem.window[axis] * problem.dilations[axis] -
                         problem.padding_low[axis];
      inside = inside && at >= 0 && at < problem.image[axis];
      x_pixel += at * x_stride;
      x_stride *= problem.image[axis];
      y_rest /= problem.output[axis];
      tap_rest /= problem.window[axis];
    }
    x_pixels.push_back(inside ? x_pixel + y_rest * x_stride : kInPadding);
  }
}

// Within a group, y[pixel, channel] = patches[pixel, :] . w[channel, :], where a patch is the part
// of x under the window. So each kind is a matrix product, taken a few rows of patches at a time.
template <typename T>
class Convolution {
 public:
  Convolution(const ConvolutionProblem& problem, int64_t panel)
      : problem_(problem),
        panel_(panel),
        group_inputs_(problem.in_channels / problem.groups),
        group_outputs_(problem.out_channels / problem.groups),
        patch_size_(product(problem.window) * group_inputs_),
        y_pixels_(problem.batch * product(problem.output)) {}

  void run(const LibraryOperands& operands) {
    const auto elements = operand_elements(problem_);
    const Input<T> lhs(operands.lhs, problem_.dtype, elements[0]);
    const Input<T> rhs(operands.rhs, problem_.dtype, elements[1]);
    produce<T>(operands.out, problem_.result_dtype(), elements[2], [&](T* out) {
      const int64_t step = std::max<int64_t>(1, kPatchElements / patch_size_);
      for (int64_t first = 0; first < y_pixels_; first += step) {
        const int64_t rows = std::min(step, y_pixels_ - first);
        x_pixels_.clear();
        for (int64_t row = 0; row < rows; ++row) append_taps(problem_, first + row, x_pixels_);
        for (int64_t group = 0; group < problem_.groups; ++group) {
          add_rows(first, rows, group, lhs.data(), rhs.data(), out);
        }
      }
      apply_epilogue(problem_.epilogue, problem_.dtype, operands, problem_.out_channels,
                     std::span(out, elements[2]));
    });
  }

 private:
  void add_rows(int64_t first, int64_t rows, int64_t group, const T* lhs, const T* rhs, T* out) {
    const int64_t y_stride = problem_.out_channels;
    const int64_t x_start = group * group_inputs_;
    const int64_t w_start = group * group_outputs_ * patch_size_;
    const int64_t y_start = first * y_stride + group * group_outputs_;
    patches_.assign(rows * patch_size_, 0);
    switch (problem_.kind) {
      case ConvolutionKind::kForward:
        unfold(lhs + x_start);
        add_product<T>(rows, group_outputs_, patch_size_, {patches_.data(), patch_size_},
                       {rhs + w_start, patch_size_, true}, {out + y_start, y_stride}, panel_);
        break;
      case ConvolutionKind::kBackwardData:
        add_product<T>(rows, patch_size_, group_outputs_, {lhs + y_start, y_stride},
                       {rhs + w_start, patch_size_}, {patches_.data(), patch_size_}, panel_);
        fold(out + x_start);
        break;
      case ConvolutionKind::kBackwardFilter:
        unfold(lhs + x_start);
        add_product<T>(group_outputs_, patch_size_, rows, {rhs + y_start, y_stride, true},
                       {patches_.data(), patch_size_}, {out + w_start, patch_size_}, panel_);
        break;
    }
  }

  void unfold(const T* x) {
    T* tap = patches_.data();
    for (const int64_t pixel : x_pixels_) {
      if (pixel != kInPadding) std::copy_n(x + pixel * problem_.in_channels, group_inputs_, tap);
      tap += group_inputs_;
    }
  }

  void fold(T* x) const {
    const T* tap = patches_.data();
    for (const int64_t pixel : x_pixels_) {
      if (pixel != kInPadding) {
        for (int64_t i = 0; i < group_inputs_; ++i) x[pixel * problem_.in_channels + i] += tap[i];
      }
      tap += group_inputs_;
    }
  }

  const ConvolutionProblem& problem_;
  int64_t panel_;
  int64_t group_inputs_;
  int64_t group_outputs_;
  int64_t patch_size_;
  int64_t y_pixels_;
  Dims x_pixels_;
  std::vector<T> patches_;
};

}  // namespace

const Blocking& blocking_named(std::string_view name) {
  for (const Blocking& blocking : kBlockings) {
    if (blocking.name == name) return blocking;
  }
  throw RunError(strf("the host has no algorithm named '{}'", name));
}

void run_library(const MatmulProblem& problem, const Blocking& blocking,
                 const LibraryOperands& operands) {
  // Doubles hold every sum of bytes exactly.
  if (problem.input == DType::kF64 || problem.input == DType::kI8) {
    multiply<double>(problem, blocking.panel, operands);
  } else {
    multiply<float>(problem, blocking.panel, operands);
  }
}

void run_library(const ConvolutionProblem& problem, const Blocking& blocking,
                 const LibraryOperands& operands) {
  if (problem.dtype == DType::kF64) {
    Convolution<double>(problem, blocking.panel).run(operands);
  } else {
    Convolution<float>(problem, blocking.panel).run(operands);
  }
}

}  // namespace reprise::host
