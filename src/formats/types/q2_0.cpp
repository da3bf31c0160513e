#include "formats/types/block.h"

namespace thinbit::types {
namespace {

/// Codes 0 to 3, lowest bits first, stand for -1, 0, +1 and +2 times the scale.
template <Layout kBlockLayout>
struct ScaleFirstBlock {
  static constexpr std::size_t kWeights = kBlockLayout.group;
  static constexpr Layout kLayout = kBlockLayout;

  StoredHalf scale;
  Bytes<kWeights / 4> codes;

  void read(Slice& slice, std::size_t group) const {
    slice.scales[group] = scale.get();
    spread<2>(codes, &slice.codes[group * kWeights]);
  }

  void write(const std::uint8_t* from) { gather<2>(from, codes); }
};

/// Here code 3 stands for zero, like code 1.
struct OxibonsaiBlock {
  static constexpr std::size_t kWeights = 128;
  static constexpr Layout kLayout = layouts::b2g128;
  static constexpr bool kOnlyTernary = true;

  Bytes<32> codes;
  StoredHalf scale;

  void read(Slice& slice, std::size_t /*group*/) const {
    Bytes<32> ternary;
    for (std::size_t i = 0; i < codes.size(); i += kLanes) {
      const Lanes packed = load(&codes[i]);
      store(&ternary[i], packed & ~((packed & 0x55) << 1));
    }
    slice.scales[0] = scale.get();
    spread<2>(ternary, slice.codes.data());
  }
};

}  // namespace

constexpr TensorType q2_0 = block_type<ScaleFirstBlock<layouts::b2g64>>("q2_0", 42);
constexpr TensorType q2_0_g128 = block_type<ScaleFirstBlock<layouts::b2g128>>("q2_0_g128", 42);
constexpr TensorType tq2_0_g128 = block_type<OxibonsaiBlock>("tq2_0_g128", 42);
constexpr TensorType pq2_0 = block_type<ScaleFirstBlock<layouts::b2g128>>("pq2_0", 142);

}  // namespace thinbit::types
