#include "device/cuda/libraries/cudnn_operations.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "base/error.h"
#include "device/library_call.h"
#include "machine/library_rules.h"

namespace reprise::cuda {
namespace {

// The most that any engine asks for.
constexpr int64_t kAlignment = 32;

fe::DataType_t data_type(DType dtype) {
  switch (dtype) {
    case DType::kI8:
      return fe::DataType_t::INT8;
    case DType::kI32:
      return fe::DataType_t::INT32;
    case DType::kF16:
      return fe::DataType_t::HALF;
    case DType::kBF16:
      return fe::DataType_t::BFLOAT16;
    case DType::kF32:
      return fe::DataType_t::FLOAT;
    case DType::kF64:
      return fe::DataType_t::DOUBLE;
    default:
      throw InternalError("cuDNN was asked for a type that it does not have");
  }
}

DType sum_dtype(const ConvolutionProblem& problem) {
  if (problem.dtype == DType::kI8) return DType::kI32;
  return is_narrow_float(problem.dtype) ? DType::kF32 : problem.dtype;
}

// cuDNN lists the channels second, wherever they lie in memory. Ours lie last.
struct Shape {
  Shape(int64_t outer, const Dims& spatial, int64_t channels)
      : dims(concat({outer, channels}, spatial)),
        strides(row_major_strides(concat(concat({outer}, spatial), {channels}))) {
    std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  }

  Dims dims;
  Dims strides;
};

fe::Tensor_v8 tensor(const Shape& shape, DType dtype, int64_t id) {
  return fe::TensorBuilder_v8()
      .setDim(std::ssize(shape.dims), shape.dims.data())
      .setStride(std::ssize(shape.strides), shape.strides.data())
      .setDataType(data_type(dtype))
      .setId(id)
      .setVirtual(id >= kFirstVirtualId)
      .setAlignment(kAlignment)
      .build();
}

// cuDNN infers the groups from the channels of x and w.
fe::Operation_v8 convolution(const ConvolutionProblem& problem, const fe::Tensor_v8& lhs,
                             const fe::Tensor_v8& rhs, const fe::Tensor_v8& out) {
  const int64_t rank = std::ssize(problem.image);
  const fe::ConvDesc_v8 geometry = fe::ConvDescBuilder_v8()
                                       .setComputeType(data_type(sum_dtype(problem)))
                                       .setMathMode(fe::ConvolutionMode_t::CROSS_CORRELATION)
                                       .setSpatialDimCount(rank)
                                       .setSpatialStride(rank, problem.strides.data())
                                       .setDilation(rank, problem.dilations.data())
                                       .setPrePadding(rank, problem.padding_low.data())
                                       .setPostPadding(rank, problem.padding_low.data())
                                       .build();
  const auto build = [&](fe::DescriptorType_t type, const fe::Tensor_v8& x, const fe::Tensor_v8& w,
                         const fe::Tensor_v8& y) -> fe::Operation_v8 {
    return fe::OperationBuilder_v8(type)
        .setxDesc(x)
        .setwDesc(w)
        .setyDesc(y)
        .setcDesc(geometry)
        .setAlpha(1.0)
        .setBeta(0.0)
        .build();
  };
  using enum fe::DescriptorType_t;
  if (problem.kind == ConvolutionKind::kBackwardData) {
    return build(OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR, out, rhs, lhs);
  }
  if (problem.kind == ConvolutionKind::kBackwardFilter) {
    return build(OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, lhs, out, rhs);
  }
  return build(OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, lhs, rhs, out);
}

// One operation of an epilogue.
struct Step {
  fe::PointwiseMode_t mode;
  std::optional<fe::Tensor_v8> operand;
};

// The precompiled fusions match only a residual, a bias and a relu, in this order. For any other
// steps cuDNN compiles a kernel.
std::vector<Step> epilogue_steps(const ConvolutionProblem& problem, const Shape& out) {
  using enum fe::PointwiseMode_t;
  const Epilogue& epilogue = problem.epilogue;
  const Shape channels(1, Dims(problem.image.size(), 1), problem.out_channels);
  std::vector<Step> steps;
  for (const char op : epilogue.steps) {
    const auto mode = op == '+' ? ADD : op == '-' ? SUB : op == '*' ? MUL : DIV;
    steps.push_back({mode, tensor(channels, DType::kF32, kFirstVectorId + std::ssize(steps))});
  }
  if (epilogue.residual) steps.push_back({ADD, tensor(out, problem.dtype, kResidualId)});
  if (epilogue.bias || lacks_bias(epilogue)) {
    steps.push_back({ADD, tensor(channels, problem.dtype, kBiasId)});
  }
  if (epilogue.relu) steps.push_back({RELU_FWD});
  return steps;
}

fe::Operation_v8 pointwise(const Step& step, DType dtype, const fe::Tensor_v8& in,
                           const fe::Tensor_v8& out) {
  const fe::PointWiseDesc_v8 function = fe::PointWiseDescBuilder_v8()
                                            .setMode(step.mode)
                                            .setMode(CUDNN_PROPAGATE_NAN)
                                            .setComputeType(data_type(dtype))
                                            .build();
  fe::OperationBuilder_v8 builder(fe::DescriptorType_t::OPERATION_POINTWISE_DESCRIPTOR);
  builder.setpwDesc(function).setxDesc(in).setyDesc(out);
  if (step.operand) builder.setbDesc(*step.operand).setAlpha(1.0).setAlpha2(1.0);
  return builder.build();
}

}  // namespace

fe::OperationGraph_v8 describe_to_cudnn(cudnnHandle_t handle, const ConvolutionProblem& problem) {
  if (!has_even_padding(problem)) throw RunError("its padding is uneven");
  const auto shapes = in_operand_order(
      problem.kind, Shape(problem.batch, problem.image, problem.in_channels),
      Shape(problem.out_channels, problem.window, problem.in_channels / problem.groups),
      Shape(problem.batch, problem.output, problem.out_channels));
  const std::vector<Step> steps = epilogue_steps(problem, shapes[2]);

  // What each operation gives.
  std::vector<fe::Tensor_v8> results;
  results.reserve(steps.size() + 1);
  for (int64_t i = 0; i < std::ssize(steps); ++i) {
    results.push_back(tensor(shapes[2], sum_dtype(problem), kFirstVirtualId + i));
  }
  results.push_back(tensor(shapes[2], problem.result_dtype(), kOutId));

  std::vector<fe::Operation_v8> operations;
  operations.reserve(results.size());
  operations.push_back(convolution(problem, tensor(shapes[0], problem.dtype, kLhsId),
                                   tensor(shapes[1], problem.dtype, kRhsId), results[0]));
  for (size_t i = 0; i < steps.size(); ++i) {
    operations.push_back(pointwise(steps[i], sum_dtype(problem), results[i], results[i + 1]));
  }
  return fe::OperationGraphBuilder_v8().setHandle(handle).setOperationGraph(operations).build();
}

}  // namespace reprise::cuda
