#include "ir/queries.h"
#include "kernel/scalar_ops.h"
#include "stages/elements/indexed_elements.h"
#include "stages/stage_writer.h"

namespace reprise::stages {
namespace {

constexpr int64_t kThreadsOfAPrivateCopy = 1024;

// A thread has `width` neighbouring elements of each of a `run` of neighbouring updates. It loads
// them all first, and combines those that go to one place, as with sorted indices most do. Where an
// update is one element, so do the lanes of a warp.
//
// With `private_copies`, so many blocks each add into a copy of the result in shared memory, and
// only then into the result. An `ordered` scatter has a thread for each place that updates can
// share.
class ScatterStage {
 public:
  explicit ScatterStage(StageWriter& writer)
      : writer_(writer),
        code_(writer.code),
        emitter_(writer.emitter),
        op_(*writer.stage.ops[0]),
        region_(op_.regions[0]),
        count_(op_.results.size()),
        whole_(op_.result()->type),
        unique_(op_.attributes.integer("unique_indices") != 0),
        // No atomic spans several arrays, or reaches a thread's own memory.
        ordered_(!unique_ &&
                 (count_ > 1 || op_.attributes.has("ordered") || writer.site.threads == 1)),
        placement_(window_placement(op_)),
        update_dims_(op_.operands.back()->type.dims),
        width_(setting("width", 1)) {}

  void emit() {
    const auto rank = std::ssize(update_dims_);
    parallel_ = ordered_ ? axes_without_collisions() : iota_dims(rank);
    shares_ = update_dims_;
    for (const int64_t axis : other_axes(rank, placement_.window_axes)) {
      if (update_dims_[axis] > 1) run_axis_ = axis;
    }
    if (run_axis_ >= 0) {
      run_ = std::min(setting("run", 1), update_dims_[run_axis_]);
      shares_[run_axis_] = ceil_div(shares_[run_axis_], run_);
    }
    if (width_ > 1) shares_.back() /= width_;
    const int64_t threads = product(pick(shares_, parallel_));
    if (const int64_t copies = setting("private_copies", 0))
      return through_private_copies(copies, threads);

    const int64_t per_tile = writer_.site.threads > 0 ? writer_.site.threads : kMapThreads;
    writer_.begin(ceil_div(threads, per_tile), per_tile);
    target_ = emitter_.output_pointer(op_.result());
    scatter_share(writer_.tile() * per_tile + writer_.thread(), threads);
  }

 private:
  // Neighbouring elements that go to `offset`, or nowhere if that is negative.
  struct Update {
    Expr offset;
    std::vector<Tuple> elements;
  };

  int64_t setting(const char* name, int64_t otherwise) const {
    return op_.attributes.has(name) ? op_.attributes.integer(name) : otherwise;
  }

  bool overwrites() const {
    return count_ == 1 && region_.results[0] == region_.arguments[1].get();
  }

  // Updates that differ along a window axis which no index moves land on different elements.
  Dims axes_without_collisions() const {
    Dims axes;
    for (size_t i = 0; i < placement_.spanned_axes.size(); ++i) {
      if (!contains(placement_.indexed_axes, placement_.spanned_axes[i]))
        axes.push_back(placement_.window_axes[i]);
    }
    return axes;
  }

  void through_private_copies(int64_t copies, int64_t shares) {
    const DType dtype = whole_.dtype;
    writer_.begin(copies, kThreadsOfAPrivateCopy);
    const Expr copy = target_ = writer_.allocate_shared(dtype, whole_.elements());
    is_private_ = true;
    const auto for_own_cells = [&](const std::function<void(const Expr&)>& visit) {
      writer_.strided_loop(writer_.thread(), kThreadsOfAPrivateCopy, whole_.elements(), 1,
                           [&](const std::vector<Place>& places) {
                             for (const Place& place : places)
                               code_.when(place.valid,
                                          [&] { visit(code_.value_of(place.position)); });
                           });
    };
    // Adding -0 changes nothing.
    const Expr nothing = literal(Array::scalar(dtype, -0.0));
    for_own_cells([&](const Expr& cell) { code_.assign(expr("{}[{}]", copy, cell), nothing); });
    writer_.barrier();
    const int64_t workers = copies * kThreadsOfAPrivateCopy;
    code_.loop(
        ceil_div(shares, workers),
        [&](const Index& turn) {
          scatter_share(turn * workers + writer_.tile() * kThreadsOfAPrivateCopy + writer_.thread(),
                        shares);
        },
        Unroll::kNever);
    writer_.barrier();
    target_ = emitter_.output_pointer(op_.result());
    is_private_ = false;
    for_own_cells([&](const Expr& cell) {
      const Expr sum = code_.snapshot(register_type(dtype), expr("{}[{}]", copy, cell));
      code_.when(expr("{} != {}", to_bits(dtype, sum), to_bits(dtype, nothing)),
                 [&] { combine_atomically(cell, sum); });
    });
  }

