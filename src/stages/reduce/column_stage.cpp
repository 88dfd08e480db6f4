#include <algorithm>

#include "stages/reduce/reduce_stage.h"

namespace reprise::stages {
namespace {

constexpr int64_t kLightCost = 15;
// About as many elements as one multiprocessor's registers hold.
constexpr int64_t kFewElements = 32 << 10;
constexpr int64_t kSharedBytes = int64_t{40} * 1024;
constexpr int64_t kMostPatchRows = 4;
constexpr int64_t kMostAccumulators = 16;

// Reduces [outer, reduced, inner] along the middle axis. A thread takes a patch of results:
// neighbouring columns of one outer row or a few, which in a matrix product share their loads. A
// block takes a strip of patches, and its threads to spare take slices of the reduced axis:
//
//                 patch 0    patch 1    patch 2    patch 3
//     slice 0    thread 0   thread 1   thread 2   thread 3     rows 0, 2, 4 ...
//     slice 1    thread 4   thread 5   thread 6   thread 7     rows 1, 3, 5 ...
//
// Slices within a warp meet by shuffles, and the rest in shared memory.
class ColumnStage : ReduceStage {
 public:
  explicit ColumnStage(StageWriter& writer) : ReduceStage(writer), shape_(stage_.shape) {
    writer.site.threads > 0 ? share_given_threads() : choose_block();
    const Dims grid = {groups_, strips()};
    writer.begin(product(grid), threads_);
    const Indices tile = delinearize(writer.tile(), grid);
    group_ = tile[0];
    first_patch_ = tile[1] * strip_;
  }

  void emit() {
    const Index across = floor_mod(writer_.thread(), across_);
    if (across_ == threads_) {
      return writer_.strided_loop(across, across_, strip_, 1, [&](const auto& places) {
        const Place patch = writer_.place(first_patch_ + places[0].position, patches());
        code_.when(both(places[0].valid, patch.valid), [&] {
          finish(results_of(patch.position, 0, patch_size()),
                 reduce_patch({patch.position, ""}, 0));
        });
      });
    }
    const Place patch = writer_.place(first_patch_ + across, patches());
    States states = reduce_patch(patch, floor_div(writer_.thread(), across_));
    const Share share = combine_within_warp(states);
    const Indices results = results_of(patch.position, share.position, std::ssize(states[0]));
    const Expr valid = both(patch.valid, share.valid);
    if (partials() > 1) return finish_through_shared_memory(results, states, valid);
    code_.when(valid, [&] { finish(results, states); });
  }

 private:
  // For each reduction, a state for each result that the thread has.
  using States = std::vector<std::vector<Tuple>>;
  // The first of those within the thread's patch, unless another lane has the same.
  using Share = Place;

  int64_t patch_size() const { return rows_ * width_; }
  // Of a group.
  int64_t patches() const { return shape_.results() / groups_ / patch_size(); }
  int64_t strips() const { return ceil_div(patches(), strip_); }
  // The results of a strip.
  int64_t columns() const { return strip_ * patch_size(); }
  int64_t partials() const { return threads_ / std::max<int64_t>(across_, kWarpThreads); }

  // One block has all patches.
  void share_given_threads() {
    int64_t accumulators = 0;
    for (const Op* op : stage_.reductions) accumulators += std::ssize(op->results);
    threads_ = writer_.site.threads;
    width_ = std::min<int64_t>(writer_.vector_width(shape_.inner), 4);
    depth_ = shape_.reduced % 4 == 0 && writer_.unrolling(width_, 4) == 4 ? 4 : 1;
    const int64_t steps = shape_.reduced / depth_;
    for (int64_t rows = kMostPatchRows; rows_ == 1 && rows > 1; --rows) {
      const int64_t work = shape_.results() / (rows * width_) * steps;
      if (shape_.outer % rows == 0 && rows * width_ * accumulators <= kMostAccumulators &&
          work >= threads_ && writer_.unrolling(width_ * depth_, rows) == rows) {
        rows_ = rows;
      }
    }
    strip_ = patches();
    across_ = next_power_of_two(strip_);
    if (steps == 1 || across_ >= threads_) across_ = threads_ = std::min(threads_, strip_);
    unroll_ = writer_.unrolling(patch_size() * depth_, 4);
  }

