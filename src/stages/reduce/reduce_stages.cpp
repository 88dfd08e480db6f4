#include <algorithm>

#include "stages/reduce/reduce_stage.h"

namespace reprise::stages {
namespace {

// A row stays in registers between its reductions if no thread has more elements than this.
constexpr int64_t kMostHeldElements = 32;
constexpr int64_t kMostHoldingThreads = 512;
constexpr int64_t kShortRowVectors = 8;
constexpr int64_t kLightCost = 15;
// About as many elements as one multiprocessor's registers hold.
constexpr int64_t kFewElements = 32 << 10;
constexpr int64_t kSharedBytes = int64_t{40} * 1024;

// A team of threads takes a row, and goes over it once for each round of reductions.
class RowStage : ReduceStage {
 public:
  explicit RowStage(StageWriter& writer) : ReduceStage(writer) {
    const Tiling& tiling = writer.tiling;
    threads_ = tiling.tile_rows > 0      ? share_given_rows()
               : writer.site.threads > 0 ? share_given_threads()
                                         : choose_block();
  }

  void emit() {
    const Tiling& tiling = writer_.tiling;
    const int64_t rows = tiling.tile_rows > 0 ? tiling.group_rows : stage_.shape.outer;
    const int64_t teams = threads_ / team_;
    const int64_t tiles = ceil_div(rows, teams * tiling.turns);
    const int64_t stride = tiling.row_stride;
    writer_.begin(stage_.shape.outer / rows * tiles, threads_);
    member_ = floor_mod(writer_.thread(), team_);
    const Index group = floor_div(writer_.tile(), tiles);
    for (int64_t turn = 0; turn < tiling.turns; ++turn) {
      const Index first = (floor_mod(writer_.tile(), tiles) * tiling.turns + turn) * teams;
      row_ = writer_.place(first + floor_div(writer_.thread(), team_), rows);
      row_.position =
          (floor_div(group, stride) * rows + row_.position) * stride + floor_mod(group, stride);
      emit_row();
      emitter_.forget_fixed();
    }
  }

 private:
  void emit_row() {
    const int last = *std::max_element(stage_.rounds.begin(), stage_.rounds.end());
    bool outputs_need_last_round = false;
    for (size_t i = 0; i < stage_.ops.size(); ++i) {
      outputs_need_last_round |= stage_.rounds[i] == last && is_per_element(*stage_.ops[i]);
    }
    for (int round = 0; round <= last; ++round) {
      if (round > 0) reduce_round(round, round == last && !outputs_need_last_round);
      for (const Op* op : ops_of_round(round, false)) {
        for (const auto& result : op->results) {
          emitter_.fix(result.get(), emitter_.value(result.get(), row_.position));
        }
      }
    }
    if (outputs_need_last_round) visit_row({}, {}, true);
    writer_.write_outputs(reduced_outputs_, {{row_.position}},
                          {both(row_.valid, code_.within(member_, 0, 0))});
  }

  int64_t choose_block() {
    choose_team();
    const bool few = stage_.shape.outer * team_ < writer_.multiprocessors * kMapThreads;
    return team_ > kWarpThreads ? team_ : few ? kWarpThreads : kMapThreads;
  }

  int64_t share_given_rows() {
    team_ = writer_.site.threads / writer_.tiling.tile_rows;
    width_ = writer_.vector_width(stage_.shape.reduced);
    while (width_ > 1 && stage_.shape.reduced / width_ < team_) width_ /= 2;
    vectors_ = stage_.shape.reduced / width_;
    unroll_ = writer_.unrolling(width_, kMostHeldElements / width_);
    return writer_.site.threads;
  }

  // Returns how many of them take part.
  int64_t share_given_threads() {
    const int64_t threads = writer_.site.threads;
    const auto [rows, length, inner] = stage_.shape;
    width_ = writer_.vector_width(length);
    vectors_ = length / width_;
    team_ = std::clamp(threads / next_power_of_two(rows), ceil_div(vectors_, 4) >= 8 ? 8L : 1L,
                       threads);
    team_ = std::min(team_, next_power_of_two(vectors_));
    // A barrier costs more than a few steps of one warp.
    if (team_ > kWarpThreads && vectors_ * stage_.cost <= kWarpThreads * 16) team_ = kWarpThreads;
    const int64_t held = writer_.unrolling(width_, kMostHeldElements / width_);
    unroll_ = vectors_ > team_ * held ? std::min<int64_t>(held, 4) : held;
    return team_ > kWarpThreads ? threads : std::min(threads, round_up(rows * team_, kWarpThreads));
  }

