#include <algorithm>
#include <utility>

#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/lower/library_convolution.h"
#include "passes/lower/library_ops.h"
#include "passes/passes.h"

namespace reprise::passes {
namespace {

// A tensor's axes by role: batch and feature for data, input and output feature for a kernel.
struct Axes {
  int64_t major;
  Dims spatial;
  int64_t minor;

  Dims in_order() const { return framed(major, spatial, minor); }
  Dims exchanged() const { return framed(minor, spatial, major); }
};

Axes axes_of(const Op& op, const std::string& tensor, const char* major, const char* minor) {
  return {op.attributes.integer(tensor + major), op.attributes.dims(tensor + "_spatial_dimensions"),
          op.attributes.integer(tensor + minor)};
}

Value* pointwise_dot(Builder& builder, Value* data, Value* matrix, int64_t contracted, DType dtype,
                     const std::string& precision) {
  return builder.dot(data, matrix, dtype,
                     {{"lhs_batching_dimensions", Dims{}},
                      {"rhs_batching_dimensions", Dims{}},
                      {"lhs_contracting_dimensions", Dims{data->type.rank() - 1}},
                      {"rhs_contracting_dimensions", Dims{contracted}},
                      {"precision", precision}});
}

class ConvolutionLowering {
 public:
  ConvolutionLowering(Builder& builder, const Op& op, Target& target)
      : builder_(builder),
        op_(op),
        target_(target),
        input_(axes_of(op, "input", "_batch_dimension", "_feature_dimension")),
        kernel_(axes_of(op, "kernel", "_output_feature_dimension", "_input_feature_dimension")),
        output_(axes_of(op, "output", "_batch_dimension", "_feature_dimension")),
        lhs_(op.operands[0]),
        rhs_(op.operands[1]),
        dtype_(is_float(op.result()->type.dtype) ? op.result()->type.dtype : DType::kI8) {
    const Dims& output = op.result()->type.dims;
    forward_ = {
        .dtype = dtype_,
        .batch = output[output_.major],
        .in_channels = lhs_->type.dims[input_.minor],
        .out_channels = output[output_.minor],
        .groups = op.attributes.integer("feature_group_count"),
        .image = pick(lhs_->type.dims, input_.spatial),
        .window = pick(rhs_->type.dims, kernel_.spatial),
        .output = pick(output, output_.spatial),
        .strides = op.attributes.dims("window_strides"),
        .dilations = op.attributes.dims("rhs_dilation"),
        .padding_low = op.attributes.dims("padding_low"),
        .allow_tf32 = dtype_ == DType::kF32 && op.attributes.text("precision") == "DEFAULT"};
  }

  // Null where a generated kernel has to do.
  Value* lower() {
    const size_t rank = input_.spatial.size();
    const bool batch_groups = op_.attributes.integer("batch_group_count") > 1;
    const bool pointwise = !batch_groups && is_pointwise(forward_) && all_are(lhs_dilation(), 1);
    if (rank < 1 || rank > 3 || !has_library_types()) return pointwise ? as_dot() : nullptr;
    if (dtype_ == DType::kI8) return batch_groups ? nullptr : as_exact_sums();
    if (batch_groups) return all_are(lhs_dilation(), 1) ? as_backward_filter() : nullptr;
    if (pointwise) return as_forward();
    Value* result = nullptr;
    if (looks_like_backward_data()) result = as_backward_data();
    if (result == nullptr && looks_like_backward_filter()) result = as_backward_filter();
    return result != nullptr ? result : as_forward();
  }

 private:
  const Dims& lhs_dilation() const { return op_.attributes.dims("lhs_dilation"); }

  bool has_library_types() const {
    const DType operand = lhs_->type.dtype;
    if (is_float(dtype_))
      return is_float(operand) && (operand == dtype_ || bit_width(operand) < bit_width(dtype_));
    return operand == DType::kI8 && is_integer(op_.result()->type.dtype);
  }

  // JAX spells this gradient with a dilated input and a reversed kernel.
  bool looks_like_backward_data() const {
    return all_are(forward_.strides, 1) &&
           (!all_are(lhs_dilation(), 1) || defined_by(rhs_, OpKind::kReverse) != nullptr);
  }

  // In this gradient the batch is contracted, and the "window" is as large as an image.
  bool looks_like_backward_filter() const {
    return forward_.groups == 1 && all_are(lhs_dilation(), 1) &&
           (product(forward_.output) < product(forward_.window) || input_.minor == 0) &&
           input_.minor < input_.major;
  }

  // The kernel with its windows in cross-correlation order, or else mirrored.
  Value* kernel(bool mirrored) {
    Dims axes;
    for (size_t i = 0; i < kernel_.spatial.size(); ++i) {
      if ((op_.attributes.dims("window_reversal")[i] != 0) != mirrored) {
        axes.push_back(kernel_.spatial[i]);
      }
    }
    return builder_.convert(builder_.reverse(rhs_, axes), dtype_);
  }

  Value* input(const Dims& order) {
    return builder_.transpose(builder_.convert(lhs_, dtype_), order);
  }

  Value* as_result(Value* value, const Dims& order) {
    // A conversion straight from a float would saturate where the sum wraps.
    if (dtype_ == DType::kI8 && is_float(value->type.dtype))
      value = builder_.convert(value, DType::kI32);
    return builder_.transpose(builder_.convert(value, op_.result()->type.dtype),
                              inverse_permutation(order));
  }

