#pragma once

// How the CPU holds weights. A tile is 8 rows, interleaved so that each 32-bit lane of a vector
// belongs to one row: a kernel gets 8 dot products without ever adding across lanes.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/half.h"
#include "formats/layout.h"
#include "formats/tensor_type.h"

namespace thinbit::cpu {

inline constexpr std::size_t kTileRows = 8;
/// Columns that are unpacked together. Their activations have one scale, or one for each half.
inline constexpr std::size_t kBlockColumns = 32;
inline constexpr std::size_t kSliceBlocks = kSliceWeights / kBlockColumns;
/// A quad is 4 neighbouring columns: one lane's worth of bytes.
inline constexpr std::size_t kQuadColumns = 4;
inline constexpr std::size_t kBlockQuads = kBlockColumns / kQuadColumns;

template <class T>
using PerRow = std::array<T, kTileRows>;

/// Byte 4 * row + i belongs to column i of a quad.
using QuadBytes = std::array<std::uint8_t, kTileRows * kQuadColumns>;

/// A run of each code's bits, 0, 1, 2, 4 or 8 wide, so that the quads of a block fill whole bytes.
struct Plane {
  std::size_t first_bit;
  std::size_t width;

  [[nodiscard]] constexpr std::size_t vector(std::size_t quad) const {
    return first_bit + (quad * width / 8);
  }
  [[nodiscard]] constexpr int shift(std::size_t quad) const {
    return static_cast<int>(quad * width % 8);
  }
  /// The lowest `width` bits of each byte.
  [[nodiscard]] constexpr std::uint32_t lane_mask() const {
    return ((1U << width) - 1) * 0x01010101U;
  }
};

/// The codes of 8 rows by 32 columns. Widths of 3, 5 and 6 bits are split into two planes.
template <std::size_t Bits>
struct CodeBlock {
  static constexpr Plane kLow{.first_bit = 0, .width = std::bit_floor(Bits)};
  static constexpr Plane kHigh{.first_bit = kLow.width, .width = Bits - kLow.width};
  static_assert(kHigh.width != 3);

  std::array<QuadBytes, Bits> vectors;

  [[nodiscard]] QuadBytes unpack(std::size_t quad) const {
    Lanes codes = unpack_plane(kLow, quad);
    if constexpr (kHigh.width > 0) {
      const Lanes high = unpack_plane(kHigh, quad);
      for (std::size_t row = 0; row < kTileRows; ++row) codes[row] |= high[row];
    }
    return std::bit_cast<QuadBytes>(codes);
  }

 private:
  using Lanes = PerRow<std::uint32_t>;

  [[nodiscard]] Lanes unpack_plane(Plane plane, std::size_t quad) const {
    auto lanes = std::bit_cast<Lanes>(vectors[plane.vector(quad)]);
    for (std::uint32_t& lane : lanes) {
      lane = ((lane >> plane.shift(quad)) & plane.lane_mask()) << plane.first_bit;
    }
    return lanes;
  }
};

template <class T>
struct Absent {};

template <bool Present, class T>
using OnlyIf = std::conditional_t<Present, T, Absent<T>>;

/// The Slices of 8 rows. A tile of an integer layout is an array of these; rows and columns past
/// the matrix's edge have zero scales.
template <Layout L>
struct TileSlice {
  static constexpr std::size_t kGroups = kSliceWeights / L.group;
  static constexpr std::size_t kScales = L.two_level ? 1 : kGroups;
  /// A run is the columns of a block that share a weight's scale.
  static constexpr std::size_t kRunColumns = std::min<std::size_t>(L.group, kBlockColumns);
  static constexpr std::size_t kBlockRuns = kBlockColumns / kRunColumns;

  template <class T>
  using PerGroup = std::array<PerRow<T>, kGroups>;

  std::array<CodeBlock<L.bits>, kSliceBlocks> blocks;
  std::array<PerRow<Half>, kScales> scales;
  [[no_unique_address]] OnlyIf<L.has_minimum, std::array<PerRow<Half>, kScales>> minima;
  [[no_unique_address]] OnlyIf<L.two_level, PerGroup<std::int8_t>> sub_scales;
  [[no_unique_address]] OnlyIf<L.two_level && L.has_minimum, PerGroup<std::uint8_t>> sub_minima;

  static constexpr std::size_t group_of(std::size_t block, std::size_t run) {
    return ((block * kBlockColumns) + (run * kRunColumns)) / L.group;
  }

  [[nodiscard]] float scale(std::size_t group, std::size_t row) const {
    if constexpr (L.two_level) {
      return to_float(scales[0][row]) * static_cast<float>(sub_scales[group][row]);
    } else {
      return to_float(scales[group][row]);
    }
  }

  [[nodiscard]] float minimum(std::size_t group, std::size_t row) const {
    if constexpr (!L.has_minimum) {
      return 0;
    } else if constexpr (L.two_level) {
      return to_float(minima[0][row]) * static_cast<float>(sub_minima[group][row]);
    } else {
      return to_float(minima[group][row]);
    }
  }
};

template <Layout L>
using FloatCode =
    std::conditional_t<L.kind == CodeKind::kHalf, Half,
                       std::conditional_t<L.kind == CodeKind::kBFloat16, BFloat16, float>>;

/// A tile of a float layout is an array of these, padded with zeros to whole blocks.
template <Layout L>
using TileColumn = PerRow<FloatCode<L>>;

template <class Code>
constexpr float widen(Code code) {
  if constexpr (std::is_same_v<Code, float>) {
    return code;
  } else {
    return to_float(code);
  }
}

}  // namespace thinbit::cpu
