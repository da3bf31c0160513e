#include "formats/types/block.h"

namespace thinbit::types {
namespace {

struct Block {
  static constexpr std::size_t kWeights = 256;
  static constexpr Layout kLayout = layouts::b2k16m;

  Bytes<16> groups;  ///< the sub-scale in the low half, the sub-minimum in the high half
  std::array<Bytes<32>, 2> codes;  ///< a slice's weight i is field i / 32 of byte i % 32
  StoredHalf scale;
  StoredHalf minimum;  ///< subtracted

  void read(Slice& slice, std::size_t half) const {
    slice.scales[0] = scale.get();
    slice.minima[0] = minimum.negated();
    for (std::size_t group = 0; group < 8; ++group) {
      slice.sub_scales[group] = static_cast<std::int8_t>(groups[half * 8 + group] & 15);
      slice.sub_minima[group] = groups[half * 8 + group] >> 4;
    }
    for (std::size_t i = 0; i < kSliceWeights; i += kLanes) {
      store(&slice.codes[i], field<2>(&codes[half][i % 32], i / 32 * 2));
    }
  }
};

}  // namespace

constexpr TensorType q2_k = block_type<Block>("q2_k", 10);

}  // namespace thinbit::types
