#include <algorithm>

#include "base/text.h"
#include "codegen/contractions/staging.h"
#include "codegen/scalar_ops.h"

namespace reprise {
namespace {

constexpr int64_t kMostHeldSums = 32;

// A block takes a tile of the product, or a part of that tile's sum. Each warp loads its rows of
// lhs straight into registers, some chunks ahead, and finds rhs in shared memory. The partial sums
// meet in the shared memory of the block that owns their rows, which computes what follows from
// them.
class ContractionStage {
 public:
  explicit ContractionStage(StageWriter& writer)
      : writer_(writer),
        code_(writer.code),
        result_(writer.stage.contraction->result()),
        contraction_(contraction_of(*result_->op)),
        tiles_(writer.tiling.tiles),
        sizes_(contraction_, tiles_),
        lhs_(writer, contraction_, Operand::Side::kLhs) {
    writer.begin(product(sizes_.grid), sizes_.threads);
    tile_ = delinearize(writer.tile(), sizes_.grid);
    const Indices thread =
        delinearize(writer.thread(), {tiles_.warps_k, tiles_.warps_n, tiles_.warps_m, 8, 4});
    warp_k_ = thread[0];
    first_fragment_ = thread[1] * tiles_.fragments_n;
    first_row_ = thread[2] * (kFragmentRows * tiles_.fragments_m) + thread[3];
    quarter_ = thread[4];
  }

  void emit() {
    if (!writer_.tiling.is_plain()) {
      layout_ = rhs_layout(writer_.stage, writer_.privates);
      writer_.allocate_shared(DType::kU8, sizes_.shared_bytes);
      multiply();
      send_sums();
    }
    finish_owned_rows();
  }

 private:
  // Each warp's rows g and g + 8 of each fragment.
  int64_t runs_per_step() const { return 2 * tiles_.fragments_m; }

  void multiply() {
    for (int64_t i = 0; i < tiles_.fragments_m * tiles_.fragments_n; ++i) {
      sums_.push_back(code_.variable("RpSums", "{}"));
    }
    ring_.resize(sizes_.ring);
    for (int64_t step = 0; step < sizes_.ring; ++step) {
      for (int64_t i = 0; i < runs_per_step(); ++i) {
        ring_[step].push_back(code_.variable("RpWords", "{}"));
      }
      load(step, ring_[step]);
    }
    code_.line("rp_await_staging();");
    writer_.barrier();

    const int64_t rounds = sizes_.steps / sizes_.ring - 1;
    code_.loop(rounds, [&](const Index& round) {
      for (int64_t slot = 0; slot < sizes_.ring; ++slot) {
        multiply_chunk(round * sizes_.ring + slot, ring_[slot]);
        load((round + 1) * sizes_.ring + slot, ring_[slot]);
      }
    });
    for (int64_t step = rounds * sizes_.ring; step < sizes_.steps; ++step) {
      multiply_chunk(step, ring_[step % sizes_.ring]);
      if (step + sizes_.ring < sizes_.steps) load(step + sizes_.ring, ring_[step % sizes_.ring]);
    }
  }

  void load(const Index& step, const Lanes& runs) {
    const DType dtype = contraction_.dtype;
    const Index chunk = (tile_[3] * tiles_.warps_k + warp_k_) * sizes_.steps + step;
    const Index term = (chunk * 4 + quarter_) * run_length(dtype);
    // Or the loads of later steps would join these.
    code_.forgetting([&] {
      for (int64_t i = 0; i < runs_per_step(); ++i) {
        const Index row = tile_[1] * sizes_.rows + first_row_ + 8 * i;
        const Cells cells = along_terms({tile_[0], last_row_at_most(row), term}, dtype);
        const auto from = lhs_.address(cells);
        code_.assign(runs[i], from ? strf("rp_load_words({}, {})", from->pointer, from->valid)
                                   : packed_words(dtype, lhs_.values(cells)));
      }
    });
  }

  // The last row lies in the last tile, so a tile reads only rows of its own.
  Index last_row_at_most(const Index& row) { return writer_.place(row, contraction_.m).position; }

  std::string rounded(const std::string& words) {
    return contraction_.dtype == DType::kF32 ? code_.snapshot("RpWords", strf("rp_tf32({})", words))
                                             : words;
  }

  void multiply_chunk(const Index& step, const Lanes& runs) {
    Lanes rows;
    for (const std::string& run : runs) rows.push_back(rounded(run));
    const Index chunk = warp_k_ * sizes_.steps + step;
    for (int64_t j = 0; j < tiles_.fragments_n; ++j) {
      const std::string columns = rounded(
          code_.snapshot("RpWords", staged_columns(writer_, layout_, chunk, first_fragment_ + j)));
      for (int64_t i = 0; i < tiles_.fragments_m; ++i) {
        code_.line(strf("rp_multiply<kRp_{}>(worker, {}, {}, {}, {});",
                        dtype_name(contraction_.dtype), sums_[i * tiles_.fragments_n + j],
                        rows[2 * i], rows[2 * i + 1], columns));
      }
    }
  }

  std::string partial_sums(const std::string& shared) {
    return code_.snapshot("float*", strf("(float*)({} + {})", shared, sizes_.sums_offset));
  }

  Index partial_offset(const Index& source, const Index& row, const Index& column) const {
    return (source * sizes_.owned_rows + row) * sizes_.pitch + column;
  }

