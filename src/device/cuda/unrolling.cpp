#include "device/cuda/unrolling.h"

#include <algorithm>

#include "plan/walk.h"

namespace reprise::cuda {
namespace {

// A turn costs about as much as six dependent kernels, and every node costs time to build.
constexpr int64_t kNodesPerTurn = 512;
// A conditional node, and the kernels that set its handle.
constexpr int64_t kControlNodes = 3;

Unrolling unroll(const Sequence& body, int64_t body_nodes, int64_t trip_count) {
  if (body_nodes == 0 || trip_count <= 0) return {};
  // No conditional node can hold one. needs_streams() has seen to it that the loop is short.
  if (std::ranges::any_of(body, holds<CollectiveThunk>)) return {.remainder = trip_count};
  const int64_t copies = std::max<int64_t>(1, kNodesPerTurn / body_nodes);
  if (trip_count / copies <= 1) return {.remainder = trip_count};
  return {copies, trip_count / copies, trip_count % copies};
}

// Nested bodies count as they will be unrolled, so that nesting does not multiply the graph.
int64_t count_nodes(const Sequence& sequence) {
  int64_t nodes = 0;
  for (const Thunk& thunk : sequence) {
    if (const auto* loop = std::get_if<WhileThunk>(&thunk.work)) {
      const int64_t body = count_nodes(loop->body);
      const Unrolling shape =
          loop->trip_count ? unroll(loop->body, body, *loop->trip_count) : Unrolling{1, 1};
      nodes += (shape.copies + shape.remainder) * body + (shape.turns > 0 ? kControlNodes : 0);
    } else if (const auto* choice = std::get_if<CaseThunk>(&thunk.work)) {
      nodes += kControlNodes;
      for (const Sequence& branch : choice->branches) nodes += count_nodes(branch);
    } else {
      ++nodes;
    }
  }
  return nodes;
}

}  // namespace

Unrolling choose_unrolling(const Sequence& body, int64_t trip_count) {
  return unroll(body, count_nodes(body), trip_count);
}

}  // namespace reprise::cuda
