#include "codegen/contractions/staging.h"

#include "base/text.h"
#include "codegen/scalar_ops.h"
#include "ir/queries.h"

namespace reprise {
namespace {

// A thread holds a run of each in registers.
constexpr int64_t kMostTapsAtOnce = 9;

// Runs of columns stay in rows, since copies that scatter a line are three times slower.
// Neighbouring rows permute their fragments, so that those which a warp reads together lie in
// different banks.
std::string place_in_rows(CodeWriter& code, DType dtype, int64_t fragments, const Index& row,
                          const Index& fragment) {
  const int64_t fragment_bytes = kFragmentColumns * storage_bytes(dtype);
  const int64_t per_line = kSharedLineBytes / fragment_bytes;
  const int64_t permuted = std::min(fragments & -fragments, per_line);
  const Index mask = floor_div(floor_mod(row, per_line), per_line / permuted);
  const Index low = code.index(
      strf("{} ^ {}", code.text(floor_mod(fragment, permuted)), code.text(mask)), permuted);
  const Index offset =
      (row * fragments + floor_div(fragment, permuted) * permuted + low) * fragment_bytes;
  return strf("worker.shared + {} + {}", code.text(offset - offset.constant()), offset.constant());
}

std::string place_in_blocks(CodeWriter& code, int64_t fragments, const Index& chunk,
                            const Index& fragment, const Index& lane) {
  const Index offset = (chunk * fragments + fragment) * kStagedBlockBytes + lane * kRunBytes;
  return strf("worker.shared + {} + {}", code.text(offset - offset.constant()), offset.constant());
}

class Stager {
 public:
  Stager(StageWriter& writer, RhsLayout layout)
      : writer_(writer),
        code_(writer.code),
        contraction_(contraction_of(*writer.stage.contraction)),
        sizes_(contraction_, writer.tiling.tiles),
        rhs_(writer, contraction_, Operand::Side::kRhs),
        layout_(layout),
        run_(run_length(contraction_.dtype)),
        chunk_(chunk_length(contraction_.dtype)),
        fragments_(sizes_.columns / kFragmentColumns) {
    writer.begin(product(sizes_.grid), sizes_.threads);
    tile_ = delinearize(writer.tile(), sizes_.grid);
  }

  void emit() {
    if (layout_ == RhsLayout::kColumnsLast) {
      copy_runs_of_columns();
    } else if (layout_ == RhsLayout::kTermsLast) {
      copy_runs_of_terms();
    } else {
      const int64_t taps = contraction_.taps();
      const bool starts_at_first_tap = sizes_.grid[3] == 1 || sizes_.block_chunks % taps == 0;
      gather_runs_of_terms(layout_ == RhsLayout::kTapsLast && starts_at_first_tap ? taps : 1);
    }
  }

 private:
  // Within the block's part.
  Cell cell(const Index& column, const Index& term) const {
    return {tile_[0], tile_[2] * sizes_.columns + column,
            tile_[3] * (sizes_.block_chunks * chunk_) + term};
  }

  std::string place_of_run(const Index& chunk, const Index& fragment, const Index& lane) {
    return place_in_blocks(code_, fragments_, chunk, fragment, lane);
  }

  void for_each_run(const Dims& dims, int64_t unroll,
                    const std::function<void(const Indices&)>& visit) {
    writer_.sweep(writer_.thread(), sizes_.threads, product(dims), unroll,
                  [&](const std::vector<Place>& places) {
                    for (const Place& place : places) {
                      code_.when(place.valid, [&] { visit(delinearize(place.position, dims)); });
                    }
                  });
  }

  void put(const std::string& place, const Lanes& lanes) {
    code_.line(strf("*(RpWords*)({}) = {};", place, packed_words(contraction_.dtype, lanes)));
  }

  void copy(const std::string& place, const Cells& cells) {
    if (const auto from = rhs_.address(cells)) {
      code_.line(strf("rp_stage_words{}({}, {}, {});", getenv("CA") ? "_ca" : "", place,
                      from->pointer, from->valid));
    } else {
      put(place, rhs_.values(cells));
    }
  }

  void copy_runs_of_terms() {
    for_each_run({fragments_, sizes_.block_chunks, kFragmentColumns, 4}, 2, [&](const Indices& at) {
      const Cell first = cell(at[0] * kFragmentColumns + at[2], at[1] * chunk_ + at[3] * run_);
      copy(place_of_run(at[1], at[0], at[2] * 4 + at[3]), along_terms(first, contraction_.dtype));
    });
  }

