#pragma once

#include <unordered_map>
#include <vector>

#include "compiler/library_choices.h"
#include "fusion/fusion.h"

namespace reprise::compiler {

struct Buffer {
  enum class Home : uint8_t {
    // In the region's part of the arena.
    kTemporary,
    // Where the region's caller wants one of its results. For a loop, that is the carry.
    kDestination,
    // An argument, a constant or a captured value, which the region only reads.
    kOutside,
  };

  Home home = Home::kTemporary;
  int64_t bytes = 0;
  // The offset of a temporary, or the number of a destination.
  int64_t place = 0;
  const Value* outside = nullptr;
  // The first and last action that use it.
  int first = 0;
  int last = 0;
  // Of a temporary that is in the host's memory instead, and so has no place in the arena.
  bool is_offloaded = false;

  bool is_in_arena() const { return home == Home::kTemporary && bytes > 0 && !is_offloaded; }
};

struct RegionBuffers;

// A step, or without one a copy from reads[0] to writes[0]. Numbers name buffers.
struct Action {
  const fusion::Step* step = nullptr;
  std::vector<int> reads;
  std::vector<int> writes;
  // A library's workspace, or the temporaries of nested regions and a loop's counter.
  int scratch = -1;
  std::vector<RegionBuffers> regions;
};

struct RegionBuffers {
  const Region* region = nullptr;
  std::vector<Buffer> buffers;
  std::unordered_map<const Value*, int> buffer_of;
  std::vector<Action> actions;
  int64_t temporary_bytes = 0;
};

// Gives every stored value of a scheduled region a buffer. Updates happen in place, and results
// are written straight to their destinations, wherever no copy is needed to keep an old value.
// Results that are fresh, and so no argument's memory, may hold large temporaries until then.
RegionBuffers assign_buffers(const fusion::Steps& steps, const LibraryChoices& choices,
                             bool is_loop = false, bool has_fresh_results = false);

}  // namespace reprise::compiler
