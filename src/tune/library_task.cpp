#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "device/library_call.h"
#include "tune/contraction_checker.h"
#include "tune/task.h"

namespace reprise::tune {
namespace {

// The root mean square of a product of two seeded floats.
constexpr double kTypicalProduct = 35.0 / 96;
// Keeps a seeded addend within the range of f16.
constexpr int kLargestExponent = 12;

// What matmuls and convolutions have in common.
struct Outline {
  std::vector<Input> inputs;
  TensorType output;
  // Without addresses.
  Expectation expectation;
  Epilogue epilogue;
  bool is_scaled = false;

  // Random signs keep a sum near the root of its number of terms, so that a few missing ones show.
  void add_input(std::string name, const TensorType& type, double size = 1) {
    const bool is_signed_type = is_float(type.dtype) || is_signed(type.dtype);
    const Word span = Word{1} << std::min(bit_width(type.dtype), 8);
    inputs.push_back({std::move(name),
                      type,
                      {.seed = std::ssize(inputs),
                       .lowest = is_signed_type ? -span / 2 : 0,
                       .mask = span - 1,
                       .exponent = std::clamp(std::ilogb(size), 0, kLargestExponent)}});
  }
};

double typical_sum(int64_t terms) {
  return kTypicalProduct * std::sqrt(static_cast<double>(std::max<int64_t>(terms, 1)));
}

// Several times what rounding can do, as a share of the output and of a typical sum.
Tolerance tolerance_of(DType input, DType output, bool tf32, int64_t terms) {
  if (!is_float(input)) return {};
  const auto count = static_cast<double>(terms);
  double share = input == DType::kF64 ? 0x1p-42 + 0x1p-51 * std::sqrt(count)
                                      : 0x1p-13 + 0x1p-22 * std::sqrt(count);
  const bool uses_tf32 = tf32 && input == DType::kF32;
  // Tensor cores truncate as they add, so their error grows with every term.
  if (uses_tf32 || input < DType::kF32) share += std::min(0x1p-26 * count, 0x1p-6);
  // Those for FP8 keep only 14 bits of a partial sum.
  if (is_tiny_float(input)) share += std::min(0x1p-18 * count, 0x1p-4);
  if (uses_tf32 || output == DType::kF16 || is_tiny_float(input)) share += 0x1p-7;
  if (output == DType::kBF16) share += 0x1p-5;
  return {share * typical_sum(terms), share / 2};
}

void add_epilogue(Outline& outline, const Epilogue& epilogue) {
  outline.epilogue = epilogue;
  if (epilogue.relu) outline.expectation.activation = Activation::kRelu;
  if (epilogue.gelu) outline.expectation.activation = Activation::kGelu;
  // As large as the sums, or their absence would hide in the tolerance.
  const double size = typical_sum(outline.expectation.contraction.terms);
  const TensorType& output = outline.output;
  for (const char op : epilogue.steps) {
    const bool scales = op == '*' || op == '/';
    outline.add_input("a vector", {DType::kF32, {output.dims.back()}}, scales ? 1 : size);
    // A seeded divisor is at least a quarter.
    if (op == '/') outline.expectation.tolerance.absolute *= 4;
  }
  if (epilogue.bias) outline.add_input("the bias", {output.dtype, {output.dims.back()}}, size);
  if (epilogue.residual) outline.add_input("the residual", output, size);
}

Outline outline_of(const MatmulProblem& p) {
  Outline outline{.output = {p.output, {p.batch, p.m, p.n}}};
  outline.add_input("lhs", {p.input, {p.batch, p.m * p.k}});
  outline.add_input("rhs", {p.rhs_input(), {p.batch, p.k * p.n}});
  for (const int64_t count : p.scale_counts())
    outline.add_input("the scales", {DType::kF32, {count}});
  outline.is_scaled = !p.scale_counts().empty();
  outline.expectation = {{.form = Form::kMatmul,
                          .terms = p.k,
                          .m = p.m,
                          .n = p.n,
                          .lhs_transposed = p.lhs_transposed,
                          .rhs_transposed = p.rhs_transposed,
                          .out_channels = p.n},
                         tolerance_of(p.input, p.output, p.allow_tf32, p.k)};
  if (p.epilogue.relu || p.epilogue.gelu) outline.expectation.nan_path = Dependence{};
  add_epilogue(outline, p.epilogue);
  return outline;
}

// Coordinates in the image and in the output, unless every window holds only padding.
std::optional<Dependence> first_dependence(const Axis& axis) {
  for (int64_t y = 0; y < axis.output; ++y) {
    for (int64_t w = 0; w < axis.window; ++w) {
      const int64_t x = y * axis.stride + w * axis.dilation - axis.padding;
      if (x >= 0 && x < axis.image) return Dependence{x, y};
    }
  }
  return std::nullopt;
}

std::optional<Dependence> first_dependence(const Contraction& c) {
  Dependence pixels;
  for (const Axis& axis : c.axes) {
    const auto along = first_dependence(axis);
    if (!along) return std::nullopt;
    pixels = {pixels.input * axis.image + along->input,
              pixels.output * axis.output + along->output};
  }
  const bool backward = c.form == Form::kBackwardData;
  Dependence path{pixels.input * c.in_channels, pixels.output * c.out_channels};
  if (backward) std::swap(path.input, path.output);
  // An engine that runs several groups as one, with zeros between them, carries a NaN across.
  if (c.groups > 1)
    path.bystander = path.output + (backward ? c.in_channels : c.out_channels) / c.groups;
  return path;
}

Contraction contraction_of(const ConvolutionProblem& p) {
  Contraction c{.in_channels = p.in_channels, .out_channels = p.out_channels, .groups = p.groups};
  std::ranges::fill(c.axes, Axis{1, 1, 1, 1, 1, 0});
  for (size_t i = 0; i < p.image.size(); ++i) {
    c.axes[i] = {p.image[i],   p.window[i],    p.output[i],
                 p.strides[i], p.dilations[i], p.padding_low[i]};
  }
  switch (p.kind) {
    case ConvolutionKind::kForward:
      c.form = Form::kForward;
      c.terms = product(p.window) * (p.in_channels / p.groups);
      break;
    case ConvolutionKind::kBackwardData:
      c.form = Form::kBackwardData;
      c.terms = product(p.window) * (p.out_channels / p.groups);
      break;
    case ConvolutionKind::kBackwardFilter:
      c.form = Form::kBackwardFilter;
      c.terms = p.batch * product(p.output);
      break;
  }
  return c;
}

Outline outline_of(const ConvolutionProblem& p) {
  const auto tensor = [&](int64_t first, const Dims& spatial, int64_t last) {
    return TensorType{p.dtype, concat(concat({first}, spatial), {last})};
  };
  const TensorType x = tensor(p.batch, p.image, p.in_channels);
  const TensorType w = tensor(p.out_channels, p.window, p.in_channels / p.groups);
  const TensorType y = tensor(p.batch, p.output, p.out_channels);
  const bool of_data = p.kind == ConvolutionKind::kBackwardData;
  const bool of_filter = p.kind == ConvolutionKind::kBackwardFilter;
  const TensorType& gradient = of_data ? x : w;
  const Contraction c = contraction_of(p);
  const bool follows_nan = p.epilogue.relu || has_float_groups(p);

  Outline outline{
      .output = {p.result_dtype(), (of_data || of_filter ? gradient : y).dims},
      .expectation = {c, tolerance_of(p.dtype, p.result_dtype(), p.allow_tf32, c.terms),
                      Activation::kNone, follows_nan ? first_dependence(c) : std::nullopt}};
  outline.add_input("lhs", of_data ? y : x);
  outline.add_input("rhs", of_filter ? y : w);
  add_epilogue(outline, p.epilogue);
  return outline;
}

template <typename Problem>
class LibraryTask final : public Task {
 public:
  LibraryTask(Device& device, const Problem& problem)
      : device_(device), problem_(problem), outline_(outline_of(problem)) {}

