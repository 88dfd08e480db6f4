#include <cusolverDn.h>

#include <array>
#include <memory>
#include <type_traits>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "device/cuda/libraries/routines.h"
#include "device/cuda/loading.h"

// clang-format off
#define REPRISE_CUSOLVER_FUNCTIONS(X) \
  X(cusolverDnSgetrf) X(cusolverDnSgetrf_bufferSize) \
  X(cusolverDnDgetrf) X(cusolverDnDgetrf_bufferSize) \
  X(cusolverDnCgetrf) X(cusolverDnCgetrf_bufferSize) \
  X(cusolverDnZgetrf) X(cusolverDnZgetrf_bufferSize) \
  X(cusolverDnSorgqr) X(cusolverDnSorgqr_bufferSize) \
  X(cusolverDnDorgqr) X(cusolverDnDorgqr_bufferSize) \
  X(cusolverDnCungqr) X(cusolverDnCungqr_bufferSize) \
  X(cusolverDnZungqr) X(cusolverDnZungqr_bufferSize) \
  X(cusolverDnXgeqrf) X(cusolverDnXgeqrf_bufferSize) \
  X(cusolverDnXgesvd) X(cusolverDnXgesvd_bufferSize) \
  X(cusolverDnXpotrf) X(cusolverDnXpotrf_bufferSize) \
  X(cusolverDnXsyevd) X(cusolverDnXsyevd_bufferSize) \
  X(cusolverDnCreate) X(cusolverDnDestroy) X(cusolverDnSetStream)
// clang-format on

#define REPRISE_SOLVER(function, ...) check(api().function(__VA_ARGS__), #function)

namespace reprise::cuda {
namespace {

struct Api {
  REPRISE_CUSOLVER_FUNCTIONS(REPRISE_FUNCTION_MEMBER)
};

const Api& api() {
  static const Api functions = load_functions(
      strf("libcusolver.so.{}", CUSOLVER_VER_MAJOR), [](const SharedLibrary& library) {
        return Api{REPRISE_CUSOLVER_FUNCTIONS(REPRISE_FUNCTION_LOOKUP)};
      });
  return functions;
}

void check(cusolverStatus_t status, const char* call) {
  if (status == CUSOLVER_STATUS_SUCCESS) return;
  throw RunError(strf("{} failed with error {}", call, static_cast<int>(status)));
}

using Handle = std::shared_ptr<std::remove_pointer_t<cusolverDnHandle_t>>;

cudaDataType data_type(DType dtype) {
  return std::array{CUDA_R_32F, CUDA_R_64F, CUDA_C_32F, CUDA_C_64F}[lapack_precision(dtype)];
}

// Each routine is written once, for both the query of its workspaces and the call. Null parameters
// are the defaults.
class Solver {
 public:
  Solver(Handle handle, std::shared_ptr<CUevent_st> handle_free, const Routine& routine)
      : handle_(std::move(handle)),
        handle_free_(std::move(handle_free)),
        routine_(routine),
        type_(data_type(routine.dtype)),
        real_(data_type(real_dtype(routine.dtype))) {
    step();
    host_work_.resize(host_bytes_);
  }

  int64_t scratch_bytes() const { return static_cast<int64_t>(device_bytes_); }

  void run(const RoutineOperands& operands, CUstream stream) {
    REPRISE_SOLVER(cusolverDnSetStream, handle_.get(), stream);
    REPRISE_CU(cuStreamWaitEvent, stream, handle_free_.get(), 0);
    operands_ = &operands;
    for (item_ = 0; item_ < routine_.batch; ++item_) step();
    REPRISE_CU(cuEventRecord, handle_free_.get(), stream);
    // The host's workspace is in use until then.
    if (host_bytes_ > 0) REPRISE_CU(cuStreamSynchronize, stream);
  }

 private:
  template <typename T = void>
  T* result(size_t i) const {
    return operands_ != nullptr ? operands_->result<T>(i, item_) : nullptr;
  }

