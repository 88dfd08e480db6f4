#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/hash.h"
#include "kernel/code_writer.h"
#include "kernel/printer.h"
#include "kernel/program.h"
#include "kernel/scalar_ops.h"

namespace reprise::kernel {
namespace {

using Home = Storage::Home;
using Definition = Statement::Define::Kind;

// Loops look at the cancel flag this often, unless they are known to end sooner.
constexpr double kTurnsBetweenLooks = 1024;
constexpr double kMostUnrolledInstructions = 512;
constexpr int64_t kMostTurnsTogether = 8;
// Each barrier and exchange has cache lines of its own.
constexpr int64_t kLineWords = 32;
// Each read of the cancel flag takes about a microsecond. So many, once a millisecond, cost 1%.
constexpr int64_t kMostReadersOfTheFlag = 8;

// What an exchange moves at a time.
int64_t word_bytes(const Storage& storage) {
  return std::gcd(storage.pieces->run * storage_bytes(storage.type.dtype), 4);
}

int64_t words_in_run(const Storage& storage) {
  return storage.pieces->run * storage_bytes(storage.type.dtype) / word_bytes(storage);
}

// With those of the loops inside it. Infinite if any count is unknown.
double most_turns(const Task& task) {
  double inner = 0;
  for (const Tasks& body : task.bodies) {
    for (const Task& nested : body) inner += most_turns(nested);
  }
  if (task.kind != Task::Kind::kLoop) return inner;
  return task.trip_count ? static_cast<double>(*task.trip_count) * (1 + inner) : INFINITY;
}

// Of the inner loops that are too short to look for themselves.
double unwatched_turns(const Tasks& body) {
  double turns = 0;
  for (const Task& task : body) {
    if (most_turns(task) <= kTurnsBetweenLooks) turns += most_turns(task);
  }
  return turns;
}

bool needs_a_relay(const KernelProgram& program) {
  const int64_t groups_a_read = program.geometry.scope == Scope::kThread ? kWarpThreads : 1;
  return program.is_persistent &&
         program.geometry.groups() > kMostReadersOfTheFlag * groups_a_read &&
         std::ranges::any_of(
             program.tasks, [](const Task& task) { return most_turns(task) > kTurnsBetweenLooks; });
}

Kernel launch_of(const KernelProgram& program, int multiprocessors) {
  const Geometry& geometry = program.geometry;
  const int64_t groups = geometry.groups();
  Kernel kernel{.blocks = program.is_persistent ? groups * geometry.blocks : 0,
                .threads = static_cast<int>(geometry.threads),
                .shared_bytes = static_cast<int>(program.shared_bytes),
                .synchronizes = program.is_persistent && geometry.scope != Scope::kThread,
                .cooperative = geometry.scope == Scope::kGrid};
  if (geometry.scope == Scope::kCluster) kernel.cluster_blocks = static_cast<int>(geometry.blocks);
  if (geometry.scope == Scope::kThread) {
    // Few lanes are spread over as many schedulers as they can be.
    const bool are_few = groups <= int64_t{multiprocessors} * kSchedulers * kWarpThreads;
    kernel.threads = kWarpThreads * (are_few ? 1 : kSchedulers);
    kernel.blocks = ceil_div(groups, kernel.threads);
  }
  for_each_task(program.tasks, [&](const Task& task) {
    kernel.blocks += task.blocks;
    kernel.synchronizes |= task.wait != Task::Wait::kNothing ||
                           (task.code != nullptr && task.code->scope != Scope::kThread);
  });
  return kernel;
}

class Assembler {
 public:
  Assembler(const KernelProgram& program, int multiprocessors)
      : program_(program),
        geometry_(program.geometry),
        groups_(geometry_.groups()),
        functions_(program.is_persistent ? "RpWorker worker, RpPlace place, i32 tile"
                                         : "RpWorker worker, i32 tile"),
        out_{launch_of(program, multiprocessors)} {
    counter_words_ = out_.kernel.cooperative ? kLineWords : 0;
    for (const Storage& storage : program.storages) {
      first_cell_words_.push_back(counter_words_);
      if (!storage.pieces) continue;
      const int64_t cells = 2 * geometry_.blocks * storage.pieces->rows * words_in_run(storage);
      counter_words_ += round_up(2 * cells, kLineWords);
    }
    out_.counter_words = groups_ * counter_words_;
    out_.scratch_bytes = groups_ * program.scratch_bytes_per_group;
    if (needs_a_relay(program)) {
      relay_place_ = out_.scratch_bytes;
      out_.scratch_bytes += sizeof(uint32_t);
    }
  }

