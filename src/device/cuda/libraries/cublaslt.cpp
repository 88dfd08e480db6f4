#include <cublasLt.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <type_traits>

#include "base/error.h"
#include "base/text.h"
#include "device/cuda/libraries/library.h"
#include "device/cuda/loading.h"

#define REPRISE_CUBLASLT_FUNCTIONS(X)     \
  X(cublasLtCreate)                       \
  X(cublasLtDestroy)                      \
  X(cublasLtGetStatusName)                \
  X(cublasLtGetVersion)                   \
  X(cublasLtMatmulAlgoConfigGetAttribute) \
  X(cublasLtMatmul)                       \
  X(cublasLtMatmulAlgoGetHeuristic)       \
  X(cublasLtMatmulDescCreate)             \
  X(cublasLtMatmulDescDestroy)            \
  X(cublasLtMatmulDescSetAttribute)       \
  X(cublasLtMatmulPreferenceCreate)       \
  X(cublasLtMatmulPreferenceDestroy)      \
  X(cublasLtMatmulPreferenceSetAttribute) \
  X(cublasLtMatrixLayoutCreate)           \
  X(cublasLtMatrixLayoutDestroy)          \
  X(cublasLtMatrixLayoutSetAttribute)

#define REPRISE_LT(function, ...) check(api().function(__VA_ARGS__), #function)

namespace reprise::cuda {
namespace {

// What NVIDIA recommends from Hopper on.
constexpr uint64_t kMostScratchBytes = uint64_t{32} << 20;
constexpr int kMostCandidates = 8;

struct Api {
  REPRISE_CUBLASLT_FUNCTIONS(REPRISE_FUNCTION_MEMBER)
};

const Api& api() {
  static const Api functions =
      load_functions(strf("libcublasLt.so.{}", CUBLAS_VER_MAJOR), [](const SharedLibrary& library) {
        return Api{REPRISE_CUBLASLT_FUNCTIONS(REPRISE_FUNCTION_LOOKUP)};
      });
  return functions;
}

void check(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw RunError(strf("{} failed: {}", call, api().cublasLtGetStatusName(status)));
}

template <auto Destroy>
struct LtDestroy {
  void operator()(auto* handle) const { (api().*Destroy)(handle); }
};
template <typename Handle, auto Destroy>
using LtOwned = std::unique_ptr<std::remove_pointer_t<Handle>, LtDestroy<Destroy>>;

using Handle = LtOwned<cublasLtHandle_t, &Api::cublasLtDestroy>;
using Operation = LtOwned<cublasLtMatmulDesc_t, &Api::cublasLtMatmulDescDestroy>;
using Layout = LtOwned<cublasLtMatrixLayout_t, &Api::cublasLtMatrixLayoutDestroy>;
using Preference = LtOwned<cublasLtMatmulPreference_t, &Api::cublasLtMatmulPreferenceDestroy>;

cudaDataType_t data_type(DType dtype) {
  switch (dtype) {
    case DType::kI8:
      return CUDA_R_8I;
    case DType::kI32:
      return CUDA_R_32I;
    case DType::kF8E4M3FN:
      return CUDA_R_8F_E4M3;
    case DType::kF8E5M2:
      return CUDA_R_8F_E5M2;
    case DType::kF16:
      return CUDA_R_16F;
    case DType::kBF16:
      return CUDA_R_16BF;
    case DType::kF32:
      return CUDA_R_32F;
    case DType::kF64:
      return CUDA_R_64F;
    default:
      throw InternalError("cuBLASLt was asked for a type that it does not have");
  }
}

// A batch of dense matrices that are `rows` x `columns`, column-major, once `transposed` is undone.
Layout make_layout(DType dtype, int64_t batch, int64_t rows, int64_t columns, bool transposed) {
  if (transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t layout = nullptr;
  REPRISE_LT(cublasLtMatrixLayoutCreate, &layout, data_type(dtype), rows, columns, rows);
  Layout owner(layout);
  if (batch > 1) {
    const auto count = static_cast<int32_t>(batch);
    const int64_t stride = rows * columns;
    REPRISE_LT(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count,
               sizeof count);
    REPRISE_LT(cublasLtMatrixLayoutSetAttribute, layout,
               CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof stride);
  }
  return owner;
}

// A forward convolution that takes each pixel on its own is x[pixels, in] x w[out, in]'.
std::optional<MatmulProblem> as_product(const LibraryProblem& problem) {
  if (const auto* matmul = std::get_if<MatmulProblem>(&problem)) return *matmul;
  const auto& convolution = std::get<ConvolutionProblem>(problem);
  const Dims ones(convolution.image.size(), 1);
  // With such a window and stride, any padding would make the output larger.
  if (convolution.kind != ConvolutionKind::kForward || convolution.groups != 1 ||
      !is_float(convolution.dtype) || convolution.window != ones || convolution.strides != ones ||
      convolution.output != convolution.image || !convolution.epilogue.steps.empty()) {
    return std::nullopt;
  }
  return MatmulProblem{.input = convolution.dtype,
                       .output = convolution.result_dtype(),
                       .m = convolution.batch * product(convolution.image),
                       .n = convolution.out_channels,
                       .k = convolution.in_channels,
                       .rhs_transposed = true,
                       .allow_tf32 = convolution.allow_tf32,
                       .epilogue = convolution.epilogue};
}

DType scale_dtype(const MatmulProblem& problem) {
  return is_narrow_float(problem.output) ? DType::kF32 : problem.output;
}

cublasComputeType_t compute_type(const MatmulProblem& problem) {
  if (problem.input == DType::kI8) return CUBLAS_COMPUTE_32I;
  if (problem.input == DType::kF64) return CUBLAS_COMPUTE_64F;
  if (problem.input == DType::kF32 && problem.allow_tf32) return CUBLAS_COMPUTE_32F_FAST_TF32;
  return CUBLAS_COMPUTE_32F;
}

uint32_t epilogue_code(const Epilogue& epilogue) {
  if (epilogue.gelu) return epilogue.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  if (epilogue.bias) return epilogue.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS;
  return epilogue.relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT;
}

// Without operands, it is for the heuristics, which look only at the alignment of addresses.
Operation make_operation(const MatmulProblem& matmul,
                         const std::optional<LibraryOperands>& operands) {
  cublasLtMatmulDesc_t operation = nullptr;
  REPRISE_LT(cublasLtMatmulDescCreate, &operation, compute_type(matmul),
             data_type(scale_dtype(matmul)));
  Operation owner(operation);
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    REPRISE_LT(cublasLtMatmulDescSetAttribute, operation, attribute, &value, sizeof value);
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, matmul.rhs_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(CUBLASLT_MATMUL_DESC_TRANSB, matmul.lhs_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_code(matmul.epilogue));
  const LibraryOperands given = operands.value_or(LibraryOperands{});
  const auto address = [&](std::byte* data) -> uint64_t {
    return operands ? device_pointer(data) : kBufferAlignment;
  };
  if (matmul.sums_quickly) set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
  if (matmul.epilogue.bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, address(given.bias));
  if (matmul.scales != MatmulProblem::Scales::kNone) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, address(given.scales[1]));
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, address(given.scales[0]));
  }
  if (matmul.scales == MatmulProblem::Scales::kVectors) {
#if CUBLAS_VERSION >= 120900
    for (const auto mode : {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE})
      set(mode, int32_t{CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F});
#else
    throw RunError("vectors of scales need cuBLAS 12.9");
#endif
  }
  return owner;
}

