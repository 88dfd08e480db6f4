#include "stages/chains.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "ir/flash_attention.h"
#include "kernel/program.h"
#include "stages/stage_kinds.h"

namespace reprise::stages {
namespace {

using Home = Storage::Home;

// Of a thread's registers, about half can hold what it loads early.
constexpr int64_t kEarlyRegistersPerBlock = 32 << 10;
constexpr int64_t kMostEarlyRegisters = 64;
// Neighbours on a row of a head.
constexpr int64_t kMostThreadsOnARow = 8;

// An H100 starts a block on each multiprocessor about every 300 cycles. Blocks that move and do
// less than this would leave it waiting for the next.
constexpr double kLeastBytesOfABlock = 8 << 10;
constexpr double kLeastInstructionsOfABlock = 64 << 10;
constexpr int64_t kMostTilesOfABlock = 8;
constexpr int64_t kLeastWaves = 2;

// A stage's early functions: loads of fixed values, loads of what earlier kernels wrote, and copies
// into shared memory.
constexpr size_t kFixedLoads = 0;
constexpr size_t kLaterLoads = 1;
constexpr size_t kCopies = 2;

class ChainBuilder {
 public:
  ChainBuilder(const std::vector<Stage>& stages, const PrivateValues& privates, int multiprocessors,
               const Tilings& tilings, const ValueSet& fixed)
      : stages_(stages),
        privates_(privates),
        multiprocessors_(multiprocessors),
        tilings_(tilings),
        fixed_(fixed) {
    const bool is_attention =
        stages.back().heads > 0 || (stages[0].feeds_next && stages[0].contraction != nullptr);
    program_.kind = is_attention ? "attention" : stage_kind(stages.back().kind).name;
    for (const Stage& stage : stages) {
      if (stage.feeds_next) passed_.insert(stage.outputs.begin(), stage.outputs.end());
    }
  }

  KernelProgram build() {
    for (size_t first = 0, last = 0; last < stages_.size(); ++last) {
      if (!stages_[last].feeds_next) add_chain(std::exchange(first, last + 1), last);
    }
    int64_t blocks = 0;
    for (const Task& task : program_.tasks) blocks += task.blocks;
    if (!tilings_.empty()) program_.resident_blocks = static_cast<int>(tilings_[0].tiles.resident);
    // Or the compiler saves registers for blocks that are not there, and computes addresses again.
    if (stages_.back().kind == Stage::Kind::kFactorize && blocks <= multiprocessors_)
      program_.resident_blocks = 1;
    if (streams(stages_.back())) program_.resident_blocks = blocks <= multiprocessors_ ? 1 : 2;
    if (const Op& op = *stages_.back().ops[0]; op.kind == OpKind::kFlashAttention) {
      const FlashAttention::Tiles tiles = flash_attention_of(op).tiles;
      if (tiles.groups > 0 && tilings_.empty())
        program_.resident_blocks = static_cast<int>(tiles.resident);
    }
    return std::move(program_);
  }

 private:
  void add_chain(size_t first, size_t last) {
    Tasks chain(last - first + 1);
    chain.back().code = emit(last, 0);
    const StageCode& lead = *chain.back().code;
    for (size_t i = first; i <= last; ++i) {
      Task& task = chain[i - first];
      task.stage = static_cast<int>(i);
      if (i < last) task.code = emit(i, lead.threads);
      expect(lead.tiles % task.code->tiles == 0, "the stages of a chain have unlike tiles");
      for (const Value* input : stages_[i].inputs) task.reads.push_back(storage_of(input));
      for (const Value* output : stages_[i].outputs) {
        if (i < last) add_passed(output, stages_[i], lead.tiles);
        task.writes.push_back(storage_of(output));
      }
    }
    program_.geometry.blocks = lead.cluster_tiles;
    program_.geometry.scope = lead.cluster_tiles > 1 ? Scope::kCluster : Scope::kBlock;
    program_.geometry.threads = std::max<int64_t>(program_.geometry.threads, lead.threads);
    const int64_t blocks =
        first < last ? lead.tiles : ceil_div(lead.tiles, tiles_of_a_block(stages_[last], lead));
    // The blocks that take longest start first.
    program_.tasks.insert(
        first < last ? program_.tasks.begin() : program_.tasks.end(),
        {.kind = Task::Kind::kBlocks, .blocks = blocks, .bodies = {with_fetches(chain)}});
  }

