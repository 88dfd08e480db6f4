
// Eigenvalues and singular values without their vectors: Householder reflections leave a matrix
// with two diagonals, and bisection finds the values of that. The matrix is scaled to about one.
// A reflection is 1 - v v^T, with |v|^2 = 2.

template <typename T>
RP_FUNCTION T rp_warp_sum(RpWorker worker, T x) {
  RP_UNROLL
  for (u32 mask = 1; mask < 32; mask *= 2) x += rp_shuffle(worker, x, mask);
  return x;
}

// A row in the registers of a warp: each lane has every 32nd element. Those before column `first`
// are finished, and read as zeros.
template <typename T, int kColumns>
struct RpRow {
  static constexpr i32 kChunks = (kColumns + 31) / 32;
  RpWorker worker;
  i32 first;
  T own[kChunks];

  RP_METHOD RpRow(RpWorker warp, i32 first_column, const T* from = nullptr)
      : worker(warp), first(first_column) {
    RP_UNROLL
    for (i32 c = 0; c < kChunks; ++c) own[c] = from != nullptr && has(c) ? from[column(c)] : 0;
  }
  RP_METHOD i32 column(i32 c) const { return 32 * c + worker.thread % 32; }
  RP_METHOD bool has(i32 c) const { return column(c) >= first && column(c) < kColumns; }
  RP_METHOD void store(T* to) const {
    RP_UNROLL
    for (i32 c = 0; c < kChunks; ++c) {
      if (has(c)) to[column(c)] = own[c];
    }
  }
  RP_METHOD void add(T factor, const RpRow& other) {
    RP_UNROLL
    for (i32 c = 0; c < kChunks; ++c) own[c] = rp_fused(factor, other.own[c], own[c]);
  }
  RP_METHOD T dot(const RpRow& other) const {
    T sum = 0;
    RP_UNROLL
    for (i32 c = 0; c < kChunks; ++c) sum = rp_fused(own[c], other.own[c], sum);
    return rp_warp_sum(worker, sum);
  }
};

// Takes a vector (head, rest) to (image, 0), with v = scale * (head - image, rest).
template <typename T>
struct RpReflection {
  T image, scale;

  RP_METHOD RpReflection(T head, T squared_rest) : image(head), scale(0) {
    // So small a rest is far below the matrix's rounding errors, and its square has lost digits.
    if (!(squared_rest > T(sizeof(T) == 4 ? 1e-30 : 1e-290))) return;
    const T norm = rp_root(rp_fused(head, head, squared_rest));
    image = head < 0 ? norm : -norm;
    scale = 1 / rp_root(norm * (norm + rp_size(head)));
  }
};

// By one warp. Turns `v`, a copy of a row, into the reflection that clears the row behind column
// `head`. Gives what is left in that column.
template <int kColumns, typename T>
RP_FUNCTION T rp_make_reflection(RpWorker worker, T* v, i32 head) {
  rp_warp_barrier(worker);
  const T old = v[head];
  const RpRow<T, kColumns> rest(worker, head + 1, v);
  const RpReflection<T> reflection(old, rest.dot(rest));
  RpRow<T, kColumns> scaled(worker, head + 1);
  scaled.add(reflection.scale, rest);
  rp_warp_barrier(worker);
  scaled.store(v);
  if (worker.thread == 0) v[head] = reflection.scale * (old - reflection.image);
  return reflection.image;
}

// Adds up a row from each warp, in the first of `sums`.
template <int kThreads, typename T, int kColumns>
RP_FUNCTION void rp_sum_over_warps(RpWorker worker, const RpRow<T, kColumns>& row, T* sums) {
  row.store(sums + worker.thread / 32 * kColumns);
  rp_barrier(worker);
  for (i32 j = row.first + worker.thread; j < kColumns; j += kThreads) {
    T sum = 0;
    RP_UNROLL
    for (i32 warp = 0; warp < kThreads / 32; ++warp) sum += sums[warp * kColumns + j];
    sums[j] = sum;
  }
  rp_barrier(worker);
}

