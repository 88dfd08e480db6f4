#pragma once

#include "fusion/fusion.h"

namespace reprise::fusion {

// Puts the steps of every region into an order in which they can run, close to the program's own.
// A step that could reuse a buffer waits for that buffer's other readers, where that is possible.
void schedule(Steps& steps, bool is_loop = false);
// The numbers of the region's own steps, in that order.
std::vector<int> order_of(const Steps& steps, bool is_loop = false);

}  // namespace reprise::fusion
