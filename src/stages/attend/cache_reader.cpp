#include "stages/attend/cache_reader.h"

#include "kernel/scalar_ops.h"
#include "stages/attend/attention_warp.h"

namespace reprise::stages {

ColumnTables::ColumnTables(StageWriter& writer, const DecodingSizes& sizes, const WarpRing& ring,
                           Index batch, Index warp, int64_t warps)
    : writer_(writer),
      op_(*writer.stage.ops[0]),
      sizes_(sizes),
      ring_(ring),
      batch_(std::move(batch)),
      warp_(std::move(warp)),
      warps_(warps) {}

Index ColumnTables::place_of(size_t operand, const Index& row, const Index& step,
                             const Index& column) const {
  const Value* table = op_.operands[operand];
  const int64_t rows = table->type.dims[1];
  return (ring_.warp * rows + (rows > 1 ? row : 0)) * sizes_.table_pitch(table) +
         step * kFlashChunk + column;
}

void ColumnTables::fill() {
  for (const auto& entry : sizes_.table_offsets) {
    const size_t operand = entry.first;
    const Contraction shape = as_lhs(op_.operands[operand]);
    Operand table(writer_, shape, Operand::Side::kLhs, op_.operands[operand]);
    const int64_t length = run_length(shape.dtype);
    const Dims runs = {shape.m, sizes_.steps, kFlashChunk / length};
    writer_.strided_loop(ring_.lane, kWarpThreads, product(runs), 1, [&](const auto& places) {
      const Indices at = delinearize(places[0].position, runs);
      const Index column = (at[1] * warps_ + warp_) * kFlashChunk + at[2] * length;
      const Index place = place_of(operand, at[0], at[1], at[2] * length);
      writer_.code.when(places[0].valid, [&] {
        stage_run(writer_.code, table, place * storage_bytes(shape.dtype) + entry.second,
                  along_terms({batch_, at[0], column}, shape.dtype));
      });
    });
  }
}

Expr ColumnTables::at(size_t operand, const Index& row, const Index& step, const Index& column) {
  const DType dtype = op_.operands[operand]->type.dtype;
  const std::string pointer = strf("const {}*", storage_type(dtype));
  const Expr table = writer_.code.let(
      pointer, expr("({})(worker.shared + {})", pointer, sizes_.table_offsets.at(operand)));
  return writer_.code.load(table, dtype, place_of(operand, row, step, column));
}

CacheReader::CacheReader(StageWriter& writer, size_t operand, ColumnTables& tables, WarpRing& ring)
    : writer_(writer),
      code_(writer.code),
      matrix_(writer.stage.ops[0]->operands[operand]),
      tables_(tables),
      ring_(ring),
      runs_(DecodingSizes::row_bytes(matrix_) / kRunBytes),
      dequantiser_{matrix_->type.dtype, matrix_->type.dtype, matrix_->type.dtype} {
  const Op& op = *writer.stage.ops[0];
  const FlashAttention attention = flash_attention_of(op);
  for (const auto& [codes, factors] : attention.quantised) {
    if (codes != operand) continue;
    factors_ = factors;
    dequantiser_.dtype = op.operands[attention.keys() - 1]->type.dtype;
    if (!factors.empty()) dequantiser_.factors = op.operands[factors[0]]->type.dtype;
  }
}

void CacheReader::copy(const Index& slot, const Index& batch, const Index& first_column) {
  const Contraction shape = as_lhs(matrix_);
  Operand operand(writer_, shape, Operand::Side::kLhs, matrix_);
  ring_.copy_rows(operand, slot, runs_, [&](const Index& row, const Index& run) {
    return along_terms({batch, first_column + row, run * run_length(shape.dtype)}, shape.dtype);
  });
}

// The word's two codes belong to these columns of the step.
Expr CacheReader::widened(const Expr& word, const Index& step, const Index& low,
                          const Index& high) {
  std::vector<Dequantiser::Factor> parts;
  for (const size_t factor : factors_) {
    const DType dtype = dequantiser_.factors;
    Dequantiser::Factor& bits = parts.emplace_back();
    bits = {to_bits(dtype, tables_.at(factor, 0, step, low)),
            to_bits(dtype, tables_.at(factor, 0, step, high))};
    if (dtype != DType::kF32)
      bits[0] = code_.let("u32", expr("rp_join_halves({}, 0, {}, 0)", bits[0], bits[1]));
  }
  return dequantiser_.scaled(dequantiser_.widened(word), parts);
}

Expr CacheReader::features(const Index& step, int64_t fragment, const Index& run) {
  const Index place = ring_.group + 8 * fragment;
  if (!has_bytes()) return expr("*(const RpWords*)({})", ring_.run_at(step, runs_, place, run));
  const Expr codes =
      code_.let("RpWords",
                expr("*(const RpWords*)({})", ring_.run_at(step, runs_, place, floor_div(run, 2))));
  const Index column = WarpRing::row_at(place);
  Exprs pairs;
  for (int64_t i = 0; i < 4; ++i) {
    const Expr word = expr("({}.at[{}] >> {})", codes, run.constant() % 2 * 2 + i / 2, i % 2 * 8);
    pairs.push_back(widened(word, step, column, column));
  }
  return expr("RpWords{{{{{}}}}}", listed(pairs));
}

// Two neighbouring bytes are gathered as one element, so a fragment has every other feature.
Expr CacheReader::columns(const Index& slot, const Index& step, int64_t fragment) {
  const auto gathered = [&](int64_t run) {
    return expr("rp_gather_columns_16(worker, {})", ring_.run_at(slot, runs_, ring_.lane, run));
  };
  if (!has_bytes()) return gathered(fragment);
  const Expr codes = code_.let("RpWords", gathered(fragment / 2));
  Exprs pairs;
  for (int64_t i = 0; i < 4; ++i) {
    const Index column = ring_.quarter * 8 + 2 * i;
    pairs.push_back(
        widened(expr("({}.at[{}] >> {})", codes, i, fragment % 2 * 8), step, column, column + 1));
  }
  return expr("RpWords{{{{{}}}}}", listed(pairs));
}

Index CacheReader::feature_of(int64_t fragment, const Index& place) const {
  const int64_t together = has_bytes() ? 2 : 1;
  return (place + fragment / together * kFragmentColumns) * together + fragment % together;
}

}  // namespace reprise::stages
