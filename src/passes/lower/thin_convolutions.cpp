#include <algorithm>
#include <limits>
#include <numeric>

#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/lower/library_convolution.h"
#include "passes/passes.h"

// Filters of signals and images. cuDNN pads their few channels, and its tiles stay mostly empty.
namespace reprise::passes {
namespace {

constexpr int64_t kMostChannels = 4;
// Up to here, a test of the edge for each tap costs less than a padded copy does.
constexpr int64_t kMostTestedTaps = 16;
constexpr int64_t kLeastThreadsPerMultiprocessor = 128;
// For a thread that makes all features of a pixel.
constexpr int64_t kMostChannelsByPixel = 16;
constexpr int64_t kLeastPixelsPerMultiprocessor = 1024;
// A multiprocessor's cycles for such a pixel, and for cuDNN with its copies, as seen on an H100.
constexpr double kCyclesOfAProduct = 0.019;
constexpr double kCyclesOfAByteApart = 0.004;
constexpr double kLibraryCyclesOfAPixel = 29;
constexpr double kLibraryCyclesOfATerm = 0.155;

// With all tensors as [batch or output feature, feature, spatial axes ...].
class ThinConvolution {
 public:
  ThinConvolution(Builder& builder, const Op& op)
      : builder_(builder),
        op_(op),
        input_order_(order_of("input", "_batch_dimension", "_feature_dimension")),
        kernel_order_(order_of("kernel", "_output_feature_dimension", "_input_feature_dimension")),
        output_order_(order_of("output", "_batch_dimension", "_feature_dimension")),
        input_(pick(op.operands[0]->type.dims, input_order_)),
        kernel_(pick(op.operands[1]->type.dims, kernel_order_)),
        output_(pick(op.result()->type.dims, output_order_)) {}

  // The convolution itself, marked, or what replaces it. Null if it is not thin.
  Value* lower(int64_t multiprocessors) {
    if (Value* result = with_fewest_channels(multiprocessors)) return result;
    return is_better_by_pixel(multiprocessors) ? by_pixel() : nullptr;
  }

 private:
  Value* with_fewest_channels(int64_t multiprocessors) {
    const int64_t taps = product(kernel_) / kernel_[0];
    if (taps == kernel_[1] && skips_pixels_that_need_padding()) return on_chosen_pixels();
    if (taps == kernel_[1] || op_.attributes.integer("batch_group_count") > 1) return nullptr;
    const bool is_depthwise = kernel_[1] == 1 && input_[1] == output_[1];
    const bool is_uneven = output_[1] % vector_length() != 0;
    if (output_[1] > kMostChannels) {
      if (!is_uneven) return nullptr;
      if (is_depthwise && taps > kMostTapsOfAwkwardChannels && output_.back() >= vector_length())
        return in_place(on_padded_copy());
      if (taps > kFewTaps) return nullptr;
    }
    // As in the gradient of a filter, where the batch has become the features.
    if (taps > product(output_) && taps > kMostTestedTaps * kMostTestedTaps &&
        product(output_) < multiprocessors * kLeastThreadsPerMultiprocessor) {
      const bool fits = output_[0] <= kMostChannels && input_[1] == kernel_[1] &&
                        product(padded_dims(output_)) <= std::numeric_limits<int32_t>::max();
      return fits ? in_place(as_reduction()) : nullptr;
    }
    if (input_[1] > kMostChannels) return nullptr;
    if (taps / kernel_[1] > kMostTestedTaps) return in_place(on_padded_copy());
    Attributes attributes = op_.attributes;
    attributes.set("is_thin", int64_t{1});
    return builder_.add_one(op_.kind, op_.operands, op_.result()->type, attributes);
  }

  // The library would need padded copies, or has only slow kernels for f64.
  bool is_better_by_pixel(int64_t multiprocessors) const {
    const int64_t terms = product(kernel_) / kernel_[0];
    if (terms == kernel_[1] || std::max(input_[1], output_[1]) > kMostChannelsByPixel ||
        input_[1] != kernel_[1] || op_.attributes.integer("batch_group_count") > 1 ||
        !all_are(attribute("lhs_dilation"), 1) || spatial_rank() == 0 ||
        product(output_) / output_[1] < multiprocessors * kLeastPixelsPerMultiprocessor) {
      return false;
    }
    if (op_.result()->type.dtype == DType::kF64) return true;
    if (input_[1] % vector_length() == 0 && output_[1] % vector_length() == 0) return false;
    // A load takes the longer, the further apart neighbouring threads' pixels are.
    const TensorType& image = op_.operands[0]->type;
    const auto bytes =
        static_cast<double>(row_major_strides(image.dims)[input_order_.back()] *
                            attribute("window_strides").back() * storage_bytes(image.dtype));
    const auto together = static_cast<double>(
        input_order_[1] == image.rank() - 1 ? std::gcd(input_[1], vector_length()) : 1);
    const double of_a_term = std::max(std::min(bytes * kCyclesOfAByteApart, 1.0) / together,
                                      kCyclesOfAProduct * static_cast<double>(output_[1] + 2));
    return static_cast<double>(terms) * (of_a_term - kLibraryCyclesOfATerm) <
           kLibraryCyclesOfAPixel;
  }