  AssembledKernel write() {
    code_.call("RP_BEGIN()");
    if (program_.is_persistent) {
      code_.call("RP_WAIT()");
      declare_place();
      declare_storages();
      declare_stages(program_.tasks);
    }
    write_tasks(program_.tasks);

    const std::string body = print(code_.finish());
    Kernel& kernel = out_.kernel;
    const std::string head = program_.resident_blocks > 0
                                 ? strf("RP_RESIDENT_KERNEL({}, ", program_.resident_blocks)
                                 : "RP_KERNEL(";
    // The source need not mention the size of the launch.
    kernel.name = strf("{}_{}", program_.kind,
                       content_digest(strf("{} {} {} {}{}", kernel.blocks, kernel.threads,
                                           kernel.shared_bytes, functions_.definitions(), body)));
    kernel.source = strf("namespace in_{0} {{\n{1}{5}{0}, {2}, {3}) {{\n{4}}}\n}}\n", kernel.name,
                         functions_.definitions(), kernel.threads,
                         cancel_argument() + (program_.is_persistent ? 1 : 0), body, head);
    return std::move(out_);
  }

 private:
  int64_t counter_argument() const { return program_.in_place_arguments; }
  int64_t scratch_argument() const {
    return counter_argument() + (out_.counter_words > 0 ? 1 : 0) + program_.filled_arguments;
  }
  int64_t cancel_argument() const { return argument(program_.arguments); }

  // From the program's numbering to the kernel's.
  int64_t argument(int64_t number) const {
    const bool after_counters = out_.counter_words > 0 && number >= program_.in_place_arguments;
    const bool after_scratch =
        out_.scratch_bytes > 0 && number >= program_.in_place_arguments + program_.filled_arguments;
    return number + (after_counters ? 1 : 0) + (after_scratch ? 1 : 0);
  }

  void constant(const char* type, const char* name, const Expr& value) {
    code_.define({Definition::kSnapshot, type, name, value});
  }
  void variable(std::string type, const Expr& name, const Expr& initial) {
    code_.define({Definition::kVariable, std::move(type), name, initial});
  }

  void declare_place() {
    if (geometry_.scope == Scope::kThread) {
      constant("i64", "group", expr("(i64)block * {} + worker.thread", out_.kernel.threads));
      code_.leave_if(expr("group >= {}", groups_), Statement::Leave::kFunction);
    } else {
      constant("i32", "group", expr("block / {}", geometry_.blocks));
    }
    Exprs parts(geometry_.lane_parts.size());
    int64_t stride = groups_;
    for (const int64_t level : geometry_.level_order) {
      stride /= geometry_.lane_parts[level];
      parts[level] = expr("(i32)((u32)group / {}u % {}u)", stride, geometry_.lane_parts[level]);
      if (geometry_.lane_spans[level] == 1) continue;
      const Expr first =
          code_.snapshot("i32", expr("{} * {}", parts[level], geometry_.lane_spans[level]));
      parts[level] = expr("{0} < {1} ? {0} : {1}", first, geometry_.last_parts[level]);
    }
    parts.push_back(expr("(i32)((u32)block % {}u)", geometry_.blocks));
    constant("RpPlace", "place", expr("{{{{{}}}}}", listed(parts)));
    variable("u32", "turns", "0");
    variable("u32", "last_look", "rp_clock()");
    if (program_.scratch_bytes_per_group > 0) {
      constant("u8*", "scratch",
               expr("(u8*)RP_ARGUMENT({}) + (i64)group * {}", scratch_argument(),
                    program_.scratch_bytes_per_group));
    }
    if (out_.counter_words > 0) {
      constant("u32*", "counter",
               expr("(u32*)RP_ARGUMENT({}) + group * {}", counter_argument(), counter_words_));
      variable("u32", "arrivals", "0");
    }
  }

