#pragma once

#include "stages/stage_writer.h"

// A map over the whole grid may first compute some of its ops in an order that suits those, into
// shared memory, and then its outputs in theirs. Its blocks are as large as those of any map, so
// that it can share a kernel with others.
namespace reprise::stages {

// Whether that pays for an op that is read element for element.
bool prefers_own_order(const Op& op);
// Whether so much that it should not become part of a reduction, which cannot do that.
bool needs_own_order(const Op& op);

// False, with nothing written, if the stage is better a plain map.
bool emit_reordered_map(StageWriter& writer);

}  // namespace reprise::stages