  // The weights are laid out so that those of one term are whole vectors.
  Value* by_pixel() {
    Dims order = iota_dims(std::ssize(kernel_));
    std::rotate(order.begin(), order.begin() + 2, order.end());
    std::swap(order.back(), order[order.size() - 2]);
    Value* w = builder_.transpose(weights(), order);
    w = builder_.convert(w, std::max(w->type.dtype, DType::kF32));
    const Dims dims = w->type.dims;
    const Dims none(dims.size());
    Dims high = none;
    high.back() = round_up(dims.back(), kVectorBytes / storage_bytes(w->type.dtype)) - dims.back();
    w = builder_.held(builder_.pad(w, builder_.splat({w->type.dtype, {}}, 0), none, high));

    Attributes attributes = op_.attributes;
    for (const char* name : {"is_thin", "by_pixel"}) attributes.set(name, int64_t{1});
    attributes.set("window_reversal", Dims(spatial_rank(), 0));
    attributes.set("kernel_spatial_dimensions", iota_dims(spatial_rank()));
    attributes.set("kernel_input_feature_dimension", spatial_rank());
    attributes.set("kernel_output_feature_dimension", spatial_rank() + 1);
    const Values operands{builder_.convert(op_.operands[0], w->type.dtype),
                          builder_.slice(w, none, dims)};
    return builder_.held(builder_.add_one(op_.kind, operands, op_.result()->type, attributes));
  }

  const Dims& attribute(const std::string& name) const { return op_.attributes.dims(name); }
  int64_t spatial_rank() const { return std::ssize(output_) - 2; }

  Dims order_of(const std::string& tensor, const char* major, const char* minor) const {
    return concat({op_.attributes.integer(tensor + major), op_.attributes.integer(tensor + minor)},
                  attribute(tensor + "_spatial_dimensions"));
  }

  Value* in_place(Value* result) {
    return builder_.transpose(result, inverse_permutation(output_order_));
  }

  // The library would get a copy of all pixels, with more channels.
  bool skips_pixels_that_need_padding() const {
    const auto is_even = [&](int64_t channels) { return channels % vector_length() == 0; };
    return !all_are(attribute("window_strides"), 1) &&
           !(is_even(input_[1]) && is_even(output_[1])) && all_are(attribute("lhs_dilation"), 1) &&
           all_are(attribute("padding_low"), 0) &&
           std::ranges::max(attribute("padding_high")) <= 0 && product(output_) > 0;
  }

  // Without its stride, a window of one pixel is a dot.
  Value* on_chosen_pixels() {
    TensorType type = op_.operands[0]->type;
    Dims strides(type.dims.size(), 1);
    Dims limits = type.dims;
    for (int64_t i = 0; i < spatial_rank(); ++i) {
      const int64_t axis = input_order_[i + 2];
      strides[axis] = attribute("window_strides")[i];
      type.dims[axis] = output_[i + 2];
      limits[axis] = (output_[i + 2] - 1) * strides[axis] + 1;
    }
    Value* pixels = builder_.add_one(
        OpKind::kSlice, {op_.operands[0]}, type,
        {{"start_indices", Dims(limits.size())}, {"limit_indices", limits}, {"strides", strides}});
    Attributes attributes = op_.attributes;
    attributes.set("window_strides", Dims(spatial_rank(), 1));
    attributes.set("padding_high", Dims(spatial_rank(), 0));
    return builder_.add_one(op_.kind, {pixels, op_.operands[1]}, op_.result()->type, attributes);
  }

  // All that the windows of such an output reach, in rows of whole vectors.
  Dims padded_dims(const Dims& output) const {
    Dims dims = input_;
    for (int64_t i = 0; i < spatial_rank(); ++i) {
      dims[i + 2] = (output[i + 2] - 1) * attribute("window_strides")[i] +
                    (kernel_[i + 2] - 1) * attribute("rhs_dilation")[i] + 1;
    }
    dims.back() = round_up(dims.back(), vector_length());
    return dims;
  }

  int64_t vector_length() const {
    return std::min<int64_t>(kVectorBytes / storage_bytes(op_.operands[0]->type.dtype), 8);
  }

