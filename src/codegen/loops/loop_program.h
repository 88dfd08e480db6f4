#pragma once

#include <optional>
#include <vector>

#include "codegen/stage_writer.h"
#include "plan/plan.h"

namespace reprise {

// The threads that take one group of a loop's lanes through all its turns.
enum class TeamScope : uint8_t { kThread, kBlock, kCluster, kGrid };

struct Geometry {
  TeamScope scope = TeamScope::kThread;
  // The parts at each level that divides the lanes into groups.
  Dims lane_parts;
  // The levels, from the one whose neighbouring parts lie furthest apart in memory.
  Dims level_order;
  // A team of several blocks divides its group's work at one more level.
  int64_t blocks = 1;
  int64_t threads = 1;

  int64_t groups() const { return product(lane_parts); }
};

// How the blocks of a team fill in each other's pieces of a storage in shared memory. The pieces
// travel through device memory, each word with a tag that says which exchange it belongs to, so
// that no barrier is needed. The storage is [rows][pieces][run].
struct Pieces {
  // If 0, there is a piece for each block. Else there are two: the block's own, and that of the
  // block so many further on.
  int64_t neighbour = 0;
  int64_t rows = 1;
  int64_t run = 1;
};

struct Storage {
  enum class Home : uint8_t {
    // A buffer of the kernel's caller.
    kArgument,
    // In device memory, twice over: the blocks of a team fill one copy while some may still read
    // the other.
    kExchange,
    kShared,
    // Every thread has its own.
    kPrivate,
  };

  Home home = Home::kShared;
  TensorType type;
  // The argument's number, or an offset in shared memory or in the group's scratch.
  int64_t place = 0;
  std::optional<Pieces> pieces;
};

struct Task;
using Tasks = std::vector<Task>;

struct Task {
  // kFetch runs an early function of a later stage, and kTrade fills in the pieces of its `writes`.
  enum class Kind : uint8_t { kStage, kFetch, kCopy, kTrade, kLoop, kLeaveUnless, kCase };
  enum class Wait : uint8_t { kNothing, kBlock, kTeam };

  Kind kind = Kind::kStage;
  const Stage* stage = nullptr;
  // Storages: a stage's inputs and outputs, or the value that decides a branch.
  std::vector<int> reads;
  std::vector<int> writes;
  // A loop without one begins with a kLeaveUnless.
  std::optional<int64_t> trip_count;
  std::vector<Tasks> bodies;

  StageCode code;
  // Whether every thread does all of it, for storages of its own.
  bool is_repeated = false;
  // Names the object of a stage with early functions, for it and its fetches.
  int object = 0;
  size_t early_function = 0;
  // The storage for the stage's own shared memory.
  std::optional<int> scratch;
  // What must happen before it starts.
  Wait wait = Wait::kNothing;
};

// What a team does, start to end.
struct LoopProgram {
  Geometry geometry;
  std::vector<Storage> storages;
  Tasks tasks;
  // How many arguments the function has, and how many of them it updates in place or fills.
  int64_t arguments = 0;
  int64_t in_place_arguments = 0;
  int64_t filled_arguments = 0;

  int64_t shared_bytes = 0;
  // The most that are in use at once.
  int64_t private_bytes = 0;
  int64_t scratch_bytes_per_group = 0;
};

// Inner tasks come after the task that holds them.
template <typename AnyTasks, typename Visit>
void for_each_task(AnyTasks& tasks, const Visit& visit) {
  for (auto& task : tasks) {
    visit(task);
    for (auto& body : task.bodies) for_each_task(body, visit);
  }
}

// Chooses each temporary's home, writes the stages' code, and lays out memory. It reuses shared
// memory only as far as it must to stay within `shared_limit`.
void lay_out(LoopProgram& program, const PrivateValues& privates, int64_t shared_limit);

// Writes the code of the stages. Those of the outer loop load ahead what they can: into registers
// for all turns if it never changes, or else as early in the turn as its addresses are known.
void write_stages(LoopProgram& program, const PrivateValues& privates);

// Makes tasks trade or wait wherever one thread needs what another did.
void place_barriers(LoopProgram& program);

// Memory that the kernel takes beyond the function's arguments.
struct LoopKernel {
  // Its arguments: those updated in place, the counters, those filled, the scratch, the other
  // arguments, and the cancel flag. The two that may be empty are then left out.
  Kernel kernel;
  // For barriers and trades. Must be zero at the start.
  int64_t counter_words = 0;
  int64_t scratch_bytes = 0;
};

LoopKernel generate_loop_kernel(const LoopProgram& program, int multiprocessors);

// The start of shared memory and of each group's scratch, where a team agrees to cancel.
inline constexpr int64_t kVoteBytes = 16;

}  // namespace reprise
