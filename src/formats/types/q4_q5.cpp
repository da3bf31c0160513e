#include "formats/types/block.h"

namespace thinbit::types {
namespace {

struct FiveBitCodes {
  Bytes<4> top_bits;  ///< lowest bit first
  Bytes<16> nibbles;  ///< as in FourBitCodes

  void read(std::uint8_t* codes) const {
    const auto eight = [this](std::size_t i) {
      return std::bit_cast<std::uint64_t>(kSpread<1>[top_bits[i]]);
    };
    for (std::size_t half = 0; half < 2; ++half) {
      const auto top = std::bit_cast<Lanes>(Words{eight(2 * half), eight(2 * half + 1)} << 4);
      store(codes + half * kLanes, field<4>(nibbles.data(), 4 * half) | top);
    }
  }
};

template <class Codes, Layout kBlockLayout>
struct CentredBlock {
  static constexpr std::size_t kWeights = 32;
  static constexpr Layout kLayout = kBlockLayout;

  StoredHalf scale;
  Codes codes;

  void read(Slice& slice, std::size_t group) const {
    slice.scales[group] = scale.get();
    codes.read(&slice.codes[group * kWeights]);
  }

  void write(const std::uint8_t* from)
    requires(kLayout == layouts::b4g32)
  {
    codes.write(from);
  }
};

template <class Codes, Layout kBlockLayout>
struct MinimumBlock {
  static constexpr std::size_t kWeights = 32;
  static constexpr Layout kLayout = kBlockLayout;

  StoredHalf scale;
  StoredHalf minimum;
  Codes codes;

  void read(Slice& slice, std::size_t group) const {
    slice.scales[group] = scale.get();
    slice.minima[group] = minimum.get();
    codes.read(&slice.codes[group * kWeights]);
  }
};

}  // namespace

constexpr TensorType q4_0 = block_type<CentredBlock<FourBitCodes, layouts::b4g32>>("q4_0", 2);
constexpr TensorType q4_1 = block_type<MinimumBlock<FourBitCodes, layouts::b4g32m>>("q4_1", 3);
constexpr TensorType q5_0 = block_type<CentredBlock<FiveBitCodes, layouts::b5g32>>("q5_0", 6);
constexpr TensorType q5_1 = block_type<MinimumBlock<FiveBitCodes, layouts::b5g32m>>("q5_1", 7);
constexpr TensorType iq4_nl = block_type<CentredBlock<FourBitCodes, layouts::t4g32>>("iq4_nl", 20);

}  // namespace thinbit::types