  int64_t tiles_of_a_block(const Stage& stage, const StageCode& code) const {
    if (code.loads_early() || code.cluster_tiles > 1 || stage.contraction != nullptr ||
        stage.heads > 0)
      return 1;
    // Tiles of transposes were measured to be slower in turn.
    if (stage.kind == Stage::Kind::kMap && code.shared_bytes > 0) return 1;
    double bytes = 0;
    for (size_t i = 0; i < stage.inputs.size(); ++i) {
      const TensorType& type = stage.inputs[i]->type;
      bytes += std::min(static_cast<double>(type.bytes()) / static_cast<double>(code.tiles),
                        code.parameters[i].loads * code.threads * storage_bytes(type.dtype));
    }
    for (const Value* output : stage.outputs) {
      bytes += static_cast<double>(std::min(output->type.elements(), stage.elements) *
                                   storage_bytes(output->type.dtype)) /
               static_cast<double>(code.tiles);
    }
    const double share = std::max({bytes / kLeastBytesOfABlock, 1.0 / kMostTilesOfABlock,
                                   code.instructions * code.threads / kLeastInstructionsOfABlock});
    const int64_t waves = code.tiles * code.threads / (multiprocessors_ * kResidentThreads);
    return std::max<int64_t>(std::min<int64_t>(std::lround(1 / share), waves / kLeastWaves), 1);
  }

  std::shared_ptr<const StageCode> emit(size_t i, int64_t threads) const {
    const Stage& stage = stages_[i];
    const Tiling tiling = !tilings_.empty() ? tilings_[i]
                          : threads > 0     ? feeder_tiling(stage, threads)
                                            : Tiling{};
    Site site{.multiprocessors = multiprocessors_,
              .threads = threads,
              .on_chip = passed_,
              .copies_early = true};
    // Products and the stages before them need their registers.
    const bool has_room = !stage.feeds_next && stage.contraction == nullptr;
    site.early = {{fixed_, {}, kMostEarlyRegisters / (has_room ? 1 : 4)},
                  {.registers = kMostEarlyRegisters / 4}};
    if (stage.heads > 0) {
      const int64_t block =
          threads > 0 ? threads : emit_stage(stage, privates_, {multiprocessors_}).threads;
      const int64_t registers = std::min(kMostEarlyRegisters, kEarlyRegistersPerBlock / block);
      site.early[kFixedLoads].registers = registers / 4;
      site.early[kLaterLoads].registers = is_fed(stage) ? registers / 2 : registers * 3 / 2;
    }
    for (const Value* input : stage.inputs) {
      // What follows a reduction or a product need not wait for its own loads as well. A head is
      // so small that all its loads start together.
      const bool is_wanted =
          stage.heads > 0 || stage.epilogue_inputs.contains(input) ||
          (!stage.reductions.empty() && input->type.elements() == stage.shape.results());
      if (is_wanted && !passed_.contains(input)) site.early[kLaterLoads].wanted.insert(input);
    }
    StageCode code = emit_stage(stage, privates_, site, tiling);
    if (code.early[kFixedLoads].registers * code.threads > kEarlyRegistersPerBlock) {
      site.early[kFixedLoads].registers = kEarlyRegistersPerBlock / code.threads;
      code = emit_stage(stage, privates_, site, tiling);
    }
    return std::make_shared<StageCode>(std::move(code));
  }

  bool is_fed(const Stage& stage) const {
    return std::ranges::any_of(stage.inputs,
                               [&](const Value* one) { return passed_.contains(one); });
  }

  int storage_of(const Value* value) {
    return passed_.contains(value) ? shared_.at(value)
                                   : program_.add_storage(Home::kArgument, value->type);
  }

  // A block holds the whole value, or its head, or the rows of its tile.
  void add_passed(const Value* value, const Stage& stage, int64_t blocks) {
    Storage storage{
        .type = {value->type.dtype, {value->type.elements() / std::max<int64_t>(stage.heads, 1)}}};
    const auto rows =
        std::ranges::find_if(tilings_, [](const Tiling& one) { return one.tile_rows > 0; });
    if (rows != tilings_.end()) {
      const int64_t tiles = ceil_div(rows->group_rows, rows->tile_rows);
      const int64_t length = value->type.elements() / (blocks / tiles * rows->group_rows);
      storage.type.dims = {rows->tile_rows, length};
      storage.first_byte =
          expr("(i64)({0} / {1} * {2} + {0} % {1} * {3}) * {4}", kOwnBlock, tiles, rows->group_rows,
               rows->tile_rows, length * storage_bytes(value->type.dtype));
    }
    shared_[value] = static_cast<int>(program_.storages.size());
    program_.storages.push_back(std::move(storage));
  }

