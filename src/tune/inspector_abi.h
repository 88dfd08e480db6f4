#pragma once

// Compiled into both the tuner and the inspector's kernel, so it includes nothing.
namespace reprise::tune {

using Word = long long;

constexpr Word kNothingFound = 0x7FFFFFFFFFFFFFFF;
constexpr int kSpatialAxes = 3;

struct Elements {
  void* data;
  Word bytes_each;
  // Zero for integers.
  Word mantissa_bits;
  Word is_signed;
};

// Floats are random in sign, if `lowest` is negative, and in [1/4, 1) times 2^exponent in size.
// Integers are `lowest` plus the random bits in `mask`.
struct Recipe {
  Word seed, lowest, mask, exponent;
};

enum class Form : unsigned char { kMatmul, kForward, kBackwardData, kBackwardFilter };

struct Axis {
  Word image, window, output, stride, dilation, padding;
};

// One of + - * /, or 0 for none, with a number for each channel. Its `count` channels lie `stride`
// outputs apart.
struct ChannelStep {
  Word op;
  Elements vector;
  Word count, stride;
};

// Each output is the sum of `terms` products. The steps follow, and then the bias and the residual
// that have data.
struct Contraction {
  Form form;
  Word terms;
  Elements lhs, rhs, bias, residual;
  ChannelStep steps[4];  // NOLINT(modernize-avoid-c-arrays)
  Word m, n, lhs_transposed, rhs_transposed;
  Word in_channels, out_channels, groups;
  Axis axes[kSpatialAxes];  // NOLINT(modernize-avoid-c-arrays)
};

// The first three count bytes, the others elements.
enum class Action : unsigned char {
  kPaint,
  kFindUnpainted,
  kCopy,
  kSeed,
  // Also puts back what the recipe gives.
  kFindUnseeded,
  kFindPainted,
  kFindDifferent,
  // Adds the contraction's outputs to `subject`, which holds doubles.
  kContract,
};

enum class Activation : unsigned char { kNone, kRelu, kGelu };

struct Step {
  Action action;
  Word count;
  Elements subject;
  // What is copied, or what is expected.
  Elements source;
  // Which `count` outputs are computed or compared. Null for the first ones.
  const Word* positions;
  Word paint;
  Recipe recipe;
  // Two floats agree within absolute + relative * |expected|.
  double absolute, relative;
  // What is expected is this function of `source`.
  Activation activation;
  Contraction contraction;
  // The least i below `count` at which the action found what it looks for.
  Word finding;
};

}  // namespace reprise::tune
