#pragma once

#include <cstddef>

#include "base/array.h"

// Elements of 4 bits, two to a byte with the first in the low half, as DLPack has them.
namespace reprise {

inline bool is_nibble(DType dtype) { return bit_width(dtype) == 4; }

// For such elements, the vector of ui8 that holds them. Any other type is its own.
TensorType packed_type(const TensorType& type);

// From a byte for each element.
Array packed(const Array& nibbles);
// Spreads the packed bytes at the start of `elements` to one for each, with zeros in the high half.
void unpack_in_place(const TensorType& type, std::byte* elements);

}  // namespace reprise
