#include "machine/cost_model.h"

#include <algorithm>

namespace reprise::inline machine {
namespace {

// These differ little between NVIDIA's architectures. Rates are one multiprocessor's.
constexpr double kSharedLatencyCycles = 30;
constexpr double kCacheLatencyCycles = 400;
constexpr double kCacheBytesPerCycle = 32;
constexpr double kSharedWordsPerCycle = 16;
constexpr double kLibraryProductsPerCycle = 768;
// A lone warp waits for most of its instructions' operands.
constexpr double kCyclesPerDependentInstruction = 2.5;
constexpr double kPollingCyclesPerBlock = 4;
constexpr int64_t kLargestGroup = 18;
// Three operands and a result in f32.
constexpr double kBytesOfAMapsElement = 16;

}  // namespace

double CostModel::issue(double thread_instructions) const {
  return cycles(thread_instructions / machine_.instructions_per_cycle);
}

double CostModel::through_cache(double bytes) const { return cycles(bytes / kCacheBytesPerCycle); }

double CostModel::through_shared_memory(double words) const {
  return cycles(words / kSharedWordsPerCycle);
}

double CostModel::issue_alone(double instructions) const {
  return cycles(instructions * kCyclesPerDependentInstruction);
}

double CostModel::shared_latency() const { return cycles(kSharedLatencyCycles); }

double CostModel::cache_latency() const { return cycles(kCacheLatencyCycles); }

double CostModel::through_memory(double bytes) const {
  return bytes / machine_.memory_bytes_per_us;
}

double CostModel::spread(double thread_instructions, double cached_bytes) const {
  return std::max(issue(thread_instructions), through_cache(cached_bytes)) / multiprocessors();
}

double CostModel::library_products(double products) const {
  return cycles(products / kLibraryProductsPerCycle) / multiprocessors();
}

// The results go to the cache, and come back from it.
double CostModel::kernel_boundary() const { return prices().kernel + 2 * cache_latency(); }

// One way through the cache is about half a barrier, which is there and back. The tags double the
// bytes, and all blocks poll the same lines.
double CostModel::exchange(bool across_grid, int64_t blocks, double bytes) const {
  return (across_grid ? prices().grid_barrier : prices().cluster_barrier) / 2 +
         through_cache(2 * bytes) + cycles(kPollingCyclesPerBlock * static_cast<double>(blocks));
}

double CostModel::contraction(const TileTerms& terms) const {
  double sum = 0;
#define REPRISE_ADD(name) sum += terms.name * prices().tiles.name;
  REPRISE_TILE_TERMS(REPRISE_ADD)
#undef REPRISE_ADD
  return sum;
}

// A cluster lies within one group of multiprocessors. Groups have pairs of them, unevenly many.
int64_t CostModel::resident_clusters(int64_t blocks) const {
  const int64_t groups = (multiprocessors() + kLargestGroup - 1) / kLargestGroup;
  const int64_t left_over = blocks - (blocks % 2 == 0 ? 2 : 1);
  return std::max<int64_t>((multiprocessors() - groups * left_over + blocks - 1) / blocks, 1);
}

int64_t CostModel::elements_of_a_launch() const {
  return static_cast<int64_t>(prices().dependent_kernel / through_memory(kBytesOfAMapsElement));
}

// The cache has two halves that may each hold a copy, and other data passes through meanwhile.
int64_t CostModel::cached_bytes() const { return machine_.cache_bytes / 4; }

}  // namespace reprise::inline machine