  // A chunk's rows are in the order in which rp_gather_columns_16 or _32 takes its terms.
  void copy_runs_of_columns() {
    const int64_t halves = kFragmentColumns / run_;
    const int64_t per_word = run_ / 4;
    for_each_run(
        {sizes_.block_chunks, 4, 4, per_word, fragments_, halves}, 2, [&](const Indices& at) {
          const Index row =
              linearize({at[0], at[1], at[2], at[3]}, {sizes_.block_chunks, 4, 4, per_word});
          const Index term = at[0] * chunk_ + at[2] * run_ + at[1] * per_word + at[3];
          copy(strf("{} + {}", place_in_rows(code_, contraction_.dtype, fragments_, row, at[4]),
                    code_.text(at[5] * kRunBytes)),
               along_columns(cell(at[4] * kFragmentColumns + at[5] * run_, term),
                             contraction_.dtype));
        });
  }

  // A thread takes the same run of so many chunks, whose loads merge if they are a window's taps.
  void gather_runs_of_terms(int64_t together) {
    const int64_t groups = ceil_div(sizes_.block_chunks, together);
    for_each_run({groups, fragments_, kFragmentColumns, 4}, 1, [&](const Indices& at) {
      for (int64_t i = 0; i < together; ++i) {
        const Index chunk = at[0] * together + i;
        const Cell first = cell(at[1] * kFragmentColumns + at[2], chunk * chunk_ + at[3] * run_);
        const Lanes lanes = rhs_.values(along_terms(first, contraction_.dtype));
        code_.when(code_.within(chunk, 0, sizes_.block_chunks - 1),
                   [&] { put(place_of_run(chunk, at[1], at[2] * 4 + at[3]), lanes); });
      }
    });
  }

  StageWriter& writer_;
  CodeWriter& code_;
  const Contraction contraction_;
  const TileSizes sizes_;
  Operand rhs_;
  RhsLayout layout_;
  int64_t run_;
  int64_t chunk_;
  int64_t fragments_;
  Indices tile_;
};

}  // namespace

RhsLayout rhs_layout(const Stage& stage, const PrivateValues& privates) {
  StageWriter probe(stage, privates, 1, {});
  const Contraction c = contraction_of(*stage.contraction);
  Operand rhs(probe, c, Operand::Side::kRhs);
  const int64_t run = run_length(c.dtype);
  const Index batch = probe.code.index("batch", c.batch);
  const auto any = [&](const char* name, int64_t count, int64_t step) {
    return probe.code.index(name, ceil_div(count, step)) * step;
  };
  if (rhs.address(along_terms({batch, any("column", c.n, 1), any("terms", c.k, run)}, c.dtype))) {
    return RhsLayout::kTermsLast;
  }
  if (rhs.address(along_columns({batch, any("columns", c.n, run), any("term", c.k, 1)}, c.dtype))) {
    return RhsLayout::kColumnsLast;
  }
  // The operand is [n, window..., channels].
  const Op* transpose = storage_of(stage.contraction->operands[1])->op;
  const bool has_taps_last = rhs.interleaves_taps() && c.taps() <= kMostTapsAtOnce &&
                             transpose != nullptr && transpose->kind == OpKind::kTranspose &&
                             transpose->attributes.dims("permutation").back() == 1;
  return has_taps_last ? RhsLayout::kTapsLast : RhsLayout::kOther;
}

StageCode emit_staging(const Stage& stage, const PrivateValues& privates, const Tiling& tiling) {
  StageWriter writer(stage, privates, 1, tiling);
  Stager(writer, rhs_layout(stage, privates)).emit();
  return writer.finish({});
}

std::string staged_columns(StageWriter& writer, RhsLayout layout, const Index& chunk,
                           const Index& fragment) {
  CodeWriter& code = writer.code;
  const DType dtype = writer.stage.contraction->operands[1]->type.dtype;
  const int64_t fragments = writer.tiling.tiles.fragments_n * writer.tiling.tiles.warps_n;
  const Index lane = floor_mod(writer.thread(), kWarp);
  if (layout != RhsLayout::kColumnsLast) {
    return strf("*(const RpWords*)({})", place_in_blocks(code, fragments, chunk, fragment, lane));
  }
  const Index first_row = chunk * chunk_length(dtype);
  if (dtype != DType::kF32) {
    return strf("rp_gather_columns_16(worker, {})",
                place_in_rows(code, dtype, fragments, first_row + lane, fragment));
  }
  const std::string row =
      place_in_rows(code, dtype, fragments, first_row + floor_mod(lane, 4), fragment);
  return strf("rp_gather_columns_32({} + {}, {})", row, code.text(floor_div(lane, 4) * 4),
              fragments * kFragmentColumns * 4);
}

std::string packed_words(DType dtype, const Lanes& lanes) {
  std::vector<std::string> words;
  for (size_t i = 0; i < lanes.size(); i += lanes.size() / 4) {
    words.push_back(to_bits(dtype, lanes[i]));
    if (lanes.size() == 8) words.back() += strf(" | {} << 16", to_bits(dtype, lanes[i + 1]));
  }
  return strf("RpWords{{{{{}}}}}", join(words, ", "));
}

}  // namespace reprise
