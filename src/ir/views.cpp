#include "ir/views.h"

#include "ir/indexing.h"

#include <array>

namespace reprise::inline ir {
namespace {

constexpr std::array kBatchNames{"lhs_batching_dimensions", "rhs_batching_dimensions"};
constexpr std::array kContractedNames{"lhs_contracting_dimensions", "rhs_contracting_dimensions"};

}  // namespace

DotSide dot_side(const Op& dot, size_t operand) {
  DotSide side{dot.operands[operand], dot.attributes.dims(kBatchNames.at(operand)),
               dot.attributes.dims(kContractedNames.at(operand))};
  side.free = other_axes(side.value->type.rank(), concat(side.batch, side.contracted));
  return side;
}

void set_dot_side(Attributes& dot, size_t operand, const Dims& batch, const Dims& contracted) {
  dot.set(kBatchNames.at(operand), batch);
  dot.set(kContractedNames.at(operand), contracted);
}

int64_t dot_depth(const Op& dot) {
  const DotSide lhs = dot_side(dot, 0);
  return lhs.size(lhs.contracted);
}

WindowPlacement window_placement(const Op& op) {
  const IndexingNames& names = indexing_names(op);
  const Dims& batch = op.attributes.dims(names.operand_batching);
  return {op.attributes.dims(names.window_axes),
          other_axes(op.operands[0]->type.rank(),
                     concat(op.attributes.dims(names.dropped_axes), batch)),
          batch,
          op.attributes.dims(names.indices_batching),
          op.attributes.dims(names.index_map),
          op.attributes.integer("index_vector_dim")};
}

}  // namespace reprise::inline ir
