#include "formats/types/block.h"

namespace thinbit::types {
namespace {

struct Block {
  static constexpr std::size_t kWeights = 128;
  static constexpr Layout kLayout = layouts::b1g128;

  StoredHalf scale;
  Bytes<16> signs;  ///< lowest bit first; set is +scale and clear is -scale

  void read(Slice& slice, std::size_t /*group*/) const {
    slice.scales[0] = scale.get();
    spread<1>(signs, slice.codes.data());
  }

  void write(const std::uint8_t* codes) { gather<1>(codes, signs); }
};

}  // namespace

constexpr TensorType q1_0 = block_type<Block>("q1_0", 41);

}  // namespace thinbit::types
