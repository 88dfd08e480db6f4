
// Factorizations of one matrix in shared memory, by all kThreads threads of a block. They take the
// same steps as the expansions in ir/expand, and begin and end with a barrier.

template <typename T, int kRows, int kColumns, int kPitch = kColumns | 1>
struct RpMatrix {
  T* first;
  RP_METHOD T& operator()(i32 row, i32 column) const { return first[row * kPitch + column]; }
};

RP_FUNCTION float rp_root(float x) { return RP_MATH(sqrtf)(x); }
RP_FUNCTION double rp_root(double x) { return RP_MATH(sqrt)(x); }
RP_FUNCTION float rp_size(float x) { return RP_MATH(fabsf)(x); }
RP_FUNCTION double rp_size(double x) { return RP_MATH(fabs)(x); }
RP_FUNCTION float rp_fused(float a, float b, float c) { return RP_MATH(fmaf)(a, b, c); }
RP_FUNCTION double rp_fused(double a, double b, double c) { return RP_MATH(fma)(a, b, c); }
// An exact division of floats takes several times as long, and far longer on tiny numbers. For
// iterations, in which a last bit that is off is as if the matrix's were.
RP_FUNCTION float rp_quotient(float a, float b) { return rp_coarse_divide(a, b); }
RP_FUNCTION double rp_quotient(double a, double b) { return a / b; }
RP_FUNCTION float rp_shuffle(RpWorker worker, float x, u32 mask) {
  return rp_f32(rp_shuffle(worker, rp_bits(x), mask));
}
RP_FUNCTION double rp_shuffle(RpWorker worker, double x, u32 mask) {
  return rp_f64(rp_shuffle(worker, rp_bits(x), mask));
}

// One step of Newton's method makes the quick instruction as good as a root and a division. For
// zero and infinity that step gives NaN.
template <typename T>
RP_FUNCTION T rp_inverse_root(T x) {
  const T y = rp_rsqrt(x), better = rp_fused(rp_fused(-x * y, y, T(1)), y / 2, y);
  return better == better ? better : y;
}

// The threads form a grid, which is laid over the matrix again and again, so that each has elements
// of all parts in its registers. Column `step` goes back to shared memory when it is final, but is
// divided by its pivot's root only at the end, which saves a barrier in each step.
template <int kThreads, typename T, int kSize>
RP_FUNCTION void rp_cholesky(RpWorker worker, RpMatrix<T, kSize, kSize> a, T* scales) {
  const i32 kAcross = kThreads >= 1024 ? 32 : kThreads >= 256 ? 16 : kThreads >= 64 ? 8 : 4;
  const i32 kDown = kThreads / kAcross;
  const i32 kOwnRows = (kSize + kDown - 1) / kDown, kOwnColumns = (kSize + kAcross - 1) / kAcross;
  const i32 down = worker.thread % kDown, across = worker.thread / kDown;
  // Places past the edge repeat the last, and are never stored.
  const auto inside = [](i32 place) { return place < kSize ? place : kSize - 1; };
  rp_barrier(worker);
  T own[kOwnColumns][kOwnRows];
  RP_UNROLL
  for (i32 k = 0; k < kOwnColumns; ++k) {
    RP_UNROLL
    for (i32 i = k * kAcross / kDown; i < kOwnRows; ++i)
      own[k][i] = a(inside(i * kDown + down), inside(k * kAcross + across));
  }
  rp_barrier(worker);
  RP_UNROLL
  for (i32 part = 0; part < kOwnColumns; ++part) {
    RP_NO_UNROLL
    for (i32 step = part * kAcross; step < (part + 1) * kAcross && step < kSize; ++step) {
      RP_UNROLL
      for (i32 i = part * kAcross / kDown; i < kOwnRows; ++i) {
        const i32 row = i * kDown + down;
        if (part * kAcross + across == step && row >= step && row < kSize)
          a(row, step) = own[part][i];
      }
      rp_barrier(worker);
      const T scale = rp_inverse_root(a(step, step));
      if (worker.thread == 0) scales[step] = scale;
      T lower[kOwnRows];
      RP_UNROLL
      for (i32 i = part * kAcross / kDown; i < kOwnRows; ++i)
        lower[i] = a(inside(i * kDown + down), step) * scale;
      RP_UNROLL
      for (i32 k = part; k < kOwnColumns; ++k) {
        const T upper = a(inside(k * kAcross + across), step) * scale;
        RP_UNROLL
        for (i32 i = k * kAcross / kDown; i < kOwnRows; ++i)
          own[k][i] = rp_fused(-lower[i], upper, own[k][i]);
      }
    }
  }
  rp_barrier(worker);
  for (i32 k = worker.thread % 32; k < kSize; k += 32) {
    const T scale = scales[k];
    for (i32 i = worker.thread / 32; i < kSize; i += kThreads / 32) {
      if (k < i) a(i, k) *= scale;
    }
  }
  for (i32 i = worker.thread; i < kSize; i += kThreads) a(i, i) = rp_root(a(i, i));
  rp_barrier(worker);
}

