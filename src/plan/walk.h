#pragma once

#include <algorithm>
#include <string>
#include <variant>

#include "plan/plan.h"

namespace reprise::inline plan {

// Visits the sequences right inside a thunk, which may be const.
template <typename AnyThunk, typename Visit>
void for_each_body(AnyThunk& thunk, const Visit& visit) {
  if (auto* loop = std::get_if<WhileThunk>(&thunk.work)) {
    visit(loop->body);
  } else if (auto* choice = std::get_if<CaseThunk>(&thunk.work)) {
    for (auto& branch : choice->branches) visit(branch);
  }
}

// Each thunk, and then those nested in it.
template <typename AnySequence, typename Visit>
void for_each_thunk(AnySequence& sequence, const Visit& visit) {
  for (auto& thunk : sequence) {
    visit(thunk);
    for_each_body(thunk, [&](auto& body) { for_each_thunk(body, visit); });
  }
}

// The slices whose addresses the thunk itself is given, without those of nested thunks.
template <typename AnyThunk, typename Visit>
void for_each_operand(AnyThunk& thunk, const Visit& visit) {
  const auto visit_all = [&](auto&... slices) { (visit(slices), ...); };
  std::visit(
      [&]<typename AnyWork>(AnyWork& work) {
        using Work = std::remove_const_t<AnyWork>;
        if constexpr (std::is_same_v<Work, KernelThunk>) {
          for (auto& slice : work.arguments) visit(slice);
        } else if constexpr (std::is_same_v<Work, CopyThunk>) {
          visit_all(work.from, work.to);
        } else if constexpr (std::is_same_v<Work, WhileThunk>) {
          visit(work.state);
        } else if constexpr (std::is_same_v<Work, CaseThunk>) {
          visit(work.index);
        } else if constexpr (std::is_same_v<Work, CollectiveThunk>) {
          visit_all(work.operand, work.result);
        } else {
          for (auto& slice : work.operands) visit(slice);
          for (auto& slice : work.results) visit(slice);
          if constexpr (std::is_same_v<Work, CallThunk>) visit(work.scratch);
        }
      },
      thunk.work);
}

// Whether the thunk, or one nested in it, does such work.
template <typename Work>
bool holds(const Thunk& thunk) {
  bool found = std::holds_alternative<Work>(thunk.work);
  for_each_body(thunk, [&](const Sequence& body) {
    for (const Thunk& nested : body) found = found || holds<Work>(nested);
  });
  return found;
}

inline bool is_control_flow(const Thunk& thunk) {
  return std::holds_alternative<WhileThunk>(thunk.work) ||
         std::holds_alternative<CaseThunk>(thunk.work);
}

// Only these kernels look for a cancellation.
inline bool is_loop_kernel(const Thunk& thunk) {
  const auto* call = std::get_if<KernelThunk>(&thunk.work);
  return call != nullptr &&
         std::ranges::count(call->arguments, Space::kCancelFlag, &Slice::space) > 0;
}

// Whether the thunk, or one nested in it, runs a cooperative kernel.
bool is_cooperative(const Plan& plan, const Thunk& thunk);

// Whether it runs only with a Communicator.
bool has_collectives(const Plan& plan);

// Whether the thunk, or one nested in it, has the host do something during each run.
bool needs_host(const Thunk& thunk);

// Whether some of its work cannot be part of a graph, whatever the mode.
bool needs_streams(const Plan& plan);

// "infeed", "send on channel 2", "custom call 'name'".
std::string describe(const HostThunk& thunk);
// "all_reduce among [0, 1], [2, 3]"
std::string describe(const CollectiveThunk& thunk);

}  // namespace reprise::inline plan
