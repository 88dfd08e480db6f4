#include <algorithm>
#include <limits>
#include <mutex>

#include "base/disk_cache.h"
#include "base/error.h"
#include "base/text.h"
#include "device/cuda/libraries/cudnn_engines.h"
#include "device/cuda/libraries/cudnn_handle.h"
#include "device/cuda/libraries/cudnn_operations.h"
#include "device/cuda/libraries/library.h"
#include "device/cuda/loading.h"

namespace reprise::cuda {
namespace {

// Each takes about half a second to build.
constexpr size_t kMostCompiledEngines = 3;

void require_within_limits(const ConvolutionProblem& problem) {
  if (std::ranges::max(operand_elements(problem)) > std::numeric_limits<int32_t>::max()) {
    throw RunError("an operand has 2^31 elements or more");
  }
}

// A fusion that is compiled at run time takes long to prepare, so it goes behind the precompiled
// ones, but ahead of the fallbacks, which are slow to run.
std::vector<Engine> engines_in_order(const ConvolutionProblem& problem,
                                     fe::OperationGraph_v8& graph) {
  std::vector<Engine> engines;
  std::string reason = "it has no engine that is accurate enough";
  for (const auto heuristic : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    try {
      auto more =
          attempt("list engines", [&] { return accurate_engines(problem, graph, heuristic); });
      if (problem.epilogue != Epilogue{}) {
        std::ranges::stable_sort(more, {}, &Engine::compiled_at_run_time);
      }
      engines.insert(engines.end(), more.begin(), more.end());
      // Steps have only compiled engines, and without a good one a kernel of ours is quicker.
      if (!problem.epilogue.steps.empty()) {
        engines.resize(std::min(engines.size(), kMostCompiledEngines));
        break;
      }
    } catch (const RunError& error) {
      reason = error.what();
    }
  }
  if (engines.empty()) throw RunError(reason);
  return engines;
}

fe::VariantPack_v8 pack_of(const LibraryOperands& operands) {
  std::vector<int64_t> ids;
  std::vector<void*> pointers;
  for (const auto& [id, pointer] :
       {std::pair{kLhsId, operands.lhs}, std::pair{kRhsId, operands.rhs},
        std::pair{kOutId, operands.out}, std::pair{kBiasId, operands.bias},
        std::pair{kResidualId, operands.residual}}) {
    if (pointer == nullptr) continue;
    ids.push_back(id);
    pointers.push_back(pointer);
  }
  for (size_t i = 0; i < operands.vectors.size() && operands.vectors[i] != nullptr; ++i) {
    ids.push_back(kFirstVectorId + static_cast<int64_t>(i));
    pointers.push_back(operands.vectors[i]);
  }
  return fe::VariantPackBuilder_v8()
      .setUids(std::ssize(ids), ids.data())
      .setDataPointers(std::ssize(pointers), pointers.data())
      .setWorkspacePointer(operands.scratch)
      .build();
}

class Cudnn final : public Library {
 public:
  explicit Cudnn(const Context& context)
      : context_(context),
        listing_handle_(create_cudnn_handle(context.primary_capture_stream())),
        issuing_handle_(create_cudnn_handle(context.primary_capture_stream())),
        recalling_handle_(create_cudnn_handle(context.primary_capture_stream())) {}

  int64_t version() const override {
    return static_cast<int64_t>(fe::detail::get_backend_version());
  }

  std::vector<Candidate> candidates(const LibraryProblem& any) override {
    const auto& problem = std::get<ConvolutionProblem>(any);
    require_within_limits(problem);
    const auto graph = attempt("describe a convolution", [&] {
      return std::make_shared<fe::OperationGraph_v8>(
          describe_to_cudnn(listing_handle_.get(), problem));
    });
    std::vector<Candidate> candidates;
    for (const Engine& engine : engines_in_order(problem, *graph)) {
      // The graph is kept because the engine refers to it.
      candidates.push_back({{engine.name, engine.deterministic},
                            [this, problem, engine, graph] { return prepare(problem, engine); }});
    }
    return candidates;
  }

