#include "compiler/buffers.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "compiler/arena.h"
#include "compiler/packing.h"
#include "ir/queries.h"
#include "ir/views.h"
#include "passes/lower/library_ops.h"
#include "passes/lower/offloading.h"
#include "plan/plan.h"

namespace reprise::compiler {
namespace {

// Depths say only roughly when a step ends. Where a wait would recur on every turn, a small buffer
// rests for some steps before it is used again.
constexpr int kSlackInLoops = 4;
constexpr int64_t kSmallBytes = 1 << 20;
// An arena up to this size is not worth packing at the cost of parallel branches.
constexpr int64_t kLooseBytes = int64_t{16} << 20;
constexpr size_t kMostPackedBuffers = 4096;
constexpr int kForever = std::numeric_limits<int>::max();

class Assigner {
 public:
  // `occupants` are the values that the destinations hold at the start, or null. Those of a loop
  // are its carries.
  Assigner(const fusion::Steps& steps, const LibraryChoices& choices, bool is_loop,
           ValueList occupants = {})
      : steps_(steps.steps),
        region_(*steps.region),
        choices_(choices),
        is_loop_(is_loop),
        occupants_(std::move(occupants)) {
    out_.region = &region_;
    for (size_t i = 0; is_loop && i < region_.arguments.size(); ++i) {
      occupants_.push_back(region_.arguments[i].get());
    }
    occupants_.resize(region_.results.size());
  }

  RegionBuffers assign(bool has_fresh_results = false) {
    for (int i = 0; i < std::ssize(steps_); ++i) {
      for (const Value* value : steps_[i].reads) last_step_[value] = i;
      for (const Value* value : steps_[i].overwritten) last_step_[value] = i;
    }
    for (const Value* result : region_.results) last_step_[storage_of(result)] = kForever;
    for (size_t i = 0; i < occupants_.size(); ++i) {
      if (occupants_[i] != nullptr) out_.buffer_of[occupants_[i]] = add_destination(i);
    }
    for (int i = 0; i < std::ssize(steps_); ++i) add_step(i);
    deliver_results();
    if (has_fresh_results) lend_destinations();
    place_temporaries();
    if (out_.temporary_bytes > kLooseBytes) tighten();
    return std::move(out_);
  }

 private:
  int add_buffer(Buffer buffer) {
    buffer.first = buffer.last = static_cast<int>(out_.actions.size());
    out_.buffers.push_back(buffer);
    return static_cast<int>(out_.buffers.size()) - 1;
  }

  int add_temporary(int64_t bytes) { return add_buffer({.bytes = bytes}); }

  int add_destination(size_t i) {
    const int buffer = add_buffer(
        {Buffer::Home::kDestination, region_.results[i]->type.bytes(), static_cast<int64_t>(i)});
    out_.buffers[buffer].last = -1;
    return buffer;
  }

  int buffer_of(const Value* value) {
    const auto [entry, is_new] = out_.buffer_of.try_emplace(value);
    if (is_new) entry->second = add_buffer({Buffer::Home::kOutside, value->type.bytes(), 0, value});
    return entry->second;
  }

  void add_action(Action action) {
    for (const std::vector<int>* buffers : {&action.reads, &action.writes}) {
      for (const int buffer : *buffers)
        out_.buffers[buffer].last = static_cast<int>(out_.actions.size());
    }
    out_.actions.push_back(std::move(action));
  }

  int copy_to_temporary(int source) {
    const int copy = add_temporary(out_.buffers[source].bytes);
    add_action({.reads = {source}, .writes = {copy}});
    return copy;
  }

  void add_step(int i) {
    const fusion::Step& step = steps_[i];
    Action action{.step = &step};
    for (const Value* value : step.reads) action.reads.push_back(buffer_of(value));
    ValueSet claimed(step.reads.begin(), step.reads.end());
    for (const Value* value : step.overwritten) {
      const int buffer = buffer_of(value);
      const bool is_free = out_.buffers[buffer].home != Buffer::Home::kOutside &&
                           last_step_.at(value) == i && claimed.insert(value).second;
      action.writes.push_back(is_free ? buffer : copy_to_temporary(buffer));
    }
    const ValueList occupants = take_over_origins(i, action);
    action.writes.resize(step.writes.size(), -1);
    for (size_t j = 0; j < step.writes.size(); ++j) {
      if (action.writes[j] < 0) action.writes[j] = add_temporary(step.writes[j]->type.bytes());
      out_.buffer_of[step.writes[j]] = action.writes[j];
      out_.buffers[action.writes[j]].is_offloaded |= passes::is_offloaded(step.writes[j]);
    }
    if (step.op != nullptr) {
      action.scratch = add_temporary(lay_out_scratch(step, occupants, action));
    }
    add_action(std::move(action));
  }

