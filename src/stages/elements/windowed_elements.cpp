#include "stages/elements/windowed_elements.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "ir/queries.h"
#include "kernel/scalar_ops.h"

namespace reprise::stages {
namespace {

constexpr int64_t kMostUnrolledPoints = 16;

using States = std::vector<Tuple>;
using Visit = std::function<void(const Indices& point, States& states)>;

// Visits a window in row-major order. Its innermost axes are unrolled, up to so many points; the
// others are loops.
void visit_window(CodeWriter& code, const Dims& extents, int64_t unrolled,
                  const std::vector<TensorType>& types, const Indices& point, States& states,
                  const Visit& visit) {
  const Dims rest(extents.begin() + std::ssize(point), extents.end());
  if (product(rest) <= unrolled) {
    for (int64_t i = 0; i < product(rest); ++i) {
      Indices whole = point;
      for (const Index& coordinate : delinearize(i, rest)) whole.push_back(coordinate);
      visit(whole, states);
    }
    return;
  }
  // Each turn takes a run along this axis, so that neighbouring points share their loads.
  const int64_t run = std::max<int64_t>(unrolled / (product(rest) / rest[0]), 1);
  const auto visit_run = [&](const Index& first, int64_t count, States& own) {
    for (int64_t i = 0; i < count; ++i) {
      Indices longer = point;
      longer.push_back(first + i);
      visit_window(code, extents, unrolled, types, longer, own, visit);
    }
  };
  const Accumulators carried(code, types, states[0], states.size());
  carried.write(states);
  code.loop(
      rest[0] / run,
      [&](const Index& turn) {
        States inner = carried.read();
        visit_run(turn * run, run, inner);
        carried.write(inner);
      },
      run > 1 ? Unroll::kNever : Unroll::kAuto);
  states = carried.read();
  visit_run(rest[0] / run * run, rest[0] % run, states);
}

// A window of the op for each of the result offsets.
class Windows {
 public:
  Windows(ElementEmitter& emitter, const Op& op, const Indices& offsets)
      : emitter_(emitter), code_(emitter.code()), op_(op), type_(op.result()->type) {
    for (const Index& offset : offsets) at_.push_back(delinearize(offset, type_.dims));
  }

  States reduce() {
    const TensorType& input = op_.operands[0]->type;
    const Dims kept = other_axes(input.rank(), attribute("dimensions"));
    const Dims reduced = other_axes(input.rank(), kept);
    return fold_results(pick(input.dims, reduced), [&](const Indices& point, States& states) {
      Indices sources;
      for (const Indices& at : at_) {
        Indices source(input.rank());
        for (size_t i = 0; i < kept.size(); ++i) source[kept[i]] = at[i];
        for (size_t i = 0; i < reduced.size(); ++i) source[reduced[i]] = point[i];
        sources.push_back(linearize(source, input.dims));
      }
      emitter_.fold(op_, sources, states);
    });
  }

  // As in the gradient of an average pooling. The holes of a dilated operand would only add zeros.
  static bool skips_holes(const Op& op) {
    return !all_are(op.attributes.dims("base_dilations"), 1) &&
           all_are(op.attributes.dims("window_dilations"), 1) &&
           simple_combiner(op.regions[0]) == OpKind::kAdd && is_splat_of(op.operands[1], 0);
  }

  // The most elements of the operand that a window covers.
  static Dims covered_elements(const Op& op) {
    Dims counts = op.attributes.dims("window_dimensions");
    for (size_t axis = 0; skips_holes(op) && axis < counts.size(); ++axis)
      counts[axis] = ceil_div(counts[axis], op.attributes.dims("base_dilations")[axis]);
    return counts;
  }

