#include "ir/expand/routines.h"

#include <limits>

#include "ir/routine_op.h"

namespace reprise::expand::by_library {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
// An FFT of up to this many points is one small product, which fuses with its neighbours.
constexpr int64_t kLongestExpandedFft = 16;

class Call {
 public:
  Call(Cursor& cursor, const Routine& routine, bool is_large) : cursor_(cursor), routine_(routine) {
    if (is_large && cursor.offer.scratch_for) scratch_bytes_ = cursor.offer.scratch_for(routine);
  }

  bool is_offered() const { return scratch_bytes_.has_value(); }
  Exprs operator()(const Exprs& operands) const {
    return cursor_.wrap(
        add_routine(*cursor_.builder, routine_, values_of(operands), scratch_bytes_.value()));
  }

 private:
  Cursor& cursor_;
  Routine routine_;
  std::optional<int64_t> scratch_bytes_;
};

Call on_matrices(const Expr& a, Routine routine) {
  routine.dtype = a.dtype();
  routine.batch = a.dim(0);
  routine.rows = a.dim(1);
  if (routine.columns == 0) routine.columns = a.dim(2);
  // The libraries count in 32 bits.
  const bool fits = routine.rows * (routine.full_matrices ? routine.rows : routine.columns) <=
                    std::numeric_limits<int32_t>::max();
  return {a.cursor(), routine,
          a.type().elements() > 0 && routine.steps() > kLargestUnrolled && fits};
}

// To LAPACK's order, and back.
Expr turned(const Expr& a) { return a.swap_axes(1, 2); }

// For each matrix. An iterative routine may fail or never end on the others, so it gets zeros.
Expr all_finite(const Expr& a) {
  const Expr finite = apply(OpKind::kIsFinite, {max(abs(real(a)), abs(imag(a)))});
  return finite.reshape({a.dim(0), 1, a.dim(1) * a.dim(2)}).reduce(OpKind::kAnd, 1, 2);
}

// cuFFT leaves it undefined what the imaginary parts of the first and the middle element do.
Expr with_real_ends(const Expr& spectrum, int64_t length) {
  const Expr at = spectrum.positions(-1);
  const Expr is_end = (at == 0) | (at.to(DType::kI64) * 2 == static_cast<double>(length));
  return apply(OpKind::kComplex, {real(spectrum), where(is_end, 0, imag(spectrum))});
}

}  // namespace

std::optional<Expr> fft(RoutineKind kind, const Dims& lengths, const Expr& signal) {
  const Dims batch(signal.dims().begin(), signal.dims().end() - std::ssize(lengths));
  const Routine whole{kind, complex_dtype(real_dtype(signal.dtype())), product(batch), lengths};
  const bool is_large = product(lengths) > kLongestExpandedFft && !contains(lengths, 1);
  if (kind != RoutineKind::kInverseRealFft) {
    const Call call(signal.cursor(), whole, is_large);
    if (!call.is_offered()) return std::nullopt;
    const Expr result = call({signal.reshape(whole.signal_dims())})[0];
    Dims dims = signal.dims();
    dims.back() = result.dim(-1);
    return result.reshape(dims);
  }

  const Dims leading(lengths.begin(), lengths.end() - 1);
  const int64_t half = signal.dim(-1);
  const int64_t rows = whole.batch * product(leading);
  const Call along_rows(signal.cursor(), {kind, whole.dtype, rows, {lengths.back()}}, is_large);
  const Call across(signal.cursor(),
                    {RoutineKind::kInverseFft, whole.dtype, whole.batch * half, leading},
                    is_large && !leading.empty());
  if (!along_rows.is_offered() || (!leading.empty() && !across.is_offered())) return std::nullopt;
  Expr x = signal;
  if (!leading.empty()) {
    x = turned(x.reshape({whole.batch, product(leading), half}));
    x = turned(across({x.reshape(concat({whole.batch * half}, leading))})[0].reshape(x.dims()));
  }
  return along_rows({with_real_ends(x.reshape({rows, half}), lengths.back())})[1].reshape(
      concat(batch, lengths));
}

std::optional<Expr> cholesky(const Expr& a) {
  const Call call = on_matrices(a, {RoutineKind::kCholesky});
  if (!call.is_offered()) return std::nullopt;
  const Exprs done = call({turned(a)});
  const Expr failed = (done[1] != 0) & (a.positions(2) >= done[1] - 1);
  return where(a.positions(1) >= a.positions(2), where(failed, kNan, turned(done[0])), 0);
}

std::optional<Expr> solve_triangular(const Expr& a, const Expr& b, bool lower, bool unit_diagonal) {
  const Call call = on_matrices(
      b, {.kind = RoutineKind::kTriangularSolve, .lower = lower, .unit_diagonal = unit_diagonal});
  if (!call.is_offered()) return std::nullopt;
  return turned(call({turned(b), turned(a)})[0]);
}

std::optional<Lu> lu(const Expr& a) {
  const Call call = on_matrices(a, {RoutineKind::kLu});
  if (!call.is_offered()) return std::nullopt;
  const Exprs done = call({turned(a)});
  return Lu{turned(done[0]), done[1] - 1};
}

std::optional<Qr> qr(const Expr& a) {
  const Call call = on_matrices(a, {RoutineKind::kQr});
  if (!call.is_offered()) return std::nullopt;
  const Exprs done = call({turned(a)});
  return Qr{turned(done[0]), done[1]};
}

std::optional<Expr> householder_product(const Qr& qr, int64_t columns) {
  const int64_t reflectors = qr.taus.dim(2);
  if (reflectors == 0 || reflectors > columns || columns > qr.factors.dim(1)) return std::nullopt;
  const Call call = on_matrices(
      qr.factors,
      {.kind = RoutineKind::kHouseholderProduct, .columns = columns, .reflectors = reflectors});
  if (!call.is_offered()) return std::nullopt;
  return turned(call({turned(qr.factors.slice(2, 0, reflectors).pad_to(2, columns)), qr.taus})[0]);
}

std::optional<Eigh> eigh(const Expr& a) {
  const Call call = on_matrices(a, {RoutineKind::kEigh});
  if (!call.is_offered()) return std::nullopt;
  const Expr lower = where(a.positions(1) >= a.positions(2), a, 0);
  const Expr finite = all_finite(lower);
  const Expr scale = power_of_two_near(lower);
  const Exprs done = call({turned(where(finite, divided(lower, scale), 0))});
  return Eigh{turned(done[0]), where(finite & (done[2] == 0), done[1] * scale, kNan)};
}

std::optional<Svd> svd(const Expr& a, bool full_matrices, bool has_vectors) {
  const Call call = on_matrices(
      a, {.kind = RoutineKind::kSvd, .full_matrices = full_matrices, .has_vectors = has_vectors});
  if (!call.is_offered()) return std::nullopt;
  const Expr finite = all_finite(a);
  // cuSOLVER loses digits on matrices that are very small or very large.
  const Expr scale = power_of_two_near(a);
  const Exprs done = call({turned(where(finite, divided(a, scale), 0))});
  // v^H by columns is the conjugate of v by rows.
  return Svd{turned(done[2]), where(finite & (done[4] == 0), done[1] * scale, kNan), conj(done[3])};
}

}  // namespace reprise::expand::by_library
