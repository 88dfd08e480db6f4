#include "ir/pipelined_dot.h"

#include <algorithm>

namespace reprise::inline ir {
namespace {

// A block keeps the start of each in shared memory.
constexpr int64_t kMostGroups = 1024;
// Places along an axis, and the numbers of tiles, have 32 bits.
constexpr int64_t kMostPlaces = int64_t{1} << 30;
constexpr int64_t kSmallestTileSide = 32;
constexpr int64_t kTypicalTileSide = 128;
// So many make up for storing the part's sums in f32.
constexpr int64_t kLeastTermsOfAPart = 512;

int64_t count_tiles(const PipelinedDot& dot, int64_t side) {
  const int64_t rows = ceil_div(dot.m, side);
  return (dot.ragged == PipelinedDot::Ragged::kRows ? rows + dot.batch : rows * dot.batch) *
         ceil_div(dot.n, side);
}

}  // namespace

int64_t PipelinedDot::lhs_elements() const {
  return (ragged == Ragged::kNothing ? batch / parts() : 1) * m * operand_k();
}

int64_t PipelinedDot::rhs_elements() const {
  return (ragged == Ragged::kTerms ? 1 : batch / parts()) * operand_k() * n;
}

bool PipelinedDot::has_sizes_in_range() const {
  return std::min({batch, m, n, k}) > 0 && (ragged == Ragged::kNothing || batch <= kMostGroups) &&
         std::max({m, n, k, count_tiles(*this, kSmallestTileSide)}) <= kMostPlaces;
}

int64_t PipelinedDot::parts_to_fill(int multiprocessors) const {
  if (ragged == Ragged::kRows) return 1;
  const int64_t terms = ragged == Ragged::kTerms ? k / batch : k;
  return std::max<int64_t>(
      std::min(multiprocessors / count_tiles(*this, kTypicalTileSide), terms / kLeastTermsOfAPart),
      1);
}

Attributes PipelinedDot::attributes(Attributes others) const {
  add_attributes(*this, others);
  others.set("ragged", static_cast<int64_t>(ragged));
  others.set("codes", Dims{bits, static_cast<int64_t>(code)});
  return others;
}

PipelinedDot PipelinedDot::of(const Op& op) {
  const Dims& codes = op.attributes.dims("codes");
  return {contraction_of(op), static_cast<Ragged>(op.attributes.integer("ragged")), codes[0],
          static_cast<DType>(codes[1])};
}

}  // namespace reprise::inline ir