  void choose_team() {
    const int64_t length = stage_.shape.reduced;
    const int64_t idle_threads = writer_.multiprocessors * 256 / stage_.shape.outer;
    width_ = writer_.vector_width(length);
    // With threads to spare, a short row is spread over a whole warp.
    while (width_ > 1 && length / width_ < std::min<int64_t>(idle_threads, kWarpThreads))
      width_ /= 2;
    vectors_ = length / width_;
    const int64_t held = writer_.unrolling(width_, kMostHeldElements / width_);
    const int64_t preferred = std::max<int64_t>(held * writer_.tiling.depth / 4, 1);

    team_ = vectors_ <= kWarpThreads * std::min(held, 2 * preferred)
                ? std::min<int64_t>(
                      std::max(ceil_div(vectors_, preferred), std::min<int64_t>(vectors_, 8)),
                      kWarpThreads)
                : ceil_div(vectors_, preferred);
    // Many short rows get more than a vector a thread, as long as a team still loads whole sectors.
    if (vectors_ <= kShortRowVectors &&
        stage_.shape.outer >= writer_.multiprocessors * kResidentThreads) {
      const bool is_within_a_sector = vectors_ <= 2 || length <= kShortRowVectors;
      team_ = std::max<int64_t>(is_within_a_sector ? 1 : 2, ceil_div(vectors_, held));
    }
    team_ = std::min(std::max(team_, std::min(idle_threads, vectors_)), kMostHoldingThreads);
    team_ = team_ <= kWarpThreads ? next_power_of_two(team_) : round_up(team_, kWarpThreads);
    unroll_ = held;
    if (vectors_ > team_ * held) {
      team_ = stage_.cost * width_ <= 800 && vectors_ >= 4096 ? 1024 : kMostHoldingThreads;
      unroll_ = std::min<int64_t>(preferred, 4);
    }
  }

  std::vector<const Op*> ops_of_round(int round, bool reductions) const {
    std::vector<const Op*> ops;
    for (size_t i = 0; i < stage_.ops.size(); ++i) {
      const Op* op = stage_.ops[i];
      if (stage_.rounds[i] == round && !is_per_element(*op) && is_reduction(*op) == reductions) {
        ops.push_back(op);
      }
    }
    return ops;
  }

  // Outputs are written in the last pass only, since one of them may take an input's place.
  void visit_row(const std::vector<const Op*>& reductions,
                 const std::vector<Accumulators>& accumulators, bool is_last) {
    writer_.strided_loop(member_, team_, vectors_, unroll_, [&](const std::vector<Place>& places) {
      std::vector<Indices> offsets;
      Exprs valid;
      for (const Place& place : places) {
        offsets.push_back(run_of((row_.position * vectors_ + place.position) * width_, width_));
        valid.push_back(both(row_.valid, place.valid));
      }
      accumulate(reductions, accumulators, offsets, valid);
      if (is_last) writer_.write_outputs(element_outputs_, offsets, valid);
    });
  }

  void reduce_round(int round, bool is_last) {
    const std::vector<const Op*> reductions = ops_of_round(round, true);
    const std::vector<Accumulators> accumulators = start(reductions, 1);
    visit_row(reductions, accumulators, is_last);

    std::vector<Tuple> states;
    for (size_t r = 0; r < reductions.size(); ++r) {
      states.push_back(combine_lanes(*reductions[r], accumulators[r].read()[0], 1,
                                     std::min<int64_t>(team_, kWarpThreads)));
    }
    if (team_ > kWarpThreads) combine_warps(reductions, states);
    for (size_t r = 0; r < reductions.size(); ++r) fix_results(*reductions[r], states[r]);
  }