  void step() {
    const Api& dn = api();
    const int64_t m = routine_.rows;
    const int64_t n = routine_.columns;
    const signed char all = 'A';
    const signed char some = routine_.has_vectors ? 'S' : 'N';
    switch (routine_.kind) {
      case RoutineKind::kCholesky:
        return generic(dn.cusolverDnXpotrf_bufferSize, dn.cusolverDnXpotrf, CUBLAS_FILL_MODE_LOWER,
                       m, type_, result(0), m, type_);
      case RoutineKind::kQr:
        return generic(dn.cusolverDnXgeqrf_bufferSize, dn.cusolverDnXgeqrf, m, n, type_, result(0),
                       m, type_, result(1), type_);
      case RoutineKind::kEigh:
        return generic(dn.cusolverDnXsyevd_bufferSize, dn.cusolverDnXsyevd,
                       CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER, m, type_, result(0), m,
                       real_, result(1), type_);
      case RoutineKind::kSvd:
        return generic(dn.cusolverDnXgesvd_bufferSize, dn.cusolverDnXgesvd,
                       routine_.full_matrices ? all : some, some, m, n, type_, result(0), m, real_,
                       result(1), type_, result(2), m, type_, result(3), n, type_);
      default:
        return typed_step(dn);
    }
  }

  template <typename Query, typename Call, typename... Arguments>
  void generic(Query query, Call call, Arguments... arguments) {
    check(operands_ == nullptr
              ? query(handle_.get(), nullptr, arguments..., &device_bytes_, &host_bytes_)
              : call(handle_.get(), nullptr, arguments..., operands_->scratch(), device_bytes_,
                     host_work_.data(), host_bytes_, operands_->info(item_)),
          routine_.str().c_str());
  }

  // The generic LU has pivots of 64 bits, and there is no generic product of reflectors.
  void typed_step(const Api& dn) {
    switch (routine_.dtype) {
      case DType::kF32:
        return typed<float>(dn.cusolverDnSgetrf_bufferSize, dn.cusolverDnSgetrf,
                            dn.cusolverDnSorgqr_bufferSize, dn.cusolverDnSorgqr);
      case DType::kF64:
        return typed<double>(dn.cusolverDnDgetrf_bufferSize, dn.cusolverDnDgetrf,
                             dn.cusolverDnDorgqr_bufferSize, dn.cusolverDnDorgqr);
      case DType::kC64:
        return typed<cuComplex>(dn.cusolverDnCgetrf_bufferSize, dn.cusolverDnCgetrf,
                                dn.cusolverDnCungqr_bufferSize, dn.cusolverDnCungqr);
      default:
        return typed<cuDoubleComplex>(dn.cusolverDnZgetrf_bufferSize, dn.cusolverDnZgetrf,
                                      dn.cusolverDnZungqr_bufferSize, dn.cusolverDnZungqr);
    }
  }

  template <typename T>
  void typed(auto getrf_size, auto getrf, auto orgqr_size, auto orgqr) {
    const auto m = static_cast<int>(routine_.rows);
    const auto n = static_cast<int>(routine_.columns);
    const auto k = static_cast<int>(routine_.reflectors);
    const bool is_lu = routine_.kind == RoutineKind::kLu;
    auto elements = static_cast<int>(device_bytes_ / sizeof(T));
    cusolverStatus_t status{};
    if (operands_ == nullptr) {
      status = is_lu ? getrf_size(handle_.get(), m, n, nullptr, m, &elements)
                     : orgqr_size(handle_.get(), m, n, k, nullptr, m, nullptr, &elements);
      device_bytes_ = elements * sizeof(T);
    } else if (is_lu) {
      status = getrf(handle_.get(), m, n, result<T>(0), m, operands_->scratch<T>(), result<int>(1),
                     operands_->info(item_));
    } else {
      status = orgqr(handle_.get(), m, n, k, result<T>(0), m, operands_->operand<T>(item_),
                     operands_->scratch<T>(), elements, operands_->info(item_));
    }
    check(status, routine_.str().c_str());
  }

  Handle handle_;
  // Follows the handle's last call, which may use memory of the handle's on any stream.
  std::shared_ptr<CUevent_st> handle_free_;
  Routine routine_;
  cudaDataType type_;
  cudaDataType real_;
  size_t device_bytes_ = 0;
  size_t host_bytes_ = 0;
  std::vector<std::byte> host_work_;
  // Null for the query.
  const RoutineOperands* operands_ = nullptr;
  int64_t item_ = 0;
};

}  // namespace

RoutineMaker open_cusolver() {
  cusolverDnHandle_t made = nullptr;
  REPRISE_SOLVER(cusolverDnCreate, &made);
  return [handle = Handle(made, api().cusolverDnDestroy),
          handle_free = std::shared_ptr(create_event())](const Routine& routine) {
    const auto solver = std::make_shared<Solver>(handle, handle_free, routine);
    return RoutineCall{solver->scratch_bytes(),
                       [solver](const RoutineOperands& operands, CUstream stream) {
                         solver->run(operands, stream);
                       }};
  };
}

}  // namespace reprise::cuda
