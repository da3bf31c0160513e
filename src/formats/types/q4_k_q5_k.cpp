#include "formats/types/block.h"

namespace thinbit::types {
namespace {

/// Six-bit sub-scales and sub-minima of eight groups, a byte of each array for each of four groups.
struct Groups {
  Bytes<4> scales;  ///< the first four; above them, the top two bits of the last four
  Bytes<4> minima;  ///< likewise
  Bytes<4> rest;    ///< the low four bits of the last four scales; above them, those of the minima

  void read(Slice& slice, std::size_t half) const {
    const auto select = [half](const Bytes<4>& bytes, std::uint32_t low_bits) {
      const auto word = std::bit_cast<std::uint32_t>(bytes);
      return half == 0 ? word & 0x3f3f3f3fU : (low_bits & 0x0f0f0f0fU) | (word >> 2 & 0x30303030U);
    };
    const std::uint32_t four_scales = select(scales, std::bit_cast<std::uint32_t>(rest));
    const std::uint32_t four_minima = select(minima, std::bit_cast<std::uint32_t>(rest) >> 4);
    std::memcpy(slice.sub_scales.data(), &four_scales, sizeof four_scales);
    std::memcpy(slice.sub_minima.data(), &four_minima, sizeof four_minima);
  }
};

/// The low four bits of a slice's weights i to i + 15. Each 32 bytes hold 32 weights in their low
/// halves and the next 32 in their high halves.
Lanes low_bits(const Bytes<64>& nibbles, std::size_t i) {
  return field<4>(&nibbles[i / 64 * 32 + i % 32], i / 32 % 2 * 4);
}

struct FourBitBlock {
  static constexpr std::size_t kWeights = 256;
  static constexpr Layout kLayout = layouts::b4k32m;

  StoredHalf scale;
  StoredHalf minimum;  ///< subtracted
  Groups groups;
  std::array<Bytes<64>, 2> nibbles;

  void read(Slice& slice, std::size_t half) const {
    slice.scales[0] = scale.get();
    slice.minima[0] = minimum.negated();
    groups.read(slice, half);
    for (std::size_t i = 0; i < kSliceWeights; i += kLanes) {
      store(&slice.codes[i], low_bits(nibbles[half], i));
    }
  }
};

struct FiveBitBlock {
  static constexpr std::size_t kWeights = 256;
  static constexpr Layout kLayout = layouts::b5k32m;

  StoredHalf scale;
  StoredHalf minimum;  ///< subtracted
  Groups groups;
  Bytes<32> top_bits;  ///< the block's weight i is bit i / 32 of byte i % 32
  std::array<Bytes<64>, 2> nibbles;

  void read(Slice& slice, std::size_t half) const {
    slice.scales[0] = scale.get();
    slice.minima[0] = minimum.negated();
    groups.read(slice, half);
    for (std::size_t i = 0; i < kSliceWeights; i += kLanes) {
      const Lanes top = field<1>(&top_bits[i % 32], half * 4 + i / 32);
      store(&slice.codes[i], low_bits(nibbles[half], i) | top << 4);
    }
  }
};

}  // namespace

constexpr TensorType q4_k = block_type<FourBitBlock>("q4_k", 12);
constexpr TensorType q5_k = block_type<FiveBitBlock>("q5_k", 13);

}  // namespace thinbit::types
