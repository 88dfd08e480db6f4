#include <algorithm>
#include <cmath>

#include "kernel/scalar_ops.h"
#include "stages/stage_writer.h"

namespace reprise::stages {
namespace {

// Up to this length the network is written out, so that a thread's own row can stay in registers.
constexpr int64_t kLongestUnrolledRow = 32;

// A bitonic network in which every exchange sorts upward. For each size 2, 4 ... it merges sorted
// halves: first each place meets its mirror image, and then those at half the distance, and so on.
//
//   size 8:  0-7 1-6 2-5 3-4,  then 0-2 1-3 4-6 5-7,  then 0-1 2-3 4-5 6-7
//
// Places past a row's end count as the largest, so pairs with one are skipped.
class SortStage {
 public:
  explicit SortStage(StageWriter& writer)
      : writer_(writer),
        code_(writer.code),
        op_(*writer.stage.ops[0]),
        rows_(op_.result()->type.dims[0]),
        length_(op_.result()->type.dims[1]),
        padded_(next_power_of_two(length_)),
        pairs_(padded_ / 2),
        group_(std::min(padded_, op_.attributes.integer("group"))) {
    for (const auto& result : op_.results)
      outputs_.push_back(writer.emitter.output_pointer(result.get()));
  }

  void emit() { writer_.site.scope() == Scope::kGrid ? sort_in_shared() : sort_in_place(); }

 private:
  // A place in shared memory, and the element of the rows that it stands for.
  struct Cell {
    Expr number;
    Index row_start;
    Index place;
    Expr exists;
  };

  // A thread takes a `group` of 2, 4 or 8 places into registers, which one, two or three steps pair
  // only among each other. Short rows share a block.
  void sort_in_shared() {
    const int64_t team = padded_ / group_;
    const int64_t threads = std::max<int64_t>(team, kWarpThreads);
    const int64_t per_block = threads / team;
    writer_.begin(ceil_div(rows_, per_block), threads);
    for (const auto& result : op_.results) {
      const DType dtype = result->type.dtype;
      const int64_t cells = threads * group_ + threads * group_ / kWarpThreads;
      // Holds stored elements, which are never larger than registers.
      shared_.push_back(
          expr("(({}*){})", storage_type(dtype), writer_.allocate_shared(dtype, cells)));
    }
    std::vector<Cell> own;
    for (int64_t i = 0; i < group_; ++i) {
      const Index cell = writer_.thread() + i * threads;
      const Index row = writer_.tile() * per_block + floor_div(cell, padded_);
      const Index place = floor_mod(cell, padded_);
      own.push_back({code_.value_of(cell), row * length_, place,
                     both(code_.within(row, 0, rows_ - 1), code_.within(place, 0, length_ - 1))});
    }
    copy(own, true);
    writer_.barrier();
    member_ = code_.value_of(floor_mod(writer_.thread(), team));
    row_start_ = code_.value_of(floor_div(writer_.thread(), team) * padded_);
    has_row_ =
        code_.within(writer_.tile() * per_block + floor_div(writer_.thread(), team), 0, rows_ - 1);
    order_group("1", false, 2);
    const Expr size = code_.variable("i32", expr("{}", 2 * group_));
    code_.loop_while(
        expr("{} <= {}", size, padded_), std::log2(team),
        [&] {
          const Expr stride = code_.variable("i32", expr("{} / {}", size, group_));
          order_group(stride, true, group_);
          code_.loop_while(
              expr("{} > 1", stride), std::log2(team) / std::log2(group_) / 2,
              [&] {
                // The last group may repeat a step, which then changes nothing.
                code_.assign(stride, expr("({} + {}) / {}", stride, group_ - 1, group_));
                order_group(stride, false, 2 * group_);
              },
              Unroll::kNever);
          code_.assign(size, expr("{} * 2", size));
        },
        Unroll::kNever);
    copy(own, false);
  }

  Expr in_memory(size_t array, const Cell& cell) {
    return expr("{}[{}]", outputs_[array], code_.value_of(cell.row_start + cell.place));
  }

