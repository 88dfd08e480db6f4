#include "stages/contract/staging.h"

#include <algorithm>
#include <tuple>

#include "ir/queries.h"
#include "kernel/scalar_ops.h"

namespace reprise::stages {
namespace {

// A thread holds 16 bytes of each of a window's taps in registers.
constexpr int64_t kMostTapsAtOnce = 9;

Index offset_in_blocks(int64_t fragments, const Index& chunk, const Index& fragment,
                       const Index& lane) {
  return (chunk * fragments + fragment) * kStagedBlockBytes + lane * kRunBytes;
}

// Null unless the stage widens its rhs from int8 to 16 bits, and does nothing else to it.
const Value* bytes_of_rhs(const Stage& stage) {
  const Value* value = stage.contraction->operands[1];
  if (storage_bytes(value->type.dtype) != 2) return nullptr;
  while (std::ranges::count(stage.inputs, value) == 0) {
    const OpKind kind = value->op->kind;
    if (kind != OpKind::kReshape && kind != OpKind::kConvert) break;
    value = value->op->operands[0];
    if (kind == OpKind::kConvert) return value->type.dtype == DType::kI8 ? value : nullptr;
  }
  return nullptr;
}

// Nothing unless the value lies in an input, in whole and aligned runs along one of its axes.
std::optional<RhsLayout> layout_in_runs(const Stage& stage, const PrivateValues& privates,
                                        const Value* value) {
  const Site anywhere;
  StageWriter probe(stage, privates, anywhere, {});
  const Contraction c = contraction_of(*stage.contraction);
  Operand rhs(probe, c, Operand::Side::kRhs, value);
  const DType dtype = value->type.dtype;
  const int64_t run = run_length(dtype);
  const Index batch = probe.code.index("batch", c.batch);
  const auto any = [&](const char* name, int64_t count, int64_t step) {
    return probe.code.index(name, ceil_div(count, step)) * step;
  };
  if (rhs.address(along_terms({batch, any("column", c.n, 1), any("terms", c.k, run)}, dtype))) {
    return RhsLayout::kTermsLast;
  }
  if (rhs.address(along_columns({batch, any("columns", c.n, run), any("term", c.k, 1)}, dtype))) {
    return RhsLayout::kColumnsLast;
  }
  return std::nullopt;
}

// What is one piece in memory stays one in shared memory: copies that scatter it are three times
// slower. Two neighbouring bytes of int8 are laid out as one element of 16 bits would be.
class Stager {
 public:
  explicit Stager(StageWriter& writer)
      : tile_(writer),
        code_(writer.code),
        dtype_(tile_.contraction.dtype),
        source_(tile_.tiles.keeps_bytes ? bytes_of_rhs(writer.stage)
                                        : writer.stage.contraction->operands[1]),
        rhs_(writer, tile_.contraction, Operand::Side::kRhs, source_),
        layout_(staged_layout(tile_)),
        chunks_(tile_.sizes.block_chunks / paired(RhsLayout::kTermsLast)),
        run_(run_length(dtype_)),
        fragments_(tile_.sizes.columns / kFragmentColumns / paired(RhsLayout::kColumnsLast)) {}

  void emit() {
    if (layout_ == RhsLayout::kColumnsLast) {
      copy_runs_of_columns();
    } else if (layout_ == RhsLayout::kTermsLast) {
      copy_runs_of_terms();
    } else {
      const int64_t taps = tile_.contraction.taps();
      const bool starts_at_first_tap = tile_.tiles.split == 1 || chunks_ % taps == 0;
      gather_runs_of_terms(layout_ == RhsLayout::kTapsLast && starts_at_first_tap ? taps : 1);
    }
  }

 private:
  int64_t paired(RhsLayout layout) const {
    return tile_.tiles.keeps_bytes && layout_ == layout ? 2 : 1;
  }

