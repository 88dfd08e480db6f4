#pragma once

#include <optional>
#include <unordered_map>

#include "ir/module.h"

// Simulators take vectors of three, quaternions and small matrices apart, and put them together
// again, thousands of times. With each component a tensor of its own, that is no work at all, and
// what remains is a long run of maps over the lanes, which one thread does in its registers.
namespace reprise::passes {

// For each value, the axes that are worth writing out, ascending.
using ShortAxes = std::unordered_map<const Value*, Dims>;

ShortAxes find_short_axes(const Region& body);

// The same program, with a tensor for each index along those axes. It leaves dead ops and needless
// views behind. Dots must have been lowered.
Region unroll_axes(const Region& body, const ShortAxes& axes);

// Of a gather of whole rows along one axis at constant places: that axis, and the rows.
struct KnownRows {
  int64_t axis = 0;
  Dims rows;
};
std::optional<KnownRows> known_rows(const Op& op);

// For each axis of a reshape's result, the operand's axis that holds the same elements, or -1.
Dims kept_axes(const Op& reshape);

}  // namespace reprise::passes
