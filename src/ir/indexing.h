#pragma once

#include "ir/module.h"

namespace reprise::inline ir {

// Gather and scatter index alike, under different names.
struct IndexingNames {
  const char* window_axes;
  const char* dropped_axes;
  const char* operand_batching;
  const char* indices_batching;
  const char* index_map;
};

inline constexpr IndexingNames kGatherNames = {"offset_dims", "collapsed_slice_dims",
                                               "operand_batching_dims",
                                               "start_indices_batching_dims", "start_index_map"};
inline constexpr IndexingNames kScatterNames = {
    "update_window_dims", "inserted_window_dims", "input_batching_dims",
    "scatter_indices_batching_dims", "scatter_dims_to_operand_dims"};

inline const IndexingNames& indexing_names(const Op& op) {
  return op.kind == OpKind::kGather ? kGatherNames : kScatterNames;
}

// Along each axis of its operand, as a gather's `slice_sizes` are.
Dims window_sizes(const Op& scatter);

}  // namespace reprise::inline ir