  // A strip lies within one outer row.
  void choose_block() {
    // A small GEMV, for example, is bound by latency. So it runs in one wave of blocks, and a
    // thread has the loads of many rows in flight.
    const bool is_small_and_light =
        stage_.cost <= kLightCost && stage_.elements <= writer_.multiprocessors * kFewElements;
    const int64_t rows_at_once = is_small_and_light ? 12 : 4;
    int64_t result_bytes = 0;
    for (const Op* op : stage_.reductions) {
      for (const auto& result : op->results) result_bytes += register_bytes(result->type.dtype);
    }
    groups_ = shape_.outer;
    width_ = writer_.vector_width(shape_.inner);
    while (width_ > 1 && threads_ * width_ * result_bytes > kSharedBytes) width_ /= 2;
    // A small, heavy stage is bound by the length of each thread's work.
    while (width_ > 1 && stage_.cost > kLightCost &&
           stage_.elements / width_ < writer_.multiprocessors * 256)
      width_ /= 2;
    strip_ = across_ = std::min<int64_t>(next_power_of_two(patches()), kWarpThreads);
    // Narrower strips give more blocks, down to one 32-byte sector.
    const int64_t sector = 2 * writer_.vector_width(8);
    const int64_t enough =
        is_small_and_light ? writer_.multiprocessors / 2 + 1 : writer_.multiprocessors;
    while (groups_ * strips() < enough && columns() > sector) strip_ = across_ /= 2;

    const auto rows_per_thread = [&] { return shape_.reduced * across_ / threads_; };
    const int64_t most = stage_.cost * width_ <= 400 ? 1024 : 512;
    while (threads_ < most && groups_ * strips() <= 2 * writer_.multiprocessors &&
           rows_per_thread() > rows_at_once &&
           2 * threads_ / kWarpThreads * columns() * result_bytes <= kSharedBytes) {
      threads_ *= 2;
    }
    while (rows_per_thread() == 0 && threads_ / 2 >= std::max<int64_t>(columns(), kWarpThreads))
      threads_ /= 2;
    // With blocks enough, threads that have few rows would mostly be combining their parts.
    while (rows_per_thread() < 2 * rows_at_once && threads_ > 2 * kWarpThreads &&
           groups_ * strips() * threads_ > 4 * writer_.multiprocessors * kResidentThreads) {
      threads_ /= 2;
    }
    const int64_t at_once = std::max<int64_t>(rows_at_once, 8);
    const bool takes_all = ceil_div(shape_.reduced, threads_ / across_) <= at_once;
    unroll_ = writer_.unrolling(width_, takes_all ? at_once : 2 * writer_.tiling.depth);
  }

  // The first outer row of a patch of this block's group, and its first column.
  Indices corner_of(const Index& patch) const {
    const Indices at = delinearize(patch, {shape_.outer / groups_ / rows_, shape_.inner / width_});
    return {group_ + at[0] * rows_, at[1] * width_};
  }

  // As offsets among all results: so many of the patch's, from its `first` on.
  Indices results_of(const Index& patch, const Index& first, int64_t count) const {
    const Indices corner = corner_of(patch);
    Indices results;
    for (int64_t i = 0; i < count; ++i) {
      results.push_back((corner[0] + floor_div(first + i, width_)) * shape_.inner + corner[1] +
                        floor_mod(first + i, width_));
    }
    return results;
  }

  States reduce_patch(const Place& patch, const Index& slice) {
    const Indices corner = corner_of(patch.position);
    const std::vector<Accumulators> accumulators = start(stage_.reductions, patch_size());
    writer_.strided_loop(
        slice, threads_ / across_, shape_.reduced / depth_, unroll_, [&](const auto& steps) {
          std::vector<Indices> offsets;
          Exprs valid;
          for (const Place& step : steps) {
            Indices& block = offsets.emplace_back();
            for (int64_t i = 0; i < depth_ * rows_; ++i) {
              const Index row =
                  (corner[0] + i % rows_) * shape_.reduced + step.position * depth_ + i / rows_;
              const Indices run = run_of(row * shape_.inner + corner[1], width_);
              block.insert(block.end(), run.begin(), run.end());
            }
            valid.push_back(both(patch.valid, step.valid));
          }
          visit(stage_.reductions, accumulators, offsets, valid, true);
        });
    States states;
    for (const Accumulators& one : accumulators) states.push_back(one.read());
    return states;
  }