  // A case gives its results in the buffers that they come from, so that a branch which changes
  // little copies nothing. Where each branch would copy, one copy comes first: donation drops that.
  ValueList take_over_origins(int i, Action& action) {
    const fusion::Step& step = steps_[i];
    ValueList occupants;
    for (const auto [value, in_every_branch] : step.origins) {
      int buffer = -1;
      if (value != nullptr && std::ranges::count(occupants, value) == 0) {
        int& read = action.reads[std::ranges::find(step.reads, value) - step.reads.begin()];
        if (out_.buffers[read].home != Buffer::Home::kOutside && last_step_.at(value) == i) {
          buffer = read;
        } else if (in_every_branch) {
          buffer = read = copy_to_temporary(read);
        }
      }
      action.writes.push_back(buffer);
      occupants.push_back(buffer < 0 ? nullptr : value);
    }
    return occupants;
  }

  int64_t lay_out_scratch(const fusion::Step& step, const ValueList& occupants, Action& action) {
    const Op& op = *step.op;
    if (const auto problem = passes::library_problem(op))
      return choices_.at(*problem).scratch_bytes;
    if (op.kind == OpKind::kRoutine) return op.attributes.integer("scratch_bytes");
    int64_t bytes = 0;
    for (const fusion::Steps& nested : step.regions) {
      action.regions.push_back(
          Assigner(nested, choices_, op.kind == OpKind::kLoop, occupants).assign());
      bytes = std::max(bytes, action.regions.back().temporary_bytes);
    }
    return bytes + (is_counted(op) ? kBufferAlignment : 0);
  }

  // Whether the action that starts `result` may write it over `carry`, which it reads last.
  bool may_write_over(int result, int carry) const {
    const Action& action = out_.actions[out_.buffers[result].first];
    if (action.step == nullptr) return false;
    const fusion::Step& step = *action.step;
    const auto read = std::find(action.reads.begin(), action.reads.end(), carry);
    const auto write = std::find(action.writes.begin(), action.writes.end(), result);
    if (read == action.reads.end() || write == action.writes.end() || step.stages.empty())
      return false;
    const Value* input = step.reads[read - action.reads.begin()];
    const Value* output = step.writes[write - action.writes.begin()];
    return std::all_of(step.stages.begin(), step.stages.end(), [&](const stages::Stage& stage) {
      if (std::find(stage.inputs.begin(), stage.inputs.end(), input) == stage.inputs.end())
        return true;
      return stage.lockstep_inputs.contains(input) && output->type.elements() == stage.elements &&
             std::find(stage.outputs.begin(), stage.outputs.end(), output) != stage.outputs.end();
    });
  }

  void deliver_results() {
    std::vector<int> sources;
    for (const Value* result : region_.results) sources.push_back(buffer_of(storage_of(result)));
    for (const int source : sources) out_.buffers[source].last = kForever;

    std::vector<size_t> pending;
    std::vector<bool> is_pending(sources.size());
    for (size_t i = 0; i < sources.size(); ++i) {
      const int carry = occupants_[i] != nullptr ? out_.buffer_of.at(occupants_[i]) : -1;
      Buffer& source = out_.buffers[sources[i]];
      if (source.bytes == 0 || sources[i] == carry) continue;
      const int occupied_until = carry >= 0 ? out_.buffers[carry].last : -1;
      if (source.home == Buffer::Home::kTemporary &&
          (occupied_until < source.first ||
           (occupied_until == source.first && may_write_over(sources[i], carry)))) {
        source.home = Buffer::Home::kDestination;
        source.place = static_cast<int64_t>(i);
      } else {
        pending.push_back(i);
        is_pending[i] = true;
      }
    }
    // Carries that change places must all be read before any is written.
    for (const size_t i : pending) {
      const Buffer& source = out_.buffers[sources[i]];
      if (source.home == Buffer::Home::kDestination && is_pending[source.place]) {
        sources[i] = copy_to_temporary(sources[i]);
      }
    }
    for (const size_t i : pending)
      add_action({.reads = {sources[i]}, .writes = {add_destination(i)}});
  }

  // First to temporaries of their own size, such as the gradient of a table, which an update then
  // turns into the new table in place.
  void lend_destinations() {
    const auto count = static_cast<int>(out_.buffers.size());
    // By size, each with the first value that it holds.
    std::multimap<int64_t, int> lenders;
    for (int i = 0; i < count; ++i) {
      const Buffer& buffer = out_.buffers[i];
      if (buffer.home == Buffer::Home::kDestination && buffer.bytes > kLooseBytes)
        lenders.emplace(buffer.bytes, i);
    }
    for (const bool of_equal_size : {true, false}) {
      for (int i = count; i-- > 0;) {
        Buffer& guest = out_.buffers[i];
        if (!guest.is_in_arena() || guest.bytes <= kLooseBytes / 2 ||
            out_.actions[guest.first].scratch == i)
          continue;
        // The one that is needed soonest, so that the others stay free for longer.
        const auto needed_at = [&](const auto& lender) {
          const Buffer& next = out_.buffers[lender.second];
          const bool is_free =
              guest.last < next.first || (guest.last == next.first && guest.bytes == next.bytes &&
                                          may_write_over(lender.second, i));
          return is_free ? next.first : kForever;
        };
        const auto end = of_equal_size ? lenders.upper_bound(guest.bytes) : lenders.end();
        const auto best =
            std::ranges::min_element(lenders.lower_bound(guest.bytes), end, {}, needed_at);
        if (best == end || needed_at(*best) == kForever) continue;
        guest.home = Buffer::Home::kDestination;
        guest.place = out_.buffers[std::exchange(best->second, i)].place;
      }
    }
  }

