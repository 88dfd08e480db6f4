#pragma once

#include <optional>

#include "ir/builder.h"
#include "ir/streamed_dot.h"

namespace reprise::passes {

// A tensor that the program unpacks from bytes or 32-bit words by its own arithmetic.
struct PackedNibbles {
  // For each element, the byte or word that holds it. Only views make this of the stored ones.
  Value* stored = nullptr;
  // i4 or ui4.
  DType code = DType::kU4;
  NibbleOrder order;
};

// The arithmetic is evaluated on every byte, so its spelling does not matter.
std::optional<PackedNibbles> as_packed_nibbles(Builder& builder, Value* value);

}  // namespace reprise::passes