  // Loads start as soon as they may: before the kernel waits for its predecessors, or right after.
  Tasks with_fetches(const Tasks& chain) const {
    std::vector<const Task*> fetching;
    for (const Task& task : chain) fetching.push_back(&task);
    // What every block repeats is mostly in the cache, so it goes last.
    const Stage& front = stages_[chain[0].stage];
    if (front.heads == 0 && front.contraction == nullptr) std::ranges::reverse(fetching);

    Tasks tasks;
    Tasks after_wait = {{.kind = Task::Kind::kAwait}};
    const auto fetch = [](const Task& task, size_t function, Tasks& list) {
      if (auto one = fetch_for(task, function)) list.push_back(std::move(*one));
    };
    for (const Task* task : fetching) {
      const bool is_fixed = std::ranges::all_of(task->code->early[kCopies].inputs, [&](size_t i) {
        return fixed_.contains(stages_[task->stage].inputs[i]);
      });
      fetch(*task, kCopies, is_fixed ? tasks : after_wait);
      fetch(*task, kFixedLoads, tasks);
    }
    tasks.insert(tasks.end(), after_wait.begin(), after_wait.end());
    // A product has no registers to spare for the loads of later stages.
    const bool has_products = front.contraction != nullptr;
    for (size_t i = 0; !has_products && i < fetching.size(); ++i)
      fetch(*fetching[i], kLaterLoads, tasks);
    for (const Task& task : chain) {
      if (has_products) fetch(task, kLaterLoads, tasks);
      tasks.push_back(task);
    }
    // A block must have started before another sends to it. Stages with mailboxes see to that.
    if (program_.geometry.blocks > 1 && front.kind == Stage::Kind::kContraction)
      tasks[0].wait = Task::Wait::kTeam;
    return tasks;
  }

  const std::vector<Stage>& stages_;
  const PrivateValues& privates_;
  int multiprocessors_;
  const Tilings& tilings_;
  const ValueSet& fixed_;
  KernelProgram program_;
  // The values that go from stage to stage, and their storages.
  ValueSet passed_;
  std::unordered_map<const Value*, int> shared_;
};

// A barrier follows each stage of a chain anyway, so all memory is reused.
Kernel finish(KernelProgram program, int multiprocessors) {
  lay_out_memory(program, 0);
  place_barriers(program);
  return assemble(program, multiprocessors).kernel;
}

}  // namespace

Kernel generate_kernel(const std::vector<Stage>& stages, const PrivateValues& privates,
                       int multiprocessors, const Tilings& tilings, const ValueSet& fixed) {
  return finish(ChainBuilder(stages, privates, multiprocessors, tilings, fixed).build(),
                multiprocessors);
}

ValueList kernel_arguments(const std::vector<Stage>& stages) {
  ValueList arguments;
  for (const Stage& stage : stages) {
    arguments.insert(arguments.end(), stage.inputs.begin(), stage.inputs.end());
    arguments.insert(arguments.end(), stage.outputs.begin(), stage.outputs.end());
  }
  for (const Stage& stage : stages) {
    if (!stage.feeds_next) continue;
    for (const Value* shared : stage.outputs) std::erase(arguments, shared);
  }
  return arguments;
}

Tiling feeder_tiling(const Stage& stage, int64_t threads) {
  if (stage.heads == 0) {
    return {.max_width =
                std::min<int64_t>(next_power_of_two(ceil_div(stage.elements, threads)), 8)};
  }
  const int64_t rows = stage.shape.outer / stage.heads;
  // Enough neighbours on a row to fill whole sectors, and more where threads would be idle.
  const int64_t team =
      std::max(threads / next_power_of_two(rows),
               std::min(kMostThreadsOnARow, next_power_of_two(stage.shape.reduced / 8)));
  const int64_t tile_rows = threads / (rows > 1 ? std::min<int64_t>(team, kWarpThreads) : threads);
  return {.tile_rows = tile_rows,
          .group_rows = rows,
          .row_stride = rows > 1 ? stage.by_head.at(stage.outputs[0]).inner : 1,
          .turns = ceil_div(rows, tile_rows)};
}

Kernel generate_copies(const std::vector<int64_t>& sizes, int multiprocessors) {
  KernelProgram program{.kind = "copies",
                        .geometry = {.scope = Scope::kBlock, .threads = kMapThreads}};
  for (const int64_t bytes : sizes) {
    const auto code = std::make_shared<StageCode>(
        StageCode{.parameters = {{"from", DType::kU8}, {"to", DType::kU8, true}},
                  .body = {{Statement::Call{expr("rp_copy(from, to, {}, tile * {} + worker.thread)",
                                                 bytes, kMapThreads)}}},
                  .tiles = ceil_div(bytes, 16 * kMapThreads),
                  .threads = kMapThreads});
    const Task copy{.reads = {program.add_storage(Home::kArgument, {DType::kU8, {bytes}})},
                    .writes = {program.add_storage(Home::kArgument, {DType::kU8, {bytes}})},
                    .code = code};
    program.tasks.push_back({.kind = Task::Kind::kBlocks,
                             .blocks = code->tiles,
                             .bodies = {{{.kind = Task::Kind::kAwait}, copy}}});
  }
  return finish(std::move(program), multiprocessors);
}

}  // namespace reprise::stages