// Subtracts a(i, step) * a(step, k) from the rest of the matrix. A warp takes a row, and a lane
// every 32nd column. A row's loads come first, since the compiler cannot tell them from its stores.
template <int kThreads, typename T, int kRows, int kColumns>
RP_FUNCTION void rp_eliminate(RpWorker worker, RpMatrix<T, kRows, kColumns> a, i32 step) {
  const i32 kChunks = (kColumns + 31) / 32;
  const i32 first = step + 1 + worker.thread % 32;
  T across[kChunks];
  RP_UNROLL
  for (i32 c = 0; c < kChunks; ++c)
    across[c] = first + 32 * c < kColumns ? a(step, first + 32 * c) : 0;
  for (i32 i = step + 1 + worker.thread / 32; i < kRows; i += kThreads / 32) {
    const T down = -a(i, step);
    T old[kChunks];
    RP_UNROLL
    for (i32 c = 0; c < kChunks; ++c) old[c] = first + 32 * c < kColumns ? a(i, first + 32 * c) : 0;
    RP_UNROLL
    for (i32 c = 0; c < kChunks; ++c) {
      if (first + 32 * c < kColumns) a(i, first + 32 * c) = rp_fused(down, across[c], old[c]);
    }
  }
}

// The first largest of a column from its diagonal down. The diagonal's stays if there is a NaN.
template <typename T, int kRows, int kColumns>
RP_FUNCTION i32 rp_choose_pivot(RpWorker worker, RpMatrix<T, kRows, kColumns> a, i32 step) {
  // The bits of sizes rise as the sizes do, with NaNs last.
  decltype(rp_bits(T())) largest = 0;
  u32 row = kRows;
  for (i32 i = step + worker.thread; i < kRows; i += 32) {
    const auto size = rp_bits(rp_size(a(i, step)));
    if (size > largest || row == kRows) largest = size, row = i;
  }
  RP_UNROLL
  for (u32 mask = 1; mask < 32; mask *= 2) {
    const auto size = rp_shuffle(worker, largest, mask);
    const u32 other = rp_shuffle(worker, row, mask);
    if (size > largest || (size == largest && other < row)) largest = size, row = other;
  }
  return a(row, step) == a(row, step) ? row : step;
}

template <int kThreads, typename T, int kRows, int kColumns, int kSteps>
RP_FUNCTION void rp_lu(RpWorker worker, RpMatrix<T, kRows, kColumns> a,
                       RpMatrix<i32, 1, kSteps> pivots) {
  rp_barrier(worker);
  for (i32 step = 0; step < kSteps; ++step) {
    if (worker.thread < 32) {
      const i32 row = rp_choose_pivot(worker, a, step);
      if (worker.thread == 0) pivots(0, step) = row;
      rp_warp_barrier(worker);
      for (i32 k = worker.thread; k < kColumns; k += 32) {
        const T upper = a(step, k);
        a(step, k) = a(row, k);
        a(row, k) = upper;
      }
      rp_warp_barrier(worker);
      const T pivot = a(step, step);
      for (i32 i = step + 1 + worker.thread; i < kRows && pivot != 0; i += 32) a(i, step) /= pivot;
    }
    rp_barrier(worker);
    rp_eliminate<kThreads>(worker, a, step);
    rp_barrier(worker);
  }
}