  void declare_storages() {
    for (size_t i = 0; i < program_.storages.size(); ++i) {
      const Storage& storage = program_.storages[i];
      if (storage.home == Home::kPrivate) {
        code_.define({Definition::kArray, storage_type(storage.type.dtype), expr("own{}", i),
                      expr("{}", storage.type.elements())});
      } else if (storage.home == Home::kExchange) {
        variable("i64", expr("copy{}", i), "0");
      } else if (const auto& pieces = storage.pieces) {
        const int64_t bits = 8 * word_bytes(storage);
        variable(strf("RpExchange<u{}, {}, {}, {}, {}, {}>", bits, geometry_.threads,
                      geometry_.blocks, pieces->neighbour, pieces->rows, words_in_run(storage)),
                 expr("exchange{}", i),
                 expr("{{(u{}*)(worker.shared + {}), (u64*)(counter + {}), (u32)block % {}u, 0}}",
                      bits, storage.place, first_cell_words_[i], geometry_.blocks));
      }
    }
  }

  // An object holds what a stage loads early.
  void declare_stages(const Tasks& tasks) {
    for_each_task(tasks, [&](const Task& task) {
      if (task.kind != Task::Kind::kStage || !task.code->loads_early()) return;
      variable(functions_.name_of(*task.code), expr("ahead{}", task.stage), {});
    });
  }

  Expr pointer(int number) const {
    const Storage& storage = program_.storages[number];
    const char* type = storage_type(storage.type.dtype);
    switch (storage.home) {
      case Home::kArgument:
        return expr("({}*)RP_ARGUMENT({})", type, argument(storage.place));
      case Home::kExchange:
        return expr("({}*)(scratch + {} + copy{})", type, storage.place, number);
      case Home::kShared:
        return storage.first_byte.empty() ? expr("({}*)(worker.shared + {})", type, storage.place)
                                          : expr("({}*)(worker.shared + {} - {})", type,
                                                 storage.place, storage.first_byte);
      default:
        return expr("own{}", number);
    }
  }

  void wait(Task::Wait wait) {
    if (wait == Task::Wait::kNothing) return;
    if (wait == Task::Wait::kBlock || geometry_.blocks == 1) {
      code_.call("rp_barrier(worker)");
    } else if (geometry_.scope == Scope::kCluster) {
      code_.call("rp_cluster_barrier(worker)");
    } else {
      code_.call(expr("rp_grid_barrier(worker, counter, arrivals, {})", geometry_.blocks));
    }
  }

  void write_tasks(const Tasks& tasks) {
    for (const Task& task : tasks) {
      wait(task.wait);
      write_task(task);
    }
  }

  void write_task(const Task& task) {
    switch (task.kind) {
      case Task::Kind::kStage:
        return write_stage(task);
      case Task::Kind::kFetch:
        return write_calls(task, expr("ahead{}.early{}", task.stage, task.early_function));
      case Task::Kind::kExchange:
        return write_exchange(task);
      case Task::Kind::kCopy:
        return write_copy(task);
      case Task::Kind::kLoop:
        return write_loop(task);
      case Task::Kind::kLeaveUnless:
        return code_.leave_if(task.trip_count ? expr("{}++ == {}", turns_taken_, *task.trip_count)
                                              : expr("!*{}", pointer(task.reads[0])));
      case Task::Kind::kCase:
        return write_branches(task, code_.snapshot("i32", expr("*{}", pointer(task.reads[0]))), 0);
      case Task::Kind::kBlocks:
        return write_blocks(task);
      case Task::Kind::kAwait:
        return code_.call("RP_WAIT()");
    }
  }

  void write_blocks(const Task& task) {
    const int64_t first = std::exchange(end_block_, end_block_ + task.blocks);
    own_blocks_ = task.blocks;
    const auto body = [&] {
      constant("i32", kOwnBlock, expr("block - {}", first));
      declare_stages(task.bodies[0]);
      write_tasks(task.bodies[0]);
    };
    if (end_block_ == out_.kernel.blocks) return body();
    code_.when(expr("block < {}", end_block_), [&] {
      body();
      code_.leave_if({}, Statement::Leave::kFunction);
    });
  }

