// The inspector's kernel, as CUDA C++ or, with RP_HOST, as plain C++. It follows inspector_abi.h.
// It shares no code with generated kernels, which it judges.

using namespace reprise::tune;
typedef unsigned long long Bits;

struct Worker {
  Word index, count;
};

#ifdef RP_HOST

#define FUNCTION static inline
#define EXP __builtin_exp
#define FOR_EACH(i, total)                                                                 \
  for (Word share = ((total) + worker.count - 1) / worker.count, i = worker.index * share, \
            end = i + share < (total) ? i + share : (total);                               \
       i < end; ++i)

FUNCTION double double_of(Bits bits) {
  double value;
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

FUNCTION void lower(Word* least, Word value) {
  Word seen = __atomic_load_n(least, __ATOMIC_RELAXED);
  while (value < seen && !__atomic_compare_exchange_n(least, &seen, value, false, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
  }
}

FUNCTION Word parts_of_a_sum(Worker, Word, Word) { return 1; }
FUNCTION void add_part(double* sum, double part) { *sum += part; }

#else

#define EXP exp
#define FUNCTION static __device__ __forceinline__
#define FOR_EACH(i, total) for (Word i = worker.index, end = (total); i < end; i += worker.count)

FUNCTION double double_of(Bits bits) { return __longlong_as_double((Word)bits); }
FUNCTION void lower(Word* least, Word value) { atomicMin(least, value); }

// A filter's gradient has few outputs and a million terms in each.
FUNCTION Word parts_of_a_sum(Worker worker, Word sums, Word terms) {
  return max(1LL, min(worker.count / sums, terms / 16));
}
FUNCTION void add_part(double* sum, double part) { atomicAdd(sum, part); }

#endif

FUNCTION Bits load_bits(const Elements& elements, Word i) {
  if (elements.bytes_each == 2) return ((unsigned short*)elements.data)[i];
  if (elements.bytes_each == 4) return ((unsigned*)elements.data)[i];
  if (elements.bytes_each == 8) return ((Bits*)elements.data)[i];
  return ((unsigned char*)elements.data)[i];
}

FUNCTION void store_bits(const Elements& elements, Word i, Bits bits) {
  if (elements.bytes_each == 1) ((unsigned char*)elements.data)[i] = (unsigned char)bits;
  if (elements.bytes_each == 2) ((unsigned short*)elements.data)[i] = (unsigned short)bits;
  if (elements.bytes_each == 4) ((unsigned*)elements.data)[i] = (unsigned)bits;
  if (elements.bytes_each == 8) ((Bits*)elements.data)[i] = bits;
}

FUNCTION int width_of(const Elements& elements) { return 8 * (int)elements.bytes_each; }
FUNCTION Bits truncated(const Elements& elements, Bits bits) {
  return bits & ~0ULL >> (64 - width_of(elements));
}
FUNCTION int exponent_bias(const Elements& elements) {
  return (1 << (width_of(elements) - 2 - (int)elements.mantissa_bits)) - 1;
}

FUNCTION double load(const Elements& elements, Word i) {
  const Bits bits = load_bits(elements, i);
  const int width = width_of(elements), mantissa = (int)elements.mantissa_bits;
  if (mantissa == 0) {
    return elements.is_signed ? (double)((Word)(bits << (64 - width)) >> (64 - width))
                              : (double)bits;
  }
  if (width == 64) return double_of(bits);
  const int bias = exponent_bias(elements);
  const Bits sign = bits >> (width - 1) << 63, size = bits << (65 - width) >> (65 - width);
  const Bits widened = sign | size << (52 - mantissa);
  if ((int)(size >> mantissa) == 2 * bias + 1) return double_of(widened | 0x7FFULL << 52);
  // The product moves the exponent to a double's bias, and normalises a subnormal.
  return double_of(widened) * double_of((Bits)(2046 - bias) << 52);
}

FUNCTION Bits seeded_bits(const Elements& elements, const Recipe& recipe, Word i) {
  Bits random = ((Bits)i + ((Bits)recipe.seed << 40) + 1) * 0x9E3779B97F4A7C15ULL;
  random = (random ^ random >> 32) * 0xD6E8FEB86659FD93ULL;
  random = (random ^ random >> 32) * 0xD6E8FEB86659FD93ULL;
  random ^= random >> 32;
  const int mantissa = (int)elements.mantissa_bits;
  if (mantissa == 0) return truncated(elements, (Bits)recipe.lowest + (random & recipe.mask));
  const Bits sign = recipe.lowest < 0 ? random >> 63 : 0;
  const Bits exponent = exponent_bias(elements) + recipe.exponent - 1 - (random >> 62 & 1);
  return sign << (width_of(elements) - 1) | exponent << mantissa |
         (random & ((1ULL << mantissa) - 1));
}

// Removes the least significant digit of a number, and returns it.
FUNCTION Word take(Word& number, Word base) {
  const Word rest = number / base, digit = number - rest * base;
  number = rest;
  return digit;
}

FUNCTION double matmul_term(const Contraction& c, Word position, Word k) {
  const Word n = take(position, c.n), m = take(position, c.m), batch = position;
  const Word lhs = c.lhs_transposed ? k * c.m + m : m * c.terms + k;
  const Word rhs = c.rhs_transposed ? n * c.terms + k : k * c.n + n;
  return load(c.lhs, batch * c.m * c.terms + lhs) * load(c.rhs, batch * c.n * c.terms + rhs);
}

// All three kinds sum over the same triples of x, w and y. They differ in which of a triple's
// coordinates the output's position fixes, and which the term's number does.
FUNCTION double convolution_term(const Contraction& c, Word position, Word term) {
  const Word group_in = c.in_channels / c.groups, group_out = c.out_channels / c.groups;
  Word in = 0, out = 0;
  if (c.form == Form::kForward) {
    out = take(position, c.out_channels);
    in = take(term, group_in);
  } else if (c.form == Form::kBackwardData) {
    in = take(position, group_in);
    out = take(position, c.groups) * group_out + take(term, group_out);
  } else {
    in = take(position, group_in);
  }

  Word pixel = 0, tap = 0, place = 0, pixels = 1, taps = 1, places = 1;
  for (int a = kSpatialAxes - 1; a >= 0; --a) {
    const Axis& axis = c.axes[a];
    const bool of_filter = c.form == Form::kBackwardFilter;
    const Word w = of_filter ? take(position, axis.window) : take(term, axis.window);
    const Word shift = w * axis.dilation - axis.padding;
    Word x, y;
    if (c.form == Form::kBackwardData) {
      x = take(position, axis.image);
      y = x - shift;
      if (y < 0 || take(y, axis.stride) != 0 || y >= axis.output) return 0;
    } else {
      y = of_filter ? take(term, axis.output) : take(position, axis.output);
      x = y * axis.stride + shift;
      if (x < 0 || x >= axis.image) return 0;
    }
    pixel += x * pixels, tap += w * taps, place += y * places;
    pixels *= axis.image, taps *= axis.window, places *= axis.output;
  }

  Word batch = position;
  if (c.form == Form::kBackwardFilter) out = position, batch = term;
  const Word x = (batch * pixels + pixel) * c.in_channels + out / group_out * group_in + in;
  const Word w = (out * taps + tap) * group_in + in;
  const Word y = (batch * places + place) * c.out_channels + out;
  return load(c.lhs, c.form == Form::kBackwardData ? y : x) *
         load(c.rhs, c.form == Form::kBackwardFilter ? y : w);
}

FUNCTION void contract(const Step& step, Worker worker) {
  const Contraction& c = step.contraction;
  const Word parts = parts_of_a_sum(worker, step.count, c.terms);
  FOR_EACH(item, step.count * parts) {
    const Word i = item / parts, part = item % parts;
    const Word position = step.positions ? step.positions[i] : i;
    double sum = 0;
    for (Word term = part; term < c.terms; term += parts) {
      sum += c.form == Form::kMatmul ? matmul_term(c, position, term)
                                     : convolution_term(c, position, term);
    }
    for (const ChannelStep& next : c.steps) {
      if (next.op == 0) break;
      const double number = load(next.vector, position / next.stride % next.count);
      if (next.op == '*') sum *= number;
      if (next.op == '/') sum /= number;
      if (part == 0 && next.op == '+') sum += number;
      if (part == 0 && next.op == '-') sum -= number;
    }
    if (part == 0 && c.bias.data) sum += load(c.bias, position % c.out_channels);
    if (part == 0 && c.residual.data) sum += load(c.residual, position);
    add_part((double*)step.subject.data + i, sum);
  }
}

FUNCTION double size_of(double x) { return x < 0 ? -x : x; }

FUNCTION double gelu(double x) {
  return x / (1 + EXP(-1.5957691216057308 * (x + 0.044715 * x * x * x)));
}

FUNCTION Word find_different(const Step& step, Worker worker) {
  const Elements subject = step.subject, source = step.source;
  const Word* const positions = step.positions;
  const double absolute = step.absolute, relative = step.relative;
  const Activation activation = step.activation;
  FOR_EACH(i, step.count) {
    const Word position = positions ? positions[i] : i;
    if (source.mantissa_bits == 0) {
      if (load_bits(subject, position) != load_bits(source, i)) return i;
      continue;
    }
    const double actual = load(subject, position);
    double expected = load(source, i);
    if (activation == Activation::kRelu && expected < 0) expected = 0;
    if (activation == Activation::kGelu) expected = gelu(expected);
    if (actual == expected || (actual != actual && expected != expected)) continue;
    const bool finite = expected - expected == 0;
    if (!(finite && size_of(actual - expected) <= absolute + relative * size_of(expected)))
      return i;
  }
  return kNothingFound;
}

// What a worker finds first. Steps are copied from where a store could alias them.
FUNCTION Word perform(const Step& step, Worker worker) {
  const Elements subject = step.subject;
  const Word count = step.count;
  unsigned char* const bytes = (unsigned char*)subject.data;
  const Bits paint = (Bits)step.paint * 0x0101010101010101ULL;
  const Word words = (Bits)bytes % 8 == 0 ? count / 8 : 0;
  const Recipe recipe = step.recipe;
  Word finding = kNothingFound;
  switch (step.action) {
    case Action::kPaint: {
      FOR_EACH(i, words)((Bits*)bytes)[i] = paint;
      FOR_EACH(i, count - 8 * words) bytes[8 * words + i] = (unsigned char)paint;
      break;
    }
    case Action::kFindUnpainted: {
      FOR_EACH(i, count) if (bytes[i] != (unsigned char)paint) return i;
      break;
    }
    case Action::kCopy: {
      const unsigned char* const from = (const unsigned char*)step.source.data;
      FOR_EACH(i, words)((Bits*)bytes)[i] = ((const Bits*)from)[i];
      FOR_EACH(i, count - 8 * words) bytes[8 * words + i] = from[8 * words + i];
      break;
    }
    case Action::kSeed: {
      FOR_EACH(i, count) store_bits(subject, i, seeded_bits(subject, recipe, i));
      break;
    }
    case Action::kFindUnseeded: {
      FOR_EACH(i, count) {
        const Bits seeded = seeded_bits(subject, recipe, i);
        if (load_bits(subject, i) == seeded) continue;
        store_bits(subject, i, seeded);
        if (i < finding) finding = i;
      }
      break;
    }
    case Action::kFindPainted: {
      FOR_EACH(i, count) if (load_bits(subject, i) == truncated(subject, paint)) return i;
      break;
    }
    case Action::kFindDifferent:
      return find_different(step, worker);
    case Action::kContract:
      contract(step, worker);
      break;
  }
  return finding;
}

// The list ends at a step with a negative count.
FUNCTION void perform_all(Step* steps, Worker worker) {
  for (Step* step = steps; step->count >= 0; ++step) {
    const Word finding = perform(*step, worker);
    if (finding != kNothingFound) lower(&step->finding, finding);
  }
}

#ifdef RP_HOST

// The leading fields of the host device's thread. A block is one worker.
struct HostThread {
  unsigned block, thread;
};

extern "C" void inspect(void* const* arguments, HostThread* self) {
  if (self->thread == 0) perform_all((Step*)arguments[0], Worker{self->block, BLOCKS});
}

#else

extern "C" __global__ void __launch_bounds__(THREADS, 4) inspect(Step* steps) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  perform_all(steps, Worker{(Word)blockIdx.x * THREADS + threadIdx.x, (Word)BLOCKS * THREADS});
}

#endif