  void scatter_share(const Index& share, int64_t shares) {
    const Dims serial = other_axes(std::ssize(update_dims_), parallel_);
    const auto scatter = [&](const Place& own) {
      Indices at(update_dims_.size());
      const auto set = [&](const Dims& axes, const Index& offset) {
        const Indices coordinates = delinearize(offset, pick(shares_, axes));
        for (size_t i = 0; i < axes.size(); ++i) at[axes[i]] = coordinates[i];
      };
      set(parallel_, own.position);
      code_.loop(product(pick(shares_, serial)), [&](const Index& turn) {
        set(serial, turn);
        scatter_run(at, own.valid);
      });
    };
    if (merges_in_warp()) return scatter(writer_.place(share, shares));
    code_.when(code_.within(share, 0, shares - 1), [&] {
      scatter({narrowed(share, 0, shares - 1), ""});
    });
  }

  bool merges() const { return !unique_ && count_ == 1 && simple_combiner(region_).has_value(); }
  bool merges_in_warp() const { return merges() && op_.attributes.has("merges_in_warp"); }

  void scatter_run(Indices at, const Expr& is_wanted) {
    if (width_ > 1) at.back() = at.back() * width_;
    std::vector<Update> updates;
    for (int64_t i = 0; i < run_; ++i) {
      Indices own = at;
      Expr valid = is_wanted;
      if (run_ > 1) {
        const Place place = writer_.place(at[run_axis_] * run_ + i, update_dims_[run_axis_]);
        own[run_axis_] = place.position;
        valid = both(valid, place.valid);
      }
      updates.push_back(load_update(own, valid));
    }
    for (size_t i = 0; i < updates.size(); ++i) {
      Update& update = updates[i];
      const bool is_last = i + 1 == updates.size();
      if (is_last && merges_in_warp()) pass_on_in_warp(update);
      Expr lands = expr("{} >= 0", update.offset);
      if (merges() && !is_last) lands = both(lands, expr("!{}", pass_on(update, updates[i + 1])));
      code_.when(lands, [&] { apply(update); });
    }
  }

  // Of two lanes with one place, the lower takes in the other's update.
  void pass_on_in_warp(Update& update) {
    const DType place = offset_dtype();
    for (int64_t mask = 1; mask < kWarpThreads; mask *= 2) {
      const Update other{writer_.shuffle(place, update.offset, mask),
                         {{writer_.shuffle(whole_.dtype, update.elements[0][0], mask)}}};
      const Expr joins = pass_on(other, update);
      update.offset = code_.let(register_type(place),
                                expr("{} && ({} & {}) ? -1 : {}", joins,
                                     code_.value_of(writer_.thread()), mask, update.offset));
    }
  }

  DType offset_dtype() const { return whole_.elements() < (1 << 30) ? DType::kI32 : DType::kI64; }

  // Returns whether the next update has taken this one in.
  Expr pass_on(const Update& update, Update& next) {
    Expr joins = code_.let("bool", expr("{} == {}", update.offset, next.offset));
    for (int64_t i = 0; i < width_; ++i) {
      Expr& element = next.elements[i][0];
      const Expr joined = emitter_.apply(region_, {update.elements[i][0], element})[0];
      element =
          code_.let(register_type(whole_.dtype), expr("{} ? {} : {}", joins, joined, element));
    }
    return joins;
  }

  // As in XLA, a window that is partly out of bounds is dropped whole.
  Update load_update(const Indices& at, Expr inside) {
    Dims window(whole_.rank(), 1);
    for (size_t i = 0; i < placement_.spanned_axes.size(); ++i)
      window[placement_.spanned_axes[i]] = update_dims_[placement_.window_axes[i]];

    PlacedElement element =
        place_element(emitter_, placement_, whole_.rank(), op_.operands[count_], at);
    for (size_t i = 0; i < element.starts.size(); ++i) {
      const int64_t axis = placement_.indexed_axes[i];
      const int64_t last = whole_.dims[axis] - window[axis];
      const Expr fits = code_.let("bool", expr("(u64){} <= {}ull", element.starts[i], last));
      inside = both(inside, fits);
      element.coordinates[axis] =
          element.coordinates[axis] +
          code_.index(expr("{} ? {} : 0", fits, element.starts[i]), last + 1);
    }
    Expr offset = code_.value_of(linearize(element.coordinates, whole_.dims));
    if (!inside.empty()) offset = expr("{} ? {} : -1", inside, offset);
    Update update{code_.let(register_type(offset_dtype()), offset), std::vector<Tuple>(width_)};
    for (size_t i = 0; i < count_; ++i) {
      const Exprs values = emitter_.values(op_.operands[count_ + 1 + i],
                                           run_of(linearize(at, update_dims_), width_));
      for (int64_t j = 0; j < width_; ++j) update.elements[j].push_back(values[j]);
    }
    return update;
  }

