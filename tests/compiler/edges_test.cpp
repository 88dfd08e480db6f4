#include "plan/edges.h"

#include <gtest/gtest.h>

namespace reprise {
namespace {

Slice word(int64_t number) { return {Space::kArena, 0, 4 * number, 4}; }

Thunk touching(std::vector<Slice> reads, const Slice& write) {
  return {.work = KernelThunk{}, .reads = std::move(reads), .writes = {write}};
}

TEST(EdgesAcrossTrips, WaitOnlyForWhatTheTripBeforeReadsOrWrites) {
  Sequence body = {touching({word(0)}, word(1)), touching({word(1), word(2)}, word(2)),
                   touching({word(2), word(3)}, word(3)), touching({word(0)}, word(0))};
  derive_edges(body);
  // The first needs the counter, and its last result to have been read, but not the third.
  EXPECT_EQ(edges_across_trips(body), (std::vector<std::vector<int>>{{-3, -1}, {-2, 0}, {1}, {0}}));
}

}  // namespace
}  // namespace reprise
