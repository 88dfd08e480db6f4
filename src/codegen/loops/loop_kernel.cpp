#include <algorithm>
#include <numeric>

#include "base/hash.h"
#include "base/text.h"
#include "codegen/loops/loop_program.h"
#include "codegen/scalar_ops.h"
#include "codegen/stage_functions.h"

namespace reprise {
namespace {

using Home = Storage::Home;

// Loops look at the cancel flag this often, unless they are known to end sooner.
constexpr double kTurnsBetweenLooks = 1024;
// Each barrier and trade has cache lines of its own.
constexpr int64_t kLineWords = 32;

// What a trade moves at a time.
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
  return task.trip_count ? static_cast<double>(*task.trip_count) * (1 + inner) : __builtin_inf();
}

// Of the inner loops that are too short to look for themselves.
double unwatched_turns(const Tasks& body) {
  double turns = 0;
  for (const Task& task : body) {
    if (most_turns(task) <= kTurnsBetweenLooks) turns += most_turns(task);
  }
  return turns;
}

class LoopKernelWriter {
 public:
  LoopKernelWriter(const LoopProgram& program, int multiprocessors)
      : program_(program), geometry_(program.geometry), groups_(geometry_.groups()) {
    Kernel& kernel = out_.kernel;
    if (geometry_.scope == TeamScope::kThread) {
      // Few lanes are spread over as many schedulers as they can be.
      kernel.threads = groups_ <= int64_t{multiprocessors} * 4 * kWarp ? kWarp : kMapThreads;
      kernel.blocks = ceil_div(groups_, kernel.threads);
    } else {
      kernel.threads = static_cast<int>(geometry_.threads);
      kernel.blocks = groups_ * geometry_.blocks;
      kernel.synchronizes = true;
    }
    kernel.shared_bytes = static_cast<int>(program.shared_bytes);
    if (geometry_.scope == TeamScope::kCluster) {
      kernel.cluster_blocks = static_cast<int>(geometry_.blocks);
    }
    kernel.cooperative = geometry_.scope == TeamScope::kGrid;
    counter_words_ = kernel.cooperative ? kLineWords : 0;
    for (const Storage& storage : program.storages) {
      first_cell_words_.push_back(counter_words_);
      if (!storage.pieces) continue;
      const int64_t cells = 2 * geometry_.blocks * storage.pieces->rows * words_in_run(storage);
      counter_words_ += round_up(2 * cells, kLineWords);
    }
    out_.counter_words = groups_ * counter_words_;
    out_.scratch_bytes = groups_ * program.scratch_bytes_per_group;
  }

  LoopKernel write() {
    declare_place();
    declare_storages();
    write_tasks(program_.tasks);

    const std::string definitions = functions_.definitions();
    const std::string body = code_.finish();
    Kernel& kernel = out_.kernel;
    kernel.name = "loop_" + content_digest(strf("{} {} {} {}{}", kernel.blocks, kernel.threads,
                                                kernel.shared_bytes, definitions, body));
    kernel.source = strf(
        "namespace in_{0} {{\n{1}RP_KERNEL({0}, {2}, {3}) {{\n  RP_BEGIN();\n  "
        "RP_WAIT();\n{4}}}\n}}\n",
        kernel.name, definitions, kernel.threads, cancel_argument() + 1, body);
    return std::move(out_);
  }

 private:
  int64_t counter_argument() const { return program_.in_place_arguments; }
  int64_t scratch_argument() const {
    return counter_argument() + (out_.counter_words > 0 ? 1 : 0) + program_.filled_arguments;
  }
  int64_t cancel_argument() const { return argument(program_.arguments); }

  // From the function's numbering to the kernel's.
  int64_t argument(int64_t number) const {
    const bool after_counters = out_.counter_words > 0 && number >= program_.in_place_arguments;
    const bool after_scratch =
        out_.scratch_bytes > 0 && number >= program_.in_place_arguments + program_.filled_arguments;
    return number + (after_counters ? 1 : 0) + (after_scratch ? 1 : 0);
  }