Preference make_preference(const MatmulProblem& problem) {
  cublasLtMatmulPreference_t preference = nullptr;
  REPRISE_LT(cublasLtMatmulPreferenceCreate, &preference);
  Preference owner(preference);
  REPRISE_LT(cublasLtMatmulPreferenceSetAttribute, preference,
             CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &kMostScratchBytes,
             sizeof kMostScratchBytes);
  if (is_narrow_float(problem.output)) {
    // The other schemes of split-K round their partial sums to the output's type.
    const uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    REPRISE_LT(cublasLtMatmulPreferenceSetAttribute, preference,
               CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &schemes, sizeof schemes);
  }
  return owner;
}

template <typename T>
T setting(const cublasLtMatmulAlgo_t& algorithm, cublasLtMatmulAlgoConfigAttributes_t attribute) {
  T value = 0;
  size_t written = 0;
  REPRISE_LT(cublasLtMatmulAlgoConfigGetAttribute, &algorithm, attribute, &value, sizeof value,
             &written);
  return value;
}

// The name has the id, and every setting that is not zero.
Algorithm identify(const cublasLtMatmulAlgo_t& algorithm) {
  std::string name = strf("algo={}", setting<int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_ID));
  const auto add = [&](const char* label, int64_t value) {
    if (value != 0) name += strf(",{}={}", label, value);
  };
  const auto splits = setting<int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM);
  const auto reduction = setting<uint32_t>(algorithm, CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME);
  add("tile", setting<uint32_t>(algorithm, CUBLASLT_ALGO_CONFIG_TILE_ID));
  add("stages", setting<uint32_t>(algorithm, CUBLASLT_ALGO_CONFIG_STAGES_ID));
  add("split_k", splits);
  add("reduction", reduction);
  add("swizzle", setting<uint32_t>(algorithm, CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING));
  add("option", setting<uint32_t>(algorithm, CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION));
  add("inner", setting<uint16_t>(algorithm, CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID));
  add("cluster", setting<uint16_t>(algorithm, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID));
  return {name, reduction != CUBLASLT_REDUCTION_SCHEME_INPLACE};
}

