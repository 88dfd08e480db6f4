#pragma once

#include <cmath>

namespace reprise {

// In its form with tanh.
inline double gelu(double x) {
  return x / 2 * (1 + std::tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)));
}

}  // namespace reprise
