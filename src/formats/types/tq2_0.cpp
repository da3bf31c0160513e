#include "formats/types/block.h"

namespace thinbit::types {
namespace {

/// Codes 0 to 3 stand for -1, 0, +1 and +2 times the scale.
struct Block {
  static constexpr std::size_t kWeights = 256;
  static constexpr Layout kLayout = layouts::b2g128;

  /// For each 128 weights: the lowest two bits of every byte, then the next two...
  std::array<Bytes<32>, 2> codes;
  StoredHalf scale;

  void read(Slice& slice, std::size_t part) const {
    slice.scales[0] = scale.get();
    for (std::size_t i = 0; i < kSliceWeights; i += kLanes) {
      store(&slice.codes[i], field<2>(&codes[part][i % 32], i / 32 * 2));
    }
  }

  void write(const std::uint8_t* from) {
    for (Bytes<32>& part : codes) {
      part = {};
      for (std::size_t i = 0; i < kSliceWeights; i += kLanes, from += kLanes) {
        store(&part[i % 32], load(&part[i % 32]) | load(from) << (i / 32 * 2));
      }
    }
  }
};

}  // namespace

constexpr TensorType tq2_0 = block_type<Block>("tq2_0", 35);

}  // namespace thinbit::types
