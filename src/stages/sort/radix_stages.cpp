#include "ir/radix_pass.h"
#include "kernel/scalar_ops.h"
#include "stages/stage_writer.h"

namespace reprise::stages {
namespace {

constexpr int64_t kWarps = kRadixThreads / kWarpThreads;

// A block has one tile of a row. Thread d looks after digit d, and also has `items` elements.
class RadixStage {
 public:
  explicit RadixStage(StageWriter& writer)
      : writer_(writer),
        code_(writer.code),
        op_(*writer.stage.ops[0]),
        rows_(op_.operands.begin(), op_.operands.begin() + std::ssize(op_.regions[0].arguments)),
        length_(rows_[0]->type.dims[1]),
        items_(op_.attributes.integer("items")),
        tiles_(ceil_div(length_, items_ * kRadixThreads)) {
    writer.begin(rows_[0]->type.dims[0] * tiles_, kRadixThreads);
    row_ = floor_div(writer.tile(), tiles_);
    tile_ = floor_mod(writer.tile(), tiles_);
    digit_ = code_.value_of(writer.thread());
  }

  void count() {
    const auto digits = std::ssize(op_.regions[0].results);
    const Expr counters = writer_.allocate_shared(DType::kU32, digits * kRadixThreads);
    const std::vector<Item> items = load_items();
    for (int64_t i = 0; i < digits; ++i) code_.assign(counter(counters, i), "0");
    writer_.barrier();
    for (const Item& item : items) {
      const Tuple own = writer_.emitter.apply(op_.regions[0], item.element);
      for (int64_t i = 0; i < digits; ++i) {
        code_.when(both(item.valid, expr("{} < {}", own[i], kRadixThreads)), [&] {
          code_.call(expr("rp_atomic_add({} + {} + {}, 1u)", counters, i * kRadixThreads, own[i]));
        });
      }
    }
    writer_.barrier();
    for (int64_t i = 0; i < digits; ++i) {
      code_.store(writer_.emitter.output_pointer(op_.result()), DType::kI32,
                  {(writer_.tile() * digits + i) * kRadixThreads + writer_.thread()},
                  {code_.snapshot("i32", expr("(i32){}", counter(counters, i)))});
    }
  }

  // The tile is first sorted in shared memory, so that neighbouring threads store side by side.
  void move() {
    const Expr counters = writer_.allocate_shared(DType::kU32, kWarps * kRadixThreads);
    const Expr shifts = writer_.allocate_shared(DType::kI32, kRadixThreads);
    Exprs sorted;
    for (const Value* row : rows_)
      sorted.push_back(writer_.allocate_shared(row->type.dtype, items_ * kRadixThreads));
    const std::vector<Item> items = load_items();
    const Expr first_in_row = start_in_row();
    for (int64_t warp = 0; warp < kWarps; ++warp) code_.assign(counter(counters, warp), "0");
    writer_.barrier();

    const Expr own = code_.snapshot(
        "u32*", expr("{} + {}", counters,
                     code_.value_of(floor_div(writer_.thread(), kWarpThreads) * kRadixThreads)));
    Exprs ranks;
    for (const Item& item : items)
      ranks.push_back(
          code_.snapshot("u32", expr("rp_count_in_warp(worker, {}, {})", own, item.digit)));
    writer_.barrier();
    code_.assign(expr("{}[{}]", shifts, digit_),
                 expr("(i32)({} - {})", first_in_row, start_each_warp(counters)));
    writer_.barrier();

    for (size_t i = 0; i < items.size(); ++i) {
      const Expr cell = code_.snapshot("u32", expr("{}[{}] + {}", own, items[i].digit, ranks[i]));
      for (size_t j = 0; j < sorted.size(); ++j)
        code_.assign(expr("{}[{}]", sorted[j], cell), items[i].element[j]);
    }
    writer_.barrier();
    store_sorted(sorted, shifts);
  }

 private:
  struct Item {
    Tuple element;
    Expr digit;
    Expr valid;
  };

  Expr digit_of(const Tuple& element) { return writer_.emitter.apply(op_.regions[0], element)[0]; }
  Expr counter(const Expr& counters, int64_t set) const {
    return expr("{}[{} + {}]", counters, set * kRadixThreads, digit_);
  }

