#include "device/cuda/libraries/libraries.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "device/cuda/libraries/capture_probe.h"
#include "machine/library_rules.h"

namespace reprise::cuda {
namespace {

std::string describe(const MatmulProblem& problem) {
  return strf("{} matmul, batch {}, m {}, n {}, k {}", dtype_name(problem.input), problem.batch,
              problem.m, problem.n, problem.k);
}

std::string describe(const ConvolutionProblem& problem) {
  constexpr std::array kKinds{"forward", "backward data", "backward filter"};
  return strf("{} {} convolution of {}x{}x{} to {} channels, window {}, padding {} and {}",
              dtype_name(problem.dtype), kKinds.at(static_cast<size_t>(problem.kind)),
              problem.batch, join(problem.image, "x"), problem.in_channels, problem.out_channels,
              join(problem.window, "x"), join(problem.padding_low, "x"),
              join(problem.padding_high, "x"));
}

std::string describe(const LibraryProblem& problem) {
  return std::visit([](const auto& one) { return describe(one); }, problem);
}

}  // namespace

Library& Libraries::opened(Shelf& shelf) {
  context_.enter();
  if (!shelf.library) shelf.library = shelf.open(context_);
  return *shelf.library;
}

std::list<Libraries::Entry>& Libraries::offer(Shelf& shelf, const LibraryProblem& problem) {
  const std::scoped_lock lock(shelf.listing);
  if (const auto known = shelf.offers.find(problem); known != shelf.offers.end()) {
    return known->second;
  }
  std::vector<Candidate> candidates;
  try {
    if (has_library_types(problem) && shelf.suits(problem)) {
      candidates = opened(shelf).candidates(problem);
    }
  } catch (const RunError& error) {
    context_.throw_if_lost();
    log_fallback(strf("{} declines a {}: {}", shelf.name, describe(problem), error.what()));
  }
  std::list<Entry>& entries = shelf.offers[problem];
  std::set<std::string> names;
  for (Candidate& candidate : candidates) {
    std::string& name = candidate.algorithm.name;
    name = strf("{}:{}", shelf.name, name);
    if (names.insert(name).second) entries.emplace_back(std::move(candidate));
  }
  return entries;
}

const LibraryCall& Libraries::prepared(Entry& entry, const LibraryProblem& problem) {
  const std::scoped_lock lock(entry.preparing);
  if (entry.call) return *entry.call;
  try {
    context_.enter();
    LibraryCall call = entry.candidate.prepare();
    const std::scoped_lock turn(probing_);
    pool_.making_room([&] { probe_capture(context_, problem, call); });
    return entry.call.emplace(std::move(call));
  } catch (const OutOfMemory&) {
    throw;
  } catch (const RunError& error) {
    // A library reports a lost device as it does any other failure.
    context_.throw_if_lost();
    const std::string reason = strf("{} cannot do a {}: {}", entry.candidate.algorithm.name,
                                    describe(problem), error.what());
    log_fallback(reason);
    throw RunError(reason);
  }
}

std::vector<Algorithm> Libraries::algorithms(const LibraryProblem& problem) {
  std::vector<Algorithm> algorithms;
  for (Shelf& shelf : shelves_) {
    for (const Entry& entry : offer(shelf, problem))
      algorithms.push_back(entry.candidate.algorithm);
  }
  return algorithms;
}

const LibraryCall& Libraries::prepare(const LibraryProblem& problem, const std::string& algorithm) {
  for (Shelf& shelf : shelves_) {
    if (!algorithm.starts_with(shelf.name)) continue;
    for (Entry& entry : offer(shelf, problem)) {
      if (entry.candidate.algorithm.name == algorithm) return prepared(entry, problem);
    }
  }
  throw RunError(strf("there is no algorithm named '{}' for a {}", algorithm, describe(problem)));
}

std::string Libraries::identity(const LibraryProblem& problem) {
  std::string identity;
  for (Shelf& shelf : shelves_) {
    if (!shelf.suits(problem)) continue;
    const std::scoped_lock lock(shelf.listing);
    if (!identity.empty()) identity += ", ";
    try {
      identity += strf("{} {}", shelf.name, opened(shelf).version());
    } catch (const RunError&) {
      context_.throw_if_lost();
      identity += strf("no {}", shelf.name);
    }
  }
  return identity;
}

}  // namespace reprise::cuda
