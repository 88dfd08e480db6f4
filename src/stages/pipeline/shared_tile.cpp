#include "stages/pipeline/shared_tile.h"

#include "stages/contract/staging.h"

namespace reprise::stages {

Index SharedTile::corner_of(const Index& across, const Index& term) const {
  const int64_t length = line_length(dtype);
  const Index line = terms_last ? across : floor_div(across, length) * length + term;
  const Index within = terms_last ? term : floor_mod(across, length);
  return offset + line * kSharedLineBytes + within * storage_bytes(dtype);
}

// Lines permute their runs, or with columns of f32 the pairs of runs that a warp reads together.
Index SharedTile::place_of(CodeWriter& code, const Index& across, const Index& term) const {
  const DType unit = terms_last ? DType::kBF16 : dtype;
  const int64_t piece = kFragmentColumns * storage_bytes(unit);
  const Indices at =
      delinearize(corner_of(across, term) - offset, {extent, kSharedLineBytes / piece, piece});
  return offset + permuted_offset(code, unit, kSharedLineBytes / piece, at[0], at[1]) + at[2];
}

void SharedTile::fill(StageWriter& writer, Operand& operand, const TileWindow& window) const {
  CodeWriter& code = writer.code;
  const int64_t length = line_length(dtype);
  const auto is_below = [&](const Index& place, const Expr& limit) {
    return limit.empty() ? Expr() : expr("{} < {}", code.value_of(place), limit);
  };
  const Index within = floor_mod(writer.thread(), kRunsOfALine) * run_length(dtype);
  const Index own_line = floor_div(writer.thread(), kRunsOfALine);
  for (int64_t first = 0; first < extent; first += own_line.max() + 1) {
    const Index line = own_line + first;
    const Index across = terms_last ? line : floor_div(line, length) * length + within;
    const Index term = terms_last ? within : floor_mod(line, length);
    const Cell cell{window.first.batch, window.first.row_or_column + across,
                    window.first.term + term};
    stage_run(code, operand, place_of(code, across, term),
              terms_last ? along_terms(cell, dtype) : along_columns(cell, dtype),
              both(is_below(across, window.across), is_below(term, window.terms)));
  }
}

}  // namespace reprise::stages
