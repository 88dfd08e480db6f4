#pragma once

#include <vector>

#include "fusion/fusion.h"

namespace reprise::fusion {

// Packs the small maps that depend on no other step, such as fills and changes to the layout of
// weights, into a few kernels. Each pack is at most as large as all before it, so that the first
// users do not wait for the last.
void pack_independent_maps(std::vector<Step>& steps);

// So do small updates in place that wait for the same steps, such as those of a decoder's keys and
// values.
void pack_sibling_updates(std::vector<Step>& steps);

// So do streamed dots of one lhs, such as a decoder's projections to queries, keys and values; and
// the small maps and updates that follow them.
void pack_around_streamed_dots(Steps& steps);

// Gathers that share no stage, such as those of a vector's components, share a launch.
void pack_lone_gathers(Steps& region);

// For scheduled steps. A small update that nothing in its region reads joins the next kernel of
// heads, or whose blocks are of its size: a branch of the graph costs as much as a kernel in the
// chain.
void postpone_updates(Steps& steps, const stages::PrivateValues& privates, int multiprocessors);

}  // namespace reprise::fusion