  void send_sums() {
    const bool is_split = tiles_.split > 1;
    // The sums take the place of rhs.
    if (!is_split) writer_.barrier();
    for (int64_t i = 0; i < runs_per_step(); ++i) {
      const Index row = first_row_ + 8 * i;
      const std::string to = partial_sums(
          is_split ? strf("rp_shared_of(worker, {})", code_.text(floor_div(row, sizes_.owned_rows)))
                   : "worker.shared");
      for (int64_t j = 0; j < tiles_.fragments_n; ++j) {
        const std::string& sums = sums_[i / 2 * tiles_.fragments_n + j];
        const Index offset =
            partial_offset(tile_[3] * tiles_.warps_k + warp_k_, floor_mod(row, sizes_.owned_rows),
                           (first_fragment_ + j) * kFragmentColumns + quarter_ * 2);
        code_.store(to, DType::kF32, run_of(offset, 2),
                    {strf("{}.at[{}]", sums, i % 2 * 2), strf("{}.at[{}]", sums, i % 2 * 2 + 1)});
      }
    }
    is_split ? code_.line("rp_cluster_barrier(worker);") : writer_.barrier();
  }

  int64_t epilogue_width() const {
    int64_t width = writer_.tiling.is_plain() ? 1 : kFragmentColumns;
    while (width > 1 && (contraction_.n % width != 0 || writer_.vector_width(width) < width / 2 ||
                         sizes_.owned_rows * sizes_.columns < width * sizes_.threads)) {
      width /= 2;
    }
    return width;
  }

  // A thread keeps to its columns, so that it loads a bias or a scale once.
  void finish_owned_rows() {
    const int64_t width = epilogue_width();
    const int64_t vectors = sizes_.columns / width;
    const int64_t across = std::min(vectors, sizes_.threads);
    const int64_t down = sizes_.threads / across;
    const Place worker = writer_.place(floor_div(writer_.thread(), across), down);
    const std::string partials = partial_sums("worker.shared");
    const auto finish = [&](const Place& own_vector, const std::vector<Place>& own_rows) {
      const Place vector =
          writer_.place(tile_[2] * vectors + own_vector.position, contraction_.n / width);
      std::vector<Indices> offsets;
      std::vector<std::string> valid;
      for (const Place& own_row : own_rows) {
        const Place row =
            writer_.place(tile_[1] * sizes_.rows + tile_[3] * sizes_.owned_rows + own_row.position,
                          contraction_.m);
        valid.push_back(both(both(worker.valid, both(own_vector.valid, vector.valid)),
                             both(own_row.valid, row.valid)));
        Indices& run = offsets.emplace_back();
        for (int64_t i = 0; i < width; ++i) {
          const Index column = vector.position * width + i;
          run.push_back(result_offset(row.position, column));
          name_result(run.back(),
                      writer_.tiling.is_plain()
                          ? plain_sum(row.position, column)
                          : total(partials, own_row.position, own_vector.position * width + i));
        }
      }
      writer_.write_outputs(writer_.stage.outputs, offsets, valid);
    };
    writer_.sweep(floor_mod(writer_.thread(), across), across, vectors, 1, [&](const auto& own) {
      writer_.sweep(worker.position, down, std::min(sizes_.owned_rows, contraction_.m),
                    writer_.unrolling(width, kMostHeldSums / width),
                    [&](const auto& own_rows) { finish(own[0], own_rows); });
    });
  }

  void name_result(const Index& offset, const std::string& sum) {
    const DType dtype = result_->type.dtype;
    code_.remember(result_, offset,
                   code_.let(register_type(dtype), convert(DType::kF32, dtype, sum)));
  }

  std::string total(const std::string& partials, const Index& row, const Index& column) {
    std::string sum;
    for (int64_t source = 0; source < sizes_.sources; ++source) {
      const std::string part =
          code_.load(partials, DType::kF32, partial_offset(source, row, column));
      sum = source == 0 ? part : code_.let("float", strf("{} + {}", sum, part));
    }
    return sum;
  }

  std::string plain_sum(const Index& row, const Index& column) {
    Operand rhs(writer_, contraction_, Operand::Side::kRhs);
    const std::string sum = code_.variable("double", "0");
    code_.loop(contraction_.k, [&](const Index& term) {
      const auto factor = [&](Operand& operand, const Index& across) {
        const std::string value = operand.values({{tile_[0], across, term}})[0];
        return contraction_.dtype == DType::kF32 ? strf("rp_tf32({})", value)
                                                 : convert(contraction_.dtype, DType::kF32, value);
      };
      const std::string a = factor(lhs_, row);
      code_.assign(sum, strf("{} + {} * {}", sum, a, factor(rhs, column)));
    });
    return code_.snapshot("float", "(float)" + sum);
  }

  Index result_offset(const Index& row, const Index& column) const {
    const Contraction& c = contraction_;
    const Index offset = c.swapped ? linearize({tile_[0], column, row}, {c.batch, c.n, c.m})
                                   : linearize({tile_[0], row, column}, {c.batch, c.m, c.n});
    if (c.keeps_order()) return offset;
    const Indices at = delinearize(offset, c.product_dims);
    Indices moved;
    for (const int64_t axis : c.order) moved.push_back(at[axis]);
    return linearize(moved, result_->type.dims);
  }

  StageWriter& writer_;
  CodeWriter& code_;
  const Value* result_;
  const Contraction contraction_;
  const Tiles tiles_;
  const TileSizes sizes_;
  Operand lhs_;
  RhsLayout layout_ = RhsLayout::kOther;
  Indices tile_;
  // The thread's place in the tile.
  Index warp_k_;
  Index first_fragment_;
  Index first_row_;
  Index quarter_;
  // By fragment, and by step and row.
  Lanes sums_;
  std::vector<Lanes> ring_;
};

}  // namespace

void emit_contraction(StageWriter& writer) { ContractionStage(writer).emit(); }

}  // namespace reprise