// The matrix is a lower triangle with right-hand sides beside it, which become the solutions. A
// warp takes a few sides at a time, and each lane every 32nd row of them.
template <int kThreads, typename T, int kRows, int kColumns>
RP_FUNCTION void rp_substitute(RpWorker worker, RpMatrix<T, kRows, kColumns> a) {
  const i32 kChunks = (kRows + 31) / 32, kWarps = kThreads / 32;
  const i32 kEach = (kColumns - kRows + kWarps - 1) / kWarps, kTogether = kEach < 4 ? kEach : 4;
  const i32 lane = worker.thread % 32;
  rp_barrier(worker);
  for (i32 side = kRows + worker.thread / 32 * kTogether; side < kColumns;
       side += kWarps * kTogether) {
    const auto has = [&](i32 c, i32 j) { return 32 * c + lane < kRows && side + j < kColumns; };
    T x[kChunks][kTogether];
    RP_UNROLL
    for (i32 c = 0; c < kChunks; ++c) {
      RP_UNROLL
      for (i32 j = 0; j < kTogether; ++j) x[c][j] = has(c, j) ? a(32 * c + lane, side + j) : 1;
    }
    RP_UNROLL
    for (i32 part = 0; part < kChunks; ++part) {
      for (i32 step = 32 * part; step < 32 * (part + 1) && step < kRows; ++step) {
        // Lane j divides for side j, so that one division serves them all.
        T own = 0;
        RP_UNROLL
        for (i32 j = 0; j < kTogether; ++j) {
          const T element = rp_shuffle(worker, x[part][j], lane ^ step % 32);
          if (lane == j || kTogether == 1) own = element;
        }
        own = (lane < kTogether || kTogether == 1 ? own : a(step, step)) / a(step, step);
        RP_UNROLL
        for (i32 j = 0; j < kTogether; ++j) {
          const T solved = kTogether == 1 ? own : rp_shuffle(worker, own, lane ^ j);
          RP_UNROLL
          for (i32 c = part; c < kChunks; ++c) {
            const i32 row = 32 * c + lane;
            if (row == step) x[c][j] = solved;
            if (row > step && row < kRows) x[c][j] = rp_fused(-a(row, step), solved, x[c][j]);
          }
        }
      }
    }
    RP_UNROLL
    for (i32 c = 0; c < kChunks; ++c) {
      RP_UNROLL
      for (i32 j = 0; j < kTogether; ++j) {
        if (has(c, j)) a(32 * c + lane, side + j) = x[c][j];
      }
    }
  }
  rp_barrier(worker);
}

template <typename T>
struct alignas(2 * sizeof(T)) RpRotation {
  T sine, half_tangent;

  RP_METHOD void apply(T& left, T& right) const {
    const T old = left;
    left = rp_fused(-sine, rp_fused(half_tangent, left, right), left);
    right = rp_fused(sine, rp_fused(-half_tangent, right, old), right);
  }
};

// It converges quadratically, in about ten.
constexpr i32 kRpMostSweeps = 60;

// Whether the coupling is more than so many roundings of the two diagonal elements.
template <typename T>
RP_FUNCTION bool rp_needs_rotation(T left, T right, T coupling, T tolerance) {
  const T epsilon = sizeof(T) == 4 ? 0x1p-23 : 0x1p-52;
  const T scaled = coupling * (1 / (tolerance * epsilon));
  return (scaled * scaled > rp_size(left * right)) &
         (rp_size(coupling) > epsilon * epsilon * epsilon * epsilon);
}

