#include "formats/types/codebook_block.h"

namespace thinbit::types {
namespace {

struct Iq3xxsBlock {
  static constexpr std::size_t kWeights = 256;
  static constexpr Layout kLayout = layouts::iq3_xxs;

  StoredHalf scale;
  std::array<Bytes<32>, 2> indices;
  std::array<SignsAndSubScale, 8> groups;

  void read(Slice& slice, std::size_t half) const {
    slice.scales[0] = scale.get();
    std::ranges::copy(indices[half], slice.entries.begin());
    for (std::size_t i = 0; i < 4; ++i) groups[4 * half + i].read(slice, i);
  }
};

struct Iq3sBlock {
  static constexpr std::size_t kWeights = 256;
  static constexpr Layout kLayout = layouts::iq3_s;

  StoredHalf scale;
  std::array<Bytes<32>, 2> low_indices;
  std::array<Bytes<4>, 2> top_bits;  ///< one for each index
  std::array<Bytes<16>, 2> signs;
  Bytes<4> sub_scales;

  void read(Slice& slice, std::size_t half) const {
    slice.scales[0] = scale.get();
    read_sub_scales(sub_scales, half, slice);
    slice.signs = signs[half];
    Bytes<32> top;
    spread<1>(top_bits[half], top.data());
    for (std::size_t i = 0; i < 32; ++i) slice.entries[i] = low_indices[half][i] | top[i] << 8;
  }
};

}  // namespace

constexpr TensorType iq3_xxs = block_type<Iq3xxsBlock>("iq3_xxs", 18);
constexpr TensorType iq3_s = block_type<Iq3sBlock>("iq3_s", 21);

}  // namespace thinbit::types
