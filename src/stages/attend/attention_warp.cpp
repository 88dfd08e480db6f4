#include "stages/attend/attention_warp.h"

#include "ir/builder.h"
#include "ir/queries.h"
#include "kernel/scalar_ops.h"
#include "stages/attend/flash_variants.h"

namespace reprise::stages {

AttentionWarp::AttentionWarp(StageWriter& writer)
    : writer_(writer),
      code_(writer.code),
      op_(*writer.stage.ops[0]),
      attention_(with_tiling(flash_attention_of(op_), writer.tiling)),
      totals_(attention_.results.size()) {}

Contraction as_lhs(const Value* tensor) {
  const Dims& dims = tensor->type.dims;
  return {.dtype = tensor->type.dtype, .batch = dims[0], .m = dims[1], .k = dims[2]};
}

// The thread's run of a chunk's features. Where it can, it leaves gaps for the next row's banks.
Index AttentionWarp::run_in(int64_t chunks, int64_t chunk) const {
  if (chunk / 2 * 2 + 1 == chunks) return quarter_ + 4 * chunk;
  return quarter_ * 2 + (chunk / 2 * 8 + chunk % 2);
}

void AttentionWarp::load_own_rows(const Value* matrix, int64_t chunks) {
  const Contraction shape = as_lhs(matrix);
  Operand operand(writer_, shape, Operand::Side::kLhs, matrix);
  Exprs& words = own_rows_[matrix] = {};
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    for (const Place& row : rows_) {
      const Cells cells =
          along_terms({batch_, row.position, run_in(chunks, chunk) * kRun}, shape.dtype);
      words.push_back(code_.snapshot("RpWords", run_words(operand, cells)));
    }
  }
}

void AttentionWarp::settle_own_rows(const Value* matrix, bool for_bytes) {
  for (Expr& words : own_rows_.at(matrix)) {
    words = code_.snapshot("RpWords",
                           expr("{}({})", for_bytes ? "rp_paired_terms<2>" : "rp_moved", words));
  }
}

void AttentionWarp::start_totals(size_t result) {
  const Value* operand = op_.operands[result];
  const bool reduces = attention_.results[result].combiner.has_value();
  const int64_t count = reduces ? std::ssize(rows_) : features_of(operand) / kFragmentColumns;
  for (int64_t i = 0; i < count; ++i) {
    totals_[result].push_back(
        reduces ? code_.variable(register_type(operand->type.dtype), writer_.emitter.value(operand))
                : code_.variable("RpSums", "{}"));
  }
}

std::vector<Place> AttentionWarp::own_columns(const Index& first) {
  const int64_t width = attention_.columns % kRun == 0 ? kRun : 1;
  std::vector<Place> columns;
  for (int64_t i = 0; i < kRun; ++i) {
    const Place run = writer_.place(floor_div(first + i, width), attention_.columns / width);
    columns.push_back({run.position * width + i % width, run.valid});
  }
  return columns;
}

Exprs AttentionWarp::products(size_t argument,
                              const std::function<Expr(int64_t, int64_t)>& words_of) {
  const Value* matrix = op_.operands[attention_.origins[argument].index];
  const std::span own = own_rows_.at(matrix);
  Exprs fragments(4);
  for (Expr& sums : fragments) sums = code_.variable("RpSums", "{}");
  for (int64_t chunk = 0; chunk * rows_.size() < own.size(); ++chunk) {
    for (int64_t i = 0; i < 4; ++i) {
      multiply(matrix->type.dtype, fragments[i], own.subspan(chunk * rows_.size(), rows_.size()),
               words_of(i, chunk));
    }
  }
  const DType dtype = op_.regions[0].arguments[argument]->type.dtype;
  Exprs values;
  for (int64_t term = 0; term < std::ssize(rows_) * kRun; ++term)
    values.push_back(rounded(dtype, fragments[term % kRun / 2], term / kRun * 2 + term % 2));
  return values;
}

Exprs AttentionWarp::given_values(size_t argument, const std::vector<Place>& columns) {
  const auto [kind, index] = attention_.origins[argument];
  if (kind == FlashAttention::Origin::Kind::kReduction) {
    Exprs values;
    for (const Expr& total : totals_[index]) values.insert(values.end(), kRun, total);
    return values;
  }
  const Value* tensor = op_.operands[index];
  Indices offsets;
  for (const Place& row : rows_) {
    const Index own = tensor->type.dims[1] > 1 ? row.position : 0;
    for (const Place& column : columns)
      offsets.push_back(linearize({batch_, own, column.position}, tensor->type.dims));
  }
  return writer_.emitter.values(tensor, offsets);
}

Expr AttentionWarp::term_of(size_t result) {
  const Value* term = op_.regions[0].results[result];
  if (attention_.results[result].combiner) return writer_.emitter.value(term);
  if (defined_by(term, OpKind::kConvert) != nullptr && code_.recall(term, 0) == nullptr &&
      term->op->operands[0]->type.dtype == DType::kF32) {
    term = term->op->operands[0];
  }
  return convert(term->type.dtype, DType::kF32, writer_.emitter.value(term));
}

