#include <algorithm>

#include "ir/queries.h"
#include "kernel/scalar_ops.h"
#include "stages/elements/indexed_elements.h"
#include "stages/map/reordered_maps.h"
#include "stages/stage_writer.h"

namespace reprise::stages {
namespace {

constexpr int64_t kElementsPerThread = 8;
constexpr int64_t kMostElementsInRegisters = 64;

using VisitVectors = std::function<void(const std::vector<Indices>&, const Exprs&)>;

// No thread looks at another's elements, so that stages with equal runs need no barrier between
// them.
void for_each_vector_in_one_tile(StageWriter& writer, const VisitVectors& visit) {
  const int64_t elements = writer.stage.elements;
  const int64_t threads = writer.site.threads;
  int64_t width = writer.vector_width(elements);
  while (width > 1 && elements / width < threads) width /= 2;
  if (threads == 1 && elements <= kMostElementsInRegisters) width = elements;
  const int64_t vectors = elements / width;
  const int64_t workers = std::min(threads, vectors);
  writer.begin(1, workers);
  writer.set_run_length(width);

  const auto visit_places = [&](const std::vector<Place>& places) {
    std::vector<Indices> offsets;
    for (const Place& place : places) offsets.push_back(run_of(place.position * width, width));
    visit(offsets, Exprs(places.size()));
  };
  const int64_t rest = vectors % workers;
  writer.strided_loop(writer.thread(), workers, vectors - rest, writer.unrolling(width, 2),
                      visit_places);
  if (rest == 0) return;
  writer.code.when(writer.code.within(writer.thread(), 0, rest - 1), [&] {
    visit_places({{narrowed(writer.thread(), 0, rest - 1) + (vectors - rest), ""}});
  });
}

// A small tensor is bound by latency, so it gets more threads with less to do.
void for_each_vector(StageWriter& writer, const VisitVectors& visit) {
  if (writer.site.threads > 0) return for_each_vector_in_one_tile(writer, visit);
  const int64_t elements = writer.stage.elements;
  const int64_t one_wave = writer.multiprocessors * kMapThreads;
  int64_t width = std::min(writer.vector_width(elements), writer.stage.widest_run);
  while (width > 1 && elements / width < one_wave) width /= 2;
  const int64_t vectors = elements / width;
  const int64_t unroll =
      vectors >= 32 * one_wave ? writer.unrolling(width, kElementsPerThread / width) : 1;
  writer.begin(ceil_div(vectors, kMapThreads * unroll), kMapThreads);

  const Index first = writer.tile() * (kMapThreads * unroll) + writer.thread();
  writer.code.when(writer.code.within(first, 0, vectors - 1), [&] {
    std::vector<Indices> offsets;
    Exprs valid;
    for (int64_t step = 0; step < unroll; ++step) {
      const Place place =
          writer.place(narrowed(first, 0, vectors - 1) + step * kMapThreads, vectors);
      offsets.push_back(run_of(place.position * width, width));
      valid.push_back(place.valid);
    }
    visit(offsets, valid);
  });
}

}  // namespace

void emit_map(StageWriter& writer) {
  if (emit_reordered_map(writer)) return;
  for_each_vector(writer, [&](const auto& offsets, const auto& valid) {
    writer.write_outputs(writer.stage.outputs, offsets, valid);
  });
}

void emit_update(StageWriter& writer) {
  const Op& op = *writer.stage.ops[0];
  const Value* update = op.operands[overwritten_operands(op)];
  const TensorType& whole = op.result()->type;
  const bool overlaps =
      op.attributes.has("part_spans") && !all_are(op.attributes.dims("part_spans"), 1);
  for_each_vector(writer, [&](const auto& offsets, const auto& valid) {
    const Indices start = start_of_write(writer.emitter, op);
    const Expr guard = op.attributes.has("guarded") ? writer.emitter.value(op.operands.back()) : "";
    for (const Indices& run : offsets) writer.emitter.values(update, run);
    for (size_t i = 0; i < offsets.size(); ++i) {
      Indices targets;
      for (const Index& offset : offsets[i]) {
        targets.push_back(offset_in_whole(offset, update->type.dims, start, whole.dims));
      }
      const Exprs values = writer.emitter.values(update, offsets[i]);
      const auto store = [&](size_t first, size_t last) {
        const Expr is_own = is_written_by_own_part(
            writer.emitter, op, delinearize(offsets[i][first], update->type.dims));
        writer.code.when(both(both(valid[i], guard), is_own), [&] {
          writer.code.store(writer.emitter.output_pointer(op.result()), whole.dtype,
                            {targets.data() + first, targets.data() + last},
                            {values.data() + first, values.data() + last});
        });
      };
      const size_t run = overlaps ? 1 : targets.size();
      for (size_t first = 0; first < targets.size(); first += run) store(first, first + run);
    }
  });
}

}  // namespace reprise::stages
