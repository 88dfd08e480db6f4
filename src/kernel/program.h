#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/tensor_type.h"
#include "kernel/stage_code.h"
#include "plan/plan.h"

// Every kernel is a tree of tasks over storages. Two maps side by side, and a layer norm that feeds
// a product with a vector, are
//
//   blocks 64: [await, stage]         blocks 96: [fetch weights, await, stage norm,
//   blocks 8:  [await, stage]                     barrier + stage product]
//
// and a persistent kernel, which runs a whole loop, is
//
//   stage, fetch weights, loop 500: [stage, barrier + stage, exchange, stage], stage
//
// Whoever builds a program lists its tasks in order. The passes below add the rest.
namespace reprise::kernel {

// Which threads run a program's tasks together: a team.
struct Geometry {
  Scope scope = Scope::kThread;
  // In a persistent kernel, the parts at each level that divides the loop's lanes into groups. Each
  // group has a team.
  Dims lane_parts;
  // For each level, what the parts' numbers are multiplied by, and the most that this gives. See
  // passes::Level.
  Dims lane_spans;
  Dims last_parts;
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
  // block so many further on, round the ring.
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
  // If stages address a larger tensor, the byte of that at which the block's part starts. It may
  // use kOwnBlock.
  Expr first_byte;
};

// The number of a block among those of its kBlocks task.
inline constexpr const char* kOwnBlock = "own_block";

struct Task;
using Tasks = std::vector<Task>;

struct Task {
  enum class Kind : uint8_t {
    kStage,
    // Runs an early function of a later stage.
    kFetch,
    kCopy,
    // Fills in the pieces of its `writes`.
    kExchange,
    kLoop,
    kLeaveUnless,
    kCase,
    // The next `blocks` of the launch run its body and nothing else. Each has one tile of a stage,
    // or a few small ones in turn.
    kBlocks,
    // Waits for the kernel's predecessors. A persistent kernel does so before its first task.
    kAwait,
  };
  enum class Wait : uint8_t { kNothing, kBlock, kTeam };

  Kind kind = Kind::kStage;
  // Storages: a stage's inputs and outputs, or the value that decides a branch.
  std::vector<int> reads;
  std::vector<int> writes;
  // A loop without one begins with a kLeaveUnless. If that has one, as in a trial, it takes the
  // place of the test.
  std::optional<int64_t> trip_count;
  int64_t blocks = 0;
  std::vector<Tasks> bodies;

  // Of a stage and of its fetches. The number differs between the stages of a program.
  int stage = -1;
  std::shared_ptr<const StageCode> code;
  size_t early_function = 0;
  // Whether every thread does all of it, for storages of its own.
  bool is_repeated = false;
  // Of the block's threads, the one that is the task's first. It starts a warp.
  int64_t first_thread = 0;

  // The passes fill these in: the storage for the stage's own shared memory, and what must happen
  // before it starts.
  std::optional<int> scratch;
  Wait wait = Wait::kNothing;
};

// The task that runs one of a stage's early functions. Nothing if that has no body.
std::optional<Task> fetch_for(const Task& stage, size_t early_function);

struct KernelProgram {
  // How the kernel's name begins, for people.
  std::string kind;
  // Whether each team runs all tasks, with all tiles of each stage. Or else they are all kBlocks.
  bool is_persistent = false;
  Geometry geometry;
  // If not 0, a multiprocessor is to hold so many blocks, which may use all its registers.
  int resident_blocks = 0;
  std::vector<Storage> storages;
  Tasks tasks;
  // How many arguments it has, and how many of them a persistent one updates in place or fills.
  int64_t arguments = 0;
  int64_t in_place_arguments = 0;
  int64_t filled_arguments = 0;

  int64_t shared_bytes = 0;
  // The most that are in use at once.
  int64_t private_bytes = 0;
  int64_t scratch_bytes_per_group = 0;

  // Returns its number.
  int add_storage(Storage::Home home, const TensorType& type);
};

// Inner tasks come after the task that holds them.
template <typename AnyTasks, typename Visit>
void for_each_task(AnyTasks& tasks, const Visit& visit) {
  for (auto& task : tasks) {
    visit(task);
    for (auto& body : task.bodies) for_each_task(body, visit);
  }
}

// How many of a persistent kernel's threads take part in a stage, a fetch or a copy.
int64_t threads_of(const Task& task, const KernelProgram& program);

// For a team of one block: brings together the tasks that need no barrier between them, and gives
// independent ones different warps. More storages are then alive at once.
void overlap_tasks(KernelProgram& program);

// Gives every storage its place. Reuse can cost a barrier, so shared memory is reused only as far
// as it must be to stay within `shared_limit`.
void lay_out_memory(KernelProgram& program, int64_t shared_limit);

// Makes tasks exchange or wait wherever one thread needs what another did. It follows the layout.
void place_barriers(KernelProgram& program);

struct AssembledKernel {
  // A persistent one's arguments: those updated in place, the counters, those filled, the scratch,
  // the other arguments, and the cancel flag. The two that may be empty are then left out.
  Kernel kernel;
  // For barriers and exchanges. Must be zero at the start.
  int64_t counter_words = 0;
  int64_t scratch_bytes = 0;
};

// Writes the entry function, and prints it with the stages.
AssembledKernel assemble(const KernelProgram& program, int multiprocessors);

// The start of a persistent kernel's shared memory and of each group's scratch, where a team agrees
// to cancel.
inline constexpr int64_t kVoteBytes = 16;

}  // namespace reprise::kernel
