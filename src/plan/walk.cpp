#include "plan/walk.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"

namespace reprise::inline plan {
namespace {

// A graph of so many nodes takes about 0.1 s to build, and cannot be cancelled between them.
constexpr double kMostUnrolledThunks = 1 << 13;

// NCCL captures host nodes and events, which the body of a conditional node may not hold. So a loop
// with a collective can lie in a graph only unrolled whole. This counts the thunks that that makes.
double unrolled_for_collectives(const Sequence& sequence) {
  double thunks = 0;
  for (const Thunk& thunk : sequence) {
    if (!is_control_flow(thunk) || !holds<CollectiveThunk>(thunk)) continue;
    const auto* loop = std::get_if<WhileThunk>(&thunk.work);
    if (loop == nullptr || !loop->trip_count) return INFINITY;
    double body = unrolled_for_collectives(loop->body);
    for_each_thunk(loop->body, [&](const Thunk& /*nested*/) { ++body; });
    thunks += body * static_cast<double>(*loop->trip_count);
  }
  return thunks;
}

}  // namespace

bool is_cooperative(const Plan& plan, const Thunk& thunk) {
  if (const auto* call = std::get_if<KernelThunk>(&thunk.work)) {
    return plan.kernels.at(call->kernel).cooperative;
  }
  bool found = false;
  for_each_body(thunk, [&](const Sequence& body) {
    for (const Thunk& nested : body) found = found || is_cooperative(plan, nested);
  });
  return found;
}

bool has_collectives(const Plan& plan) {
  return std::ranges::any_of(plan.thunks, holds<CollectiveThunk>);
}

bool needs_host(const Thunk& thunk) {
  const auto* work = std::get_if<HostThunk>(&thunk.work);
  bool needed = work != nullptr && !work->is_captured;
  for_each_body(thunk, [&](const Sequence& body) {
    needed = needed || std::ranges::any_of(body, needs_host);
  });
  return needed;
}

bool needs_streams(const Plan& plan) {
  bool needed = false;
  for_each_thunk(plan.thunks, [&](const Thunk& thunk) {
    const auto* work = std::get_if<HostThunk>(&thunk.work);
    const auto* call = std::get_if<CallThunk>(&thunk.work);
    needed |= work != nullptr && work->action == HostAction::kCustomCall && !work->is_captured;
    needed |= call != nullptr && call->routine() != nullptr && !call->routine()->can_be_captured();
  });
  return needed || unrolled_for_collectives(plan.thunks) > kMostUnrolledThunks;
}

std::string describe(const HostThunk& thunk) {
  switch (thunk.action) {
    case HostAction::kInfeed:
      return "infeed";
    case HostAction::kOutfeed:
      return "outfeed";
    case HostAction::kRecv:
      return strf("recv on channel {}", thunk.channel);
    case HostAction::kSend:
      return strf("send on channel {}", thunk.channel);
    case HostAction::kCustomCall:
      return strf("custom call '{}'", thunk.target);
  }
  throw InternalError("a thunk asks the host for no known action");
}

std::string describe(const CollectiveThunk& thunk) {
  std::vector<std::string> groups;
  groups.reserve(thunk.groups.size());
  for (const Dims& group : thunk.groups) groups.push_back(strf("[{}]", join(group, ", ")));
  return strf("{}{}{}", collective_name(thunk.kind), groups.empty() ? "" : " among ",
              join(groups, ", "));
}

}  // namespace reprise::inline plan
