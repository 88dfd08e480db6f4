#include "loops/random_loop.h"

#include <algorithm>

#include "support/loop_writer.h"

namespace reprise {
namespace {

class RandomLoop {
 public:
  explicit RandomLoop(uint64_t seed)
      : w_(seed),
        dice_(w_.dice),
        lanes_(dice_.one_of({2, 6, 7, 8, 16, 33, 40, 64, 130, 139})),
        features_(dice_.one_of({2, 3, 4, 5, 8, 20, 32, 48})),
        turns_(dice_.one_of({2, 3, 4, 6, 8})),
        coupling_(dice_.one_of({0, 0, 25, 60})),
        reports_(dice_.percent(25)),
        is_periodic_(dice_.percent(35)),
        dims_{lanes_, features_} {}

  TestProgram write() {
    sequence_ = w_.integers(concat({turns_}, dims_));
    Tensors initial = {w_.integers(dims_), dice_.percent(50) ? w_.integers(dims_) : w_.zeros(dims_),
                       dice_.percent(50) ? w_.zeros(sequence_.dims()) : sequence_,
                       w_.zeros({features_, features_}), w_.integers({})};
    const bool scatters = dice_.percent(30);
    const bool reads_stack = dice_.percent(25);
    Tensors last = w_.repeat(
        turns_, initial,
        [&](const Tensor& i, const Tensors& now) {
          counter_ = i;
          pool_ = {now[0], now[1]};
          if (reads_stack) pool_.push_back(w_.entry(now[2], w_.map("subtract", i, 1)));
          take_steps(dice_.between(1, 5));
          const Tensor at = dice_.percent(75) ? i : w_.map("subtract", w_.map("multiply", i, 2), 1);
          return Tensors{
              pool_.back(), any(),
              scatters ? w_.scatter_entry(now[2], at, any(), dice_.one_of({"", "add"}))
                       : w_.with_entry(now[2], at, any()),
              dice_.percent(25) ? w_.map("add", {now[3], w_.dot(any(), 0, any(), 0)}) : now[3],
              dice_.percent(25) ? w_.map("add", {w_.sum(any(), {0, 1}), now[4]}) : now[4]};
        },
        dice_.percent(25));
    if (dice_.percent(30)) last.erase(last.begin() + dice_.below(3));
    return w_.finish(last);
  }

 private:
  Tensor any() { return dice_.percent(50) ? pool_.back() : dice_.one_of(pool_); }
  Tensor mix(const Tensor& x) {
    return w_.map(dice_.one_of({"add", "add", "subtract", "xor"}), {x, any()});
  }
  Tensor below(const Tensor& x, int64_t limit) {
    return w_.map("remainder", w_.map("and", x, 1023), limit);
  }

  void take_steps(int64_t count) {
    for (; count > 0; --count) {
      const Tensor x = any();
      pool_.push_back(mix(dice_.percent(coupling_) ? across_lanes(x) : within_lanes(x)));
      if (reports_ && dice_.percent(40)) report_now_and_then();
    }
  }

  // As a print every so many turns, or as a check of each element that may never fire.
  void report_now_and_then() {
    const Tensor tested = dice_.percent(50) ? below(counter_, 3) : below(any(), 1021);
    const Tensor hits = w_.compare("EQ", tested, w_.splat(tested.type, dice_.one_of({1, 900, -1})));
    const Tensor fires =
        w_.reduce("or", hits, w_.compare("NE", counter_, counter_), iota_dims(hits.rank()));
    w_.report_if(fires, w_.sum(any(), {0, 1}));
  }

  // As a cross product is written: each feature of the result from two others.
  Tensor by_components(const Tensor& x) {
    const Tensor y = any();
    Tensors pieces;
    for (int64_t i = 0; i < features_; ++i) {
      pieces.push_back(w_.map("multiply", {w_.rows(x, 1, (i + 1) % features_, 1),
                                           w_.rows(y, 1, dice_.below(features_), 1)}));
    }
    return w_.concatenate(pieces, 1);
  }