  // A thread keeps its place among the `inner` dimensions, so that its addresses step evenly.
  void for_each_run(int64_t outer, const Dims& inner,
                    const std::function<void(const Index&, const Indices&)>& visit) {
    StageWriter& writer = tile_.writer;
    const int64_t across = std::min(product(inner), tile_.sizes.threads);
    const int64_t down = tile_.sizes.threads / across;
    const Place worker = writer.place(floor_div(writer.thread(), across), down);
    writer.strided_loop(
        floor_mod(writer.thread(), across), across, product(inner), 1, [&](const auto& own) {
          code_.when(both(worker.valid, own[0].valid), [&] {
            const Indices at = delinearize(own[0].position, inner);
            writer.strided_loop(worker.position, down, outer, 4,
                                [&](const std::vector<Place>& places) {
                                  for (const Place& place : places)
                                    code_.when(place.valid, [&] { visit(place.position, at); });
                                });
          });
        });
  }

  Index offset_of_terms(const Index& chunk, const Index& column, const Index& quarter) {
    if (tile_.tiles.by_groups) {
      return permuted_offset(code_, dtype_, 8, floor_div(chunk, 2) * tile_.sizes.columns + column,
                             floor_mod(chunk, 2) * 4 + quarter);
    }
    return offset_in_blocks(fragments_, chunk, floor_div(column, kFragmentColumns),
                            floor_mod(column, kFragmentColumns) * 4 + quarter);
  }

  Cells terms(const Index& chunk, const Index& column, const Index& quarter) const {
    const DType dtype = source_->type.dtype;
    return along_terms(tile_.rhs_cell(column, (chunk * 4 + quarter) * run_length(dtype)), dtype);
  }

  void copy_runs_of_terms() {
    const int64_t together = tile_.tiles.by_groups ? 2 : 1;
    for_each_run(chunks_ / together, {tile_.sizes.columns, together, 4},
                 [&](const Index& outer, const Indices& at) {
                   const Index chunk = outer * together + at[1];
                   stage_run(code_, rhs_, offset_of_terms(chunk, at[0], at[2]),
                             terms(chunk, at[0], at[2]));
                 });
  }

  // For warps, a chunk's rows are in the order in which rp_gather_columns_16 or _32 takes its
  // terms.
  void copy_runs_of_columns() {
    const int64_t halves = kFragmentColumns / run_;
    const int64_t per_word = run_ / 4;
    for_each_run(
        chunks_, {4, 4, per_word, fragments_, halves}, [&](const Index& chunk, const Indices& at) {
          const Index row = chunk * (4 * run_) + at[0] * run_ + at[1] * per_word + at[2];
          const Index term = tile_.tiles.by_groups
                                 ? row
                                 : chunk * (4 * run_) + at[1] * run_ + at[0] * per_word + at[2];
          const Index column = (at[3] * kFragmentColumns + at[4] * run_) * paired(layout_);
          stage_run(code_, rhs_,
                    permuted_offset(code_, dtype_, fragments_, row, at[3]) + at[4] * kRunBytes,
                    along_columns(tile_.rhs_cell(column, term), source_->type.dtype));
        });
  }

  // The same run of each of a window's taps, from the runs that hold them in turn. Nothing if they
  // do not lie so in an input.
  Exprs separate_taps(const Index& first_chunk, const Index& column, const Index& quarter) {
    const int64_t taps = tile_.contraction.taps();
    Exprs loaded;
    for (int64_t first = 0; first < taps * run_; first += run_) {
      Cells cells;
      for (int64_t i = first; i < first + run_; ++i) {
        cells.push_back(terms(first_chunk + i % taps, column, quarter)[i / taps]);
      }
      const auto from = rhs_.address(cells);
      if (!from) return {};
      loaded.push_back(expr("rp_load_words({}, {})", from->pointer, from->valid));
    }
    for (Expr& words : loaded) words = code_.snapshot("RpWords", words);
    const auto half = [&](int64_t i) {
      return expr("{}.at[{}], {}", loaded[i / 8], i % 8 / 2, i % 2);
    };
    Exprs runs;
    for (int64_t tap = 0; tap < taps; ++tap) {
      Exprs words;
      for (int64_t i = tap; i < taps * run_; i += 2 * taps) {
        words.push_back(expr("rp_join_halves({}, {})", half(i), half(i + taps)));
      }
      runs.push_back(expr("RpWords{{{{{}}}}}", listed(words)));
    }
    return runs;
  }

