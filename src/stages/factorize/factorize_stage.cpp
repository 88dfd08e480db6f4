#include <algorithm>
#include <bit>

#include "ir/factorization.h"
#include "kernel/scalar_ops.h"
#include "stages/stage_writer.h"

namespace reprise::stages {
namespace {

constexpr int64_t kMostThreadsOfAMatrix = 1024;
constexpr int64_t kLeastElementsOfAThread = 4;
constexpr int64_t kLoadsTogether = 16;
// A thread of Jacobi's method holds eight elements for each of its cells.
constexpr int64_t kMostBytesOfMovingCells = 16;
constexpr double kTypicalSweeps = 8;
// Of a step or a round: what every thread waits for, and what each element takes.
constexpr double kInstructionsOfAStep = 120;
// A step of a substitution stays within a warp, and is two shuffles and a division.
constexpr double kInstructionsOfAWarpsStep = 30;
constexpr double kInstructionsOfAnElement = 8;

// A block copies a matrix into shared memory, and calls prelude/factorizations.cuh or spectra.cuh.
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
        in_place_(op_.attributes.has("in_place")),
        threads_(writer.site.threads > 0 ? std::max<int64_t>(writer.site.threads, kWarpThreads)
                                         : choose_threads()) {}

  void emit() {
    if (is_bisection(kind_)) return emit_bisection();
    writer_.begin(stack_.dims[0], threads_);
    Exprs arguments;
    for (const TensorType& type : working_types(kind_, stack_))
      arguments.push_back(add_matrix(type));
    load(writer_.tile());
    call(arguments);
    if (!in_place_) {
      for (const Value* output : writer_.stage.outputs) store(output);
    }
    // In a loop kernel, the block's next matrix follows.
    writer_.barrier();
  }

 private:
  int64_t pitch(int64_t columns) const { return in_place_ ? columns : shared_pitch(columns); }

  Expr add_matrix(const TensorType& stack) {
    const auto& [dtype, dims] = stack;
    const int64_t count = dims[1] * pitch(dims[2]);
    const Expr cells = matrices_.emplace_back(
        in_place_ ? expr("({} + {})", writer_.emitter.output_pointer(op_.result()),
                         code_.value_of(writer_.tile() * count))
                  : writer_.allocate_shared(dtype, count));
    return expr("RpMatrix<{}, {}, {}, {}>{{{}}}", register_type(dtype), dims[1], dims[2],
                pitch(dims[2]), cells);
  }

  // A block finds some of a matrix's values. Threads to spare make teams, which need fewer rounds.
  void emit_bisection() {
    const int64_t values = stack_.dims[0] * columns_;
    const int64_t spare = writer_.site.threads > 0
                              ? threads_ / values
                              : writer_.multiprocessors * kResidentThreads / 4 / values;
    const int64_t team =
        spare < 4 ? 1 : std::bit_floor<uint64_t>(std::min<int64_t>(spare, kWarpThreads));
    const int64_t parts = ceil_div(columns_ * team, threads_);
    writer_.begin(stack_.dims[0] * parts, threads_);
    const Index matrix = floor_div(writer_.tile(), parts);
    const Expr diagonals = add_matrix(stack_);
    load(matrix);
    const Place own = writer_.place(
        floor_div(floor_mod(writer_.tile(), parts) * threads_ + writer_.thread(), team), columns_);
    const Expr value = code_.snapshot(
        register_type(stack_.dtype),
        expr("rp_bisect<{}, {}>(worker, {}, {})",
             kind_ == Factorization::kSingularValues ? "true" : "false",
             std::countr_zero<uint64_t>(team), diagonals, code_.value_of(own.position)));
    code_.charge(kInstructionsOfAnElement * 2 *
                 static_cast<double>(columns_ * bit_width(stack_.dtype)));
    code_.when(both(own.valid, code_.within(floor_mod(writer_.thread(), team), 0, 0)), [&] {
      code_.store(writer_.emitter.output_pointer(op_.result()), stack_.dtype,
                  {matrix * columns_ + own.position}, {value});
    });
    writer_.barrier();
  }

  // Fewer for each matrix where other matrices fill the multiprocessor.
  int64_t choose_threads() const {
    // These keep the lower triangle in their registers.
    if (kind_ == Factorization::kCholesky) {
      const int64_t wanted =
          next_power_of_two(ceil_div(rows_ * columns_ * storage_bytes(stack_.dtype), 256));
      return std::clamp<int64_t>(wanted, kWarpThreads, kMostThreadsOfAMatrix / 2);
    }
    if (is_bisection(kind_))
      return std::clamp<int64_t>(next_power_of_two(columns_), kWarpThreads, kMapThreads);
    const int64_t room = kResidentThreads / 2 / ceil_div(stack_.dims[0], writer_.multiprocessors);
    const int64_t wanted = next_power_of_two(ceil_div(rows_ * columns_, kLeastElementsOfAThread));
    const int64_t least = wanted / (is_jacobi(kind_) ? 4 : 16);
    // Rows in registers take more of those than the largest block has.
    const int64_t most =
        is_by_reflections(kind_) ? kMostThreadsOfAMatrix / 2 : kMostThreadsOfAMatrix;
    return std::clamp<int64_t>(std::clamp(next_power_of_two(room), least, wanted), kWarpThreads,
                               most);
  }