  States sum_without_holes() {
    const Dims& window = attribute("window_dimensions");
    const Dims& dilations = attribute("base_dilations");
    const Dims ones(window.size(), 1);
    return fold_results(covered_elements(op_), [&](const Indices& point, States& states) {
      std::vector<Sample> samples = window_samples(Indices(window.size()), ones);
      for (Sample& sample : samples) {
        for (size_t axis = 0; axis < window.size(); ++axis) {
          Index& position = sample.position[axis];
          const int64_t dilation = dilations[axis];
          const Index last = position + (dilation - 1);
          const Index reach = (point[axis] + 1) * dilation - 1 - floor_mod(last, dilation);
          sample.wanted = both(sample.wanted, code_.within(reach, 0, window[axis] - 1));
          position = floor_div(last, dilation) + point[axis];
        }
      }
      Exprs elements(at_.size(), emitter_.value(op_.operands[1]));
      emitter_.sample(op_.operands[0], samples, ones, elements);
      for (size_t i = 0; i < at_.size(); ++i)
        states[i] = emitter_.apply(op_.regions[0], {states[i][0], elements[i]});
    });
  }

  States reduce_window() {
    if (skips_holes(op_)) return sum_without_holes();
    const size_t count = op_.results.size();
    return fold_results(attribute("window_dimensions"), [&](const Indices& point, States& states) {
      const auto samples = window_samples(point, attribute("window_dilations"));
      for (size_t i = 0; i < count; ++i) {
        Exprs elements(at_.size(), emitter_.value(op_.operands[count + i]));
        emitter_.sample(op_.operands[i], samples, attribute("base_dilations"), elements);
        for (size_t element = 0; element < elements.size(); ++element)
          states[element].push_back(elements[element]);
      }
      for (Tuple& state : states) state = emitter_.apply(op_.regions[0], state);
    });
  }

  // The state is the chosen place, and the element there.
  States window_select() {
    const Value* operand = op_.operands[0];
    const Dims& window = attribute("window_dimensions");
    const Dims ones(window.size(), 1);
    const Expr nothing = expr("{}", product(window));
    const Tuple initial = {nothing, expr("({})0", register_type(operand->type.dtype))};
    return fold(window, {type_, operand->type}, initial, [&](const Indices& point, States& states) {
      Exprs found(at_.size(), initial[1]);
      const auto inside = emitter_.sample(operand, window_samples(point, ones), ones, found);
      const Expr place = code_.value_of(linearize(point, window));
      for (size_t element = 0; element < found.size(); ++element) {
        Tuple& state = states[element];
        const Expr keeps = emitter_.apply(op_.regions[0], {state[1], found[element]})[0];
        const Expr takes = code_.let(
            "bool", both(inside[element], expr("({} == {} || !{})", state[0], nothing, keeps)));
        state = {choose(type_.dtype, takes, place, state[0]),
                 choose(operand->type.dtype, takes, found[element], state[1])};
      }
    });
  }

  // Looks at the windows that cover an element, in the order of their sources.
  States window_scatter() {
    const Dims& window = attribute("window_dimensions");
    const Dims& strides = attribute("window_strides");
    const Dims covering = covering_windows(op_);
    const Dims ones(window.size(), 1);
    return fold(
        covering, {type_}, emitter_.scalars(op_, 2), [&](const Indices& point, States& states) {
          std::vector<Sample> samples(at_.size());
          Exprs places;
          for (size_t element = 0; element < at_.size(); ++element) {
            Indices place;
            for (size_t axis = 0; axis < window.size(); ++axis) {
              const Index position = at_[element][axis] + attribute("padding_low")[axis];
              const Index back = Index(covering[axis] - 1) - point[axis];
              samples[element].position.push_back(floor_div(position, strides[axis]) - back);
              place.push_back(floor_mod(position, strides[axis]) + back * strides[axis]);
              samples[element].wanted =
                  both(samples[element].wanted, code_.within(place[axis], 0, window[axis] - 1));
            }
            places.push_back(code_.value_of(linearize(place, window)));
          }
          Exprs choices(at_.size(), "0");
          Exprs sources(at_.size(), expr("({})0", register_type(type_.dtype)));
          const auto exists = emitter_.sample(op_.operands[0], samples, ones, choices);
          emitter_.sample(op_.operands[1], samples, ones, sources);
          for (size_t element = 0; element < at_.size(); ++element) {
            Expr& sum = states[element][0];
            sum = choose(type_.dtype,
                         both(exists[element], expr("{} == {}", choices[element], places[element])),
                         emitter_.apply(op_.regions[0], {sum, sources[element]})[0], sum);
          }
        });
  }

