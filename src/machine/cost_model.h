#pragma once

#include "machine/machine.h"

namespace reprise::inline machine {

// The most of a multiprocessor's shared memory that a kernel which streams from memory should take.
// The rest is L1 cache, without which too few loads can be under way.
inline constexpr double kStreamingShare = 0.71;

inline double as_real(int64_t count) { return static_cast<double>(count); }

// Turns amounts of work into microseconds. Whatever weighs two ways of running something counts
// their instructions, bytes, launches and barriers, and prices them here.
class CostModel {
 public:
  explicit CostModel(const Machine& machine) : machine_(machine) {}

  const Prices& prices() const { return machine_.prices; }
  int multiprocessors() const { return machine_.multiprocessors; }
  double cycles(double count) const { return count / machine_.cycles_per_us; }

  // What one multiprocessor takes, if it has enough threads to hide their waits.
  double issue(double thread_instructions) const;
  double through_cache(double bytes) const;
  double through_shared_memory(double words) const;

  // What one warp waits for.
  double issue_alone(double instructions) const;
  double shared_latency() const;
  double cache_latency() const;

  // What the whole card takes, without the launch.
  double through_memory(double bytes) const;
  double spread(double thread_instructions, double cached_bytes) const;
  double library_products(double products) const;

  // Ending a kernel and starting one that reads its results.
  double kernel_boundary() const;
  // Blocks write tagged words and poll each other's, which is quicker than a barrier.
  double exchange(bool across_grid, int64_t blocks, double bytes) const;
  // A generated contraction, with its launch.
  double contraction(const TileTerms& terms) const;

  // The clusters of this size that surely run at once, with a multiprocessor for each block.
  int64_t resident_clusters(int64_t blocks) const;
  // A map of so many elements takes no longer than its launch.
  int64_t elements_of_a_launch() const;
  // So much can be written and still be in the L2 cache when it is read.
  int64_t cached_bytes() const;

 private:
  Machine machine_;
};

}  // namespace reprise::inline machine