  void copy(const std::vector<Cell>& cells, bool inward) {
    for (const Cell& cell : cells) {
      code_.when(cell.exists, [&] {
        for (size_t j = 0; j < shared_.size(); ++j) {
          const Expr near = shared_cell(j, cell.number);
          const Expr far = in_memory(j, cell);
          code_.assign(inward ? near : far, inward ? far : near);
        }
      });
    }
  }

  // A gap after every 32 cells keeps groups of neighbours in different banks.
  Expr shared_cell(size_t array, const Expr& cell) const {
    return expr("{0}[{1} + ({1} >> 5)]", shared_[array], cell);
  }

  // Runs the network on places that are `stride` apart, from the merges of `first_size` of them on.
  // A size above the group's stands for the steps that follow a larger merge's first ones. With
  // `mirrors`, the upper half of the places are the mirror images of the lower.
  void order_group(const Expr& stride, bool mirrors, int64_t first_size) {
    const Expr offset = code_.snapshot("i32", expr("{} & ({} - 1)", member_, stride));
    Exprs places;
    for (int64_t i = 0; i < group_; ++i) {
      const Expr own = mirrors && i >= group_ / 2 ? expr("({} - 1 - {})", stride, offset) : offset;
      places.push_back(code_.snapshot(
          "i32", expr("({} - {}) * {} + {} * {} + {}", member_, offset, group_, stride, i, own)));
    }
    const auto exists = [&](int64_t i) {
      return length_ == padded_ ? Expr() : expr("{} < {}", places[i], length_);
    };
    code_.when(both(has_row_, exists(0)), [&] {
      Exprs cells;
      std::vector<Tuple> elements(group_);
      for (int64_t i = 0; i < group_; ++i) {
        cells.push_back(code_.snapshot("i32", expr("{} + {}", row_start_, places[i])));
        // The comparator may index memory by an element, so it gets none from past the row's end.
        const Expr source =
            exists(i).empty()
                ? cells[i]
                : code_.snapshot("i32", expr("{} ? {} : {}", exists(i), cells[i], cells[0]));
        for (size_t j = 0; j < shared_.size(); ++j)
          elements[i].push_back(code_.snapshot(storage_type(dtype_of(j)), shared_cell(j, source)));
      }
      for (int64_t size = first_size; size <= std::max(group_, first_size); size *= 2) {
        for (int64_t distance = std::min(size, group_) / 2; distance > 0; distance /= 2) {
          for (int64_t low = 0; low < group_; ++low) {
            const int64_t high = low ^ (size == 2 * distance ? size - 1 : distance);
            if (low < high) exchange_registers(elements[low], elements[high], exists(high));
          }
        }
      }
      for (int64_t i = 0; i < group_; ++i) {
        for (size_t j = 0; j < shared_.size(); ++j)
          code_.when(exists(i), [&] { code_.assign(shared_cell(j, cells[i]), elements[i][j]); });
      }
    });
    writer_.barrier();
  }

  void exchange_registers(Tuple& low, Tuple& high, const Expr& is_wanted) {
    const Expr swaps = code_.snapshot("bool", both(is_wanted, is_less(high, low)));
    for (size_t i = 0; i < low.size(); ++i) {
      const char* type = storage_type(dtype_of(i));
      const Expr lesser = code_.snapshot(type, expr("{} ? {} : {}", swaps, high[i], low[i]));
      high[i] = code_.snapshot(type, expr("{} ? {} : {}", swaps, low[i], high[i]));
      low[i] = lesser;
    }
  }

  DType dtype_of(size_t array) const { return op_.result(array)->type.dtype; }

  // Of stored elements.
  Expr is_less(const Tuple& a, const Tuple& b) {
    Tuple arguments;
    for (size_t i = 0; i < a.size(); ++i) {
      for (const Expr& stored : {a[i], b[i]})
        arguments.push_back(
            code_.let(register_type(dtype_of(i)), from_storage(dtype_of(i), stored)));
    }
    return writer_.emitter.apply(op_.regions[0], arguments)[0];
  }