  void place_temporaries() {
    std::vector<std::vector<int>> starting(out_.actions.size());
    std::vector<std::vector<int>> ending(out_.actions.size());
    for (int i = 0; i < std::ssize(out_.buffers); ++i) {
      const Buffer& buffer = out_.buffers[i];
      if (!buffer.is_in_arena()) continue;
      starting[buffer.first].push_back(i);
      ending[std::min<size_t>(buffer.last, ending.size() - 1)].push_back(i);
    }

    Arena arena;
    std::vector<int> written_at(out_.buffers.size());
    std::vector<int> used_at(out_.buffers.size());
    for (size_t time = 0; time < out_.actions.size(); ++time) {
      const Action& action = out_.actions[time];
      int depth = 1;
      for (const int buffer : action.reads) depth = std::max(depth, written_at[buffer] + 1);
      for (const int buffer : action.writes) depth = std::max(depth, used_at[buffer] + 1);
      for (const int buffer : starting[time]) {
        const int64_t bytes = out_.buffers[buffer].bytes;
        const int slack = is_loop_ && bytes <= kSmallBytes ? kSlackInLoops : 0;
        const Arena::Allocation allocation = arena.allocate(bytes, depth - slack);
        out_.buffers[buffer].place = allocation.offset;
        depth = std::max(depth, allocation.free_at + 1);
      }
      for (const int buffer : action.reads) used_at[buffer] = std::max(used_at[buffer], depth);
      for (const int buffer : action.writes) written_at[buffer] = used_at[buffer] = depth;
      for (const int buffer : ending[time]) {
        arena.release(out_.buffers[buffer].place, out_.buffers[buffer].bytes,
                      std::max(used_at[buffer], depth));
      }
    }
    out_.temporary_bytes = arena.size();
  }

  // A large temporary that the buffer's first action reads last, and may write it over. Or else -1.
  int predecessor_of(int buffer, const std::vector<bool>& is_taken) const {
    const Buffer& next = out_.buffers[buffer];
    if (next.bytes <= kLooseBytes / 2) return -1;
    for (const int read : out_.actions[next.first].reads) {
      const Buffer& old = out_.buffers[read];
      if (old.is_in_arena() && old.last == next.first && old.bytes == next.bytes &&
          !is_taken[read] && may_write_over(buffer, read)) {
        return read;
      }
    }
    return -1;
  }

  void tighten() {
    // By buffer. One that is written over another shares its lifetime.
    std::map<int, size_t> lifetime_of;
    std::vector<Lifetime> lifetimes;
    std::vector<bool> is_taken(out_.buffers.size());
    for (int i = 0; i < std::ssize(out_.buffers); ++i) {
      const Buffer& buffer = out_.buffers[i];
      if (!buffer.is_in_arena()) continue;
      const int last = std::min(buffer.last, static_cast<int>(out_.actions.size()));
      if (const int predecessor = predecessor_of(i, is_taken); predecessor >= 0) {
        is_taken[predecessor] = true;
        lifetimes[lifetime_of[i] = lifetime_of.at(predecessor)].last = last;
      } else {
        lifetime_of[i] = lifetimes.size();
        lifetimes.push_back({buffer.bytes, buffer.first, last});
      }
    }
    if (lifetimes.size() > kMostPackedBuffers) return;
    const Packing packing = pack_tightly(std::move(lifetimes));
    if (packing.bytes >= out_.temporary_bytes) return;
    for (const auto& [buffer, lifetime] : lifetime_of)
      out_.buffers[buffer].place = packing.offsets[lifetime];
    out_.temporary_bytes = packing.bytes;
  }

  const std::vector<fusion::Step>& steps_;
  const Region& region_;
  const LibraryChoices& choices_;
  bool is_loop_;
  ValueList occupants_;
  std::unordered_map<const Value*, int> last_step_;
  RegionBuffers out_;
};

}  // namespace

RegionBuffers assign_buffers(const fusion::Steps& steps, const LibraryChoices& choices,
                             bool is_loop, bool has_fresh_results) {
  return Assigner(steps, choices, is_loop).assign(has_fresh_results);
}

}  // namespace reprise::compiler
