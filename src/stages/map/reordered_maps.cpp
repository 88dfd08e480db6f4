#include "stages/map/reordered_maps.h"

#include <algorithm>
#include <optional>

#include "ir/transposed_axis.h"
#include "kernel/scalar_ops.h"

namespace reprise::stages {
namespace {

constexpr int64_t kTileBytes = int64_t{40} * 1024;
// From so many elements for each multiprocessor, a map is bound by memory rather than by latency.
constexpr int64_t kManyElements = 16 << 10;
constexpr int64_t kMostSums = 32;
constexpr int64_t kMostPixels = 4;

bool is_by_pixel(const Op& op) { return op.attributes.has("by_pixel"); }

// Neighbouring elements of one thread, and their places in shared memory.
struct Run {
  Indices offsets;
  Indices cells;
  Expr valid;
};

using SharedValues = std::vector<std::pair<const Value*, Expr>>;

void fill_tiles(StageWriter& writer, const SharedValues& tiles,
                const std::function<std::vector<Run>()>& runs) {
  CodeWriter& code = writer.code;
  code.forgetting([&] {
    Indices offsets;
    Indices cells;
    for (const Run& run : runs()) {
      offsets.insert(offsets.end(), run.offsets.begin(), run.offsets.end());
      cells.insert(cells.end(), run.cells.begin(), run.cells.end());
    }
    for (const auto& [value, tile] : tiles) {
      const Exprs elements = writer.emitter.values(value, offsets);
      for (size_t i = 0; i < cells.size(); ++i)
        code.assign(expr("{}[{}]", tile, code.value_of(cells[i])), elements[i]);
    }
  });
  writer.barrier();
}

void write_from_tiles(StageWriter& writer, const SharedValues& tiles,
                      const std::vector<Run>& runs) {
  CodeWriter& code = writer.code;
  std::vector<Indices> offsets;
  Exprs valid;
  for (const Run& run : runs) {
    for (const auto& [value, tile] : tiles) {
      for (size_t i = 0; i < run.cells.size(); ++i) {
        const Expr cell = expr("{}[{}]", tile, code.value_of(run.cells[i]));
        code.remember(value, run.offsets[i], code.snapshot(register_type(value->type.dtype), cell));
      }
    }
    offsets.push_back(run.offsets);
    valid.push_back(run.valid);
  }
  writer.write_outputs(writer.stage.outputs, offsets, valid);
}

// Threads read the transposes along their operands' rows, and then compute the outputs along their
// own rows.
class TiledMap {
 public:
  TiledMap(StageWriter& writer, TransposedAxis axis) : writer_(writer), axis_(axis) {
    const int64_t elements = writer.stage.elements;
    int64_t bytes = 0;
    for (const Op* op : writer.stage.reordered) bytes += register_bytes(op->result()->type.dtype);
    const bool is_large = elements >= writer.multiprocessors * kManyElements && bytes <= 4 &&
                          writer.unrolling(1, 32) == 32;
    const int64_t side = is_large ? 2 * kWarpThreads : kWarpThreads;
    const bool pairs =
        is_large && writer.vector_width(8) == 8 && axis.length % 2 == 0 && axis.stride % 2 == 0;
    width_ = pairs ? 2 : 1;
    // A short side leaves more room for the other.
    const int64_t length = extent_within(axis.length, side);
    extents_[1] = extent_within(axis.stride, side * std::max<int64_t>(side / length, 1));
    extents_[0] = extent_within(axis.length, side * std::max<int64_t>(side / extents_[1], 1));
    // So that the rows and the columns that a warp touches at once lie in different banks.
    pitch_ = extents_[0] < kShortestTileSide
                 ? round_up(extents_[1], kWarpThreads) + ceil_div(kWarpThreads, extents_[0])
                 : extents_[1] | 1;
    const Dims grid = {elements / (axis.length * axis.stride), ceil_div(axis.length, extents_[0]),
                       ceil_div(axis.stride, extents_[1])};
    writer.begin(product(grid), kMapThreads);
    tile_ = delinearize(writer.tile(), grid);
  }

  void emit() {
    SharedValues tiles;
    int64_t bytes = 0;
    for (const Op* op : writer_.stage.reordered) {
      const DType dtype = op->result()->type.dtype;
      const int64_t more = extents_[0] * pitch_ * register_bytes(dtype);
      if (transposed_axis(*op) != axis_ || bytes + more > kTileBytes) continue;
      bytes += more;
      tiles.emplace_back(op->result(), writer_.allocate_shared(dtype, extents_[0] * pitch_));
    }
    fill_tiles(writer_, tiles, [&] { return runs(0); });
    write_from_tiles(writer_, tiles, runs(1));
  }

 private:
  // An axis of a few tiles is cut evenly, so that its last one is not mostly empty.
  int64_t extent_within(int64_t size, int64_t wanted) const {
    if (size >= 4 * wanted) return wanted;
    return round_up(ceil_div(size, ceil_div(size, wanted + wanted / 4)), width_);
  }

