#include "formats/types/block.h"

namespace thinbit::types {
namespace {

struct Block {
  static constexpr std::size_t kWeights = 256;
  static constexpr Layout kLayout = layouts::t4k32;

  StoredHalf scale;
  Bytes<2> sub_scale_top_bits;  ///< group g is field g % 4 of byte g / 4
  Bytes<4> sub_scale_low_bits;  ///< group g is half g % 2 of byte g / 2
  std::array<FourBitCodes, 8> groups;

  void read(Slice& slice, std::size_t half) const {
    slice.scales[0] = scale.get();
    for (std::size_t i = 0; i < 4; ++i) {
      const std::size_t group = 4 * half + i;
      const int low = sub_scale_low_bits[group / 2] >> (group % 2 * 4) & 15;
      const int top = sub_scale_top_bits[half] >> (i * 2) & 3;
      slice.sub_scales[i] = static_cast<std::int8_t>((low | top << 4) - 32);
      groups[group].read(&slice.codes[i * kLayout.group]);
    }
  }
};

}  // namespace

constexpr TensorType iq4_xs = block_type<Block>("iq4_xs", 23);

}  // namespace thinbit::types
