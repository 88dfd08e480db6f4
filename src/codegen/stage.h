#pragma once

#include <cstdint>
#include <unordered_set>
#include <vector>

#include "ir/module.h"
#include "ir/reduction.h"

namespace reprise {

using ValueList = std::vector<const Value*>;
using ValueSet = std::unordered_set<const Value*>;

// One pass over one iteration space, with the producers of its operands fused into its reads.
struct Stage {
  enum class Kind : uint8_t {
    kMap,
    // Reductions of rows, maps over their results, and maps over the rows that may use both.
    kRowReduce,
    // Reductions of columns, maps over their results, and maps over their input.
    kColumnReduce,
    // These hold one op, and change its outputs in place. A share counts as an update.
    kUpdate,
    kScatter,
    kSort,
    // One op too, but out of place.
    kMerge,
  };

  Kind kind = Kind::kMap;
  // The size of the iteration space: for a reduction, of its input.
  int64_t elements = 0;
  ReductionShape shape;
  // What it computes once for each element or result, producers first. Every other op between
  // these and the inputs is evaluated wherever it is needed.
  std::vector<const Op*> ops;
  // For each of `ops`, how many rounds of reduction come before its results are known.
  std::vector<int> rounds;
  // Those of `ops` that many threads compute together.
  std::vector<const Op*> reductions;
  ValueList inputs;
  ValueList outputs;
  // Inputs of the iteration space's size of which each thread reads only the elements that it
  // computes. An output of the same size may take their place.
  ValueSet lockstep_inputs;
  // Transposes that move the innermost axis, and are read element for element.
  std::vector<const Op*> transposes;
  // Roughly the instructions for one element.
  int64_t cost = 0;
  // Whether each block of the next stage runs all of this one first, into its shared memory.
  bool is_repeated = false;
};

// Values whose bits only one op ever sees. See "Numbers" in docs/architecture.md.
struct PrivateValues {
  // Products of f32 or f64 that may merge into their user's addition.
  ValueSet contractible;
  // Quotients that are rounded to a narrow float at once, so need not be exact in f32.
  ValueSet coarse;
};

// One way to spread a stage over threads.
struct Tiling {
  const char* name = "default";
  int64_t max_width = 8;
  // How much a thread of a reduction takes at a time, in halves of the usual amount.
  int64_t depth = 2;
  // In a loop kernel, the threads that the stage must make do with: a power of two. Elsewhere 0.
  int64_t threads = 0;
};

}  // namespace reprise
