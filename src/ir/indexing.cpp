#include "ir/indexing.h"

#include "ir/views.h"

namespace reprise::inline ir {

Dims window_sizes(const Op& scatter) {
  const WindowPlacement placement = window_placement(scatter);
  Dims sizes(scatter.result()->type.rank(), 1);
  for (size_t i = 0; i < placement.spanned_axes.size(); ++i)
    sizes[placement.spanned_axes[i]] = scatter.operands.back()->type.dims[placement.window_axes[i]];
  return sizes;
}

}  // namespace reprise::inline ir