  // The given threads share the pairs of all rows.
  void sort_in_place() {
    const int64_t threads = writer_.site.threads;
    const bool unrolls = padded_ <= kLongestUnrolledRow;
    writer_.begin(1, threads);
    const auto for_own_pairs = [&](const auto& visit) {
      writer_.strided_loop(
          writer_.thread(), threads, rows_ * pairs_, unrolls ? pairs_ : 1, [&](const auto& places) {
            for (const Place& place : places) {
              const Expr first = code_.value_of(floor_div(place.position, pairs_) * length_);
              Exprs row;
              for (const Expr& output : outputs_) row.push_back(expr("({} + {})", output, first));
              visit(row, floor_mod(place.position, pairs_), place.valid);
            }
          });
    };
    if (!unrolls) {
      return for_each_step([&](const Expr& size, const Expr& distance) {
        for_own_pairs([&](const Exprs& row, const Index& pair, const Expr& valid) {
          order_pair(row, code_.value_of(pair), size, distance, valid);
        });
      });
    }
    for (int64_t size = 2; size <= padded_; size *= 2) {
      for (int64_t distance = size / 2; distance > 0; distance /= 2) {
        for_own_pairs([&](const Exprs& row, const Index& pair, const Expr& valid) {
          const Index first = floor_div(pair, distance) * (2 * distance);
          const Index step = floor_mod(pair, distance);
          const Index high =
              size == 2 * distance ? first + (size - 1) - step : first + distance + step;
          code_.when(both(valid, code_.within(high, 0, length_ - 1)), [&] {
            const Expr low = code_.value_of(first + step);
            exchange(row, low, code_.value_of(high));
          });
        });
        writer_.barrier();
      }
    }
  }

  void for_each_step(const std::function<void(const Expr& size, const Expr& distance)>& step) {
    const double sizes = std::log2(padded_);
    const Expr size = code_.variable("i32", "2");
    code_.loop_while(expr("{} <= {}", size, padded_), sizes, [&] {
      const Expr distance = code_.variable("i32", expr("{} / 2", size));
      code_.loop_while(expr("{} > 0", distance), (sizes + 1) / 2, [&] {
        step(size, distance);
        writer_.barrier();
        code_.assign(distance, expr("{} / 2", distance));
      });
      code_.assign(size, expr("{} * 2", size));
    });
  }

  void order_pair(const Exprs& row, const Expr& pair, const Expr& size, const Expr& distance,
                  const Expr& valid) {
    const Expr low = code_.snapshot("i32", expr("2 * {0} - ({0} & ({1} - 1))", pair, distance));
    const Expr high = code_.snapshot(
        "i32", expr("{0} ^ ({1} == 2 * {2} ? 2 * {2} - 1 : {2})", low, size, distance));
    code_.charge(6);
    code_.when(both(valid, expr("{} < {}", high, length_)), [&] { exchange(row, low, high); });
  }

  void exchange(const Exprs& arrays, const Expr& low, const Expr& high) {
    Tuple lows;
    Tuple highs;
    for (size_t i = 0; i < arrays.size(); ++i) {
      highs.push_back(code_.snapshot(storage_type(dtype_of(i)), expr("{}[{}]", arrays[i], high)));
      lows.push_back(code_.snapshot(storage_type(dtype_of(i)), expr("{}[{}]", arrays[i], low)));
    }
    code_.charge(4 * static_cast<double>(arrays.size()));
    code_.when(is_less(highs, lows), [&] {
      for (size_t i = 0; i < arrays.size(); ++i) {
        code_.assign(expr("{}[{}]", arrays[i], low), highs[i]);
        code_.assign(expr("{}[{}]", arrays[i], high), lows[i]);
      }
    });
  }

  StageWriter& writer_;
  CodeWriter& code_;
  const Op& op_;
  int64_t rows_;
  int64_t length_;
  int64_t padded_;
  // Of a row.
  int64_t pairs_;
  int64_t group_;
  Exprs outputs_;
  // These are for a sort in shared memory: the arrays, and the thread's place in its row's team.
  Exprs shared_;
  Expr member_;
  Expr row_start_;
  Expr has_row_;
};

}  // namespace

void emit_key_sort(StageWriter& writer);

void emit_sort(StageWriter& writer) {
  writer.stage.ops[0]->attributes.has("by_key") ? emit_key_sort(writer) : SortStage(writer).emit();
}

}  // namespace reprise::stages