  Value* padded_input(const Dims& output) {
    const Dims low = concat({0, 0}, attribute("padding_low"));
    Dims holes = concat({1, 1}, attribute("lhs_dilation"));
    Dims high = padded_dims(output);
    for (size_t i = 0; i < high.size(); ++i) high[i] -= low[i] + (input_[i] - 1) * holes[i]-- + 1;
    Value* x = builder_.transpose(op_.operands[0], input_order_);
    return builder_.held(builder_.pad(x, builder_.splat({x->type.dtype, {}}, 0), low, high, holes));
  }

  Value* weights() {
    Dims reversed;
    for (int64_t i = 0; i < spatial_rank(); ++i) {
      if (attribute("window_reversal")[i] != 0) reversed.push_back(i + 2);
    }
    return builder_.reverse(builder_.transpose(op_.operands[1], kernel_order_), reversed);
  }

  // A thread makes a vector of neighbouring results, whose windows share most of their loads.
  Value* on_padded_copy() {
    Dims output = output_;
    output.back() = round_up(output.back(), vector_length());
    Value* x = padded_input(output);
    Attributes attributes = op_.attributes;
    attributes.set("is_thin", int64_t{1});
    for (const char* name : {"padding_low", "padding_high", "window_reversal"})
      attributes.set(name, Dims(spatial_rank(), 0));
    attributes.set("lhs_dilation", Dims(spatial_rank(), 1));
    // A negative padding leaves out what only fills the last vector.
    Dims high(spatial_rank());
    high.back() = (output.back() - 1) * attribute("window_strides").back() +
                  (kernel_.back() - 1) * attribute("rhs_dilation").back() + 1 - x->type.dims.back();
    attributes.set("padding_high", high);
    for (const std::string name : {"input_batch", "kernel_output_feature", "output_batch"})
      attributes.set(name + "_dimension", int64_t{0});
    for (const std::string name : {"input_feature", "kernel_input_feature", "output_feature"})
      attributes.set(name + "_dimension", int64_t{1});
    for (const std::string name : {"input", "kernel", "output"})
      attributes.set(name + "_spatial_dimensions", other_axes(std::ssize(output), {0, 1}));
    Value* y = builder_.add_one(op_.kind, {x, builder_.held(weights())},
                                {op_.result()->type.dtype, output}, attributes);
    if (output == output_ && std::ranges::is_sorted(output_order_)) return y;
    return builder_.slice(builder_.held(y), Dims(output.size()), output_);
  }

  // The terms are [batch, output feature, output ..., input feature, window ...].
  Value* as_reduction() {
    const int64_t rank = std::ssize(output_);
    const Dims dims = concat(output_, Dims(kernel_.begin() + 1, kernel_.end()));
    const TensorType places{DType::kI32, dims};
    const Dims padded = padded_dims(output_);
    Value* offset = builder_.splat(places, 0);
    const auto step_along = [&](int64_t axis, int64_t distance) {
      Value* steps = builder_.map(
          OpKind::kMultiply,
          {builder_.iota(places, axis), builder_.splat(places, static_cast<double>(distance))});
      offset = builder_.map(OpKind::kAdd, {offset, steps});
    };
    int64_t stride = 1;
    for (int64_t i = spatial_rank() - 1; i >= 0; stride *= padded[2 + i--]) {
      if (output_[2 + i] > 1) step_along(2 + i, stride * attribute("window_strides")[i]);
      if (kernel_[2 + i] > 1) step_along(rank + 1 + i, stride * attribute("rhs_dilation")[i]);
    }
    step_along(rank, stride);
    step_along(0, stride * padded[1]);

    const DType result = op_.result()->type.dtype;
    const DType sum = std::max({result, op_.operands[0]->type.dtype, DType::kF32});
    Value* pixels =
        builder_.take(builder_.reshape(padded_input(output_), {product(padded)}), offset);
    Value* taps = builder_.broadcast(weights(), dims,
                                     concat({1}, other_axes(std::ssize(dims), iota_dims(rank))));
    Value* terms = builder_.map(OpKind::kMultiply,
                                {builder_.convert(pixels, sum), builder_.convert(taps, sum)});
    return builder_.convert(builder_.sum(terms, other_axes(std::ssize(dims), iota_dims(rank))),
                            result);
  }

  Builder& builder_;
  const Op& op_;
  Dims input_order_;
  Dims kernel_order_;
  Dims output_order_;
  Dims input_;
  Dims kernel_;
  Dims output_;
};

}  // namespace

void generate_thin_convolutions(Region& body, const Target& target) {
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    if (op.kind != OpKind::kConvolution || op.attributes.has("is_thin") ||
        !is_float(op.result()->type.dtype) || !is_float(op.operands[0]->type.dtype)) {
      return std::nullopt;
    }
    Value* result = ThinConvolution(builder, op).lower(target.multiprocessors());
    if (result == nullptr) return std::nullopt;
    return Values{result};
  });
}

}  // namespace reprise::passes
