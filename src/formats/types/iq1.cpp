#include "formats/types/codebook_block.h"

namespace thinbit::types {
namespace {

struct Iq1sBlock {
  static constexpr std::size_t kWeights = 256;
  static constexpr Layout kLayout = layouts::iq1_s;

  StoredHalf scale;
  std::array<Bytes<16>, 2> low_indices;
  /// For each 32 weights: the top three bits of four indices, a sub-scale of three, and the sign.
  std::array<Bytes<2>, 8> groups;

  void read(Slice& slice, std::size_t half) const {
    slice.scales[0] = scale.get();
    for (std::size_t group = 0; group < 4; ++group) {
      const unsigned bits = std::bit_cast<std::uint16_t>(groups[4 * half + group]);
      slice.sub_scales[group] = static_cast<std::int8_t>(bits >> 12 & 7);
      for (std::size_t i = 0; i < 4; ++i) {
        const std::size_t entry = 4 * group + i;
        slice.entries[entry] = low_indices[half][entry] | (bits >> (3 * i) & 7) << 8;
        slice.signs[entry] = bits >> 15 != 0 ? 0xff : 0;
      }
    }
  }
};

struct Iq1mBlock {
  static constexpr std::size_t kWeights = 256;
  static constexpr Layout kLayout = layouts::iq1_m;

  std::array<Bytes<16>, 2> low_indices;
  std::array<Bytes<8>, 2> nibbles;  ///< for each 8 weights: the index's top three bits, the sign
  /// For each 64 weights: four sub-scales of three bits, and a nibble of the block's fp16 scale.
  std::array<Bytes<2>, 4> quarters;

  void read(Slice& slice, std::size_t half) const {
    unsigned scale = 0;
    for (std::size_t i = 0; i < 4; ++i) scale |= quarters[i][1] >> 4 << (4 * i);
    slice.scales[0] = {static_cast<std::uint16_t>(scale)};
    for (std::size_t group = 0; group < 8; ++group) {
      const unsigned bits = std::bit_cast<std::uint16_t>(quarters[2 * half + group / 4]);
      slice.sub_scales[group] = static_cast<std::int8_t>(bits >> (group % 4 * 3) & 7);
    }
    for (std::size_t entry = 0; entry < 16; ++entry) {
      const unsigned bits = field_at<4>(nibbles[half], entry);
      slice.entries[entry] = low_indices[half][entry] | (bits & 7) << 8;
      slice.signs[entry] = bits >> 3 != 0 ? 0xff : 0;
    }
  }

  void set_scale(Half scale) {
    for (std::size_t i = 0; i < 4; ++i) {
      quarters[i][1] = (quarters[i][1] & 15) | (scale.bits >> (4 * i) & 15) << 4;
    }
  }
};

}  // namespace

constexpr TensorType iq1_s = block_type<Iq1sBlock>("iq1_s", 19);
constexpr TensorType iq1_m = block_type<Iq1mBlock>("iq1_m", 29);

}  // namespace thinbit::types