// cuBLASLt is column-major, and sees each of our matrices transposed. So it is asked for
// out' = rhs' x lhs': its A is our rhs, its B our lhs, and its C our residual.
class Matmul {
 public:
  using Way = cublasLtMatmulHeuristicResult_t;

  Matmul(const MatmulProblem& sizes, cublasLtHandle_t handle) : problem_(sizes), handle_(handle) {
    a_ = make_layout(sizes.rhs_input(), sizes.batch, sizes.n, sizes.k, sizes.rhs_transposed);
    b_ = make_layout(sizes.input, sizes.batch, sizes.k, sizes.m, sizes.lhs_transposed);
    out_ = make_layout(sizes.output, sizes.batch, sizes.n, sizes.m, false);
  }

  std::vector<Way> ways() const {
    std::vector<Way> ways(kMostCandidates);
    int count = 0;
    REPRISE_LT(cublasLtMatmulAlgoGetHeuristic, handle_,
               make_operation(problem_, std::nullopt).get(), a_.get(), b_.get(), out_.get(),
               out_.get(), make_preference(problem_).get(), kMostCandidates, ways.data(), &count);
    ways.resize(count);
    std::erase_if(ways, [](const Way& way) { return way.state != CUBLAS_STATUS_SUCCESS; });
    return ways;
  }

  void issue(const Way& way, const LibraryOperands& operands, CUstream stream) const {
    const DType scale = scale_dtype(problem_);
    if (scale == DType::kF64) {
      issue_scaled<double>(way, operands, stream);
    } else if (scale == DType::kI32) {
      issue_scaled<int32_t>(way, operands, stream);
    } else {
      issue_scaled<float>(way, operands, stream);
    }
  }

 private:
  template <typename Scale>
  void issue_scaled(const Way& way, const LibraryOperands& operands, CUstream stream) const {
    const bool residual = problem_.epilogue.residual;
    const Scale alpha = 1;
    const Scale beta = residual ? 1 : 0;
    const Operation operation = make_operation(problem_, operands);
    REPRISE_LT(cublasLtMatmul, handle_, operation.get(), &alpha, operands.rhs, a_.get(),
               operands.lhs, b_.get(), &beta, residual ? operands.residual : operands.out,
               out_.get(), operands.out, out_.get(), &way.algo, operands.scratch, way.workspaceSize,
               stream);
  }

  MatmulProblem problem_;
  cublasLtHandle_t handle_;
  Layout a_;
  Layout b_;
  Layout out_;
};

class CublasLt final : public Library {
 public:
  CublasLt() {
    cublasLtHandle_t handle = nullptr;
    REPRISE_LT(cublasLtCreate, &handle);
    handle_.reset(handle);
  }

  int64_t version() const override { return static_cast<int64_t>(api().cublasLtGetVersion()); }

  std::vector<Candidate> candidates(const LibraryProblem& any) override {
    const std::optional<MatmulProblem> problem = as_product(any);
    if (!problem) throw RunError("it is no matmul");
    const MatmulProblem& sizes = *problem;
    if (std::max({sizes.batch, sizes.m, sizes.n, sizes.k}) > std::numeric_limits<int32_t>::max()) {
      throw RunError("a size does not fit 32 bits");
    }
    const auto matmul = std::make_shared<const Matmul>(*problem, handle_.get());
    std::vector<Candidate> candidates;
    for (const Matmul::Way& way : matmul->ways()) {
      const auto issue = [=](const LibraryOperands& operands, CUstream stream) {
        matmul->issue(way, operands, stream);
      };
      const auto scratch_bytes = static_cast<int64_t>(way.workspaceSize);
      candidates.push_back({identify(way.algo), [=] { return LibraryCall{scratch_bytes, issue}; }});
    }
    return candidates;
  }

 private:
  Handle handle_;
};

}  // namespace

bool suits_cublaslt(const LibraryProblem& problem) { return as_product(problem).has_value(); }

std::unique_ptr<Library> open_cublaslt(const Context& /*context*/) {
  return std::make_unique<CublasLt>();
}

}  // namespace reprise::cuda