  void apply(const Update& update) {
    if (width_ > 1) return apply_vector(update);
    if (!is_private_ && (unique_ || ordered_ || overwrites()))
      return combine_plainly(update.offset, update.elements[0]);
    combine_atomically(update.offset, update.elements[0][0]);
  }

  void apply_vector(const Update& update) {
    const DType dtype = whole_.dtype;
    Exprs values;
    for (const Tuple& element : update.elements) values.push_back(element[0]);
    if (overwrites()) {
      const Index first =
          code_.index(expr("{} / {}", update.offset, width_), whole_.elements() / width_) * width_;
      return code_.store(target_, dtype, run_of(first, width_), values);
    }
    Exprs stored;
    for (const Expr& value : values)
      stored.push_back(expr("({}){}", storage_type(dtype), to_storage(dtype, value)));
    const Expr added =
        code_.snapshot("bool", expr("rp_try_atomic_add<{}>({} + {}, RpVector<{}, {}>{{{{{}}}}})",
                                    dtype == DType::kBF16, target_, update.offset,
                                    storage_type(dtype), width_, listed(stored, ", ")));
    code_.when(expr("!{}", added), [&] {
      for (int64_t i = 0; i < width_; ++i)
        combine_atomically(expr("{} + {}", update.offset, i), values[i]);
    });
  }

  void combine_plainly(const Expr& offset, const Tuple& updates) {
    Exprs cells;
    Tuple arguments;
    for (const auto& result : op_.results) {
      const DType dtype = result->type.dtype;
      cells.push_back(expr("{}[{}]", emitter_.output_pointer(result.get()), offset));
      arguments.push_back(code_.snapshot(register_type(dtype), from_storage(dtype, cells.back())));
    }
    arguments.insert(arguments.end(), updates.begin(), updates.end());
    const Tuple results = emitter_.apply(region_, arguments);
    for (size_t i = 0; i < count_; ++i) {
      code_.assign(cells[i], to_storage(op_.result(i)->type.dtype, results[i]));
    }
  }

  void combine_atomically(const Expr& offset, const Expr& update) {
    const DType dtype = whole_.dtype;
    const Expr address = expr("({} + {})", target_, offset);
    const bool adds = simple_combiner(region_) == OpKind::kAdd;
    if (adds && bit_width(dtype) >= 32) {
      // A zero matters only to a -0, and a sum that starts at 0 never is one.
      const bool skips_zeros = !is_float(dtype) || op_.attributes.has("starts_at_zero");
      return code_.when(skips_zeros ? expr("{} != 0", update) : "", [&] {
        code_.call(expr("rp_atomic_add(({0}*){1}, ({0}){2})",
                        is_float(dtype) ? register_type(dtype) : word_type(dtype), address,
                        update));
      });
    }
    const char* bits = bits_type(dtype);
    const Expr cell = expr("({}*){}", bits, address);

    Expr remains;
    if (adds && is_narrow_float(dtype)) {
      remains = code_.snapshot("bool", expr("!rp_try_atomic_add<{}>({}, {})", dtype == DType::kBF16,
                                            cell, to_storage(dtype, update)));
    }
    code_.when(remains, [&] {
      const Expr seen = code_.variable(bits, expr("rp_load_relaxed({})", cell));
      code_.loop_while({}, 1, [&] {
        const Expr assumed = code_.snapshot(bits, seen);
        const Expr old = code_.let(register_type(dtype), from_bits(dtype, assumed));
        const Expr combined = emitter_.apply(region_, {old, update})[0];
        const Expr wanted = code_.let(bits, expr("({}){}", bits, to_bits(dtype, combined)));
        // Most updates of a maximum change nothing.
        code_.leave_if(expr("{} == {}", wanted, assumed));
        code_.assign(seen, expr("rp_compare_and_swap({}, {}, {})", cell, assumed, wanted));
        code_.leave_if(expr("{} == {}", seen, assumed));
      });
    });
  }

  StageWriter& writer_;
  CodeWriter& code_;
  ElementEmitter& emitter_;
  const Op& op_;
  const Region& region_;
  size_t count_;
  const TensorType& whole_;
  bool unique_;
  bool ordered_;
  WindowPlacement placement_;
  const Dims& update_dims_;
  int64_t width_;
  int64_t run_ = 1;
  int64_t run_axis_ = -1;
  // How many threads' shares lie along each axis of the updates, and the axes that threads divide.
  Dims shares_;
  Dims parallel_;
  // What the updates now go to.
  Expr target_;
  bool is_private_ = false;
};

}  // namespace

void emit_scatter(StageWriter& writer) { ScatterStage(writer).emit(); }

}  // namespace reprise::stages