  // As a simulator goes from links to joints and back. Some places are out of range.
  Tensor through_tables(const Tensor& x) {
    Dims from(dice_.between(1, 2 * features_));
    Dims to = from;
    for (Dims* table : {&from, &to}) {
      for (int64_t& place : *table) place = dice_.between(-1, features_);
    }
    const Tensor joints = w_.take_rows(w_.transpose(x, {1, 0}), w_.table(from));
    const Tensor links =
        dice_.percent(50) ? w_.zeros({features_, lanes_}) : w_.transpose(any(), {1, 0});
    // A running sum is how `repeat` makes its table.
    const Tensor places =
        dice_.percent(70)
            ? w_.table(to)
            : below(w_.scan("add", w_.table(to), w_.scalar(DType::kI32, 0), 0), features_);
    return w_.transpose(w_.put_rows(links, places, joints, dice_.one_of({"add", "maximum"})),
                        {1, 0});
  }

  Tensor as_simulators_do(const Tensor& x) {
    switch (dice_.below(6)) {
      case 0:
      case 1:
        return by_components(x);
      case 2:
        return through_tables(x);
      case 3:
        return w_.convolve_rows(x, w_.integers({dice_.one_of({3, 5})}));
      case 4: {
        const int64_t count = dice_.between(1, std::min<int64_t>(features_, 4));
        return w_.pad(w_.top_k(below(x, 7), count)[dice_.below(2)], 1, 0, features_ - count);
      }
      default:
        return w_.transpose(w_.map("multiply", w_.transpose(x, {1, 0}), 3), {1, 0});
    }
  }

  Tensor through_a_hidden_layer(const Tensor& x) {
    const int64_t width = dice_.one_of({24, 67, 128});
    const Tensor hidden = w_.map("xor", w_.dot(x, 1, w_.integers({features_, width}), 0), 5);
    return w_.dot(hidden, 1, w_.integers({features_, width}), 1);
  }

  // As forces are summed, over either lane of each pair.
  Tensor over_pairs_of_lanes(const Tensor& x) {
    const Dims pairs = {lanes_, lanes_, features_};
    return w_.sum(
        w_.map("xor", {w_.broadcast(x, pairs, {0, 2}), w_.broadcast(any(), pairs, {1, 2})}),
        {dice_.between(0, 1)});
  }

  // x.at[arange(lanes), i].add(y[arange(lanes), j])
  Tensor by_row_indices(const Tensor& x) {
    const auto places = [&] {
      const Tensor rows =
          dice_.percent(50) ? w_.iota({DType::kI32, {lanes_}}, 0) : w_.table(iota_dims(lanes_));
      return w_.pairs(rows, below(w_.sum(any(), {1}), features_ + 1));
    };
    const Tensor picked = w_.gather(any(), places());
    return w_.scatter({x}, places(), {picked},
                      [&](const Tensors& a) { return Tensors{w_.map("add", a)}; })[0];
  }

  // Each lane takes its own number of steps. As in Diffrax, all may go another way while any is at
  // its first.
  Tensor with_adaptive_steps(const Tensor& x) {
    const Tensor none = w_.zeros({lanes_});
    return w_.loop_while_masked(
        [&](const Tensors& now) { return w_.compare("GT", now[1], none); },
        {x, w_.map("add", below(w_.sum(any(), {1}), 5), dice_.below(2)),
         w_.splat({DType::kBool, {lanes_}}, 1)},
        [&](const Tensors& now) {
          Tensor next = nested({now[0]});
          if (dice_.percent(50)) next = w_.map("select", {w_.any_of(now[2]), mix(next), next});
          const Tensor is_rejected = w_.compare("GT", now[1], w_.splat(none.type, 3));
          return Tensors{next, w_.map("subtract", now[1], 1), w_.map("and", {now[2], is_rejected})};
        },
        dice_.one_of({3, 100}))[0];
  }

  // In a scope of its own.
  Tensor nested(const Tensors& own) {
    const Tensors outer = pool_;
    ++depth_;
    pool_.insert(pool_.end(), own.begin(), own.end());
    take_steps(dice_.between(1, 2));
    Tensor result = pool_.back();
    --depth_;
    pool_ = outer;
    return result;
  }

