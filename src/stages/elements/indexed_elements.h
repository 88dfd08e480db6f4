#pragma once

#include "ir/views.h"
#include "stages/elements/element_emitter.h"

namespace reprise::stages {

// For an op that is_indexed().
Exprs indexed_elements(ElementEmitter& emitter, const Op& op, const Indices& offsets);

// Where a gather or a dynamic slice finds these elements in its operand.
Indices selected_offsets(ElementEmitter& emitter, const Op& op, const Indices& offsets);

struct PlacedElement {
  // In the operand, if the window started at zero on the indexed axes.
  Indices coordinates;
  // The window's start on each of the indexed axes, as the indices give it.
  Tuple starts;
};

PlacedElement place_element(ElementEmitter& emitter, const WindowPlacement& placement,
                            int64_t operand_rank, const Value* indices, const Indices& at);

// The start of a dynamic slice or update, clamped; the scalars begin at operand `first`.
Indices clamped_start(ElementEmitter& emitter, const Op& op, size_t first, const Dims& sizes);

// Where an update or a share begins in its result, for the part of a loop kernel that runs it.
Indices start_of_write(ElementEmitter& emitter, const Op& op);
// Whether the element at these coordinates of an update is not one of a neighbouring part's lanes.
Expr is_written_by_own_part(ElementEmitter& emitter, const Op& op, const Indices& at);

// The offset in `whole` of the element at `offset` in a part that begins at `start`.
Index offset_in_whole(const Index& offset, const Dims& part, const Indices& start,
                      const Dims& whole);

}  // namespace reprise::stages
