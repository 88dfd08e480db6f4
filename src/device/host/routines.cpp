#include "device/host/routines.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/fourier.h"
#include "base/text.h"
#include "device/host/attention.h"
#include "device/host/openblas.h"

namespace reprise::host {
namespace {

// The length of a CHARACTER argument, which Fortran takes after all the others.
constexpr size_t kLetter = 1;

template <typename T, typename Real = T>
class Lapack {
 public:
  static constexpr bool kComplex = !std::is_same_v<T, Real>;

  Lapack(const Routine& routine, const RoutineOperands& operands)
      : routine_(routine),
        operands_(operands),
        rows_(static_cast<int>(routine.rows)),
        columns_(static_cast<int>(routine.columns)) {}

  void run() {
    for (item_ = 0; item_ < routine_.batch; ++item_) {
      // clang-format off
      switch (routine_.kind) {
        case RoutineKind::kCholesky: call("potrf", "L", &rows_, a(), &rows_, info(), kLetter); break;
        case RoutineKind::kTriangularSolve: solve(); break;
        case RoutineKind::kLu: call("getrf", &rows_, &columns_, a(), &rows_, result<int>(1), info()); break;
        case RoutineKind::kQr: qr(); break;
        case RoutineKind::kHouseholderProduct: householder_product(); break;
        case RoutineKind::kEigh: eigh(); break;
        default: svd(); break;
      }
      // clang-format on
    }
  }

 private:
  template <typename Element>
  Element* result(size_t i) const {
    return operands_.result<Element>(i, item_);
  }
  T* a() const { return result<T>(0); }
  int* info() const { return operands_.info(item_); }

  template <typename... Arguments>
  void call(const char* name, Arguments... arguments) const {
    const std::string symbol = strf("{}{}_", "sdcz"[lapack_precision(routine_.dtype)], name);
    openblas()->function<void (*)(Arguments...)>(symbol.c_str())(arguments...);
  }

  // A size that LAPACK has rounded to a float may be too small.
  static int size_from(Real asked) {
    const double size = std::ceil(static_cast<double>(asked) * (1 + 1e-6));
    if (size > std::numeric_limits<int>::max()) throw RunError("a matrix is too large for LAPACK");
    return std::max(static_cast<int>(size), 1);
  }

  // Given a size of -1, a routine only tells how much workspace it wants.
  template <typename Call>
  static void with_workspace(const Call& routine) {
    T asked = 0;
    int size = -1;
    routine(&asked, &size);
    size = size_from(std::real(asked));
    std::vector<T> work(size);
    routine(work.data(), &size);
  }

  void solve() const {
    const T one = 1;
    call("trsm", "L", routine_.lower ? "L" : "U", "N", routine_.unit_diagonal ? "U" : "N", &rows_,
         &columns_, &one, operands_.operand<T>(item_), &rows_, a(), &rows_, kLetter, kLetter,
         kLetter, kLetter);
  }

  void qr() const {
    with_workspace([&](T* work, int* size) {
      call("geqrf", &rows_, &columns_, a(), &rows_, result<T>(1), work, size, info());
    });
  }

  void householder_product() const {
    const auto reflectors = static_cast<int>(routine_.reflectors);
    with_workspace([&](T* work, int* size) {
      call(kComplex ? "ungqr" : "orgqr", &rows_, &columns_, &reflectors, a(), &rows_,
           operands_.operand<T>(item_), work, size, info());
    });
  }

  void eigh() const {
    const int integers = 3 + 5 * rows_;
    std::vector<int> integer_work(integers);
    const int reals = kComplex ? size_from(1 + Real{5} * rows_ + Real{2} * rows_ * rows_) : 1;
    std::vector<Real> real_work(reals);
    with_workspace([&](T* work, int* size) {
      if constexpr (kComplex) {
        call("heevd", "V", "L", &rows_, a(), &rows_, result<Real>(1), work, size, real_work.data(),
             &reals, integer_work.data(), &integers, info(), kLetter, kLetter);
      } else {
        call("syevd", "V", "L", &rows_, a(), &rows_, result<Real>(1), work, size,
             integer_work.data(), &integers, info(), kLetter, kLetter);
      }
    });
  }

  void svd() const {
    const int64_t k = columns_;
    std::vector<int> integer_work(8 * k);
    std::vector<Real> real_work(kComplex ? k * std::max(5 * k + 7, 2 * (rows_ + k) + 1) : 0);
    with_workspace([&](T* work, int* size) {
      const auto gesdd = [&](auto... more_work) {
        const char* some = routine_.has_vectors ? "S" : "N";
        call("gesdd", routine_.full_matrices ? "A" : some, &rows_, &columns_, a(), &rows_,
             result<Real>(1), result<T>(2), &rows_, result<T>(3), &columns_, work, size,
             more_work..., integer_work.data(), info(), kLetter);
      };
      kComplex ? gesdd(real_work.data()) : gesdd();
    });
  }

  const Routine& routine_;
  const RoutineOperands& operands_;
  int rows_;
  int columns_;
  int64_t item_ = 0;
};

}  // namespace

bool has_routine(const Routine& routine) {
  return routine.is_fft() || routine.is_attention() || openblas() != nullptr;
}

void run_routine(const Routine& routine, const RoutineOperands& operands) {
  if (!has_routine(routine)) throw RunError(strf("a {} needs OpenBLAS", routine.str()));
  if (routine.is_fft()) return fourier_transform(routine, operands.input(), operands.output());
  if (routine.is_attention()) return run_attention(routine, operands);
  // clang-format off
  switch (routine.dtype) {
    case DType::kF32: return Lapack<float>(routine, operands).run();
    case DType::kF64: return Lapack<double>(routine, operands).run();
    case DType::kC64: return Lapack<std::complex<float>, float>(routine, operands).run();
    default: return Lapack<std::complex<double>, double>(routine, operands).run();
  }
  // clang-format on
}

}  // namespace reprise::host