  Tensor within_lanes(const Tensor& x) {
    if (dice_.percent(8)) return w_.sort({below(x, 5), any()}, 1)[1];
    if (dice_.percent(8)) return through_a_hidden_layer(x);
    if (dice_.percent(6)) return by_row_indices(x);
    if (depth_ < 2 && dice_.percent(8)) return with_adaptive_steps(x);
    if (dice_.percent(30)) return as_simulators_do(x);
    switch (dice_.below(depth_ < 2 ? 16 : 12)) {
      case 0:
        return w_.map("multiply", {x, w_.integers(dims_)});
      case 1:
        return w_.entry(sequence_, counter_);
      case 2:
        return w_.dot(x, 1, w_.integers({features_, features_}), dice_.below(2));
      case 3:
        return w_.dot(w_.concatenate({w_.entry(sequence_, counter_), x}, 1), 1,
                      w_.integers({2 * features_, features_}), 0);
      case 4:
        return w_.transpose(w_.dot(w_.integers({features_, features_}), 1, x, 1), {1, 0});
      case 5:
        return w_.broadcast(dice_.percent(50) ? w_.sum(x, {1}) : w_.argmax(below(x, 9), 1), dims_,
                            {0});
      case 6:
        return w_.shift(x, 1, dice_.one_of({-1, 1}), 5);
      case 7:
        return w_.take_along_rows(x, below(any(), features_ + 1));
      case 8:
        return w_.add_along_rows(x, below(any(), features_ + 1), any());
      case 9:
        return w_.scan("add", x, w_.scalar(DType::kI32, 0), 1, dice_.percent(50));
      case 10: {
        const Tensor flat = w_.reshape(x, {lanes_ * features_});
        return w_.reshape(w_.map("multiply", {flat, w_.iota(flat.type, 0)}), dims_);
      }
      case 11:
        return w_.map("add", {w_.iota(x.type, 0), w_.broadcast(counter_, dims_)});
      case 12:
        return w_.repeat(dice_.one_of({0, 2, 3, 35}), {x}, [&](const Tensor&, const Tensors& now) {
          return Tensors{nested(now)};
        })[0];
      case 13:
        return w_.choose(below(counter_, 4),
                         {[&] { return Tensors{nested({})}; }, [&] { return Tensors{any()}; },
                          [&] { return Tensors{nested({})}; }})[0];
      default:
        return w_.loop_while_any(
            [&](const Tensors& now) { return w_.compare("GT", now[1], w_.zeros({lanes_})); },
            {x, below(w_.sum(any(), {1}), 4)},
            [&](const Tensors& now) {
              return Tensors{nested({now[0]}), w_.map("subtract", now[1], 1)};
            })[0];
    }
  }

  Tensor across_lanes(const Tensor& x) {
    if (dice_.percent(is_periodic_ ? 90 : 0))
      return w_.roll(x, dice_.percent(80) ? 0 : 1, dice_.between(-3, 3));
    if (dice_.percent(8)) return w_.sort({x}, 0)[0];
    if (dice_.percent(12)) return over_pairs_of_lanes(x);
    switch (dice_.below(depth_ < 2 ? 11 : 10)) {
      case 0:
      case 1:
        return w_.map("add", {w_.shift(x, 0, dice_.between(1, 3), 1), w_.shift(x, 0, -1, 2)});
      case 2:
        return w_.roll(x, 0, 1);
      case 3:
        return w_.broadcast(w_.sum(x, {0, 1}), dims_);
      case 4:
        return w_.broadcast(dice_.percent(50) ? w_.sum(x, {0}) : w_.argmax(below(x, 9), 0), dims_,
                            {1});
      case 5:
        return w_.scan(dice_.one_of({"add", "maximum"}), x, w_.scalar(DType::kI32, 0), 0,
                       dice_.percent(50));
      case 6:
        return w_.dot(w_.integers({lanes_, lanes_}), 1, x, 0);
      case 7:
        return w_.reverse(x, {0});
      case 8:
        return w_.pad(w_.rows(x, 0, 1, lanes_ / 2, 2), 0, 1, lanes_ - lanes_ / 2 - 1, 3);
      case 9:
        return w_.scatter_entry(x, w_.scalar(DType::kI32, 1), w_.entry(any(), counter_), "add");
      default:
        return w_.loop_while(
            [&](const Tensors& now) { return w_.compare("GT", now[1], w_.zeros({})); },
            {x, below(w_.sum(any(), {0, 1}), 4)},
            [&](const Tensors& now) {
              return Tensors{nested({now[0]}), w_.map("subtract", now[1], 1)};
            })[0];
    }
  }

  LoopWriter w_;
  Dice& dice_;
  int64_t lanes_;
  int64_t features_;
  int64_t turns_;
  int coupling_;
  bool reports_;
  bool is_periodic_;
  Dims dims_;
  Tensor sequence_;
  Tensor counter_;
  Tensors pool_;
  int depth_ = 0;
};

}  // namespace

TestProgram random_loop(uint64_t seed) { return RandomLoop(seed).write(); }

}  // namespace reprise
