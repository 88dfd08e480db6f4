#include "runtime/host_services.h"

#include <algorithm>
#include <vector>

#include "base/text.h"
#include "plan/walk.h"
#include "runtime/errors.h"

namespace reprise {
namespace {

bool gives_to_program(HostAction action) {
  return action == HostAction::kInfeed || action == HostAction::kRecv;
}

std::vector<std::byte*> addresses_of(const std::vector<Slice>& slices, const Bindings& bindings) {
  std::vector<std::byte*> addresses;
  addresses.reserve(slices.size());
  for (const Slice& slice : slices) addresses.push_back(bindings.address(slice));
  return addresses;
}

struct HostCopies {
  explicit HostCopies(const std::vector<TensorType>& types) {
    for (const TensorType& type : types) addresses.push_back(arrays.emplace_back(type).data());
  }

  std::vector<Array> arrays;
  std::vector<std::byte*> addresses;
};

void call(const CustomCall& target, const HostThunk& thunk, const Bindings& bindings,
          Queue& queue) {
  const std::vector<std::byte*> operands = addresses_of(thunk.operands, bindings);
  const std::vector<std::byte*> results = addresses_of(thunk.results, bindings);
  if (!target.on_host || !queue.is_asynchronous()) {
    target.function(thunk, operands, results, queue.native());
    return;
  }
  const HostCopies given(thunk.operand_types);
  const HostCopies returned(thunk.result_types);
  queue.wait();
  for (size_t i = 0; i < operands.size(); ++i) {
    queue.copy(given.addresses[i], operands[i], thunk.operands[i].bytes);
  }
  queue.wait();
  if (queue.cancelled()) return;
  target.function(thunk, given.addresses, returned.addresses, nullptr);
  for (size_t i = 0; i < results.size(); ++i) {
    queue.copy(results[i], returned.addresses[i], thunk.results[i].bytes);
  }
  queue.wait();
}

}  // namespace

HostServices::HostServices(Device& device, const Plan& plan, const RuntimeOptions& options) {
  struct Uses {
    std::string name;
    std::vector<Feed::Signature> signatures;
  };
  std::map<std::pair<HostAction, int64_t>, Uses> uses;
  for_each_thunk(plan.thunks, [&](const Thunk& any) {
    const auto* thunk = std::get_if<HostThunk>(&any.work);
    if (thunk == nullptr) return;
    if (thunk->action == HostAction::kCustomCall) {
      const auto target = options.custom_calls.find(thunk->target);
      if (target == options.custom_calls.end()) {
        throw InputError(strf("{} makes the {}, which is not registered: {}", options.name,
                              describe(*thunk), any.label));
      }
      custom_calls_.insert(*target);
      return;
    }
    Uses& feed = uses[{thunk->action, thunk->channel}];
    feed.name = "the " + describe(*thunk);
    const auto& types = thunk->results.empty() ? thunk->operand_types : thunk->result_types;
    if (std::ranges::count(feed.signatures, types) == 0) feed.signatures.push_back(types);
  });
  for (const auto& [key, feed] : uses) {
    feeds_.try_emplace(key, device, feed.name, feed.signatures, options.feed_capacity);
  }
}

Feed* HostServices::feed(HostAction action, int64_t channel) {
  const auto found = feeds_.find({action, channel});
  return found != feeds_.end() ? &found->second : nullptr;
}

void HostServices::close_feeds() {
  for (auto& [key, feed] : feeds_) feed.close();
}

void HostServices::reset_feeds() {
  for (auto& [key, feed] : feeds_) feed.reset();
}

void HostServices::perform(const HostThunk& thunk, const Bindings& bindings, Queue& queue) {
  if (thunk.action == HostAction::kCustomCall) {
    call(custom_calls_.at(thunk.target), thunk, bindings, queue);
  } else if (gives_to_program(thunk.action) && !thunk.operands.empty()) {
    feed(thunk.action, thunk.channel)->take_back(thunk, bindings, queue);
  } else if (gives_to_program(thunk.action)) {
    feed(thunk.action, thunk.channel)->deliver(thunk, bindings, queue);
  } else {
    feed(thunk.action, thunk.channel)->collect(thunk, bindings, queue);
  }
}

}  // namespace reprise