 private:
  // Building a plan takes no handle, so many can be built at once.
  static fe::ExecutionPlan_v8 build(const Engine& engine) {
    return fe::ExecutionPlanBuilder_v8().setEngineConfig(engine.configuration).build();
  }

  // A plan's JSON holds the kernel that cuDNN has compiled for it.
  fe::ExecutionPlan_v8 compile_or_recall(const ConvolutionProblem& problem,
                                         const Engine& engine) const {
    const DiskCache cache = DiskCache::standard("cudnn");
    const std::string key =
        cache_key({std::to_string(version()), context_.card().name, name_of(problem), engine.name});
    if (const std::optional<std::string> json = cache.find(key)) {
      try {
        const std::scoped_lock lock(recalling_);
        return fe::ExecutionPlanBuilder_v8().setHandle(recalling_handle_.get()).loadFromJson(*json);
      } catch (const std::runtime_error& error) {
        log_fallback(strf("compiling a cuDNN plan again: {}", error.what()));
      }
    }
    fe::ExecutionPlan_v8 plan = build(engine);
    cache.store(key, plan.getJsonRepresentation());
    return plan;
  }

  LibraryCall prepare(const ConvolutionProblem& problem, const Engine& engine) const {
    const auto plan = attempt("build a plan", [&] {
      return std::make_shared<const fe::ExecutionPlan_v8>(
          problem.epilogue.steps.empty() ? build(engine) : compile_or_recall(problem, engine));
    });
    DeviceMemory zero_bias;
    if (lacks_bias(problem.epilogue))
      zero_bias = zeros(problem.out_channels * storage_bytes(problem.dtype));
    const auto pack = [zero_bias](LibraryOperands operands) {
      if (zero_bias) operands.bias = zero_bias.get();
      return attempt("take a convolution's operands", [&] { return pack_of(operands); });
    };
    LibraryCall call{plan->getWorkspaceSize()};
    call.issue = [this, plan, pack](const LibraryOperands& operands, CUstream stream) {
      check_cudnn(fe::detail::execute(handle_for(stream), plan->get_raw_desc(),
                                      pack(operands).get_raw_desc()),
                  "cudnnBackendExecute");
    };
    // In cuDNN 9.19 these refuse a stream of a green context.
    if (engine.compiled_at_run_time) {
      call.populate = [this, plan, pack](const LibraryOperands& operands, CUgraph graph) {
        check_cudnn(attempt("populate a graph",
                            [&] {
                              return fe::detail::populate_cuda_graph(
                                  handle_for(context_.primary_capture_stream()),
                                  plan->get_raw_desc(), pack(operands).get_raw_desc(), graph);
                            }),
                    "cudnnBackendPopulateCudaGraph");
      };
    }
    return call;
  }

  DeviceMemory zeros(int64_t bytes) const {
    DeviceMemory memory = context_.allocate(bytes);
    REPRISE_CU(cuMemsetD8Async, device_pointer(memory.get()), 0, bytes, context_.queue());
    // Calls run on other streams too.
    REPRISE_CU(cuStreamSynchronize, context_.queue());
    return memory;
  }

  cudnnHandle_t handle_for(CUstream stream) const {
    if (stream != issuing_stream_) {
      check_cudnn(fe::detail::set_stream(issuing_handle_.get(), stream), "cudnnSetStream");
      issuing_stream_ = stream;
    }
    return issuing_handle_.get();
  }

  const Context& context_;
  // A handle serves one thread at a time, and these jobs are under different locks.
  CudnnHandle listing_handle_;
  CudnnHandle issuing_handle_;
  CudnnHandle recalling_handle_;
  mutable std::mutex recalling_;
  mutable CUstream issuing_stream_ = context_.primary_capture_stream();
};

}  // namespace

std::unique_ptr<Library> open_cudnn(const Context& context) {
  return std::make_unique<Cudnn>(context);
}

}  // namespace reprise::cuda
