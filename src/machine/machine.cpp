#include "machine/machine.h"

namespace reprise::inline machine {
namespace {

// Larger clusters need an attribute of their own, and not every card has room for them.
constexpr int kPortableClusterBlocks = 8;

}  // namespace

Machine with_architecture(Machine machine, int compute_capability) {
  machine.cluster_blocks = compute_capability >= 90 ? kPortableClusterBlocks : 1;
  machine.cooperative = machine.quick_barriers = true;
  machine.tensor_cores = compute_capability >= 80;
  machine.warp_groups = compute_capability == 90;
  machine.wide_atomics = compute_capability >= 90;
  machine.instructions_per_cycle = compute_capability == 80 ? 64 : 128;
  return machine;
}

}  // namespace reprise::inline machine