  void combine_warps(const std::vector<const Op*>& reductions, std::vector<Tuple>& states) {
    const int64_t warps = team_ / kWarpThreads;
    const Index lane = floor_mod(member_, kWarpThreads);
    std::vector<Tuple> arrays;
    for (const Op* op : reductions) arrays.push_back(allocate(*op, threads_ / kWarpThreads));
    code_.when(code_.within(lane, 0, 0), [&] {
      for (size_t r = 0; r < reductions.size(); ++r)
        put(arrays[r], floor_div(writer_.thread(), kWarpThreads), states[r]);
    });
    writer_.barrier();
    const int64_t span = next_power_of_two(warps);
    Place slot = writer_.place(floor_mod(lane, span), warps);
    slot.position = slot.position + floor_div(writer_.thread(), team_) * warps;
    for (size_t r = 0; r < reductions.size(); ++r) {
      states[r] = combine_lanes(*reductions[r], get(*reductions[r], arrays[r], slot), 1, span);
    }
  }

  int64_t width_ = 1;
  int64_t vectors_ = 1;
  int64_t team_ = 1;
  int64_t threads_ = 1;
  int64_t unroll_ = 1;
  Place row_;
  Index member_;
};

// A block takes a strip of columns. Neighbouring threads read across it, and the rest down it.
class ColumnStage : ReduceStage {
 public:
  explicit ColumnStage(StageWriter& writer) : ReduceStage(writer), shape_(stage_.shape) {
    choose_strip();
    const Dims grid = {shape_.outer, strips()};
    writer.begin(product(grid), threads_);
    tile_ = delinearize(writer.tile(), grid);
  }

  void emit() {
    const std::vector<const Op*>& reductions = stage_.reductions;
    const Index across = floor_mod(writer_.thread(), across_);
    const Place vector = writer_.place(tile_[1] * across_ + across, shape_.inner / width_);
    const std::vector<Accumulators> accumulators = start(reductions, width_);
    const int64_t down = threads_ / across_;
    const int64_t at_once = std::max<int64_t>(rows_at_once(), 8);
    const int64_t unroll = writer_.unrolling(
        width_, ceil_div(shape_.reduced, down) <= at_once ? at_once : 2 * writer_.tiling.depth);
    writer_.strided_loop(floor_div(writer_.thread(), across_), down, shape_.reduced, unroll,
                         [&](const std::vector<Place>& rows) {
                           std::vector<Indices> offsets;
                           Exprs valid;
                           for (const Place& row : rows) {
                             const Index start =
                                 (tile_[0] * shape_.reduced + row.position) * shape_.inner;
                             offsets.push_back(run_of(start + vector.position * width_, width_));
                             valid.push_back(both(vector.valid, row.valid));
                           }
                           accumulate(reductions, accumulators, offsets, valid);
                           writer_.write_outputs(element_outputs_, offsets, valid);
                         });

    std::vector<Tuple> arrays;
    for (size_t r = 0; r < reductions.size(); ++r) {
      arrays.push_back(allocate(*reductions[r], threads_ / kWarpThreads * columns()));
      finish_warp(*reductions[r], accumulators[r].read(), arrays[r]);
    }
    writer_.barrier();
    finish_columns(arrays);
  }

 private:
  int64_t columns() const { return across_ * width_; }
  int64_t strips() const { return ceil_div(shape_.inner, columns()); }

  // A small GEMV, for example, is bound by latency. So it runs in one wave of blocks, and
  // a thread has the loads of many rows in flight.
  bool is_small_and_light() const {
    return stage_.cost <= kLightCost && stage_.elements <= writer_.multiprocessors * kFewElements;
  }

  int64_t rows_at_once() const { return is_small_and_light() ? 12 : 4; }

