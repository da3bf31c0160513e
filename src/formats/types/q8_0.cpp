#include "formats/types/block.h"

namespace thinbit::types {
namespace {

struct Block {
  static constexpr std::size_t kWeights = 32;
  static constexpr Layout kLayout = layouts::b8g32;

  StoredHalf scale;
  Bytes<32> values;  ///< signed, so flipping the top bit adds the layout's 128

  void read(Slice& slice, std::size_t group) const {
    slice.scales[group] = scale.get();
    for (std::size_t i = 0; i < kWeights; i += kLanes) {
      store(&slice.codes[group * kWeights + i], load(&values[i]) ^ 0x80);
    }
  }

  void write(const std::uint8_t* codes) {
    for (std::size_t i = 0; i < kWeights; i += kLanes) store(&values[i], load(codes + i) ^ 0x80);
  }
};

}  // namespace

constexpr TensorType q8_0 = block_type<Block>("q8_0", 8);

}  // namespace thinbit::types