  struct Cell {
    Index row;
    Index column;
    Expr valid;
  };

  // A cell of so many columns, which are the matrix's last.
  Expr in_shared(size_t matrix, int64_t columns, const Cell& cell) {
    const int64_t all = matrix == 0 ? columns_ : columns;
    return expr("{}[{}]", matrices_[matrix],
                code_.value_of(cell.row * pitch(all) + cell.column + (all - columns)));
  }

  // A thread keeps to one column if it can, which spares it two divisions for each cell.
  void for_cells(int64_t rows, int64_t columns, int64_t together,
                 const std::function<void(const std::vector<Cell>&)>& visit) {
    const int64_t across = next_power_of_two(columns);
    const auto loop = [&](const Index& worker, int64_t workers, int64_t count, const auto& cell) {
      writer_.strided_loop(worker, workers, count, together, [&](const std::vector<Place>& places) {
        std::vector<Cell> cells;
        for (const Place& place : places) cells.push_back(cell(place));
        visit(cells);
      });
    };
    if (across > threads_) {
      return loop(writer_.thread(), threads_, rows * columns, [&](const Place& place) {
        return Cell{floor_div(place.position, columns), floor_mod(place.position, columns),
                    place.valid};
      });
    }
    const Index column = floor_mod(writer_.thread(), across);
    code_.when(code_.within(column, 0, columns - 1), [&] {
      loop(floor_div(writer_.thread(), across), threads_ / across, rows, [&](const Place& place) {
        return Cell{place.position, narrowed(column, 0, columns - 1), place.valid};
      });
    });
  }

  void load(const Index& matrix) {
    for_cells(rows_, columns_, writer_.unrolling(1, kLoadsTogether), [&](const auto& cells) {
      Indices offsets;
      for (const Cell& cell : cells)
        offsets.push_back((matrix * rows_ + cell.row) * columns_ + cell.column);
      const Exprs elements = writer_.emitter.values(op_.operands[0], offsets);
      for (size_t i = 0; i < cells.size(); ++i)
        code_.when(cells[i].valid,
                   [&] { code_.assign(in_shared(0, columns_, cells[i]), elements[i]); });
    });
  }

  void call(Exprs arguments) {
    const DType dtype = stack_.dtype;
    std::string function = strf("rp_lu<{}>", threads_);
    if (is_jacobi(kind_)) arguments.push_back(writer_.allocate_shared(DType::kU32, 2));
    if (kind_ == Factorization::kCholesky) {
      function = strf("rp_cholesky<{}>", threads_);
      arguments.push_back(writer_.allocate_shared(dtype, columns_));
    } else if (kind_ == Factorization::kTwoSidedJacobi) {
      const int64_t half = columns_ / 2;
      const bool moves =
          half <= threads_ &&
          ceil_div(half, threads_ / half) * storage_bytes(dtype) <= kMostBytesOfMovingCells;
      function = strf("rp_{}_jacobi<{}>", moves ? "moving" : "two_sided", threads_);
      arguments.push_back(expr("(RpRotation<{}>*){}", register_type(dtype),
                               writer_.allocate_shared(dtype, columns_)));
    } else if (kind_ == Factorization::kOneSidedJacobi) {
      const int64_t team =
          std::clamp<int64_t>(threads_ / next_power_of_two(columns_ / 2), 4, kWarpThreads);
      function = strf("rp_one_sided_jacobi<{}, {}>", threads_, team);
    } else if (kind_ == Factorization::kSubstitution) {
      function = strf("rp_substitute<{}>", threads_);
    } else if (is_by_reflections(kind_)) {
      function = strf("rp_{}diagonalize<{}>", kind_ == Factorization::kTridiagonal ? "tri" : "bi",
                      threads_);
      arguments.push_back(writer_.allocate_shared(dtype, (3 + threads_ / kWarpThreads) * columns_));
    }
    code_.call(expr("{}(worker, {})", function, listed(arguments)));
    // Elimination works on a third of the matrix, on average.
    const auto steps =
        static_cast<double>(std::min(rows_, columns_)) * (is_jacobi(kind_) ? kTypicalSweeps : 1);
    const auto elements = static_cast<double>(ceil_div(rows_ * columns_, threads_)) *
                          (is_jacobi(kind_) ? 2 : 1.0 / 3);
    const double waiting =
        kind_ == Factorization::kSubstitution ? kInstructionsOfAWarpsStep : kInstructionsOfAStep;
    code_.charge(steps * (waiting + elements * kInstructionsOfAnElement));
  }

  void store(const Value* output) {
    const DType dtype = output->type.dtype;
    const int64_t rows = output->type.dims[1];
    const int64_t columns = output->type.dims[2];
    for_cells(rows, columns, kLoadsTogether, [&](const auto& cells) {
      for (const Cell& cell : cells) {
        code_.when(cell.valid, [&] {
          code_.store(
              writer_.emitter.output_pointer(output), dtype,
              {(writer_.tile() * rows + cell.row) * columns + cell.column},
              {code_.snapshot(register_type(dtype), in_shared(output->index, columns, cell))});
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
  bool in_place_;
  int64_t threads_;
  Exprs matrices_;
};

}  // namespace

void emit_factorize(StageWriter& writer) { FactorizeStage(writer).emit(); }

}  // namespace reprise::stages
