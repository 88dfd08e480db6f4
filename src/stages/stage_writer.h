#pragma once

#include <functional>
#include <vector>

#include "kernel/stage_code.h"
#include "stages/elements/element_emitter.h"

namespace reprise::stages {

// Inputs that are final before the stage's turn comes, so that it need not wait for their loads.
struct EarlyInputs {
  ValueSet wanted;
  // Others that the addresses may depend on.
  ValueSet known;
  int64_t registers = 0;
};

// Where a stage runs, and where its tensors are.
struct Site {
  int multiprocessors = 1;
  // Those of the one block that it must make do with: a power of two. With 0 it has the whole grid,
  // in blocks of its own choice. A stage that cannot adapt gives code that does not fit the block.
  int64_t threads = 0;
  // The most that it may use, if it is given threads.
  int shared_bytes = 0;
  // The inputs and outputs that are in shared memory or in registers.
  ValueSet on_chip;
  // It gets an early function for each, in this order.
  std::vector<EarlyInputs> early;
  // Whether its copies into shared memory become one more.
  bool copies_early = false;
  // Whether an output takes the place of an input on chip.
  bool is_in_place = false;

  Scope scope() const {
    return threads == 0 ? Scope::kGrid : threads == 1 ? Scope::kThread : Scope::kBlock;
  }
};

StageCode emit_stage(const Stage& stage, const PrivateValues& privates, const Site& site,
                     const Tiling& tiling = {});

inline constexpr int kMapThreads = 128;
// The most that a multiprocessor holds.
inline constexpr int64_t kResidentThreads = 2048;

// A place in a range that threads share out. Past the end, it is the last place and not `valid`,
// so that all threads can run the same loads, shuffles and barriers.
struct Place {
  Index position;
  Expr valid;
};

// What the emitters of all kinds of stage share.
class StageWriter {
 public:
  StageWriter(const Stage& stage, const PrivateValues& privates, const Site& site,
              const Tiling& tiling);

  const Stage& stage;
  const PrivateValues& privates;
  const Site& site;
  const int64_t multiprocessors;
  const Tiling tiling;
  CodeWriter code;
  ElementEmitter emitter;

  // Must come before `tile` and `thread` are used.
  void begin(int64_t tiles, int64_t threads, int64_t cluster_tiles = 1);
  void set_run_length(int64_t length) { result_.run_length = length; }
  const Index& tile() const { return tile_; }
  const Index& thread() const { return thread_; }

  // The elements that fill a 128-bit access of the narrowest large tensor, cut down until they
  // divide `extent` and the code stays short.
  int64_t vector_width(int64_t extent) const;
  // How many vectors of this width a thread should have in flight, at most `wanted`.
  int64_t unrolling(int64_t width, int64_t wanted) const;

  Place place(const Index& position, int64_t count);
  // Worker i of n takes places i, i + n ... of `count`, and visits up to `unroll` at a time.
  void strided_loop(const Index& worker, int64_t workers, int64_t count, int64_t unroll,
                    const std::function<void(const std::vector<Place>&)>& visit);

  // Computes all of these outputs, then stores them: an output may share memory with an input.
  void write_outputs(const ValueList& outputs, const std::vector<Indices>& offsets,
                     const Exprs& valid);

  // A pointer to `count` registers' worth of shared memory.
  Expr allocate_shared(DType dtype, int64_t count);
  // Has `emit` start the copies of operands into it: early if the site wants that, or else now.
  void copy_ahead(const ValueList& operands, void (*emit)(StageWriter&));
  void barrier(Scope scope = Scope::kBlock);
  // The value of lane `own lane ^ mask`.
  Expr shuffle(DType dtype, const Expr& value, int64_t mask);

  StageCode finish();

 private:
  void load_early(const EarlyInputs& inputs);
  bool keeps_to_heads() const;

  StageCode result_;
  EarlyCode copies_;
  Index tile_;
  Index thread_;
};

// Combines neighbours, and then their results, so that few steps wait for each other.
Expr fold_pairwise(Exprs terms, const std::function<Expr(const Expr&, const Expr&)>& combine);

// The type whose bits pass a register between threads. One of bf16 holds an f32.
inline DType carrier_of(DType dtype) { return dtype == DType::kBF16 ? DType::kF32 : dtype; }

// first, first + 1 ... first + width - 1
Indices run_of(const Index& first, int64_t width);

}  // namespace reprise::stages