// Makes [[left, coupling], [coupling, right]] diagonal. `shift` moves from left to right.
template <typename T>
RP_FUNCTION RpRotation<T> rp_rotation(T left, T right, T coupling, T tolerance, T& shift) {
  const T epsilon = sizeof(T) == 4 ? 0x1p-23 : 0x1p-52;
  const T size = rp_size(coupling);
  shift = 0;
  if (!rp_needs_rotation(left, right, coupling, tolerance)) return {};
  const T zeta = rp_quotient(right - left, 2 * size), steep = rp_size(zeta);
  const T squared = rp_fused(steep, steep, T(1));
  const T slope =
      rp_quotient(T(1), steep + (steep > 1 / epsilon ? steep : squared * rp_rsqrt(squared)));
  const T cosine = rp_rsqrt(rp_fused(slope, slope, T(1)));
  const T tangent = (zeta < 0) == (coupling < 0) ? slope : -slope;
  shift = tangent * coupling;
  return {tangent * cosine, rp_quotient(tangent * cosine, 1 + cosine)};
}

// A round-robin tournament: the last column stays, and the others go round.
template <int kSize>
struct RpPair {
  i32 left, right;
  RP_METHOD RpPair(i32 round, i32 pair)
      : left(round + pair < kSize - 1 ? round + pair : round + pair - (kSize - 1)),
        right(pair == 0       ? kSize - 1
              : round >= pair ? round - pair
                              : round - pair + kSize - 1) {}
};

// Calls `take_round(round)`, which says whether this thread has rotated anything, until in a whole
// sweep none has. Sweeps use two flags in turn, so that one is cleared while no thread reads it.
template <int kThreads, typename T, int kSize, typename Round>
RP_FUNCTION void rp_sweep(RpWorker worker, RpMatrix<T, kSize, kSize> vectors, u32* flags,
                          Round take_round) {
  for (i32 cell = worker.thread; cell < kSize * kSize; cell += kThreads)
    vectors(cell / kSize, cell % kSize) = cell / kSize == cell % kSize;
  if (worker.thread < 2) flags[worker.thread] = 0;
  rp_barrier(worker);
  for (i32 sweep = 0; sweep < kRpMostSweeps; ++sweep) {
    bool is_busy = false;
    for (i32 round = 0; round < kSize - 1; ++round) {
      is_busy |= take_round(round);
      if (round == kSize - 2 && is_busy) rp_atomic_add(flags + sweep % 2, 1u);
      if (round == 1 && worker.thread == 0) flags[1 - sweep % 2] = 0;
      rp_barrier(worker);
    }
    if (flags[sweep % 2] == 0) break;
  }
  rp_barrier(worker);
}

template <int kThreads, typename T, int kSize>
RP_FUNCTION void rp_two_sided_jacobi(RpWorker worker, RpMatrix<T, kSize, kSize> a,
                                     RpMatrix<T, kSize, kSize> vectors, u32* flags,
                                     RpRotation<T>* rotations) {
  const i32 kPairs = kSize / 2;
  rp_sweep<kThreads>(worker, vectors, flags, [&](i32 round) {
    bool is_busy = false;
    for (i32 pair = worker.thread; pair < kPairs; pair += kThreads) {
      const RpPair<kSize> p(round, pair);
      T shift;
      rotations[pair] =
          rp_rotation(a(p.left, p.left), a(p.right, p.right), a(p.left, p.right), T(0.5), shift);
      is_busy |= rotations[pair].sine != 0;
      // The pair's own block is known more exactly than a rotation would compute it.
      a(p.left, p.left) -= shift;
      a(p.right, p.right) += shift;
      a(p.left, p.right) = a(p.right, p.left) = 0;
    }
    rp_barrier(worker);
    for (i32 cell = worker.thread; cell < kPairs * kPairs; cell += kThreads) {
      const i32 down = cell / kPairs, across = cell % kPairs;
      const RpPair<kSize> p(round, down), q(round, across);
      const RpRotation<T> of_rows = rotations[down], of_columns = rotations[across];
      if (of_rows.sine == 0 && of_columns.sine == 0) continue;
      T* const cells[] = {&a(p.left, q.left),
                          &a(p.left, q.right),
                          &a(p.right, q.left),
                          &a(p.right, q.right),
                          &vectors(down, q.left),
                          &vectors(down, q.right),
                          &vectors(down + kPairs, q.left),
                          &vectors(down + kPairs, q.right)};
      T x[8];
      RP_UNROLL
      for (i32 i = 0; i < 8; ++i) x[i] = *cells[i];
      RP_UNROLL
      for (i32 i = 0; i < 8; i += 2) of_columns.apply(x[i], x[i + 1]);
      of_rows.apply(x[0], x[2]);
      of_rows.apply(x[1], x[3]);
      RP_UNROLL
      for (i32 i = 0; i < 8; ++i) {
        if (i >= 4 || down != across) *cells[i] = x[i];
      }
    }
    return is_busy;
  });
}