void AttentionWarp::multiply(DType dtype, const Expr& sums, std::span<const Expr> rows,
                             const Expr& column) {
  code_.call(expr("rp_multiply<kRp_{}>(worker, {}, {}, {}, {})", dtype_name(dtype), sums, rows[0],
                  rows.size() > 1 ? rows[1] : "RpWords{}", column));
}

Expr AttentionWarp::rounded(DType dtype, const Expr& sums, int64_t i) {
  return code_.snapshot(register_type(dtype),
                        convert(DType::kF32, dtype, expr("{}.at[{}]", sums, i)));
}

Expr AttentionWarp::combine(size_t result, const Expr& a, const Expr& b) {
  const Region combiner = combiner_region(
      attention_.results[result].combiner.value_or(OpKind::kAdd), op_.result(result)->type.dtype);
  return writer_.emitter.apply(combiner, {a, b})[0];
}

Expr AttentionWarp::across_quarters(size_t result, const Expr& own) {
  const DType dtype = op_.result(result)->type.dtype;
  Expr total = code_.snapshot(register_type(dtype), own);
  for (const int mask : {1, 2}) total = combine(result, total, writer_.shuffle(dtype, total, mask));
  return total;
}

void AttentionWarp::reduce(size_t result, const Exprs& terms, const std::vector<Place>& columns) {
  const Expr initial = writer_.emitter.value(op_.operands[result]);
  const char* type = register_type(op_.result(result)->type.dtype);
  for (size_t row = 0; row < rows_.size(); ++row) {
    Exprs tree;
    for (int64_t i = 0; i < kRun; ++i)
      tree.push_back(where(columns[i], type, terms[row * kRun + i], initial));
    const Expr own = fold_pairwise(tree, [&](auto& a, auto& b) { return combine(result, a, b); });
    const Expr& total = totals_[result][row];
    code_.assign(total, combine(result, code_.snapshot(type, total), own));
  }
}

Expr AttentionWarp::where(const Place& column, const char* type, const Expr& term,
                          const Expr& otherwise) {
  if (column.valid.empty()) return term;
  return code_.let(type, expr("{} ? {} : {}", column.valid, term, otherwise));
}

Exprs AttentionWarp::packed_rows(size_t result, DType dtype, Exprs terms,
                                 const std::vector<Place>& columns) {
  for (size_t i = 0; i < terms.size(); ++i)
    terms[i] = where(columns[i % kRun], "float", terms[i], "0.0f");
  Exprs rows;
  Exprs rests;
  for (size_t first = 0; first < terms.size(); first += kRun) {
    if (dtype == DType::kF32) {
      const auto half = [&](size_t start) {
        const Exprs four(terms.begin() + start, terms.begin() + start + kRun / 2);
        return code_.snapshot("RpWords", expr("rp_tf32({})", packed_words(dtype, four)));
      };
      rows.push_back(half(first));
      rests.push_back(half(first + kRun / 2));
      continue;
    }
    const Expr run = listed(std::span(terms).subspan(first, kRun));
    rows.push_back(
        code_.snapshot("RpWords", expr("rp_narrowed<kRp_{}>({})", dtype_name(dtype), run)));
    if (!attention_.results[result].has_wide_terms) continue;
    rests.push_back(code_.snapshot(
        "RpWords", expr("rp_rest_of({}, RpVector<float, 8>{{{{{}}}}})", rows.back(), run)));
  }
  rows.insert(rows.end(), rests.begin(), rests.end());
  return rows;
}

void AttentionWarp::multiply_terms(size_t result, DType dtype, const Exprs& terms,
                                   const std::vector<Place>& columns,
                                   const std::function<Expr(int64_t)>& words_of) {
  const Exprs rows = packed_rows(result, dtype, terms, columns);
  for (int64_t i = 0; i < std::ssize(totals_[result]); ++i) {
    const Expr words = code_.snapshot("RpWords", words_of(i));
    for (size_t first = 0; first < rows.size(); first += rows_.size())
      multiply(dtype, totals_[result][i], std::span(rows).subspan(first, rows_.size()), words);
  }
}

Index AttentionWarp::offset_of(size_t result, const Place& row) const {
  const Indices at = delinearize(batch_ * attention_.rows + row.position, attention_.row_dims);
  Index offset;
  for (size_t i = 0; i < at.size(); ++i)
    offset = offset + at[i] * attention_.results[result].strides[i];
  return offset;
}

void AttentionWarp::store(size_t result, const Indices& offsets, const Exprs& values) {
  const Value* output = op_.result(result);
  code_.store(writer_.emitter.output_pointer(output), output->type.dtype, offsets, values);
}

}  // namespace reprise::stages
