#pragma once

#include "device/routine_call.h"

namespace reprise::host {

// Attention or its gradient, row by row in f64. It stands in for cuDNN's where tests have no GPU.
void run_attention(const Routine& routine, const RoutineOperands& operands);

}  // namespace reprise::host
