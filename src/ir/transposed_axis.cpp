#include "ir/transposed_axis.h"

namespace reprise::inline ir {

std::optional<TransposedAxis> transposed_axis(const Op& op) {
  if (op.kind != OpKind::kTranspose) return std::nullopt;
  const Dims& dims = op.result()->type.dims;
  const Dims source_strides =
      pick(row_major_strides(op.operands[0]->type.dims), op.attributes.dims("permutation"));
  TransposedAxis axis;
  for (size_t i = dims.size(); i-- > 0;) {
    if (dims[i] == 1) continue;
    if (source_strides[i] == axis.length) {
      axis.length *= dims[i];
    } else if (axis.length == 1) {
      axis.stride *= dims[i];
    } else {
      break;
    }
  }
  // With a short side and short rows, the lines that a block reads stay in its cache.
  const int64_t least_stride = axis.length < kShortestTileSide ? 1024 : kShortestTileSide;
  if (axis.length == 1 || axis.stride < least_stride) return std::nullopt;
  return axis;
}

}  // namespace reprise::inline ir