  States convolution() {
    const Value* lhs = op_.operands[0];
    const Value* rhs = op_.operands[1];
    const DType given = std::max(lhs->type.dtype, rhs->type.dtype);
    const bool floats = is_float(type_.dtype) || is_float(given);
    const DType sum = floats ? std::max({type_.dtype, given, DType::kF32}) : type_.dtype;
    const Dims& spatial = attribute("input_spatial_dimensions");
    Dims dilations(lhs->type.rank(), 1);
    for (size_t i = 0; i < spatial.size(); ++i)
      dilations[spatial[i]] = attribute("lhs_dilation")[i];

    const char* type = register_type(sum);
    // The features of a pixel that are taken together need one test of the edge, and may be
    // vectors.
    Dims window = convolution_window(op_);
    const int64_t together = op_.attributes.has("by_pixel") ? std::exchange(window.back(), 1) : 1;
    const auto visit = [&](Indices point, States& states) {
      std::vector<Sample> samples;
      Indices weights_at;
      for (int64_t i = 0; i < together; ++i, point.back() = point.back() + 1) {
        for (const Indices& at : at_) {
          samples.push_back({image_position(at, point), ""});
          weights_at.push_back(linearize(kernel_position(at, point), rhs->type.dims));
        }
      }
      Exprs pixels(samples.size(), expr("({})0", register_type(lhs->type.dtype)));
      emitter_.sample(lhs, samples, dilations, pixels);
      const Exprs weights = emitter_.values(rhs, weights_at);
      for (size_t term = 0; term < samples.size(); ++term) {
        const Expr a = code_.let(type, convert(lhs->type.dtype, sum, pixels[term]));
        const Expr b = code_.let(type, convert(rhs->type.dtype, sum, weights[term]));
        Expr& total = states[term % at_.size()][0];
        total = code_.let(type, fused_multiply_add(sum, a, b, total));
      }
    };
    States sums = fold(window, {{sum, {}}}, {expr("({})0", type)}, visit,
                       std::max<int64_t>(kMostUnrolledPoints / together, 1));
    for (Tuple& state : sums) {
      state[0] = code_.let(register_type(type_.dtype), convert(sum, type_.dtype, state[0]));
    }
    return sums;
  }

  // The spatial axes, then the input features of a group.
  static Dims convolution_window(const Op& op) {
    return pick(op.operands[1]->type.dims,
                concat(op.attributes.dims("kernel_spatial_dimensions"),
                       {op.attributes.integer("kernel_input_feature_dimension")}));
  }

  static Dims covering_windows(const Op& op) {
    Dims counts = op.attributes.dims("window_dimensions");
    for (size_t axis = 0; axis < counts.size(); ++axis) {
      counts[axis] = ceil_div(counts[axis], op.attributes.dims("window_strides")[axis]);
    }
    return counts;
  }

 private:
  const Dims& attribute(const char* name) const { return op_.attributes.dims(name); }
  int64_t number(const char* name) const { return op_.attributes.integer(name); }

  Expr choose(DType dtype, const Expr& condition, const Expr& yes, const Expr& no) {
    return code_.let(register_type(dtype), expr("{} ? {} : {}", condition, yes, no));
  }

  States fold(const Dims& extents, const std::vector<TensorType>& types, const Tuple& initial,
              const Visit& visit, int64_t unrolled = kMostUnrolledPoints) {
    States states(at_.size(), initial);
    visit_window(code_, extents, unrolled, types, {}, states, visit);
    return states;
  }

  States fold_results(const Dims& extents, const Visit& visit) {
    return fold(extents, types_of(op_.result_values()), emitter_.scalars(op_, op_.results.size()),
                visit);
  }

  std::vector<Sample> window_samples(const Indices& point, const Dims& dilations) const {
    std::vector<Sample> samples;
    for (Indices at : at_) {
      for (size_t axis = 0; axis < at.size(); ++axis) {
        at[axis] = at[axis] * attribute("window_strides")[axis] + point[axis] * dilations[axis] -
                   attribute("padding_low")[axis];
      }
      samples.push_back({at, ""});
    }
    return samples;
  }

