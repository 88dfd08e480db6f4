#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "ir/key_network.h"
#include "kernel/scalar_ops.h"
#include "stages/stage_writer.h"

namespace reprise::stages {
namespace {

constexpr int64_t kMostThreadsOfShortRows = 256;

// See ir/key_network.h. The words pass through shared memory on their way in and out, so that
// neighbouring threads touch neighbouring elements. These move only once, at the end.
class KeySortStage {
 public:
  explicit KeySortStage(StageWriter& writer)
      : writer_(writer),
        code_(writer.code),
        op_(*writer.stage.ops[0]),
        rows_(op_.result()->type.dims[0]),
        length_(op_.result()->type.dims[1]),
        items_(op_.attributes.integer("items")),
        is_bare_(op_.attributes.has("is_bare")),
        bits_(bits_of_a_word(op_.regions[0].results[0]->type.dtype, is_bare_)),
        key_(bits_ > 32 ? DType::kU64 : DType::kU32) {
    if (writer.site.scope() != Scope::kGrid) throw std::logic_error("packed keys need a kernel");
  }

  void emit() {
    const int64_t members = threads_of_a_row(length_, items_);
    const int64_t threads =
        members > kWarpThreads
            ? members
            : std::clamp<int64_t>(
                  next_power_of_two(ceil_div(rows_, writer_.multiprocessors)) * members / 2,
                  kWarpThreads, kMostThreadsOfShortRows);
    const int64_t together = threads / members;
    writer_.begin(ceil_div(rows_, together), threads);
    const char* word = is_wide() ? "RpKeyAndPlace" : storage_type(key_);
    const int64_t cells = threads * items_ + threads * items_ / (is_wide() ? 8 : 16);
    shared_ = expr("({}*){}", word, writer_.allocate_shared(key_, cells * (is_wide() ? 2 : 1)));
    std::vector<Cell> own;
    for (int64_t i = 0; i < items_; ++i) {
      const Index cell = writer_.thread() + i * threads;
      const Index row = writer_.tile() * together + floor_div(cell, members * items_);
      const Index place = floor_mod(cell, members * items_);
      own.push_back({expr("rp_cell({}, {})", shared_, code_.value_of(cell)), row * length_, place,
                     both(code_.within(row, 0, rows_ - 1), code_.within(place, 0, length_ - 1))});
    }
    load_words(own);
    writer_.barrier();
    const double sizes = std::log2(members * items_);
    code_.charge(static_cast<double>(items_ * bits_) * sizes * sizes / 32);
    code_.call(expr("RpNetwork<{}, {}, {}, {}>{{worker, {}, {{}}}}.sort()", word, items_,
                    next_power_of_two(members), threads, shared_));
    writer_.barrier();
    store(own, is_bare_ ? unmasked(own) : followed(own));
  }

 private:
  // A word in shared memory, and the element of the rows that it stands for.
  struct Cell {
    Expr word;
    Index row_start;
    Index place;
    Expr exists;
  };

  bool is_wide() const { return bits_ > 64; }

  Expr key_of(const Tuple& stored) {
    Tuple arguments;
    for (const auto& result : op_.results) {
      const DType dtype = result->type.dtype;
      arguments.push_back(
          code_.let(register_type(dtype), from_storage(dtype, stored[result->index])));
    }
    return expr("({}){}", storage_type(key_), writer_.emitter.apply(op_.regions[0], arguments)[0]);
  }

  void load_words(const std::vector<Cell>& cells) {
    const char* type = storage_type(key_);
    const std::vector<Tuple> elements =
        load(cells, [&](const Cell& cell) { return code_.value_of(cell.place); });
    for (size_t i = 0; i < cells.size(); ++i) {
      Expr word = key_of(elements[i]);
      if (is_wide()) {
        const Expr place = code_.value_of(cells[i].place);
        if (!cells[i].exists.empty()) word = expr("{} ? {} : ~0ull", cells[i].exists, word);
        code_.assign(cells[i].word, expr("RpKeyAndPlace{{{}, (u32){}}}", word, place));
        continue;
      }
      if (!is_bare_) {
        word = expr("({} << {} | ({}){})", word, bits_ / 2, type, code_.value_of(cells[i].place));
      }
      if (!cells[i].exists.empty()) word = expr("{} ? {} : ~({})0", cells[i].exists, word, type);
      code_.assign(cells[i].word, word);
    }
  }

  std::vector<Tuple> unmasked(const std::vector<Cell>& cells) {
    const Expr mask = key_of({"0"});
    const char* type = storage_type(op_.result()->type.dtype);
    std::vector<Tuple> elements;
    for (const Cell& cell : cells)
      elements.push_back({code_.snapshot(type, expr("({})({} ^ {})", type, cell.word, mask))});
    return elements;
  }

  std::vector<Tuple> followed(const std::vector<Cell>& cells) {
    std::vector<Tuple> elements = load(cells, [&](const Cell& cell) {
      return expr("(i32)(u16){}{}", cell.word, is_wide() ? ".place" : "");
    });
    writer_.barrier();
    return elements;
  }

  // The stored elements at these places of the cells' rows. Zeros where a cell does not exist.
  std::vector<Tuple> load(const std::vector<Cell>& cells,
                          const std::function<Expr(const Cell&)>& place) {
    std::vector<Tuple> elements;
    for (const Cell& cell : cells) {
      Tuple& element = elements.emplace_back();
      for (const auto& result : op_.results) {
        const char* type = storage_type(result->type.dtype);
        const Expr read = expr("{}[{} + {}]", writer_.emitter.output_pointer(result.get()),
                               code_.value_of(cell.row_start), place(cell));
        element.push_back(code_.snapshot(
            type, cell.exists.empty() ? read : expr("{} ? {} : ({})0", cell.exists, read, type)));
      }
    }
    return elements;
  }

  void store(const std::vector<Cell>& cells, const std::vector<Tuple>& elements) {
    for (size_t i = 0; i < cells.size(); ++i) {
      code_.when(cells[i].exists, [&] {
        const Expr offset = code_.value_of(cells[i].row_start + cells[i].place);
        for (const auto& result : op_.results) {
          code_.assign(expr("{}[{}]", writer_.emitter.output_pointer(result.get()), offset),
                       elements[i][result->index]);
        }
      });
    }
  }

  StageWriter& writer_;
  CodeWriter& code_;
  const Op& op_;
  int64_t rows_;
  int64_t length_;
  int64_t items_;
  bool is_bare_;
  int bits_;
  // The type that a word's key is held in.
  DType key_;
  Expr shared_;
};

}  // namespace

void emit_key_sort(StageWriter& writer) { KeySortStage(writer).emit(); }

}  // namespace reprise::stages
