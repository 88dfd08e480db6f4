#pragma once

#include "ir/pipelined_dot.h"
#include "stages/contract/codes.h"
#include "stages/pipeline/shared_tile.h"

namespace reprise::stages {

// One step's quantised weights. Their codes lie in shared memory in the order that they have in
// device memory, until the block unpacks them into a SharedTile for the tensor cores.
class PackedTile {
 public:
  // `first` is the tile's first cell of rhs.
  PackedTile(StageWriter& writer, const PipelinedDot& dot, int64_t columns, Cell first,
             Index offset);

  // All threads of the block start to copy the codes.
  void fill() const;
  void unpack(const SharedTile& wide) const;

 private:
  // Visits the thread's runs of so many elements: their numbers, and their first cells in the tile.
  void for_each_run(
      int64_t length,
      const std::function<void(const Index&, const Index&, const Index&)>& visit) const;
  // The zeros, if any, and the scales, for each pair of elements that the thread unpacks.
  std::vector<std::vector<Dequantiser::Factor>> load_factors() const;

  StageWriter& writer_;
  CodeWriter& code_;
  const Op& op_;
  const PipelinedDot& dot_;
  int64_t columns_;
  Cell first_;
  Index offset_;
};

}  // namespace reprise::stages