  void write_stage(const Task& task) {
    for (const int storage : task.writes) {
      const Storage& written = program_.storages[storage];
      if (written.home != Home::kExchange) continue;
      const int64_t other = round_up(written.type.bytes(), kBufferAlignment);
      code_.assign(expr("copy{}", storage), expr("copy{} ^ {}", storage, other));
    }
    write_calls(task, task.code->loads_early() ? expr("ahead{}", task.stage)
                                               : expr("{}", functions_.name_of(*task.code)));
  }

  static Expr is_among(const Task& task, int64_t threads) {
    if (task.first_thread == 0) return expr("worker.thread < {}", threads);
    return expr("(u32)(worker.thread - {}) < {}u", task.first_thread, threads);
  }

  // Of a stage or an early function, for each tile that the team has.
  void write_calls(const Task& task, const Expr& callee) {
    const StageCode& stage = *task.code;
    expect(task.is_repeated || stage.fits_block_of(geometry_.threads),
           "a stage does not fit its block");
    Exprs pointers;
    for (const int storage : task.reads) pointers.push_back(pointer(storage));
    for (const int storage : task.writes) pointers.push_back(pointer(storage));
    const int64_t scratch = task.scratch ? program_.storages[*task.scratch].place : 0;
    const Expr worker =
        task.first_thread > 0 ? expr("rp_from_thread(worker, {})", task.first_thread) : "worker";
    const auto call = [&](const Expr& tile) {
      Exprs arguments = {scratch > 0 ? expr("rp_with_shared({}, {})", worker, scratch) : worker};
      if (program_.is_persistent) arguments.emplace_back("place");
      arguments.push_back(tile);
      arguments.insert(arguments.end(), pointers.begin(), pointers.end());
      code_.call(expr("{}({})", callee, listed(arguments)));
    };
    const bool all_take_part = task.is_repeated || stage.threads == geometry_.threads;
    code_.when(all_take_part ? "" : is_among(task, stage.threads), [&] {
      // A stage with fewer tiles than blocks is repeated by neighbouring blocks.
      if (!program_.is_persistent && stage.tiles <= own_blocks_)
        return call(expr("{} / {}", kOwnBlock, own_blocks_ / stage.tiles));
      const int64_t turns =
          program_.is_persistent ? stage.tiles : ceil_div(stage.tiles, own_blocks_);
      const auto take_turn = [&](const Index& turn) {
        Expr tile = code_.value_of(turn);
        if (!program_.is_persistent) {
          code_.leave_if(expr("{} >= {} - {} * {}", tile, stage.tiles, kOwnBlock, turns));
          tile = expr("{} * {} + {}", kOwnBlock, turns, tile);
        }
        call(tile);
        if (task.scratch && turns > 1) wait(Task::Wait::kBlock);
      };
      code_.loop(turns, take_turn, program_.is_persistent ? Unroll::kAuto : Unroll::kNever);
    });
  }

  void write_exchange(const Task& task) {
    Exprs collections;
    for (const int storage : task.writes) {
      code_.call(expr("exchange{}.post(worker)", storage));
      collections.push_back(expr("exchange{}.collect(worker)", storage));
    }
    code_.loop_while(expr("rp_must_wait(worker, {})", listed(collections, " & ")), 1, {});
  }

  void write_copy(const Task& task) {
    const int64_t count = program_.storages[task.writes[0]].type.elements();
    const auto copy = [&](const Expr& i) {
      code_.assign(expr("({})[{}]", pointer(task.writes[0]), i),
                   expr("({})[{}]", pointer(task.reads[0]), i));
    };
    if (task.is_repeated) {
      return code_.loop(
          count, [&](const Index& i) { copy(code_.value_of(i)); }, Unroll::kWhole);
    }
    if (count <= geometry_.threads) {
      return code_.when(is_among(task, count),
                        [&] { copy(expr("worker.thread - {}", task.first_thread)); });
    }
    const Expr i = code_.variable("i32", "worker.thread");
    code_.loop_while(expr("{} < {}", i, count), 1, [&] {
      copy(i);
      code_.assign(i, expr("{} + {}", i, geometry_.threads));
    });
  }

