#include "formats/types/block.h"

namespace thinbit::types {
namespace {

struct Block {
  static constexpr std::size_t kWeights = 256;
  static constexpr Layout kLayout = layouts::b3k16;

  Bytes<32> top_bits;                 ///< the block's weight i is bit i / 32 of byte i % 32
  std::array<Bytes<32>, 2> low_bits;  ///< a slice's weight i is field i / 32 of byte i % 32
  Bytes<8> sub_scale_low_bits;        ///< group g is half g / 8 of byte g % 8
  Bytes<4> sub_scale_top_bits;        ///< group g is field g / 4 of byte g % 4
  StoredHalf scale;

  void read(Slice& slice, std::size_t half) const {
    slice.scales[0] = scale.get();
    for (std::size_t group = 0; group < 8; ++group) {
      const int low = sub_scale_low_bits[group] >> (half * 4) & 15;
      const int top = sub_scale_top_bits[group % 4] >> (half * 4 + group / 4 * 2) & 3;
      slice.sub_scales[group] = static_cast<std::int8_t>((low | top << 4) - 32);
    }
    for (std::size_t i = 0; i < kSliceWeights; i += kLanes) {
      const Lanes low = field<2>(&low_bits[half][i % 32], i / 32 * 2);
      const Lanes top = field<1>(&top_bits[i % 32], half * 4 + i / 32);
      store(&slice.codes[i], low | top << 2);
    }
  }
};

}  // namespace

constexpr TensorType q3_k = block_type<Block>("q3_k", 11);

}  // namespace thinbit::types
