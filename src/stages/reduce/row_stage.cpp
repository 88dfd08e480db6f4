#include <algorithm>
#include <bit>

#include "stages/reduce/reduce_stage.h"

namespace reprise::stages {
namespace {

// A row stays in registers between its reductions if no thread has more elements than this.
constexpr int64_t kMostHeldElements = 32;
constexpr int64_t kMostHoldingThreads = 512;
constexpr int64_t kShortRowVectors = 8;
constexpr int64_t kHeavyCost = 64;
constexpr int64_t kCombiningInstructions = 4;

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
    if (stage_.cost >= kHeavyCost && team_ <= kWarpThreads) share_heavy_rows();
    return team_ > kWarpThreads ? threads : std::min(threads, round_up(rows * team_, kWarpThreads));
  }

  // Such a stage is bound by its arithmetic, so the team that leaves fewest lanes idle is the best.
  // More than a vector at a time would only spill registers.
  void share_heavy_rows() {
    const auto instructions = [&](int64_t team) {
      const int64_t threads =
          std::min(writer_.site.threads, round_up(stage_.shape.outer * team, kWarpThreads));
      const int64_t combining =
          std::countr_zero<uint64_t>(team) * std::ssize(stage_.reductions) * kCombiningInstructions;
      return ceil_div(stage_.shape.outer * team, threads) *
             ceil_div(threads, kSchedulers * kWarpThreads) *
             (ceil_div(vectors_, team) * width_ * stage_.cost + combining);
    };
    // A scheduler needs a few warps, or it waits for each instruction's operands.
    const int64_t enough =
        std::min<int64_t>(writer_.site.threads / 2, 2 * kSchedulers * kWarpThreads);
    for (int64_t team = 1; team <= kWarpThreads; team *= 2) {
      if (stage_.shape.outer * team >= enough && instructions(team) < instructions(team_))
        team_ = team;
    }
    if (vectors_ > team_ * unroll_) unroll_ = 1;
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
    const bool are_many = stage_.shape.outer >= writer_.multiprocessors * kResidentThreads;
    if (are_many && vectors_ <= kShortRowVectors) {
      const bool is_within_a_sector = vectors_ <= 2 || length <= kShortRowVectors;
      team_ = std::max<int64_t>(is_within_a_sector ? 1 : 2, ceil_div(vectors_, held));
    } else if (are_many && team_ <= kShortRowVectors) {
      team_ = std::max<int64_t>(vectors_ <= 2 * kShortRowVectors ? 2 : 4,
                                ceil_div(vectors_, preferred));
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
      visit(reductions, accumulators, offsets, valid, is_last);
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

}  // namespace

void emit_row_reduce(StageWriter& writer) { RowStage(writer).emit(); }

}  // namespace reprise::stages