// A step goes over the rest of the matrix once: it subtracts v w^T + w v^T for the last reflection,
// and multiplies by the next one. `work` has 3 rows, and one for each warp.
template <int kThreads, typename T, int kSize, int kPitch>
RP_FUNCTION void rp_tridiagonalize(RpWorker worker, RpMatrix<T, kSize, kSize, kPitch> a, T* work) {
  using Row = RpRow<T, kSize>;
  T *v = work, *next = work + kSize, *const w = work + 2 * kSize, *const sums = work + 3 * kSize;
  for (i32 j = worker.thread; j < kSize; j += kThreads) v[j] = sums[j] = 0;
  rp_barrier(worker);
  for (i32 k = 0;; ++k) {
    if (worker.thread < 32) {
      const Row own_v(worker, k, v);
      Row own_w(worker, k, sums), row(worker, k, &a(k, 0));
      own_w.add(-own_w.dot(own_v) / 2, own_v);
      own_w.store(w);
      rp_warp_barrier(worker);
      row.add(-v[k], own_w);
      row.add(-w[k], own_v);
      row.store(next);
      const T beside = k + 1 < kSize ? rp_make_reflection<kSize>(worker, next, k + 1) : 0;
      rp_warp_barrier(worker);
      if (worker.thread == 0) a(k, k) = next[k];
      if (worker.thread == 0 && k + 1 < kSize) a(k, k + 1) = beside;
    }
    rp_barrier(worker);
    if (k + 1 == kSize) return;
    const Row own_v(worker, k + 1, v), own_w(worker, k + 1, w);
    Row product(worker, k + 1);
    for (i32 i = k + 1 + worker.thread / 32; i < kSize; i += kThreads / 32) {
      Row row(worker, k + 1, &a(i, 0));
      row.add(-v[i], own_w);
      row.add(-w[i], own_v);
      product.add(next[i], row);
      row.store(&a(i, 0));
    }
    rp_sum_over_warps<kThreads>(worker, product, sums);
    T* const spare = v;
    v = next, next = spare;
  }
}

// The same for a matrix with no more columns than rows. A step reflects the rest from the left and
// from the right, and multiplies it by its own first column, which gives the next left reflection.
template <int kThreads, typename T, int kRows, int kColumns, int kPitch>
RP_FUNCTION void rp_bidiagonalize(RpWorker worker, RpMatrix<T, kRows, kColumns, kPitch> a,
                                  T* work) {
  using Row = RpRow<T, kColumns>;
  // From the left, row i loses a(i, k) times `left`.
  T *const left = work, *const right = work + kColumns, *const sums = work + 3 * kColumns;
  rp_barrier(worker);
  Row first_product(worker, 0);
  for (i32 i = 1 + worker.thread / 32; i < kRows; i += kThreads / 32)
    first_product.add(a(i, 0), Row(worker, 0, &a(i, 0)));
  rp_sum_over_warps<kThreads>(worker, first_product, sums);
  for (i32 k = 0;; ++k) {
    if (worker.thread < 32) {
      const RpReflection<T> reflection(a(k, k), sums[k]);
      const T head = reflection.scale * (a(k, k) - reflection.image);
      Row row(worker, k + 1, &a(k, 0)), projection(worker, k + 1), scaled(worker, k + 1);
      projection.add(reflection.scale, Row(worker, k + 1, sums));
      projection.add(head, row);
      row.add(-head, projection);
      row.store(right);
      scaled.add(reflection.scale, projection);
      scaled.store(left);
      const T beside = k + 1 < kColumns ? rp_make_reflection<kColumns>(worker, right, k + 1) : 0;
      rp_warp_barrier(worker);
      if (worker.thread == 0) a(k, k) = reflection.image;
      if (worker.thread == 0 && k + 1 < kColumns) a(k, k + 1) = beside;
    }
    rp_barrier(worker);
    if (k + 1 == kColumns) return;
    const Row own_left(worker, k + 1, left), own_right(worker, k + 1, right);
    Row product(worker, k + 1);
    for (i32 i = k + 1 + worker.thread / 32; i < kRows; i += kThreads / 32) {
      Row row(worker, k + 1, &a(i, 0));
      const T lead = -a(i, k), second = rp_fused(lead, left[k + 1], a(i, k + 1));
      row.add(lead, own_left);
      const T along = -row.dot(own_right);
      row.add(along, own_right);
      if (i > k + 1) product.add(rp_fused(along, right[k + 1], second), row);
      rp_warp_barrier(worker);
      row.store(&a(i, 0));
    }
    rp_sum_over_warps<kThreads>(worker, product, sums);
  }
}

