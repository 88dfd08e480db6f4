#pragma once

#include "fusion/fusion.h"
#include "machine/target.h"

namespace reprise::fusion {

// A contraction, a reduction of its rows and a contraction of those rows become one kernel, if
// nothing else uses what lies between them and a block can hold it. Such is attention, whatever its
// scale, mask, bias or kind of softmax.
void join_attention(Steps& steps, const stages::PrivateValues& privates, const Machine& machine);

}  // namespace reprise::fusion
