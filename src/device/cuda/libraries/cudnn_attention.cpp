#include "device/cuda/libraries/cudnn_graph_interface.h"
//
#include <bit>

#include "base/disk_cache.h"
#include "device/cuda/libraries/cudnn_handle.h"
#include "device/cuda/libraries/routines.h"

namespace reprise::cuda {
namespace {

using enum AttentionCall::Tensor;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;
using Pointers = std::unordered_map<int64_t, void*>;

// Operand i has the id i + 1.
constexpr int64_t kFirstResultId = 7;

void require(fe::error_t status) {
  if (status.is_bad()) throw RunError(status.get_message());
}

class AttentionGraph : public fe::graph::Graph {
 public:
  explicit AttentionGraph(const Routine& routine) : routine_(routine) {
    set_io_data_type(routine.dtype == DType::kBF16 ? fe::DataType_t::BFLOAT16
                                                   : fe::DataType_t::HALF)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    routine.kind == RoutineKind::kAttention ? describe_forward() : describe_backward();
  }

  // A plan's JSON holds the kernels that cuDNN has compiled for it.
  void compile_or_recall(cudnnHandle_t handle, const Card& card) {
    require(validate());
    require(build_operation_graph(handle));
    const DiskCache cache = DiskCache::standard("cudnn");
    const std::string key =
        cache_key({std::to_string(fe::detail::get_backend_version()),
                   std::to_string(CUDNN_FRONTEND_VERSION), card.name, routine_.str()});
    if (const std::optional<std::string> json = cache.find(key)) {
      if (plans.build_plans(handle, *json).is_good()) return;
      log_fallback("compiling cuDNN's attention again");
    }
    require(create_execution_plans({fe::HeurMode_t::A}));
    require(check_support());
    require(build_plans());
    cache.store(key, plans.execution_plans.at(plans.candidate)->getJsonRepresentation());
  }

  Pointers pointers(const RoutineOperands& operands) const {
    const bool is_forward = routine_.kind == RoutineKind::kAttention;
    const std::vector<HeadsView>& views = routine_.attention.views;
    Pointers all;
    for (int64_t i = 0; i < (is_forward ? 3 : 6); ++i)
      all[i + 1] =
          operands.whole_operand<uint16_t>(i) + (i < std::ssize(views) ? views[i].offset : 0);
    for (int64_t i = 0; i < (is_forward ? 2 : 3); ++i) all[kFirstResultId + i] = operands.result(i);
    return all;
  }

 private:
  void lay_out(const Tensor& tensor, AttentionCall::Tensor which, const HeadsView& view) const {
    const Dims dims = routine_.heads_dims(which);
    for (size_t axis = 0; axis < view.strides.size(); ++axis) {
      if (dims[axis] * view.strides[axis] > INT32_MAX)
        throw RunError("an operand spans 2^31 elements or more");
    }
    tensor->set_dim(dims).set_stride(concat(view.strides, {1}));
  }

  void lay_out_statistics(const Tensor& tensor) const {
    const Dims dims{routine_.batch, routine_.attention.heads, routine_.rows, 1};
    tensor->set_dim(dims).set_stride(row_major_strides(dims)).set_data_type(fe::DataType_t::FLOAT);
  }

  Tensor operand(int64_t i) { return tensor(fe::graph::Tensor_attributes().set_uid(i + 1)); }

  Tensor heads_operand(AttentionCall::Tensor which) {
    Tensor input = operand(which);
    lay_out(input, which,
            which == kOutput ? routine_.dense_view(kOutput) : routine_.attention.views[which]);
    return input;
  }

  template <typename Options>
  Options options() const {
    const AttentionCall& call = routine_.attention;
    Options options;
    options.set_attn_scale(call.scale());
    // From the diagonal that ends at the last query and the last key, if the band ends there.
    const int64_t shift = call.most_ahead == routine_.columns - routine_.rows ? call.most_ahead : 0;
    options.set_diagonal_alignment(shift > 0 ? fe::DiagonalAlignment_t::BOTTOM_RIGHT
                                             : fe::DiagonalAlignment_t::TOP_LEFT);
    if (call.most_ahead < routine_.columns - 1)
      options.set_diagonal_band_right_bound(static_cast<int>(call.most_ahead - shift));
    if (call.most_behind < routine_.rows - 1)
      options.set_diagonal_band_left_bound(static_cast<int>(call.most_behind + shift + 1));
    return options;
  }

  void describe_forward() {
    const Tensor queries = heads_operand(kQueries);
    const Tensor keys = heads_operand(kKeys);
    const Tensor values = heads_operand(kValues);
    const auto [output, statistics] =
        sdpa(queries, keys, values, options<fe::graph::SDPA_attributes>().set_generate_stats(true));
    output->set_output(true).set_uid(kFirstResultId);
    lay_out(output, kOutput, routine_.dense_view(kOutput));
    statistics->set_output(true).set_uid(kFirstResultId + 1);
    lay_out_statistics(statistics);
  }

  void describe_backward() {
    std::vector<Tensor> in;
    for (const auto which : {kQueries, kKeys, kValues, kOutputGradient, kOutput})
      in.push_back(heads_operand(which));
    lay_out_statistics(in.emplace_back(operand(5)));
    const auto gradients =
        sdpa_backward(in[kQueries], in[kKeys], in[kValues], in[kOutput], in[kOutputGradient],
                      in.back(), options<fe::graph::SDPA_backward_attributes>());
    for (const auto which : {kQueries, kKeys, kValues}) {
      gradients[which]->set_output(true).set_uid(kFirstResultId + which);
      lay_out(gradients[which], which, routine_.dense_view(which));
    }
  }

  Routine routine_;
};

}  // namespace

RoutineCall prepare_cudnn_attention(const Context& context, const Routine& routine) {
  const std::shared_ptr<cudnnContext> handle =
      create_cudnn_handle(context.primary_capture_stream());
  const auto graph = attempt("prepare attention", [&] {
    auto described = std::make_shared<AttentionGraph>(routine);
    described->compile_or_recall(handle.get(), context.card());
    return described;
  });
  RoutineCall call{graph->get_workspace_size()};
  call.issue = [graph, handle](const RoutineOperands& operands, CUstream stream) {
    attempt("run attention", [&] {
      check_cudnn(fe::detail::set_stream(handle.get(), stream), "cudnnSetStream");
      Pointers pointers = graph->pointers(operands);
      require(graph->execute(handle.get(), pointers, operands.scratch()));
    });
  };
  call.populate = [graph, handle, &context](const RoutineOperands& operands, CUgraph empty) {
    attempt("populate a graph", [&] {
      check_cudnn(fe::detail::set_stream(handle.get(), context.primary_capture_stream()),
                  "cudnnSetStream");
      Pointers pointers = graph->pointers(operands);
      require(graph->populate_cuda_graph(handle.get(), pointers, operands.scratch(), empty));
    });
  };
  return call;
}

}  // namespace reprise::cuda
