#pragma once

#include "plan/plan.h"
#include "plan/target.h"

// A kernel that starts early gets whichever multiprocessors are idle then, several blocks each, and
// so takes several times as long. A block that claims over half of the shared memory has one to
// itself.
namespace reprise {

// Whether they mostly run one after another. Contractions on parallel branches do better to share.
bool is_chain_of_contractions(const Plan& plan);

// Changes only a contraction that has no more blocks than there are multiprocessors.
void claim_multiprocessors(Kernel& kernel, const Target& target);

}  // namespace reprise