  // Neighbouring threads go along the length (0) or the stride (1). Threads past the tile's end
  // repeat its last run.
  std::vector<Run> runs(size_t fast) {
    const Dims sizes{axis_.length, axis_.stride};
    const int64_t across = extents_[fast] / width_;
    const int64_t count = across * extents_[1 - fast];
    std::vector<Run> runs;
    for (int64_t first = 0; first < count; first += kMapThreads) {
      const Place own = writer_.place(writer_.thread() + first, count);
      Indices cell(2);
      cell[fast] = floor_mod(own.position, across);
      cell[1 - fast] = floor_div(own.position, across);
      const Place along =
          writer_.place(tile_[1 + fast] * across + cell[fast], sizes[fast] / width_);
      const Place line =
          writer_.place(tile_[2 - fast] * extents_[1 - fast] + cell[1 - fast], sizes[1 - fast]);
      Run& run = runs.emplace_back(Run{{}, {}, both(own.valid, both(along.valid, line.valid))});
      for (int64_t i = 0; i < width_; ++i) {
        Indices at(2, line.position);
        Indices in_tile = cell;
        at[fast] = along.position * width_ + i;
        in_tile[fast] = cell[fast] * width_ + i;
        run.offsets.push_back((tile_[0] * axis_.length + at[0]) * axis_.stride + at[1]);
        run.cells.push_back(in_tile[0] * pitch_ + in_tile[1]);
      }
    }
    return runs;
  }

  StageWriter& writer_;
  TransposedAxis axis_;
  int64_t width_ = 1;
  // Of a tile, along the length and the stride.
  Dims extents_ = Dims(2);
  int64_t pitch_ = 0;
  Indices tile_;
};

// A thread makes all features of a few pixels of a convolution, which share their loads. Where the
// features are the last axis, they pass through shared memory to be stored side by side.
void emit_by_pixel(StageWriter& writer, const Op& convolution) {
  const TensorType& type = convolution.result()->type;
  const int64_t axis = convolution.attributes.integer("output_feature_dimension");
  const int64_t features = type.dims[axis];
  const int64_t inner = row_major_strides(type.dims)[axis];
  const int64_t pixels = type.elements() / features;
  const int64_t own =
      std::clamp<int64_t>(std::min(kMostSums * 4 / register_bytes(type.dtype) / features,
                                   pixels / (writer.multiprocessors * kResidentThreads / 2)),
                          1, kMostPixels);
  const int64_t together = own * kMapThreads;
  const int64_t pitch = features | 1;
  writer.begin(ceil_div(pixels, together), kMapThreads);
  const auto runs_of_pixels = [&] {
    std::vector<Run> runs;
    for (int64_t first = 0; first < together; first += kMapThreads) {
      const Place pixel = writer.place(writer.tile() * together + writer.thread() + first, pixels);
      Run& run = runs.emplace_back(Run{{}, {}, pixel.valid});
      for (int64_t i = 0; i < features; ++i) {
        run.offsets.push_back((floor_div(pixel.position, inner) * features + i) * inner +
                              floor_mod(pixel.position, inner));
        run.cells.push_back((writer.thread() + first) * pitch + i);
      }
    }
    return runs;
  };
  const SharedValues tiles{
      {convolution.result(), writer.allocate_shared(type.dtype, together * pitch)}};
  fill_tiles(writer, tiles, runs_of_pixels);
  if (inner > 1) return write_from_tiles(writer, tiles, runs_of_pixels());
  std::vector<Run> runs;
  for (int64_t first = 0; first < together * features; first += kMapThreads) {
    const Index cell = writer.thread() + first;
    const Place element = writer.place(writer.tile() * together * features + cell, type.elements());
    runs.push_back({{element.position},
                    {floor_div(cell, features) * pitch + floor_mod(cell, features)},
                    element.valid});
  }
  write_from_tiles(writer, tiles, runs);
}

}  // namespace

bool prefers_own_order(const Op& op) { return is_by_pixel(op) || transposed_axis(op).has_value(); }

bool needs_own_order(const Op& op) {
  return is_by_pixel(op) ||
         transposed_axis(op).value_or(TransposedAxis{}).length >= kShortestTileSide;
}

bool emit_reordered_map(StageWriter& writer) {
  const Stage& stage = writer.stage;
  if (writer.site.threads > 0 || stage.reordered.empty()) return false;
  const Op* first = std::ranges::max(stage.reordered, {}, [](const Op* op) {
    return std::pair(is_by_pixel(*op), needs_own_order(*op));
  });
  const std::optional<TransposedAxis> axis = transposed_axis(*first);
  if (!axis) {
    emit_by_pixel(writer, *first);
    return true;
  }
  const bool pays =
      needs_own_order(*first) || stage.elements >= writer.multiprocessors * kManyElements;
  if (!pays || writer.unrolling(1, 8) < 8) return false;
  TiledMap(writer, *axis).emit();
  return true;
}

}  // namespace reprise::stages
