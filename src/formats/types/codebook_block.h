#pragma once

#include "formats/types/block.h"

// What the readers of IQ1, IQ2 and IQ3 share. Their blocks hold 256 weights, and their fields come
// lowest first.

namespace thinbit::types {

/// Number `index` of the consecutive fields of `kWidth` bits in `bytes`.
template <int kWidth, std::size_t kCount>
unsigned field_at(const Bytes<kCount>& bytes, std::size_t index) {
  static_assert(8 % kWidth == 0);
  return bytes[index * kWidth / 8] >> (index * kWidth % 8) & ((1U << kWidth) - 1);
}

/// The lowest seven bits, and an eighth that makes the count of set bits even.
inline std::uint8_t with_even_parity(unsigned bits) {
  bits &= 0x7f;
  return static_cast<std::uint8_t>(bits | __builtin_parity(bits) << 7);
}

/// For 32 weights: four times seven signs, and then a sub-scale of four bits.
struct SignsAndSubScale {
  Bytes<4> bytes;

  void read(Slice& slice, std::size_t group) const {
    const auto bits = std::bit_cast<std::uint32_t>(bytes);
    for (std::size_t i = 0; i < 4; ++i) {
      slice.signs[4 * group + i] = with_even_parity(bits >> (7 * i));
    }
    slice.sub_scales[group] = static_cast<std::int8_t>(bits >> 28);
  }
};

/// Reads the sub-scales of a block's slice number `half`, from a nibble for each group.
template <std::size_t kGroups>
void read_sub_scales(const Bytes<kGroups>& nibbles, std::size_t half, Slice& slice) {
  for (std::size_t group = 0; group < kGroups; ++group) {
    slice.sub_scales[group] =
        static_cast<std::int8_t>(field_at<4>(nibbles, half * kGroups + group));
  }
}

}  // namespace thinbit::types