  void declare_place() {
    if (geometry_.scope == TeamScope::kThread) {
      code_.line(strf("const i64 group = (i64)block * {} + worker.thread;", out_.kernel.threads));
      code_.line(strf("if (group >= {}) return;", groups_));
    } else {
      code_.line(strf("const i32 group = block / {};", geometry_.blocks));
    }
    std::vector<std::string> parts(geometry_.lane_parts.size());
    int64_t stride = groups_;
    for (const int64_t level : geometry_.level_order) {
      stride /= geometry_.lane_parts[level];
      parts[level] = strf("(i32)((u32)group / {}u % {}u)", stride, geometry_.lane_parts[level]);
    }
    parts.push_back(strf("(i32)((u32)block % {}u)", geometry_.blocks));
    code_.line(strf("const RpPlace place = {{{{{}}}}};", join(parts, ", ")));
    code_.line("u32 turns = 0;");
    code_.line("u32 last_look = rp_clock();");
    if (out_.scratch_bytes > 0) {
      code_.line(strf("u8* const scratch = (u8*)RP_ARGUMENT({}) + (i64)group * {};",
                      scratch_argument(), program_.scratch_bytes_per_group));
    }
    if (out_.counter_words > 0) {
      code_.line(strf("u32* const counter = (u32*)RP_ARGUMENT({}) + group * {};",
                      counter_argument(), counter_words_));
      code_.line("u32 arrivals = 0;");
    }
  }

  void declare_storages() {
    for (size_t i = 0; i < program_.storages.size(); ++i) {
      const Storage& storage = program_.storages[i];
      if (storage.home == Home::kPrivate) {
        code_.line(strf("alignas(16) {} own{}[{}];", storage_type(storage.type.dtype), i,
                        storage.type.elements()));
      } else if (storage.home == Home::kExchange) {
        code_.line(strf("i64 copy{} = 0;", i));
      } else if (const auto& pieces = storage.pieces) {
        code_.line(
            strf("RpTrade<u{0}, {1}, {2}, {3}, {4}, {5}> trade{6}{{(u{0}*)(worker.shared + {7}), "
                 "(u64*)(counter + {8}), (u32)block % {2}u, 0}};",
                 8 * word_bytes(storage), geometry_.threads, geometry_.blocks, pieces->neighbour,
                 pieces->rows, words_in_run(storage), i, storage.place, first_cell_words_[i]));
      }
    }
    for_each_task(program_.tasks, [&](const Task& task) {
      if (task.stage == nullptr || task.code.members.empty()) return;
      code_.line(strf("{} ahead{};", functions_.name_of(task.code), task.object));
    });
  }

  std::string pointer(int number) const {
    const Storage& storage = program_.storages[number];
    const char* type = storage_type(storage.type.dtype);
    switch (storage.home) {
      case Home::kArgument:
        return strf("({}*)RP_ARGUMENT({})", type, argument(storage.place));
      case Home::kExchange:
        return strf("({}*)(scratch + {} + copy{})", type, storage.place, number);
      case Home::kShared:
        return strf("({}*)(worker.shared + {})", type, storage.place);
      default:
        return strf("own{}", number);
    }
  }

  void wait(Task::Wait wait) {
    if (wait == Task::Wait::kNothing) return;
    if (wait == Task::Wait::kBlock || geometry_.blocks == 1) {
      code_.line("rp_barrier(worker);");
    } else if (geometry_.scope == TeamScope::kCluster) {
      code_.line("rp_cluster_barrier(worker);");
    } else {
      code_.line(strf("rp_grid_barrier(worker, counter, arrivals, {});", geometry_.blocks));
    }
  }

  void write_tasks(const Tasks& tasks) {
    for (const Task& task : tasks) {
      wait(task.wait);
      switch (task.kind) {
        case Task::Kind::kStage:
          write_stage(task);
          break;
        case Task::Kind::kFetch:
          write_fetch(task);
          break;
        case Task::Kind::kTrade:
          write_trade(task);
          break;
        case Task::Kind::kCopy:
          write_copy(task);
          break;
        case Task::Kind::kLoop:
          write_loop(task);
          break;
        case Task::Kind::kLeaveUnless:
          code_.line(strf("if (!*{}) break;", pointer(task.reads[0])));
          break;
        case Task::Kind::kCase:
          write_case(task);
          break;
      }
    }
  }

  std::string takes_part(const Task& task) const {
    const bool all_do = task.is_repeated || task.code.threads == geometry_.threads;
    return all_do ? "" : strf("worker.thread < {}", task.code.threads);
  }

  void write_fetch(const Task& task) {
    std::string pointers;
    for (const int storage : task.reads) pointers += ", " + pointer(storage);
    code_.when(takes_part(task), [&] {
      code_.line(
          strf("ahead{}.early{}(worker, place, 0{});", task.object, task.early_function, pointers));
    });
  }

