#include "formats/types/codebook_block.h"

namespace thinbit::types {
namespace {

struct Iq2xxsBlock {
  static constexpr std::size_t kWeights = 256;
  static constexpr Layout kLayout = layouts::iq2_xxs;

  struct Group {
    Bytes<4> indices;
    SignsAndSubScale rest;
  };

  StoredHalf scale;
  std::array<Group, 8> groups;

  void read(Slice& slice, std::size_t half) const {
    slice.scales[0] = scale.get();
    for (std::size_t i = 0; i < 4; ++i) {
      const Group& group = groups[4 * half + i];
      std::ranges::copy(group.indices, &slice.entries[4 * i]);
      group.rest.read(slice, i);
    }
  }
};

struct Iq2xsBlock {
  static constexpr std::size_t kWeights = 256;
  static constexpr Layout kLayout = layouts::iq2_xs;

  StoredHalf scale;
  std::array<Bytes<2>, 32> entries;  ///< an index of nine bits, and seven signs
  Bytes<8> sub_scales;

  void read(Slice& slice, std::size_t half) const {
    slice.scales[0] = scale.get();
    read_sub_scales(sub_scales, half, slice);
    for (std::size_t i = 0; i < 16; ++i) {
      const unsigned bits = std::bit_cast<std::uint16_t>(entries[16 * half + i]);
      slice.entries[i] = bits & 0x1ff;
      slice.signs[i] = with_even_parity(bits >> 9);
    }
  }
};

struct Iq2sBlock {
  static constexpr std::size_t kWeights = 256;
  static constexpr Layout kLayout = layouts::iq2_s;

  StoredHalf scale;
  std::array<Bytes<16>, 2> low_indices;
  std::array<Bytes<16>, 2> signs;
  std::array<Bytes<4>, 2> top_bits;  ///< two for each index
  Bytes<8> sub_scales;

  void read(Slice& slice, std::size_t half) const {
    slice.scales[0] = scale.get();
    read_sub_scales(sub_scales, half, slice);
    slice.signs = signs[half];
    for (std::size_t i = 0; i < 16; ++i) {
      slice.entries[i] = low_indices[half][i] | field_at<2>(top_bits[half], i) << 8;
    }
  }
};

}  // namespace

constexpr TensorType iq2_xxs = block_type<Iq2xxsBlock>("iq2_xxs", 16);
constexpr TensorType iq2_xs = block_type<Iq2xsBlock>("iq2_xs", 17);
constexpr TensorType iq2_s = block_type<Iq2sBlock>("iq2_s", 22);

}  // namespace thinbit::types
