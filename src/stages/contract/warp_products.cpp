#include "stages/contract/staging.h"

namespace reprise::stages {
namespace {

// What a warp could have issued while tensor cores multiply a fragment over a chunk.
constexpr double kMultiplyInstructions = 16;

// Each warp loads its rows of lhs straight into a ring of registers, some chunks ahead.
class WarpProducts {
 public:
  explicit WarpProducts(const BlockTile& tile)
      : tile_(tile),
        code_(tile.writer.code),
        dtype_(tile.contraction.dtype),
        lhs_(tile.writer, tile.contraction, Operand::Side::kLhs),
        layout_(staged_layout(tile)),
        has_column_pairs_(tile.tiles.keeps_bytes && layout_ == RhsLayout::kColumnsLast) {}

  Exprs emit() {
    const TileSizes& sizes = tile_.sizes;
    for (int64_t i = 0; i < tile_.tiles.fragments_m * tile_.tiles.fragments_n; ++i) {
      sums_.push_back(code_.variable("RpSums", "{}"));
    }
    std::vector<Exprs> ring(sizes.ring);
    for (int64_t step = 0; step < sizes.ring; ++step) {
      for (int64_t i = 0; i < 2 * tile_.tiles.fragments_m; ++i) {
        ring[step].push_back(code_.variable("RpWords", "{}"));
      }
      load(step, ring[step]);
    }
    code_.call("rp_await_staging()");
    tile_.writer.barrier();

    const int64_t rounds = sizes.steps / sizes.ring - 1;
    code_.loop(rounds, [&](const Index& round) {
      for (int64_t slot = 0; slot < sizes.ring; ++slot) {
        multiply(round * sizes.ring + slot, ring[slot]);
        load((round + 1) * sizes.ring + slot, ring[slot]);
      }
    });
    for (int64_t step = rounds * sizes.ring; step < sizes.steps; ++step) {
      multiply(step, ring[step % sizes.ring]);
      if (step + sizes.ring < sizes.steps) load(step + sizes.ring, ring[step % sizes.ring]);
    }
    if (has_column_pairs_) put_columns_in_order();
    return sums_;
  }

 private:
  Index chunk_of(const Index& step) const { return tile_.warp_k * tile_.sizes.steps + step; }

  // Two fragments have had the even and the odd ones of 16 columns.
  void put_columns_in_order() {
    for (size_t i = 0; i < sums_.size(); i += 2)
      code_.call(expr("rp_interleave_columns(worker, {}, {})", sums_[i], sums_[i + 1]));
  }

  // Rows g and g + 8 of each fragment.
  void load(const Index& step, const Exprs& runs) {
    const Index term = (chunk_of(step) * 4 + tile_.quarter) * run_length(dtype_);
    // Without a scope of its own, the loads of later steps would move up to join these.
    code_.forgetting([&] {
      for (int64_t i = 0; i < std::ssize(runs); ++i) {
        Cell first = tile_.lhs_cell(tile_.thread_row + 8 * i, term);
        // Rows past the end repeat the last, since in attention a block has no others' rows.
        first.row_or_column = tile_.writer.place(first.row_or_column, tile_.contraction.m).position;
        code_.assign(runs[i], run_words(lhs_, along_terms(first, dtype_)));
      }
    });
  }

  void multiply(const Index& step, const Exprs& runs) {
    const bool is_tf32 = dtype_ == DType::kF32;
    Exprs rows;
    for (const Expr& run : runs) {
      rows.push_back(code_.snapshot("RpWords", expr("rp_{}({})", is_tf32 ? "tf32" : "moved", run)));
    }
    const int64_t fragments = tile_.tiles.fragments_n;
    Expr pairs;
    for (int64_t j = 0; j < fragments; ++j) {
      Expr staged = staged_columns(tile_, layout_, chunk_of(step), tile_.warp_fragment + j);
      if (has_column_pairs_) {
        if (j % 2 == 0) pairs = code_.snapshot("RpWords", staged);
        staged = expr("rp_widen_columns<kRp_{}>({}, {})", dtype_name(dtype_), pairs, j % 2);
      }
      const Expr columns =
          code_.snapshot("RpWords", is_tf32 ? expr("rp_tf32({})", staged) : staged);
      for (int64_t i = 0; i < tile_.tiles.fragments_m; ++i) {
        code_.charge(kMultiplyInstructions);
        code_.call(expr("rp_multiply<kRp_{}>(worker, {}, {}, {}, {})", dtype_name(dtype_),
                        sums_[i * fragments + j], rows[2 * i], rows[2 * i + 1], columns));
      }
    }
  }

  const BlockTile& tile_;
  CodeWriter& code_;
  DType dtype_;
  Operand lhs_;
  RhsLayout layout_;
  bool has_column_pairs_;
  Exprs sums_;
};

}  // namespace

Exprs multiply_by_warps(const BlockTile& tile) { return WarpProducts(tile).emit(); }

}  // namespace reprise::stages
