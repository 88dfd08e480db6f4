#pragma once

#include <unordered_set>

#include "ir/queries.h"

namespace reprise::passes {

// A softmax over scores that are concatenated with a sink, or with those of other keys, is computed
// piece by piece. Only where nothing then needs the whole: the old ops are left dead. False if it
// changes nothing.
bool split_joined_scores(Region& region, const std::unordered_set<const Op*>& joins,
                         const Users& users);

}  // namespace reprise::passes