  // At each shuffle a lane gives away half of its results, while it has an even number.
  Share combine_within_warp(States& states) {
    const Index lane = floor_mod(writer_.thread(), kWarpThreads);
    Index first = 0;
    int64_t mask = across_;
    for (; mask < kWarpThreads && states[0].size() % 2 == 0; mask *= 2) {
      const Index half = floor_mod(floor_div(lane, mask), 2);
      const Expr is_upper = code_.let("bool", code_.within(half, 1, 1));
      for (size_t r = 0; r < states.size(); ++r)
        halve(*stage_.reductions[r], states[r], is_upper, mask);
      first = first + half * std::ssize(states[0]);
    }
    for (size_t r = 0; r < states.size(); ++r) {
      for (Tuple& state : states[r])
        state = combine_lanes(*stage_.reductions[r], state, mask, kWarpThreads);
    }
    return {first, code_.within(lane, 0, mask - 1)};
  }

  void halve(const Op& op, std::vector<Tuple>& states, const Expr& is_upper, int64_t mask) {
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
  }

  // Partial results lie in the order of the results, in which neighbouring threads use different
  // banks. Afterwards one thread for each result adds them up.
  void finish_through_shared_memory(const Indices& results, const States& states,
                                    const Expr& valid) {
    const Index first_column = first_patch_ * patch_size();
    const Index first_result = group_ * shape_.inner + first_column;
    const Index row = floor_div(writer_.thread(), threads_ / partials()) * columns();
    std::vector<Tuple> arrays;
    for (const Op* op : stage_.reductions) arrays.push_back(allocate(*op, partials() * columns()));
    code_.when(valid, [&] {
      for (size_t r = 0; r < states.size(); ++r) {
        for (size_t i = 0; i < results.size(); ++i)
          put(arrays[r], row + results[i] - first_result, states[r][i]);
      }
    });
    writer_.barrier();
    writer_.strided_loop(writer_.thread(), threads_, columns(), 1, [&](const auto& places) {
      const Index& column = places[0].position;
      const Place in_group = writer_.place(first_column + column, patches() * patch_size());
      code_.when(both(places[0].valid, in_group.valid), [&] {
        States totals;
        for (size_t r = 0; r < arrays.size(); ++r) totals.push_back({total(r, arrays[r], column)});
        finish({group_ * shape_.inner + in_group.position}, totals);
      });
    });
  }

  Tuple total(size_t reduction, const Tuple& arrays, const Index& column) {
    const Op& op = *stage_.reductions[reduction];
    std::vector<Tuple> states;
    for (int64_t i = 0; i < partials(); ++i)
      states.push_back(get(op, arrays, {column + i * columns(), ""}));
    for (size_t half = states.size() / 2; half > 0; half /= 2) {
      for (size_t i = 0; i < half; ++i) states[i] = combine(op, states[i], states[i + half]);
    }
    return states[0];
  }

  void finish(const Indices& results, const States& states) {
    for (size_t r = 0; r < states.size(); ++r) {
      for (size_t i = 0; i < results.size(); ++i) {
        for (const auto& result : stage_.reductions[r]->results) {
          code_.remember(result.get(), results[i], states[r][i][result->index]);
        }
      }
    }
    writer_.write_outputs(reduced_outputs_, {results}, {""});
  }

  ReductionShape shape_;
  // Of a patch.
  int64_t rows_ = 1;
  int64_t width_ = 1;
  // Neighbouring places of the reduced axis that a thread takes together, and how many times that
  // it has in flight.
  int64_t depth_ = 1;
  int64_t unroll_ = 1;
  // The patches fall into groups, and those into strips of so many.
  int64_t groups_ = 1;
  int64_t strip_ = 1;
  // The threads of one slice.
  int64_t across_ = 1;
  int64_t threads_ = 256;
  Index group_;
  Index first_patch_;
};

}  // namespace

void emit_column_reduce(StageWriter& writer) { ColumnStage(writer).emit(); }

}  // namespace reprise::stages