// Whether no element is left that would be rotated. It begins and ends with a barrier.
template <int kThreads, typename T, int kSize>
RP_FUNCTION bool rp_is_diagonal(RpWorker worker, RpMatrix<T, kSize, kSize> a, u32* flag) {
  if (worker.thread == 0) *flag = 0;
  rp_barrier(worker);
  bool is_coupled = false;
  for (i32 cell = worker.thread; cell < kSize * kSize; cell += kThreads) {
    const i32 i = cell / kSize, k = cell % kSize;
    is_coupled |= i < k && rp_needs_rotation(a(i, i), a(k, k), a(i, k), T(1));
  }
  if (is_coupled) rp_atomic_add(flag, 1u);
  rp_barrier(worker);
  const bool is_done = *flag == 0;
  rp_barrier(worker);
  return is_done;
}

// Where a row or a column goes after a round. All but the first go round: along the left half, and
// back along the right one. In a sweep, all meet and return to their places.
template <int kSize>
RP_FUNCTION i32 rp_moved_on(i32 place) {
  const i32 kHalf = kSize / 2;
  if (place == 0 || kHalf == 1) return place;
  if (place < kHalf) return place + 1 < kHalf ? place + 1 : kSize - 1;
  return place == kHalf ? 1 : place - 1;
}

// The same where the threads' registers hold both matrices. The elements move and the pairs stay,
// so that no round computes an address. A thread has one pair of columns, and a few pairs of rows.
template <int kThreads, typename T, int kSize>
RP_FUNCTION void rp_moving_jacobi(RpWorker worker, RpMatrix<T, kSize, kSize> a,
                                  RpMatrix<T, kSize, kSize> vectors, u32* flags,
                                  RpRotation<T>* rotations) {
  const i32 kHalf = kSize / 2, kDown = kThreads / kHalf < kHalf ? kThreads / kHalf : kHalf;
  const i32 kEach = (kHalf + kDown - 1) / kDown;
  const i32 across = (u32)worker.thread % kHalf, first = (u32)worker.thread / kHalf;
  const i32 left = rp_moved_on<kSize>(across), right = rp_moved_on<kSize>(across + kHalf);
  const auto has = [&](i32 j) {
    return (kThreads == kHalf * kDown || first < kDown) &&
           (kHalf % kDown == 0 || first + j * kDown < kHalf);
  };
  T *uppers[kEach], *lowers[kEach];
  RP_UNROLL
  for (i32 j = 0; j < kEach; ++j) {
    const i32 down = has(j) ? first + j * kDown : 0;
    uppers[j] = &a(rp_moved_on<kSize>(down), 0),
    lowers[j] = &a(rp_moved_on<kSize>(down + kHalf), 0);
  }
  for (i32 cell = worker.thread; cell < kSize * kSize; cell += kThreads)
    vectors(cell / kSize, cell % kSize) = cell / kSize == cell % kSize;
  for (i32 sweep = 0; sweep < kRpMostSweeps && !rp_is_diagonal<kThreads>(worker, a, flags);
       ++sweep) {
    RP_NO_UNROLL
    for (i32 round = 0; round < kSize - 1; ++round) {
      T own[2], x[kEach][8];
      if (first == 0) {
        own[0] = a(across, across), own[1] = a(across + kHalf, across + kHalf);
        T shift;
        rotations[across] = rp_rotation(own[0], own[1], a(across, across + kHalf), T(0.5), shift);
        own[0] -= shift, own[1] += shift;
      }
      RP_UNROLL
      for (i32 j = 0; j < kEach; ++j) {
        RP_UNROLL
        for (i32 i = 0; i < 8; ++i) {
          if (has(j))
            x[j][i] = (i < 4 ? a : vectors)(first + j * kDown + i / 2 % 2 * kHalf,
                                            across + i % 2 * kHalf);
        }
      }
      rp_barrier(worker);
      const RpRotation<T> of_columns = rotations[across];
      // The pair's own block is known more exactly than a rotation would compute it.
      if (first == 0) {
        a(left, left) = own[0], a(right, right) = own[1];
        a(left, right) = a(right, left) = 0;
      }
      RP_UNROLL
      for (i32 j = 0; j < kEach; ++j) {
        if (!has(j)) continue;
        const i32 down = first + j * kDown;
        const RpRotation<T> of_rows = rotations[down];
        RP_UNROLL
        for (i32 i = 0; i < 8; i += 2) of_columns.apply(x[j][i], x[j][i + 1]);
        vectors(down, left) = x[j][4], vectors(down, right) = x[j][5];
        vectors(down + kHalf, left) = x[j][6], vectors(down + kHalf, right) = x[j][7];
        of_rows.apply(x[j][0], x[j][2]);
        of_rows.apply(x[j][1], x[j][3]);
        if (down == across) continue;
        uppers[j][left] = x[j][0], uppers[j][right] = x[j][1];
        lowers[j][left] = x[j][2], lowers[j][right] = x[j][3];
      }
      rp_barrier(worker);
    }
  }
  rp_barrier(worker);
}

