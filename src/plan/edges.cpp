#include "plan/edges.h"

#include <algorithm>
#include <bitset>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "plan/walk.h"

namespace reprise {
namespace {

// Who last wrote each byte of one allocation, and who has read it since.
class AccessHistory {
 public:
  void read(const Slice& slice, int thunk, std::vector<int>& after) {
    const auto end = split_at(slice.offset + slice.bytes);
    for (auto it = split_at(slice.offset); it != end; ++it) {
      if (it->second.writer >= 0) after.push_back(it->second.writer);
      it->second.readers.push_back(thunk);
    }
  }

  void write(const Slice& slice, int thunk, std::vector<int>& after) {
    const auto end = split_at(slice.offset + slice.bytes);
    const auto begin = split_at(slice.offset);
    for (auto it = begin; it != end; ++it) {
      if (it->second.writer >= 0) after.push_back(it->second.writer);
      after.insert(after.end(), it->second.readers.begin(), it->second.readers.end());
    }
    segments_.erase(begin, end);
    segments_[slice.offset].writer = thunk;
  }

 private:
  struct Segment {
    int writer = -1;
    std::vector<int> readers;
  };

  std::map<int64_t, Segment>::iterator split_at(int64_t offset) {
    const auto containing = std::prev(segments_.upper_bound(offset));
    if (containing->first == offset) return containing;
    return segments_.emplace(offset, containing->second).first;
  }

  // Each segment reaches from its key to the next.
  std::map<int64_t, Segment> segments_{{0, {}}};
};

// Implied edges are looked for this far back, which keeps the work linear.
constexpr int kHorizon = 2048;
// Bit d says that the thunk d places earlier is an ancestor.
using Ancestors = std::bitset<kHorizon>;

}  // namespace

void derive_edges(Sequence& sequence) {
  std::map<std::pair<Space, int>, AccessHistory> histories;
  std::vector<Ancestors> ancestors(sequence.size());
  int last_with_effect = -1;
  for (int i = 0; i < std::ssize(sequence); ++i) {
    Thunk& thunk = sequence[i];
    std::vector<int> conflicts;
    for (const Slice& slice : thunk.reads) {
      if (slice.bytes == 0 || (slice.space != Space::kResult && slice.space != Space::kArena)) {
        continue;
      }
      histories[{slice.space, slice.index}].read(slice, i, conflicts);
    }
    for (const Slice& slice : thunk.writes) {
      if (slice.bytes > 0) histories[{slice.space, slice.index}].write(slice, i, conflicts);
    }
    if (holds<HostThunk>(thunk) || holds<CollectiveThunk>(thunk)) {
      if (last_with_effect >= 0) conflicts.push_back(last_with_effect);
      last_with_effect = i;
    }
    std::sort(conflicts.begin(), conflicts.end(), std::greater());
    conflicts.erase(std::unique(conflicts.begin(), conflicts.end()), conflicts.end());

    thunk.after.clear();
    for (const int earlier : conflicts) {
      const int distance = i - earlier;
      if (distance == 0 || (distance < kHorizon && ancestors[i][distance])) continue;
      thunk.after.push_back(earlier);
      if (distance < kHorizon) ancestors[i] |= Ancestors(ancestors[earlier]).set(0) << distance;
    }
    std::reverse(thunk.after.begin(), thunk.after.end());
  }
}

std::vector<std::vector<int>> edges_across_trips(const Sequence& sequence) {
  const auto count = static_cast<int>(sequence.size());
  std::vector<std::vector<int>> edges;
  // A plan that was not compiled may have edges but no slices. Its trips do not overlap.
  if (std::ranges::any_of(sequence, [](const Thunk& thunk) { return thunk.writes.empty(); })) {
    std::vector<int> all(count);
    std::iota(all.begin(), all.end(), -count);
    for (const Thunk& thunk : sequence) edges.push_back(thunk.after.empty() ? all : thunk.after);
    return edges;
  }
  Sequence twice = sequence;
  twice.insert(twice.end(), sequence.begin(), sequence.end());
  derive_edges(twice);
  for (int i = count; i < 2 * count; ++i) {
    for (int& earlier : edges.emplace_back(std::move(twice[i].after))) earlier -= count;
  }
  return edges;
}

}  // namespace reprise