  // A thread takes the same run of so many chunks, and starts several such loads before it waits.
  void gather_runs_of_terms(int64_t together) {
    const Dims dims = {tile_.sizes.columns, ceil_div(chunks_, together), 4};
    const auto gather = [&](const std::vector<Place>& places) {
      std::vector<std::tuple<Expr, Index, Expr>> runs;
      for (const Place& place : places) {
        const Indices at = delinearize(place.position, dims);
        const Exprs separated =
            together > 1 && run_ == 8 ? separate_taps(at[1] * together, at[0], at[2]) : Exprs();
        for (int64_t i = 0; i < together; ++i) {
          const Index chunk = at[1] * together + i;
          runs.emplace_back(both(place.valid, code_.within(chunk, 0, chunks_ - 1)),
                            offset_of_terms(chunk, at[0], at[2]),
                            separated.empty()
                                ? packed_words(dtype_, rhs_.values(terms(chunk, at[0], at[2])))
                                : separated[i]);
        }
      }
      for (const auto& run : runs) {
        code_.when(std::get<0>(run), [&] { put_run(code_, std::get<1>(run), std::get<2>(run)); });
      }
    };
    tile_.writer.strided_loop(tile_.writer.thread(), tile_.sizes.threads, product(dims),
                              layout_ == RhsLayout::kTapsLast ? 4 : 2, gather);
  }