  // At each shuffle a lane gives away half of its columns, until it has only one.
  void finish_warp(const Op& op, std::vector<Tuple> states, const Tuple& arrays) {
    const Index lane = floor_mod(writer_.thread(), kWarpThreads);
    Index slot =
        floor_div(writer_.thread(), kWarpThreads) * columns() + floor_mod(lane, across_) * width_;
    int64_t mask = across_;
    for (; mask < kWarpThreads && states.size() > 1; mask *= 2) {
      const Index half = floor_mod(floor_div(lane, mask), 2);
      const Expr is_upper = code_.let("bool", code_.within(half, 1, 1));
      const size_t count = states.size() / 2;
      for (size_t i = 0; i < count; ++i) {
        Tuple kept;
        Tuple received;
        for (size_t j = 0; j < op.results.size(); ++j) {
          const auto choose = [&](size_t upper, size_t lower) {
            return code_.let(register_type(result_type(op, j)),
                             expr("{} ? {} : {}", is_upper, states[upper][j], states[lower][j]));
          };
          kept.push_back(choose(i + count, i));
          received.push_back(writer_.shuffle(result_type(op, j), choose(i, i + count), mask));
        }
        states[i] = combine(op, kept, received);
      }
      states.resize(count);
      slot = slot + half * static_cast<int64_t>(count);
    }
    states[0] = combine_lanes(op, states[0], mask, kWarpThreads);
    code_.when(code_.within(lane, 0, mask - 1), [&] {
      for (size_t i = 0; i < states.size(); ++i)
        put(arrays, slot + static_cast<int64_t>(i), states[i]);
    });
  }

  void choose_strip() {
    int64_t result_bytes = 0;
    for (const Op* op : stage_.reductions) {
      for (const auto& result : op->results) result_bytes += register_bytes(result->type.dtype);
    }
    width_ = writer_.vector_width(shape_.inner);
    while (width_ > 1 && threads_ * width_ * result_bytes > kSharedBytes) width_ /= 2;
    // A small, heavy stage is bound by the length of each thread's work.
    while (width_ > 1 && stage_.cost > kLightCost &&
           stage_.elements / width_ < writer_.multiprocessors * 256)
      width_ /= 2;
    across_ = std::min<int64_t>(next_power_of_two(shape_.inner / width_), kWarpThreads);
    // Narrower strips give more blocks, down to one 32-byte sector.
    const int64_t sector = 2 * writer_.vector_width(8);
    const int64_t enough =
        is_small_and_light() ? writer_.multiprocessors / 2 + 1 : writer_.multiprocessors;
    while (shape_.outer * strips() < enough && columns() > sector) across_ /= 2;

    const auto rows_per_thread = [&] { return shape_.reduced * across_ / threads_; };
    const int64_t most = stage_.cost * width_ <= 400 ? 1024 : 512;
    while (threads_ < most && shape_.outer * strips() <= 2 * writer_.multiprocessors &&
           rows_per_thread() > rows_at_once() &&
           2 * threads_ / kWarpThreads * columns() * result_bytes <= kSharedBytes) {
      threads_ *= 2;
    }
    while (rows_per_thread() == 0 && threads_ / 2 >= std::max<int64_t>(columns(), kWarpThreads))
      threads_ /= 2;
  }

  // One thread for each column adds up the warps, and computes what follows from the result.
  void finish_columns(const std::vector<Tuple>& arrays) {
    const Index in_strip = narrowed(writer_.thread(), 0, columns() - 1);
    const Index column = tile_[1] * columns() + in_strip;
    code_.when(both(code_.within(writer_.thread(), 0, columns() - 1),
                    code_.within(column, 0, shape_.inner - 1)),
               [&] {
                 for (size_t r = 0; r < arrays.size(); ++r) {
                   const Op& op = *stage_.reductions[r];
                   std::vector<Tuple> states;
                   for (int64_t warp = 0; warp < threads_ / kWarpThreads; ++warp) {
                     states.push_back(get(op, arrays[r], {in_strip + warp * columns(), ""}));
                   }
                   for (size_t half = states.size() / 2; half > 0; half /= 2) {
                     for (size_t i = 0; i < half; ++i)
                       states[i] = combine(op, states[i], states[i + half]);
                   }
                   fix_results(op, states[0]);
                 }
                 const Index offset =
                     tile_[0] * shape_.inner + narrowed(column, 0, shape_.inner - 1);
                 writer_.write_outputs(reduced_outputs_, {{offset}}, {""});
               });
  }

  ReductionShape shape_;
  int64_t width_ = 1;
  int64_t across_ = 1;
  int64_t threads_ = 256;
  Indices tile_;
};

}  // namespace

void emit_row_reduce(StageWriter& writer) { RowStage(writer).emit(); }

void emit_column_reduce(StageWriter& writer) {
  writer.site.scope() == Scope::kGrid ? ColumnStage(writer).emit()
                                      : emit_blocked_column_reduce(writer);
}

}  // namespace reprise::stages
