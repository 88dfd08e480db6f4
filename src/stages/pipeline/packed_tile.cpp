#include "stages/pipeline/packed_tile.h"

#include <utility>

#include "kernel/scalar_ops.h"
#include "stages/contract/staging.h"

namespace reprise::stages {

PackedTile::PackedTile(StageWriter& writer, const PipelinedDot& dot, int64_t columns, Cell first,
                       Index offset)
    : writer_(writer),
      code_(writer.code),
      op_(*writer.stage.contraction),
      dot_(dot),
      columns_(columns),
      first_(std::move(first)),
      offset_(std::move(offset)) {}

void PackedTile::for_each_run(
    int64_t length,
    const std::function<void(const Index&, const Index&, const Index&)>& visit) const {
  const int64_t terms = line_length(dot_.dtype);
  const int64_t row = (dot_.rhs_transposed ? terms : columns_) / length;
  const int64_t runs = terms * columns_ / length;
  for (int64_t first = 0; first < runs; first += writer_.thread().max() + 1) {
    const Index run = writer_.thread() + first;
    const Index major = floor_div(run, row);
    const Index minor = floor_mod(run, row) * length;
    code_.when(code_.within(run, 0, runs - 1), [&] {
      visit(run, dot_.rhs_transposed ? major : minor, dot_.rhs_transposed ? minor : major);
    });
  }
}

void PackedTile::fill() const {
  const DType stored = op_.operands[1]->type.dtype;
  const int64_t per_column = dot_.rhs_transposed ? 1 : 8 / dot_.bits;
  const int64_t per_term = dot_.rhs_transposed ? 8 / dot_.bits : 1;
  Contraction shape = dot_;
  shape.dtype = stored;
  shape.n /= per_column;
  shape.k /= per_term;
  shape.whole_k /= per_term;
  Operand codes(writer_, shape, Operand::Side::kRhs);
  for_each_run(8 * kRunBytes / dot_.bits, [&](auto& run, auto& column, auto& term) {
    const Cell cell{first_.batch, floor_div(first_.row_or_column + column, per_column),
                    floor_div(first_.term + term, per_term)};
    stage_run(code_, codes, offset_ + run * kRunBytes,
              dot_.rhs_transposed ? along_terms(cell, stored) : along_columns(cell, stored));
  });
}

std::vector<std::vector<Dequantiser::Factor>> PackedTile::load_factors() const {
  Cells cells;
  for_each_run(run_length(dot_.dtype), [&](auto& /*run*/, auto& column, auto& term) {
    const Cell cell{first_.batch, first_.row_or_column + column, first_.term + term};
    const Cells own =
        dot_.rhs_transposed ? along_terms(cell, dot_.dtype) : along_columns(cell, dot_.dtype);
    cells.insert(cells.end(), own.begin(), own.end());
  });
  std::vector<std::vector<Dequantiser::Factor>> factors(cells.size() / 2);
  for (size_t i = dot_.first_factor(); i < op_.operands.size(); ++i) {
    Contraction shape = dot_;
    shape.dtype = op_.operands[i]->type.dtype;
    const Exprs values =
        Operand(writer_, shape, Operand::Side::kRhs, op_.operands[i]).values(cells);
    for (size_t pair = 0; pair < factors.size(); ++pair) {
      Dequantiser::Factor bits = {to_bits(shape.dtype, values[2 * pair]),
                                  to_bits(shape.dtype, values[2 * pair + 1])};
      if (shape.dtype != DType::kF32)
        bits.fill(code_.let("u32", expr("{} | {} << 16", bits[0], bits[1])));
      factors[pair].push_back(bits);
    }
  }
  return factors;
}

void PackedTile::unpack(const SharedTile& wide) const {
  const Dequantiser dequantiser{dot_.code, dot_.dtype, op_.operands.back()->type.dtype};
  const int64_t length = run_length(dot_.dtype);
  // All loads come first, since the compiler cannot move one past a store.
  const auto factors = load_factors();
  Exprs loaded;
  for_each_run(length, [&](auto& run, auto& /*column*/, auto& /*term*/) {
    const std::string type = strf("RpVector<u32, {}>", dot_.bits / 4);
    loaded.push_back(code_.snapshot(type, expr("*(const {}*)(worker.shared + {})", type,
                                               offset_value(code_, offset_ + run * dot_.bits))));
  });
  size_t done = 0;
  for_each_run(length, [&](auto& /*run*/, auto& column, auto& term) {
    // Each half of a word holds so many codes, and the two halves are widened together.
    const int64_t apart = 16 / dot_.bits;
    const auto half = [&](int64_t element) {
      const Expr codes =
          expr("{}.at[{}] >> {}", loaded[done], element / (2 * apart), element % apart * dot_.bits);
      return expr("{}, {}", code_.let("u32", dequantiser.widened(codes)), element / apart % 2);
    };
    Exprs words;
    for (int64_t i = 0; i < length; i += 2) {
      const Expr low = half(i);
      const Expr codes = code_.let("u32", expr("rp_join_halves({}, {})", low, half(i + 1)));
      words.push_back(dequantiser.scaled(codes, factors[(done * length + i) / 2]));
    }
    put_run(code_, wide.place_of(code_, column, term), expr("RpWords{{{{{}}}}}", listed(words)));
    ++done;
  });
}

}  // namespace reprise::stages