template <int kTeam, typename T, int kRows, int kSize>
RP_FUNCTION void rp_rotate_columns(i32 member, RpMatrix<T, kRows, kSize> a, RpPair<kSize> pair,
                                   RpRotation<T> rotation) {
  for (i32 i = member; i < kRows; i += kTeam) {
    T x = a(i, pair.left), y = a(i, pair.right);
    rotation.apply(x, y);
    a(i, pair.left) = x, a(i, pair.right) = y;
  }
}

// A team of neighbouring threads has a pair of columns.
template <int kThreads, int kTeam, typename T, int kRows, int kSize>
RP_FUNCTION void rp_one_sided_jacobi(RpWorker worker, RpMatrix<T, kRows, kSize> a,
                                     RpMatrix<T, kSize, kSize> vectors, u32* flags) {
  const i32 member = worker.thread % kTeam;
  rp_sweep<kThreads>(worker, vectors, flags, [&](i32 round) {
    bool is_busy = false;
    for (i32 first = 0; first < kSize / 2; first += kThreads / kTeam) {
      const i32 pair = first + worker.thread / kTeam;
      const RpPair<kSize> p(round, pair);
      T left = 0, right = 0, coupling = 0, shift;
      for (i32 i = member; i < kRows && pair < kSize / 2; i += kTeam) {
        const T x = a(i, p.left), y = a(i, p.right);
        left = rp_fused(x, x, left), right = rp_fused(y, y, right),
        coupling = rp_fused(x, y, coupling);
      }
      RP_UNROLL
      for (u32 mask = 1; mask < kTeam; mask *= 2) {
        left += rp_shuffle(worker, left, mask);
        right += rp_shuffle(worker, right, mask);
        coupling += rp_shuffle(worker, coupling, mask);
      }
      const RpRotation<T> rotation = rp_rotation(left, right, coupling, rp_root(T(kRows)), shift);
      if (rotation.sine == 0) continue;
      is_busy = true;
      rp_rotate_columns<kTeam>(member, a, p, rotation);
      rp_rotate_columns<kTeam>(member, vectors, p, rotation);
    }
    return is_busy;
  });
}