  // A warp has neighbouring elements, 32 at a time, so it meets them in the row's order. Places
  // past the row's end get the last digit, and so stay at the end of the tile.
  std::vector<Item> load_items() {
    const Index first =
        (tile_ * kWarps + floor_div(writer_.thread(), kWarpThreads)) * (items_ * kWarpThreads) +
        floor_mod(writer_.thread(), kWarpThreads);
    std::vector<Item> items(items_);
    for (int64_t i = 0; i < items_; ++i) {
      const Place place = writer_.place(first + i * kWarpThreads, length_);
      items[i].valid = place.valid;
      for (const Value* row : rows_)
        items[i].element.push_back(writer_.emitter.value(row, row_ * length_ + place.position));
    }
    for (Item& item : items) {
      item.digit = digit_of(item.element);
      if (!item.valid.empty())
        item.digit =
            code_.let("u32", expr("{} ? {} : {}u", item.valid, item.digit, kRadixThreads - 1));
    }
    return items;
  }

  // The sum of the lower digits' numbers.
  Expr sum_below(const Expr& number) {
    const Expr warps = writer_.allocate_shared(DType::kU32, kWarps);
    return code_.snapshot("u32",
                          expr("rp_sum_below<{}>(worker, {}, (u32){})", kWarps, warps, number));
  }

  // Where this tile's elements of the thread's digit go.
  Expr start_in_row() {
    const Value* counts = op_.operands[rows_.size()];
    const Value* before = op_.operands.back();
    const int64_t group = op_.attributes.integer("group");
    const int64_t groups = before->type.dims[1] - 1;
    const auto read = [&](const Value* table, const Index& line) {
      return writer_.emitter.value(
          table, (row_ * table->type.dims[1] + line) * kRadixThreads + writer_.thread());
    };
    const Expr total = read(before, groups);
    const Expr sum = code_.variable("i32", read(before, floor_div(tile_, group)));
    for (int64_t back = 1; back < std::min(group, tiles_); ++back) {
      code_.when(code_.within(floor_mod(tile_, group), back, group), [&] {
        code_.assign(sum,
                     expr("{} + {}", sum, read(counts, narrowed(tile_ - back, 0, tiles_ - 1))));
      });
    }
    return code_.snapshot("u32", expr("{} + {}", sum_below(total), sum));
  }

  // Turns each warp's count into its first cell in the sorted tile. Returns the first warp's.
  Expr start_each_warp(const Expr& counters) {
    Exprs earlier = {"0u"};
    for (int64_t warp = 0; warp < kWarps; ++warp) {
      earlier.push_back(
          code_.snapshot("u32", expr("{} + {}", earlier.back(), counter(counters, warp))));
    }
    Expr start = sum_below(earlier.back());
    for (int64_t warp = 0; warp < kWarps; ++warp)
      code_.assign(counter(counters, warp), expr("{} + {}", start, earlier[warp]));
    return start;
  }

  void store_sorted(const Exprs& sorted, const Expr& shifts) {
    for (int64_t i = 0; i < items_ && i * kRadixThreads < length_; ++i) {
      const Index cell = writer_.thread() + i * kRadixThreads;
      code_.when(code_.within(tile_ * (items_ * kRadixThreads) + cell, 0, length_ - 1), [&] {
        const Expr at = code_.value_of(cell);
        Tuple element;
        for (size_t j = 0; j < sorted.size(); ++j)
          element.push_back(
              code_.snapshot(register_type(rows_[j]->type.dtype), expr("{}[{}]", sorted[j], at)));
        const Expr column =
            code_.snapshot("i32", expr("{}[{}] + {}", shifts, digit_of(element), at));
        for (const Value* output : writer_.stage.outputs) {
          code_.store(writer_.emitter.output_pointer(output), output->type.dtype,
                      {row_ * length_ + code_.index(column, length_)}, {element[output->index]});
        }
      });
    }
  }

  StageWriter& writer_;
  CodeWriter& code_;
  const Op& op_;
  Values rows_;
  int64_t length_;
  int64_t items_;
  // Of a row.
  int64_t tiles_;
  Index row_;
  Index tile_;
  Expr digit_;
};

}  // namespace

void emit_radix_count(StageWriter& writer) { RadixStage(writer).count(); }

void emit_radix_move(StageWriter& writer) { RadixStage(writer).move(); }

}  // namespace reprise::stages