  Value* as_dot() {
    const auto [outer, inner] = std::minmax(kernel_.major, kernel_.minor);
    Value* matrix = builder_.reshape(rhs_, {rhs_->type.dims[outer], rhs_->type.dims[inner]});
    Value* result = pointwise_dot(builder_, builder_.transpose(lhs_, input_.in_order()), matrix,
                                  kernel_.minor == outer ? 0 : 1, op_.result()->type.dtype,
                                  op_.attributes.text("precision"));
    return as_result(result, output_.in_order());
  }

  // Long sums of bytes are split by channel, into convolutions that are lowered in their turn.
  Value* as_exact_sums() {
    const int64_t most = ConvolutionProblem::kMostByteProducts / product(forward_.window) / 16 * 16;
    if (forward_.groups > 1 || most == 0 || forward_.in_channels <= most) return as_forward();
    Value* total = nullptr;
    for (int64_t first = 0; first < forward_.in_channels; first += most) {
      const auto channels = [&](Value* operand, int64_t axis) {
        Dims starts(operand->type.dims.size());
        Dims sizes = operand->type.dims;
        starts[axis] = first;
        sizes[axis] = std::min(most, forward_.in_channels - first);
        return builder_.slice(operand, starts, sizes);
      };
      Value* part =
          builder_.add_one(op_.kind, {channels(lhs_, input_.minor), channels(rhs_, kernel_.minor)},
                           op_.result()->type, op_.attributes);
      total = total == nullptr ? part : builder_.map(OpKind::kAdd, {total, part});
    }
    return total;
  }

  Value* as_forward() {
    ConvolutionProblem problem = forward_;
    Dims holes = lhs_dilation();
    for (size_t i = 0; i < holes.size(); ++i)
      problem.image[i] += (problem.image[i] - 1) * --holes[i];
    const auto call = LibraryConvolution::find(problem, target_);
    if (!call) return nullptr;
    const Dims none(holes.size() + 2);
    Value* x = builder_.pad(input(input_.in_order()), builder_.splat({dtype_, {}}, 0), none, none,
                            framed(0, holes, 0));
    Value* w = builder_.transpose(kernel(false), kernel_.in_order());
    return as_result(call->emit(builder_, x, w), output_.in_order());
  }

  Value* as_backward_data() {
    ConvolutionProblem problem = forward_;
    problem.kind = ConvolutionKind::kBackwardData;
    std::swap(problem.in_channels, problem.out_channels);
    std::swap(problem.image, problem.output);
    problem.strides = lhs_dilation();
    for (size_t i = 0; i < problem.window.size(); ++i) {
      problem.padding_low[i] =
          (problem.window[i] - 1) * problem.dilations[i] - problem.padding_low[i];
    }
    const auto call = LibraryConvolution::find(problem, target_);
    if (!call) return nullptr;

    // [groups * o, window, i] -> [groups * i, window, o]
    const int64_t groups = problem.groups;
    const int64_t per_group = problem.in_channels / groups;
    Value* w = kernel(true);
    if (groups == 1) {
      w = builder_.transpose(w, kernel_.exchanged());
    } else {
      w = builder_.reshape(
          builder_.transpose(w, kernel_.in_order()),
          {groups, per_group, product(problem.window), problem.out_channels / groups});
      w = builder_.reshape(builder_.transpose(w, {0, 3, 2, 1}),
                           framed(problem.out_channels, problem.window, per_group));
    }
    return as_result(call->emit(builder_, input(input_.in_order()), w), output_.in_order());
  }

  Value* as_backward_filter() {
    ConvolutionProblem problem = forward_;
    problem.kind = ConvolutionKind::kBackwardFilter;
    problem.groups = op_.attributes.integer("batch_group_count");
    problem.batch = forward_.in_channels;
    problem.in_channels = forward_.batch * problem.groups;
    std::swap(problem.window, problem.output);
    std::swap(problem.strides, problem.dilations);
    const auto call = LibraryConvolution::find(problem, target_);
    if (!call) return nullptr;
    Value* dy = builder_.transpose(kernel(false), kernel_.exchanged());
    return as_result(call->emit(builder_, input(input_.exchanged()), dy), output_.exchanged());
  }

  Builder& builder_;
  const Op& op_;
  Target& target_;
  Axes input_;
  Axes kernel_;
  Axes output_;
  Value* lhs_;
  Value* rhs_;
  DType dtype_;
  // The op read as a forward convolution, leaving out its input dilation.
  ConvolutionProblem forward_;
};

}  // namespace

void lower_convolutions(Region& body, Target& target) {
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kConvolution || op.attributes.has("is_thin")) return std::nullopt;
    Value* result = ConvolutionLowering(builder, op, target).lower();
    if (result == nullptr) return std::nullopt;
    return Values{result};
  });
}

void lower_pointwise_convolutions(Region& body) {
  rewrite(body, [](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kLibraryConvolution) return std::nullopt;
    const ConvolutionProblem problem = convolution_problem(op);
    if (!is_plain_matmul(problem)) return std::nullopt;
    // The weights are [out, 1 ... 1, in]; a dot takes them just as well the other way round.
    const Op* transpose = defined_by(op.operands[1], OpKind::kTranspose);
    const Dims* order = transpose == nullptr ? nullptr : &transpose->attributes.dims("permutation");
    const bool swapped = order != nullptr && order->front() > order->back();
    Value* matrix =
        swapped
            ? builder.reshape(transpose->operands[0], {problem.in_channels, problem.out_channels})
            : builder.reshape(op.operands[1], {problem.out_channels, problem.in_channels});
    return Values{pointwise_dot(builder, op.operands[0], matrix, swapped ? 0 : 1, problem.dtype,
                                problem.allow_tf32 ? "DEFAULT" : "HIGHEST")};
  });
}

}  // namespace reprise::passes