RP_FUNCTION float rp_from_bits(u32 bits) { return rp_f32(bits); }
RP_FUNCTION double rp_from_bits(u64 bits) { return rp_f64(bits); }

// How many eigenvalues of the tridiagonal matrix lie below x: the negative pivots of its LDL^T. A
// pivot of zero makes the next one infinite, which counts rightly by their sign bits. The singular
// values of a bidiagonal matrix, and their negatives, are the eigenvalues of one that has zeros on
// its diagonal, and both of the other's diagonals beside it, interleaved.
template <bool kIsSingular, typename T, int kSize>
RP_FUNCTION i32 rp_count_below(RpMatrix<T, 2, kSize> diagonals, T x) {
  i32 count = kIsSingular ? -kSize : 0;
  T pivot = 1;
  const auto step = [&](T main, T beside) {
    const T squared = beside * beside;
    pivot = (main - x) - (squared == 0 ? 0 : rp_quotient(squared, pivot));
    count += rp_bits(pivot) >> (8 * sizeof(T) - 1);
  };
  for (i32 i = 0; i < kSize; ++i) {
    step(kIsSingular ? 0 : diagonals(0, i), i == 0 ? 0 : diagonals(1, i - 1));
    if (kIsSingular) step(0, diagonals(0, i));
  }
  return count;
}

// The value that has `index` others below it. A team of 2^kDigit neighbouring threads finds so many
// of its bits in each round, in keys that rise as the floats do. One thread alone finds one bit.
template <bool kIsSingular, int kDigit, typename T, int kSize>
RP_FUNCTION T rp_bisect(RpWorker worker, RpMatrix<T, 2, kSize> diagonals, i32 index) {
  using Key = decltype(rp_bits(T()));
  const i32 kBits = 8 * sizeof(T), kStep = kDigit > 0 ? kDigit : 1;
  const Key kSign = Key(1) << (kBits - 1);
  const auto value_of = [&](Key key) { return rp_from_bits(key >= kSign ? key - kSign : ~key); };
  // No value is as large as this. Beyond it lie infinities and NaNs.
  const Key bound = rp_bits(T(1 << 20)) + kSign;
  const Key digit = kDigit > 0 ? worker.thread % (1 << kDigit) : 1;
  rp_barrier(worker);
  Key found = kIsSingular ? kSign : 0;
  RP_NO_UNROLL
  for (i32 unknown = kIsSingular ? kBits - 1 : kBits; unknown > 0; unknown -= kStep) {
    const i32 shift = unknown > kStep ? unknown - kStep : 0;
    const Key key = found | (digit % (Key(1) << (unknown - shift))) << shift;
    if (key < ~bound ||
        (key < bound && rp_count_below<kIsSingular>(diagonals, value_of(key)) <= index))
      found = key;
    RP_UNROLL
    for (u32 mask = 1; mask < 1 << kDigit; mask *= 2) {
      const Key other = rp_shuffle(worker, found, mask);
      if (other > found) found = other;
    }
  }
  return value_of(found);
}
