// Written by bench/costs/fit.py.

#include "machine/prices.h"

namespace reprise::inline machine {

const Prices kFittedPrices{3.7,
                           1.0,
                           0.66,
                           3.3,
                           4.1,
                           3.3,
                           0.4,
                           0.04,
                           0.6,
                           1.1,
                           {1, 0.0088, 0.02, 0.008, 0.0034, 0.019, 0.3, 0.17, 0.0063, 0.0044, 0.038,
                            0.0024, 7e-4, 5.3e-5, 2.6e-4, 0.57, 0.98, 2.8e-6, 8e-6}};

}  // namespace reprise::inline machine