  void write_trade(const Task& task) {
    std::vector<std::string> collections;
    for (const int storage : task.writes) {
      code_.line(strf("trade{}.post(worker);", storage));
      collections.push_back(strf("trade{}.collect(worker)", storage));
    }
    code_.line(strf("while (rp_must_wait(worker, {})) {{}}", join(collections, " & ")));
  }

  void write_stage(const Task& task) {
    const StageCode& stage = task.code;
    const std::string callee =
        stage.members.empty() ? functions_.name_of(stage) : strf("ahead{}", task.object);
    std::string pointers;
    for (const int storage : task.reads) pointers += ", " + pointer(storage);
    for (const int storage : task.writes) {
      pointers += ", " + pointer(storage);
      const Storage& written = program_.storages[storage];
      if (written.home != Home::kExchange) continue;
      code_.line(strf("copy{} ^= {};", storage, round_up(written.type.bytes(), kBufferAlignment)));
    }
    const std::string worker =
        task.scratch ? strf("rp_with_shared(worker, {})", program_.storages[*task.scratch].place)
                     : "worker";
    code_.when(takes_part(task), [&] {
      code_.loop(stage.tiles, [&](const Index& tile) {
        code_.line(strf("{}({}, place, {}{});", callee, worker, code_.text(tile), pointers));
        if (task.scratch && stage.tiles > 1) wait(Task::Wait::kBlock);
      });
    });
  }

  void write_copy(const Task& task) {
    const int64_t count = program_.storages[task.writes[0]].type.elements();
    const std::string copy =
        strf("({})[i] = ({})[i];", pointer(task.writes[0]), pointer(task.reads[0]));
    if (task.is_repeated) {
      code_.line("#pragma unroll");
      code_.line(strf("for (i32 i = 0; i < {}; ++i) {}", count, copy));
    } else if (count == 1) {
      code_.line(strf("if (const i32 i = 0; worker.thread == 0) {}", copy));
    } else {
      code_.line(
          strf("for (i32 i = worker.thread; i < {}; i += {}) {}", count, geometry_.threads, copy));
    }
  }

  // All threads of a team must leave on the same turn, so one of them looks for all.
  void leave_if_cancelled() {
    const std::string look =
        strf("rp_is_cancelled((u32*)RP_ARGUMENT({}), last_look)", cancel_argument());
    if (geometry_.scope == TeamScope::kThread) return code_.line(strf("if ({}) return;", look));
    const char* vote = geometry_.blocks > 1 ? "*(u32*)scratch" : "*(u32*)worker.shared";
    code_.line(
        strf("if (worker.thread == 0 && block % {} == 0) {} = {};", geometry_.blocks, vote, look));
    wait(Task::Wait::kTeam);
    code_.line(strf("if ({}) return;", vote));
    wait(Task::Wait::kTeam);
  }

  void write_loop(const Task& task) {
    const auto turn = [&] {
      if (most_turns(task) > kTurnsBetweenLooks) {
        const double weight = 1 + unwatched_turns(task.bodies[0]);
        code_.block(strf("if ((turns += {:.0f}) >= {:.0f})", weight, kTurnsBetweenLooks), [&] {
          code_.line("turns = 0;");
          leave_if_cancelled();
        });
      }
      write_tasks(task.bodies[0]);
    };
    code_.line("#pragma unroll 1");
    if (task.trip_count) {
      code_.loop(*task.trip_count, [&](const Index& /*turn*/) { turn(); });
    } else {
      code_.block("for (;;)", turn);
    }
  }

  void write_case(const Task& task) {
    const std::string index = code_.snapshot("i32", "*" + pointer(task.reads[0]));
    for (size_t i = 0; i < task.bodies.size(); ++i) {
      const std::string test = i + 1 < task.bodies.size() ? strf("if ({} == {})", index, i) : "";
      code_.block((i > 0 ? "else " : "") + test, [&] { write_tasks(task.bodies[i]); });
    }
  }

  const LoopProgram& program_;
  const Geometry& geometry_;
  int64_t groups_;
  CodeWriter code_;
  StageFunctions functions_{"RpWorker worker, RpPlace place, i32 tile"};
  // Of each group, and where each storage's cells start among them.
  int64_t counter_words_ = 0;
  std::vector<int64_t> first_cell_words_;
  LoopKernel out_;
};

}  // namespace

LoopKernel generate_loop_kernel(const LoopProgram& program, int multiprocessors) {
  return LoopKernelWriter(program, multiprocessors).write();
}

}  // namespace reprise
