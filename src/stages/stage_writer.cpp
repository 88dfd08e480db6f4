#include "stages/stage_writer.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "kernel/early_loads.h"
#include "kernel/scalar_ops.h"
#include "stages/op_facts.h"
#include "stages/stage_kinds.h"

namespace reprise::stages {
namespace {

// Unrolling stops at about this many instructions.
constexpr int64_t kCodeBudget = 4400;
// The instructions that a thread could have run while it waits for a shuffle or a barrier.
constexpr double kShuffleInstructions = 6;
constexpr double kBarrierInstructions = 16;

}  // namespace

StageCode emit_stage(const Stage& stage, const PrivateValues& privates, const Site& site,
                     const Tiling& tiling) {
  StageWriter writer(stage, privates, site, tiling);
  stage_kind(stage.kind).emit(writer);
  return writer.finish();
}

StageWriter::StageWriter(const Stage& stage, const PrivateValues& privates, const Site& site,
                         const Tiling& tiling)
    : stage(stage),
      privates(privates),
      site(site),
      multiprocessors(site.multiprocessors),
      tiling(tiling),
      emitter(code, stage, privates) {}

void StageWriter::begin(int64_t tiles, int64_t threads, int64_t cluster_tiles) {
  if (tiles > std::numeric_limits<int32_t>::max()) {
    throw InputError(strf("{} has too many elements ({}) for one kernel",
                          op_info(stage.ops.back()->kind).name, stage.elements));
  }
  result_.tiles = tiles;
  result_.cluster_tiles = cluster_tiles;
  result_.threads = static_cast<int>(threads);
  tile_ = code.index("tile", tiles);
  thread_ = code.index("worker.thread", threads);
}

int64_t StageWriter::vector_width(int64_t extent) const {
  int narrowest = 8;
  bool found = false;
  for (const ValueList* values : {&stage.inputs, &stage.outputs}) {
    for (const Value* value : *values) {
      if (value->type.elements() * 8 < stage.elements) continue;
      narrowest = std::min(narrowest, storage_bytes(value->type.dtype));
      found = true;
    }
  }
  int64_t width = std::min<int64_t>(found ? 16 / narrowest : 4, tiling.max_width);
  while (width > 1 && (extent % width != 0 || width * stage.cost > kCodeBudget)) width /= 2;
  return width;
}

int64_t StageWriter::unrolling(int64_t width, int64_t wanted) const {
  if (tiling.is_plain()) return 1;
  return std::max<int64_t>(std::min(wanted, kCodeBudget / (width * (stage.cost + 1))), 1);
}

Place StageWriter::place(const Index& position, int64_t count) {
  if (position.max() < count) return {position, ""};
  const Expr at = code.value_of(position);
  const Expr valid = code.let("bool", expr("{} < {}", at, count));
  return {code.index(expr("{} ? {} : {}", valid, at, count - 1), count), valid};
}

void StageWriter::strided_loop(const Index& worker, int64_t workers, int64_t count, int64_t unroll,
                               const std::function<void(const std::vector<Place>&)>& visit) {
  const auto visit_steps = [&](const Index& first, int64_t steps) {
    std::vector<Place> places;
    for (int64_t step = 0; step < steps; ++step) {
      places.push_back(place((first + step) * workers + worker, count));
    }
    if (steps > 0) visit(places);
  };
  const int64_t steps = ceil_div(count, workers);
  const int64_t rounds = steps <= unroll ? 0 : count / (workers * unroll);
  code.loop(rounds, [&](const Index& round) { visit_steps(round * unroll, unroll); });
  visit_steps(rounds * unroll, steps - rounds * unroll);
}

void StageWriter::write_outputs(const ValueList& outputs, const std::vector<Indices>& offsets,
                                const Exprs& valid) {
  if (outputs.empty()) return;
  std::vector<std::vector<Exprs>> values(offsets.size());
  for (size_t i = 0; i < offsets.size(); ++i) {
    for (const Value* output : outputs) values[i].push_back(emitter.values(output, offsets[i]));
  }
  for (size_t i = 0; i < offsets.size(); ++i) {
    code.when(valid[i], [&] {
      for (size_t j = 0; j < outputs.size(); ++j) {
        code.store(emitter.output_pointer(outputs[j]), outputs[j]->type.dtype,
                   emitter.places_in_memory(outputs[j], offsets[i]), values[i][j]);
      }
    });
  }
}

Expr StageWriter::allocate_shared(DType dtype, int64_t count) {
  const std::string pointer = strf("{}*", register_type(dtype));
  const int offset = result_.shared_bytes;
  result_.shared_bytes += static_cast<int>(round_up(count * register_bytes(dtype), 16));
  return code.snapshot(pointer, expr("({})(worker.shared + {})", pointer, offset));
}

void StageWriter::copy_ahead(const ValueList& operands, void (*emit)(StageWriter&)) {
  if (!site.copies_early) return code.forgetting([&] { emit(*this); });
  StageWriter early(stage, privates, site, tiling);
  emit(early);
  copies_ = {.body = early.code.finish(), .fills_shared = true};
  ValueSet sources;
  for (const Value* operand : operands) {
    for (const Value* input : inputs_behind(operand, stage)) sources.insert(input);
  }
  for (size_t i = 0; i < stage.inputs.size(); ++i) {
    if (sources.contains(stage.inputs[i])) copies_.inputs.push_back(i);
  }
}

void StageWriter::barrier(Scope scope) {
  if (result_.threads == 1) return;
  result_.scope = std::max(result_.scope, scope);
  code.charge(kBarrierInstructions);
  code.call(scope == Scope::kCluster ? "rp_cluster_barrier(worker)" : "rp_barrier(worker)");
}

Expr StageWriter::shuffle(DType dtype, const Expr& value, int64_t mask) {
  result_.scope = std::max(result_.scope, Scope::kWarp);
  code.charge(kShuffleInstructions);
  const DType carrier = carrier_of(dtype);
  return code.snapshot(
      register_type(dtype),
      from_bits(carrier, expr("rp_shuffle(worker, {}, {})", to_bits(carrier, value), mask)));
}

void StageWriter::load_early(const EarlyInputs& inputs) {
  // Members hold one tile's loads. In a kernel of many waves, few blocks would have to wait anyway.
  const bool pays = site.threads > 0 && tiling.tile_rows == 0
                        ? result_.tiles == 1
                        : result_.tiles * result_.threads <= multiprocessors * kResidentThreads;
  std::set<size_t> wanted;
  std::set<size_t> known;
  for (size_t i = 0; i < stage.inputs.size(); ++i) {
    if (pays && inputs.wanted.contains(stage.inputs[i])) wanted.insert(i);
    if (inputs.known.contains(stage.inputs[i])) known.insert(i);
  }
  add_early_loads(result_, wanted, known, inputs.registers);
}

bool StageWriter::keeps_to_heads() const {
  if (stage.heads == 0 || result_.tiles % stage.heads != 0) return false;
  for (const Index& head : emitter.heads_touched()) {
    for (int64_t tile = 0; tile < result_.tiles; ++tile) {
      if (substituted(head, tile_, tile) != tile / (result_.tiles / stage.heads)) return false;
    }
  }
  return true;
}

StageCode StageWriter::finish() {
  for (const Value* input : stage.inputs) {
    const Expr& name = emitter.input_pointer(input);
    result_.parameters.push_back({name, input->type.dtype, false,
                                  stage.lockstep_inputs.contains(input),
                                  code.elements_loaded(name)});
  }
  for (const Value* output : stage.outputs) {
    result_.parameters.push_back({emitter.output_pointer(output), output->type.dtype, true,
                                  stage.kind == Stage::Kind::kMap});
  }
  result_.keeps_to_heads = keeps_to_heads();
  result_.instructions = code.instructions();
  result_.has_loops = code.has_loops();
  result_.body = code.finish();
  for (const EarlyInputs& inputs : site.early) load_early(inputs);
  if (site.copies_early) result_.early.push_back(std::move(copies_));
  return std::move(result_);
}

Expr fold_pairwise(Exprs terms, const std::function<Expr(const Expr&, const Expr&)>& combine) {
  for (size_t i = 0; i + 1 < terms.size(); i += 2) terms.push_back(combine(terms[i], terms[i + 1]));
  return terms.back();
}

Indices run_of(const Index& first, int64_t width) {
  Indices run;
  for (int64_t i = 0; i < width; ++i) run.push_back(first + i);
  return run;
}

}  // namespace reprise::stages
