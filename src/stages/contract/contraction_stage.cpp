#include <algorithm>

#include "kernel/scalar_ops.h"
#include "stages/contract/staging.h"

namespace reprise::stages {
namespace {

constexpr int64_t kMostHeldSums = 32;

// A block takes a tile of the product, or a part of that tile's sum. The partial sums meet in the
// shared memory of the block that owns their rows, which computes what follows from them.
class ContractionStage {
 public:
  explicit ContractionStage(StageWriter& writer)
      : writer_(writer),
        code_(writer.code),
        result_(writer.stage.contraction->result()),
        tile_(writer),
        contraction_(tile_.contraction),
        tiles_(tile_.tiles),
        sizes_(tile_.sizes) {}

  void emit() {
    if (!writer_.tiling.is_plain()) {
      writer_.allocate_shared(DType::kU8, sizes_.shared_bytes);
      writer_.copy_ahead({result_->op->operands[1]}, emit_staging);
      send(tiles_.by_groups ? multiply_by_groups(tile_) : multiply_by_warps(tile_));
    }
    finish_owned_rows();
  }

 private:
  Expr partial_sums(const Expr& shared) {
    return code_.snapshot("float*", expr("(float*)({} + {})", shared, sizes_.sums_offset));
  }

  Index partial_offset(const Index& source, const Index& row, const Index& column) const {
    return (source * sizes_.owned_rows + row) * sizes_.pitch + column;
  }

  void send(const Exprs& fragments) {
    const bool is_split = tiles_.split > 1;
    // The sums take the place of the operands.
    if (!is_split) writer_.barrier();
    for (int64_t i = 0; i < 2 * tiles_.fragments_m; ++i) {
      const Index row = tile_.thread_row + 8 * i;
      const Expr to =
          partial_sums(is_split ? expr("rp_shared_of(worker, {})",
                                       code_.value_of(floor_div(row, sizes_.owned_rows)))
                                : "worker.shared");
      for (int64_t j = 0; j < tiles_.fragments_n; ++j) {
        const Expr& sums = fragments[i / 2 * tiles_.fragments_n + j];
        const Index offset = partial_offset(
            tile_.rank * tiles_.warps_k + tile_.warp_k, floor_mod(row, sizes_.owned_rows),
            (tile_.warp_fragment + j) * kFragmentColumns + tile_.quarter * 2);
        code_.store(to, DType::kF32, run_of(offset, 2),
                    {expr("{}.at[{}]", sums, i % 2 * 2), expr("{}.at[{}]", sums, i % 2 * 2 + 1)});
      }
    }
    writer_.barrier(is_split ? Scope::kCluster : Scope::kBlock);
  }

  // Four sums a thread are read from shared memory without conflicts.
  int64_t epilogue_width() const {
    int64_t width = writer_.tiling.is_plain() ? 1 : sizes_.sources > 1 ? 4 : 8;
    while (width > 1 && (contraction_.n % width != 0 || writer_.vector_width(width) < width / 2 ||
                         sizes_.owned_rows * sizes_.columns < width * sizes_.threads)) {
      width /= 2;
    }
    return width;
  }

  void finish_owned_rows() {
    const int64_t width = epilogue_width();
    const Dims owned = {std::min(sizes_.owned_rows, contraction_.m), sizes_.columns / width};
    const Expr partials = partial_sums("worker.shared");
    const auto finish = [&](const std::vector<Place>& places) {
      std::vector<Indices> offsets;
      Exprs valid;
      for (const Place& place : places) {
        const Indices at = delinearize(place.position, owned);
        const Place row =
            writer_.place(tile_.first_row + tile_.rank * sizes_.owned_rows + at[0], contraction_.m);
        const Place vector =
            writer_.place(floor_div(tile_.first_column, width) + at[1], contraction_.n / width);
        valid.push_back(both(place.valid, both(row.valid, vector.valid)));
        Indices& run = offsets.emplace_back();
        for (int64_t i = 0; i < width; ++i) {
          const Index column = vector.position * width + i;
          run.push_back(result_offset(row.position, column));
          name_result(run.back(), writer_.tiling.is_plain()
                                      ? plain_sum(row.position, column)
                                      : total(partials, at[0], at[1] * width + i));
        }
      }
      writer_.write_outputs(writer_.stage.outputs, offsets, valid);
    };
    writer_.strided_loop(writer_.thread(), sizes_.threads, product(owned),
                         writer_.unrolling(width, kMostHeldSums / width), finish);
  }

  void name_result(const Index& offset, const Expr& sum) {
    const DType dtype = result_->type.dtype;
    code_.remember(result_, offset,
                   code_.let(register_type(dtype), convert(DType::kF32, dtype, sum)));
  }

  Expr total(const Expr& partials, const Index& row, const Index& column) {
    Expr sum;
    for (int64_t source = 0; source < sizes_.sources; ++source) {
      const Expr part = code_.load(partials, DType::kF32, partial_offset(source, row, column));
      sum = source == 0 ? part : code_.let("float", expr("{} + {}", sum, part));
    }
    return sum;
  }

  Expr plain_sum(const Index& row, const Index& column) {
    Operand lhs(writer_, contraction_, Operand::Side::kLhs);
    Operand rhs(writer_, contraction_, Operand::Side::kRhs);
    const Expr sum = code_.variable("double", "0");
    code_.loop(contraction_.k, [&](const Index& term) {
      const auto factor = [&](Operand& operand, const Index& across) {
        const Expr value = operand.values({{tile_.batch, across, term}})[0];
        return contraction_.dtype == DType::kF32 ? expr("rp_tf32({})", value)
                                                 : convert(contraction_.dtype, DType::kF32, value);
      };
      const Expr a = factor(lhs, row);
      code_.assign(sum, expr("{} + {} * {}", sum, a, factor(rhs, column)));
    });
    return code_.snapshot("float", expr("(float){}", sum));
  }

  Index result_offset(const Index& row, const Index& column) const {
    const Contraction& c = contraction_;
    Index offset = c.swapped ? linearize({tile_.batch, column, row}, {c.batch, c.n, c.m})
                             : linearize({tile_.batch, row, column}, {c.batch, c.m, c.n});
    if (c.keeps_order()) return offset;
    const Indices at = delinearize(offset, c.product_dims);
    Indices moved;
    for (const int64_t axis : c.order) moved.push_back(at[axis]);
    return linearize(moved, result_->type.dims);
  }

  StageWriter& writer_;
  CodeWriter& code_;
  const Value* result_;
  const BlockTile tile_;
  const Contraction& contraction_;
  const Tiles& tiles_;
  const TileSizes& sizes_;
};

}  // namespace

void emit_contraction(StageWriter& writer) { ContractionStage(writer).emit(); }

Tiling fit_contraction(const Stage& stage, const Site& site) {
  const Contraction contraction = contraction_of(*stage.contraction);
  const std::vector<RankedTiles> ranked = rank_tiles(
      contraction, {.machine = {.shared_bytes = site.shared_bytes}, .epilogue_cost = stage.cost});
  const auto fitting = std::ranges::find(ranked, site.threads, [&](const RankedTiles& one) {
    return TileSizes(contraction, one.tiles).threads;
  });
  return {.tiles = fitting != ranked.end() ? fitting->tiles : ranked.at(0).tiles};
}

}  // namespace reprise::stages
