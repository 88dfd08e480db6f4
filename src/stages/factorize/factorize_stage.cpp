#include <algorithm>

#include "ir/factorization.h"
#include "kernel/scalar_ops.h"
#include "stages/stage_writer.h"

namespace reprise::stages {
namespace {

constexpr int64_t kMostThreads = 1024;
constexpr int64_t kLoadsInFlight = 8;
constexpr double kTypicalSweeps = 8;
// Of a step or a round: what every thread waits for, and what each element takes.
constexpr double kInstructionsOfAStep = 120;
constexpr double kInstructionsOfAnElement = 8;

// A block copies a matrix into shared memory, and calls prelude/factorizations.cuh.
class FactorizeStage {
 public:
  explicit FactorizeStage(StageWriter& writer)
      : writer_(writer),
        code_(writer.code),
        op_(*writer.stage.ops[0]),
        kind_(factorization_of(op_)),
        stack_(op_.operands[0]->type),
        rows_(stack_.dims[1]),
        columns_(stack_.dims[2]),
        threads_(writer.site.threads > 0 ? std::max<int64_t>(writer.site.threads, kWarpThreads)
                                         : choose_threads()) {}

  void emit() {
    writer_.begin(stack_.dims[0], threads_);
    Exprs arguments;
    for (const auto& result : op_.results) {
      const auto& [dtype, dims] = result->type;
      const Expr cells =
          matrices_.emplace_back(writer_.allocate_shared(dtype, dims[1] * shared_pitch(dims[2])));
      arguments.push_back(
          expr("RpMatrix<{}, {}, {}>{{{}}}", register_type(dtype), dims[1], dims[2], cells));
    }
    load();
    call(arguments);
    for (const Value* output : writer_.stage.outputs) store(output);
    // In a loop kernel, the block's next matrix follows.
    writer_.barrier();
  }

 private:
  bool is_jacobi() const { return kind_ >= Factorization::kTwoSidedJacobi; }

  // Fewer for each matrix where other matrices fill the multiprocessor.
  int64_t choose_threads() const {
    // These keep the lower triangle in their registers.
    if (kind_ == Factorization::kCholesky) {
      const int64_t wanted =
          next_power_of_two(ceil_div(rows_ * columns_ * storage_bytes(stack_.dtype), 256));
      return std::clamp<int64_t>(wanted, kWarpThreads, kMostThreads / 2);
    }
    const int64_t elements_each = is_jacobi() ? 4 : 16;
    const int64_t room = kResidentThreads / 2 / ceil_div(stack_.dims[0], writer_.multiprocessors);
    const int64_t wanted = next_power_of_two(ceil_div(rows_ * columns_, elements_each));
    return std::clamp<int64_t>(std::clamp(next_power_of_two(room), wanted / 4, wanted),
                               kWarpThreads, kMostThreads);
  }

  Expr cell(const Value* result, const Index& element) {
    const int64_t columns = result->type.dims[2];
    const Index at =
        floor_div(element, columns) * shared_pitch(columns) + floor_mod(element, columns);
    return expr("{}[{}]", matrices_[result->index], code_.value_of(at));
  }

  void load() {
    const int64_t count = rows_ * columns_;
    writer_.strided_loop(writer_.thread(), threads_, count, writer_.unrolling(1, kLoadsInFlight),
                         [&](const std::vector<Place>& places) {
                           Indices offsets;
                           for (const Place& place : places)
                             offsets.push_back(writer_.tile() * count + place.position);
                           const Exprs elements = writer_.emitter.values(op_.operands[0], offsets);
                           for (size_t i = 0; i < places.size(); ++i) {
                             code_.when(places[i].valid, [&] {
                               code_.assign(cell(op_.result(0), places[i].position), elements[i]);
                             });
                           }
                         });
  }

  void call(Exprs arguments) {
    const DType dtype = stack_.dtype;
    std::string function = strf("rp_lu<{}>", threads_);
    if (is_jacobi()) arguments.push_back(writer_.allocate_shared(DType::kU32, 2));
    if (kind_ == Factorization::kCholesky) {
      function = strf("rp_cholesky<{}>", threads_);
      arguments.push_back(writer_.allocate_shared(dtype, columns_));
    } else if (kind_ == Factorization::kTwoSidedJacobi) {
      function = strf("rp_two_sided_jacobi<{}>", threads_);
      arguments.push_back(expr("(RpRotation<{}>*){}", register_type(dtype),
                               writer_.allocate_shared(dtype, columns_)));
    } else if (kind_ == Factorization::kOneSidedJacobi) {
      const int64_t team =
          std::clamp<int64_t>(threads_ / next_power_of_two(columns_ / 2), 4, kWarpThreads);
      function = strf("rp_one_sided_jacobi<{}, {}>", threads_, team);
    }
    code_.call(expr("{}(worker, {})", function, listed(arguments)));
    // Elimination works on a third of the matrix, on average.
    const auto steps =
        static_cast<double>(std::min(rows_, columns_)) * (is_jacobi() ? kTypicalSweeps : 1);
    const auto elements =
        static_cast<double>(ceil_div(rows_ * columns_, threads_)) * (is_jacobi() ? 2 : 1.0 / 3);
    code_.charge(steps * (kInstructionsOfAStep + elements * kInstructionsOfAnElement));
  }

  void store(const Value* output) {
    const DType dtype = output->type.dtype;
    const int64_t count = output->type.elements() / stack_.dims[0];
    writer_.strided_loop(
        writer_.thread(), threads_, count, kLoadsInFlight, [&](const std::vector<Place>& places) {
          for (const Place& place : places) {
            code_.when(place.valid, [&] {
              code_.store(writer_.emitter.output_pointer(output), dtype,
                          {writer_.tile() * count + place.position},
                          {code_.snapshot(register_type(dtype), cell(output, place.position))});
            });
          }
        });
  }

  StageWriter& writer_;
  CodeWriter& code_;
  const Op& op_;
  Factorization kind_;
  const TensorType& stack_;
  int64_t rows_;
  int64_t columns_;
  int64_t threads_;
  // One for each result.
  Exprs matrices_;
};

}  // namespace

void emit_factorize(StageWriter& writer) { FactorizeStage(writer).emit(); }

}  // namespace reprise::stages
