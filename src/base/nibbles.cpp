#include "base/nibbles.h"

namespace reprise {
namespace {

constexpr std::byte kLowHalf{0xF};

}  // namespace

TensorType packed_type(const TensorType& type) {
  return is_nibble(type.dtype) ? TensorType{DType::kU8, {ceil_div(type.elements(), 2)}} : type;
}

Array packed(const Array& nibbles) {
  Array pairs(packed_type(nibbles.type()));
  const std::byte* from = nibbles.data();
  std::byte* to = pairs.data();
  for (int64_t i = 0, count = nibbles.elements(); i < count; i += 2)
    to[i / 2] = (from[i] & kLowHalf) | (i + 1 < count ? from[i + 1] << 4 : std::byte{0});
  return pairs;
}

void unpack_in_place(const TensorType& type, std::byte* elements) {
  for (int64_t i = type.elements(); i-- > 0;)
    elements[i] = elements[i / 2] >> 4 * (i % 2) & kLowHalf;
}

}  // namespace reprise
