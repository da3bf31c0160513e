#include "formats/types/block.h"

// A byte is a base-3 fraction of five digits, rounded up to 256ths, so multiplying it by three
// pushes the next digit out at the top.

namespace thinbit::types {
namespace {

/// Bytes that hold consecutive weights: the first digit of each, then the second...
template <std::size_t kBytes, std::size_t kDigits>
struct Run {
  static constexpr std::size_t kWeights = kBytes * kDigits;

  Bytes<kBytes> fractions;

  void read(std::uint8_t* codes) const {
    Bytes<kBytes> rest = fractions;
    for (std::size_t digit = 0; digit < kDigits; ++digit, codes += kBytes) {
      for (std::size_t i = 0; i < kBytes; ++i) {
        const auto tripled = static_cast<std::uint16_t>(rest[i] * 3);
        codes[i] = static_cast<std::uint8_t>(tripled >> 8);
        rest[i] = static_cast<std::uint8_t>(tripled);
      }
    }
  }

  void write(const std::uint8_t* codes) {
    for (std::size_t i = 0; i < kBytes; ++i) {
      unsigned number = 0;
      for (std::size_t digit = 0; digit < 5; ++digit) {
        number = 3 * number + (digit < kDigits ? codes[digit * kBytes + i] : 0);
      }
      fractions[i] = static_cast<std::uint8_t>(ceil_div(256 * number, 243U));
    }
  }
};

/// Digits 0 to 2 stand for -1, 0 and +1 times the scale.
template <std::size_t kBlockWeights>
struct Block {
  static constexpr std::size_t kWeights = kBlockWeights;
  static constexpr Layout kLayout = layouts::b2g128;
  static constexpr bool kOnlyTernary = true;

  Run<kWeights / 8, 5> first;
  Run<kWeights / 16, 5> second;
  Run<kWeights / 64, 4> last;
  StoredHalf scale;

  void read(Slice& slice, std::size_t part) const {
    Bytes<kWeights> codes;
    first.read(codes.data());
    second.read(&codes[first.kWeights]);
    last.read(&codes[kWeights - last.kWeights]);
    std::memcpy(slice.codes.data(), &codes[part * kSliceWeights], kSliceWeights);
    slice.scales[0] = scale.get();
  }

  void write(const std::uint8_t* codes) {
    first.write(codes);
    second.write(codes + first.kWeights);
    last.write(codes + kWeights - last.kWeights);
  }
};

}  // namespace

constexpr TensorType tq1_0 = block_type<Block<256>>("tq1_0", 34);
constexpr TensorType ptq1_0 = block_type<Block<128>>("ptq1_0", 143);

}  // namespace thinbit::types
