#include "formats/types/block.h"

namespace thinbit::types {
namespace {

struct Block {
  static constexpr std::size_t kWeights = 256;
  static constexpr Layout kLayout = layouts::b6k16;

  std::array<Bytes<64>, 2> low_bits;  ///< a slice's weight i is half i / 64 of byte i % 64
  std::array<Bytes<32>, 2> top_bits;  ///< a slice's weight i is field i / 32 of byte i % 32
  std::array<std::array<std::int8_t, 8>, 2> sub_scales;
  StoredHalf scale;

  void read(Slice& slice, std::size_t half) const {
    slice.scales[0] = scale.get();
    slice.sub_scales = sub_scales[half];
    for (std::size_t i = 0; i < kSliceWeights; i += kLanes) {
      const Lanes low = field<4>(&low_bits[half][i % 64], i / 64 * 4);
      const Lanes top = field<2>(&top_bits[half][i % 32], i / 32 * 2);
      store(&slice.codes[i], low | top << 4);
    }
  }
};

}  // namespace

constexpr TensorType q6_k = block_type<Block>("q6_k", 14);

}  // namespace thinbit::types