  std::string name() const override { return name_of(problem_); }
  Identity identity() const override {
    return {name(), device_.description(), device_.library_identity(problem_)};
  }
  std::vector<Algorithm> candidates() const override { return device_.algorithms(problem_); }
  int64_t prepare(const std::string& candidate) const override {
    return device_.prepare(problem_, candidate);
  }

  Plan plan(const std::string& candidate, int64_t scratch_bytes) const override {
    Plan plan{.results = {outline_.output}, .arena_bytes = scratch_bytes};
    std::vector<Slice> inputs;
    for (const Input& input : outline_.inputs) {
      inputs.push_back({Space::kArgument, static_cast<int>(inputs.size()), 0, input.type.bytes()});
      plan.arguments.push_back(input.type);
    }
    const CallThunk call{.callee = problem_,
                         .operands = inputs,
                         .results = {{Space::kResult, 0, 0, outline_.output.bytes()}},
                         .scratch = {Space::kArena, 0, 0, scratch_bytes},
                         .algorithm = candidate};
    plan.thunks.push_back({call, candidate});
    return plan;
  }

  Fixture fixture() const override {
    return {outline_.inputs, {outline_.output}, contraction_spares(outline_.output)};
  }

  std::unique_ptr<Checker> checker(GuardedBuffers& buffers) const override {
    Expectation expectation = outline_.expectation;
    Contraction& c = expectation.contraction;
    c.lhs = buffers.inputs()[0].elements();
    c.rhs = buffers.inputs()[1].elements();
    for (size_t i = 0; i < outline_.epilogue.steps.size(); ++i) {
      c.steps[i] = {outline_.epilogue.steps[i], buffers.inputs()[2 + i].elements(), c.out_channels,
                    1};
    }
    for (size_t i = 0; outline_.is_scaled && i < 2; ++i) {
      const Buffer& scales = buffers.inputs()[2 + i];
      c.steps[i] = {'*', scales.elements(), scales.type.elements(), i == 0 ? c.n : 1};
    }
    if (outline_.epilogue.bias) c.bias = buffers.inputs()[2].elements();
    if (outline_.epilogue.residual) c.residual = buffers.inputs().back().elements();
    return contraction_checker(buffers, expectation);
  }

 private:
  Device& device_;
  Problem problem_;
  Outline outline_;
};

}  // namespace

std::unique_ptr<Task> library_task(Device& device, const LibraryProblem& problem) {
  return std::visit(
      [&]<typename Problem>(const Problem& one) -> std::unique_ptr<Task> {
        return std::make_unique<LibraryTask<Problem>>(device, one);
      },
      problem);
}

}  // namespace reprise::tune