  // All threads of a team must leave on the same turn, so one of them looks for all.
  void leave_if_cancelled() {
    Exprs arguments = {expr("(u32*)RP_ARGUMENT({})", cancel_argument()), "last_look"};
    if (relay_place_) {
      arguments.push_back(
          expr("(u32*)((u8*)RP_ARGUMENT({}) + {})", scratch_argument(), *relay_place_));
    }
    const Expr look = expr("rp_is_cancelled({})", listed(arguments));
    if (geometry_.scope == Scope::kThread) {
      return code_.leave_if(code_.snapshot("bool", look), Statement::Leave::kFunction);
    }
    const Expr vote = geometry_.blocks > 1 ? "*(u32*)scratch" : "*(u32*)worker.shared";
    code_.when(expr("worker.thread == 0 && block % {} == 0", geometry_.blocks),
               [&] { code_.assign(vote, look); });
    wait(Task::Wait::kTeam);
    code_.leave_if(vote, Statement::Leave::kFunction);
    wait(Task::Wait::kTeam);
  }

  // For a thread's turn of a few instructions, the loop's own would be a large share.
  int64_t turns_together(const Task& loop) const {
    if (geometry_.scope != Scope::kThread || !loop.trip_count) return 1;
    double instructions = 0;
    for (const Task& task : loop.bodies[0]) {
      if (!task.bodies.empty() || (task.code != nullptr && task.code->has_loops)) return 1;
      if (task.kind == Task::Kind::kStage) instructions += task.code->instructions;
    }
    const auto fitting = static_cast<int64_t>(kMostUnrolledInstructions / (instructions + 1));
    return std::max<int64_t>(std::min({fitting, kMostTurnsTogether, *loop.trip_count / 4}), 1);
  }

  void write_loop(const Task& task) {
    const auto take_turns = [&](int64_t count, Unroll unroll) {
      code_.loop(
          count, [&](const Index& /*turn*/) { write_tasks(task.bodies[0]); }, unroll);
    };
    const int64_t together = turns_together(task);
    const auto step = [&] {
      if (most_turns(task) > kTurnsBetweenLooks) {
        const double turns = static_cast<double>(together) + unwatched_turns(task.bodies[0]);
        code_.assign("turns", expr("turns + {:.0f}", turns));
        code_.when(expr("turns >= {:.0f}", kTurnsBetweenLooks), [&] {
          code_.assign("turns", "0");
          leave_if_cancelled();
        });
      }
      take_turns(together, Unroll::kWhole);
    };
    if (!task.trip_count) {
      if (task.bodies[0][0].trip_count) turns_taken_ = code_.variable("i32", "0");
      return code_.loop_while({}, 1, step, Unroll::kNever);
    }
    code_.loop(
        *task.trip_count / together, [&](const Index& /*step*/) { step(); }, Unroll::kNever);
    take_turns(*task.trip_count % together, Unroll::kNever);
  }

  void write_branches(const Task& task, const Expr& index, size_t first) {
    code_.when(
        first + 1 < task.bodies.size() ? expr("{} == {}", index, first) : "",
        [&] { write_tasks(task.bodies[first]); }, [&] { write_branches(task, index, first + 1); });
  }

  const KernelProgram& program_;
  const Geometry& geometry_;
  int64_t groups_;
  CodeWriter code_;
  StageFunctions functions_;
  AssembledKernel out_;
  // Of each group, and where each storage's cells start among them.
  int64_t counter_words_ = 0;
  std::vector<int64_t> first_cell_words_;
  // In the scratch, after that of the groups.
  std::optional<int64_t> relay_place_;
  // Of the latest loop whose test is a count.
  Expr turns_taken_;
  // Of the latest kBlocks task.
  int64_t own_blocks_ = 0;
  int64_t end_block_ = 0;
};

}  // namespace

AssembledKernel assemble(const KernelProgram& program, int multiprocessors) {
  return Assembler(program, multiprocessors).write();
}

}  // namespace reprise::kernel
