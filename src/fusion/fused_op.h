#pragma once

#include <optional>
#include <vector>

#include "stages/stage.h"

namespace reprise::fusion {

struct Read {
  const Value* value;
  // Whether iteration i reads only element i / k, where the value has one element for each k
  // iterations: the thread's own element, or its row's.
  bool aligned;
};

// An op whose results are stored, with everything that is fused into it.
struct FusedOp {
  const Op* op;
  stages::Stage::Kind kind = stages::Stage::Kind::kMap;
  int64_t elements = 0;
  ReductionShape shape;
  // The stored values at which the fused expression ends, each once.
  std::vector<Read> reads;
  std::vector<const Op*> reordered;
  int64_t cost = 0;
  // See Stage.
  int64_t widest_run = stages::kWidestRun;
};

FusedOp trace_fused_op(const Op& op, const ValueSet& stored);

}  // namespace reprise::fusion