  Indices image_position(const Indices& at, const Indices& point) const {
    const int64_t batch_axis = number("output_batch_dimension");
    const int64_t feature_axis = number("output_feature_dimension");
    const auto group = [&](const char* count) {
      return floor_div(at[feature_axis], type_.dims[feature_axis] / number(count));
    };
    Indices position(at.size());
    position[number("input_batch_dimension")] =
        group("batch_group_count") * type_.dims[batch_axis] + at[batch_axis];
    position[number("input_feature_dimension")] =
        group("feature_group_count") * convolution_window(op_).back() + point.back();
    for (size_t i = 0; i + 1 < point.size(); ++i) {
      position[attribute("input_spatial_dimensions")[i]] =
          at[attribute("output_spatial_dimensions")[i]] * attribute("window_strides")[i] +
          point[i] * attribute("rhs_dilation")[i] - attribute("padding_low")[i];
    }
    return position;
  }

  Indices kernel_position(const Indices& at, const Indices& point) const {
    Indices position(at.size());
    position[number("kernel_output_feature_dimension")] = at[number("output_feature_dimension")];
    position[number("kernel_input_feature_dimension")] = point.back();
    for (size_t i = 0; i + 1 < point.size(); ++i) {
      const int64_t axis = attribute("kernel_spatial_dimensions")[i];
      const Index mirrored = Index(op_.operands[1]->type.dims[axis] - 1) - point[i];
      position[axis] = attribute("window_reversal")[i] != 0 ? mirrored : point[i];
    }
    return position;
  }

  ElementEmitter& emitter_;
  CodeWriter& code_;
  const Op& op_;
  const TensorType& type_;
  // The coordinates of each result.
  std::vector<Indices> at_;
};

}  // namespace

std::vector<Tuple> windowed_elements(ElementEmitter& emitter, const Op& op,
                                     const Indices& offsets) {
  Windows windows(emitter, op, offsets);
  switch (op.kind) {
    case OpKind::kReduce:
      return windows.reduce();
    case OpKind::kReduceWindow:
      return windows.reduce_window();
    case OpKind::kWindowSelect:
      return windows.window_select();
    case OpKind::kWindowScatter:
      return windows.window_scatter();
    case OpKind::kConvolution:
      return windows.convolution();
    default:
      throw InternalError(strf("no code for the elements of {}", op_info(op.kind).name));
  }
}

int64_t widest_run(const Op& op, int64_t limit) {
  // Neighbouring columns that are no whole vectors would only spread a warp's loads.
  if (op.kind == OpKind::kReduce && window_size(op) > kMostUnrolledPoints) {
    const Dims& dims = op.operands[0]->type.dims;
    const int64_t columns =
        row_major_strides(dims)[std::ranges::max(op.attributes.dims("dimensions"))];
    return columns > 1 ? std::gcd(limit, columns) : limit;
  }
  if (op.kind != OpKind::kReduceWindow || op.result()->type.rank() == 0) return limit;
  const int64_t stride = op.attributes.dims("window_strides").back();
  const int64_t reach = op.attributes.dims("window_dimensions").back();
  const int64_t row = op.result()->type.dims.back();
  // A short row ends within the lines that a warp reads anyway.
  if (row < limit) return limit;
  const int64_t run = std::gcd(limit, row);
  return reach <= stride && stride > 2 ? 1 : run;
}

int64_t unrolled_copies(const Op& op) { return std::min(window_size(op), kMostUnrolledPoints); }

int64_t window_size(const Op& op) {
  switch (op.kind) {
    case OpKind::kReduce:
      return product(pick(op.operands[0]->type.dims, op.attributes.dims("dimensions")));
    case OpKind::kReduceWindow:
      return product(Windows::covered_elements(op));
    case OpKind::kWindowSelect:
      return product(op.attributes.dims("window_dimensions"));
    case OpKind::kWindowScatter:
      return product(Windows::covering_windows(op));
    case OpKind::kConvolution:
      return product(Windows::convolution_window(op));
    default:
      return 1;
  }
}

}  // namespace reprise::stages