  const BlockTile tile_;
  CodeWriter& code_;
  DType dtype_;
  const Value* source_;
  Operand rhs_;
  RhsLayout layout_;
  int64_t chunks_;
  int64_t run_;
  int64_t fragments_;
};

}  // namespace

RhsLayout rhs_layout(const Stage& stage, const PrivateValues& privates) {
  if (const auto layout = layout_in_runs(stage, privates, stage.contraction->operands[1]))
    return *layout;
  const Contraction c = contraction_of(*stage.contraction);
  // What is computed element by element is read in runs too, as its operands lie.
  const Op* producer = storage_of(stage.contraction->operands[1])->op;
  if (c.window.empty() && !c.rhs_transposed && producer != nullptr &&
      has_trait(producer->kind, kElementwise)) {
    return RhsLayout::kColumnsLast;
  }
  // The operand is [n, window..., channels].
  const bool has_taps_last = interleaves_taps(c) && c.taps() <= kMostTapsAtOnce &&
                             producer != nullptr && producer->kind == OpKind::kTranspose &&
                             producer->attributes.dims("permutation").back() == 1;
  return has_taps_last ? RhsLayout::kTapsLast : RhsLayout::kOther;
}

std::optional<RhsLayout> byte_layout(const Stage& stage, const PrivateValues& privates) {
  const Value* bytes = bytes_of_rhs(stage);
  return bytes != nullptr ? layout_in_runs(stage, privates, bytes) : std::nullopt;
}

RhsLayout staged_layout(const BlockTile& tile) {
  const StageWriter& writer = tile.writer;
  return tile.tiles.keeps_bytes ? byte_layout(writer.stage, writer.privates).value()
                                : rhs_layout(writer.stage, writer.privates);
}

void emit_staging(StageWriter& writer) { Stager(writer).emit(); }

Expr staged_columns(const BlockTile& tile, RhsLayout layout, const Index& chunk,
                    const Index& fragment) {
  CodeWriter& code = tile.writer.code;
  const DType dtype = tile.contraction.dtype;
  const bool keeps_bytes = tile.tiles.keeps_bytes;
  const int64_t pair = keeps_bytes && layout == RhsLayout::kColumnsLast ? 2 : 1;
  const int64_t fragments = tile.sizes.columns / kFragmentColumns / pair;
  const Index lane = floor_mod(tile.writer.thread(), kWarpThreads);
  const auto in_row = [&](const Index& row) {
    return permuted_offset(code, dtype, fragments, chunk * chunk_length(dtype) + row,
                           floor_div(fragment, pair));
  };
  if (keeps_bytes && layout == RhsLayout::kTermsLast) {
    // A column's four runs hold two chunks.
    const Index column =
        offset_in_blocks(fragments, floor_div(chunk, 2), fragment, floor_div(lane, 4) * 4);
    const Index own = (floor_mod(chunk, 2) * 4 + tile.quarter) * (kRunBytes / 2);
    return expr("rp_widen_terms<kRp_{}>(worker.shared + {})", dtype_name(dtype),
                offset_value(code, column + own));
  }
  if (layout != RhsLayout::kColumnsLast) {
    return expr("*(const RpWords*)(worker.shared + {})",
                offset_value(code, offset_in_blocks(fragments, chunk, fragment, lane)));
  }
  if (dtype != DType::kF32) {
    return expr("rp_gather_columns_16(worker, worker.shared + {})",
                offset_value(code, in_row(lane)));
  }
  return expr("rp_gather_columns_32(worker.shared + {}, {})",
              offset_value(code, in_row(tile.quarter) + floor_div(lane, 4) * 4),
              tile.sizes.columns * 4);
}

Index permuted_offset(CodeWriter& code, DType dtype, int64_t fragments, const Index& row,
                      const Index& fragment) {
  const int64_t fragment_bytes = kFragmentColumns * storage_bytes(dtype);
  const int64_t per_line = kSharedLineBytes / fragment_bytes;
  const int64_t permuted = std::min(fragments & -fragments, per_line);
  const Index mask = floor_div(floor_mod(row, per_line), per_line / permuted);
  const Index low = code.index(
      expr("{} ^ {}", code.value_of(floor_mod(fragment, permuted)), code.value_of(mask)), permuted);
  return (row * fragments + floor_div(fragment, permuted) * permuted + low) * fragment_bytes;
}

void put_run(CodeWriter& code, const Index& offset, const Expr& words) {
  code.assign(expr("*(RpWords*)(worker.shared + {})", offset_value(code, offset)), words);
}

void stage_run(CodeWriter& code, Operand& operand, const Index& offset, const Cells& cells,
               const Expr& wanted) {
  auto from = operand.address(cells);
  if (from) from->valid = both(from->valid, wanted);
  if (from && !operand.is_in_device_memory()) {
    put_run(code, offset, expr("rp_load_words({}, {})", from->pointer, from->valid));
  } else if (from) {
    code.call(expr("rp_stage_words(worker.shared + {}, {}, {})", offset_value(code, offset),
                   from->pointer, from->valid));
  } else {
    const Expr words = packed_words(operand.dtype(), operand.values(cells));
    put_run(code, offset, wanted.empty() ? words : expr("{} ? {} : RpWords{{}}", wanted, words));
  }
}

Expr offset_value(CodeWriter& code, const Index& offset) {
  return expr("{} + {}", code.value_of(offset - offset.constant()), offset.constant());
}

Expr run_words(Operand& operand, const Cells& cells) {
  const auto from = operand.address(cells);
  return from ? expr("rp_load_words({}, {})", from->pointer, from->valid)
              : packed_words(operand.dtype(), operand.values(cells));
}

Expr packed_words(DType dtype, const Exprs& elements) {
  Exprs words;
  const size_t per_word = elements.size() / 4;
  for (size_t i = 0; i < elements.size(); ++i) {
    const Expr bits = to_bits(dtype, elements[i]);
    if (i % per_word == 0) {
      words.push_back(bits);
    } else {
      words.back() = expr("{} | {} << {}", words.back(), bits, i % per_word * 32 / per_word);
    }
  }
  return expr("RpWords{{{{{}}}}}", listed(words));
}

}  // namespace reprise::stages
