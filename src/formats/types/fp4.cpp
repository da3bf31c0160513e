#include "formats/types/block.h"

namespace thinbit::types {
namespace {

struct Mxfp4Block {
  static constexpr std::size_t kWeights = 32;
  static constexpr Layout kLayout = layouts::mxfp4;

  std::int8_t scale;  ///< the bits of an E8M0 number
  FourBitCodes codes;

  void read(Slice& slice, std::size_t group) const {
    slice.sub_scales[group] = scale;
    codes.read(&slice.codes[group * kWeights]);
  }
};

struct Nvfp4Block {
  static constexpr std::size_t kWeights = 64;
  static constexpr Layout kLayout = layouts::nvfp4;

  Bytes<4> scale;  ///< an E4M3 number for each group, whose sign is ignored
  /// For each group: byte i holds code i in its low half and code i + 8 in its high half.
  std::array<Bytes<8>, 4> codes;

  void read(Slice& slice, std::size_t part) const {
    constexpr std::uint8_t kNan = 0x7f;  // which ggml reads as zero
    for (std::size_t i = 0; i < 4; ++i) {
      const std::size_t group = 4 * part + i;
      slice.sub_scales[group] = static_cast<std::int8_t>(scale[i] == kNan ? 0 : scale[i] & 0x7f);
      const auto bytes = std::bit_cast<std::uint64_t>(codes[i]);
      store(&slice.codes[group * kLayout.group],
            std::bit_cast<Lanes>(Words{bytes, bytes >> 4}) & 15);
    }
  }
};

}  // namespace

constexpr TensorType mxfp4 = block_type<Mxfp4Block>("mxfp4", 39);
constexpr TensorType nvfp4 = block_type<Nvfp4Block>("nvfp4", 40);

}  // namespace thinbit::types
