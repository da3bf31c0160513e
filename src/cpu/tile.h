#pragma once

// How the CPU holds weights. A tile is as many rows as two vectors have 32-bit lanes, interleaved
// so that each lane belongs to one row: a kernel never adds across lanes. A tile is an array of
// slices of 128 columns, padded with zero weights. A slice of an integer layout is
//
//     codes       [block][word][row]   32 bits each
//     scales      [group][row]         fp16; just one group if there are two levels
//     minima      likewise
//     sub-scales  [group][row]         int8
//     sub-minima  [group][row]         uint8
//
// without the fields that the layout lacks. One of a float layout is [column][row].

#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/half.h"
#include "formats/layouts/layout.h"
#include "formats/tensor_type.h"

namespace thinbit::cpu {

inline constexpr std::size_t kTileVectors = 2;
inline constexpr std::size_t kMaxTileRows = 32;
/// A row's codes in a block of columns fill as many words as a code has bits.
inline constexpr std::size_t kBlockColumns = 32;
inline constexpr std::size_t kSliceBlocks = kSliceWeights / kBlockColumns;
/// A quad is 4 neighbouring columns: one lane's worth of bytes.
inline constexpr std::size_t kQuadColumns = 4;
inline constexpr std::size_t kBlockQuads = kBlockColumns / kQuadColumns;

/// A run of each code's bits, 0, 1, 2, 4 or 8 wide. Byte i of a word holds column i of some quads.
struct Plane {
  std::size_t first_bit;
  std::size_t width;

  [[nodiscard]] constexpr std::size_t word(std::size_t quad) const {
    return first_bit + (quad * width / 8);
  }
  [[nodiscard]] constexpr int shift(std::size_t quad) const {
    return static_cast<int>(quad * width % 8);
  }
  /// The lowest `width` bits of each byte.
  [[nodiscard]] constexpr std::uint32_t mask() const { return ((1U << width) - 1) * 0x01010101U; }
};

template <Layout L>
using FloatCode =
    std::conditional_t<L.kind == CodeKind::kHalf, Half,
                       std::conditional_t<L.kind == CodeKind::kBFloat16, BFloat16, float>>;

/// What one row takes of a slice.
constexpr std::size_t slice_row_bytes(const Layout& layout) {
  const std::size_t codes = kSliceWeights * static_cast<std::size_t>(layout.bits) / 8;
  if (!layout.is_integer()) return codes;
  const std::size_t groups = kSliceWeights / static_cast<std::size_t>(layout.group);
  const std::size_t scales = layout.two_level ? sizeof(Half) + groups : groups * sizeof(Half);
  return codes + (layout.has_minimum ? 2 * scales : scales);
}

/// The fields of one slice of a tile. Each accessor gives an array with an entry for each row.
template <Layout L>
struct TileSlice {
  /// Codes of 3, 5 and 6 bits are split into two planes.
  static constexpr Plane kLow{.first_bit = 0, .width = std::bit_floor(std::size_t{L.bits})};
  static constexpr Plane kHigh{.first_bit = kLow.width, .width = L.bits - kLow.width};
  static_assert(kHigh.width != 3);
  static constexpr std::size_t kGroups = L.is_integer() ? kSliceWeights / L.group : 0;
  static constexpr std::size_t kScales = L.two_level ? 1 : kGroups;

  std::byte* start;
  std::size_t rows;

  [[nodiscard]] static TileSlice of(std::byte* tile, std::size_t rows, std::size_t slice) {
    return {tile + (slice * rows * slice_row_bytes(L)), rows};
  }

  [[nodiscard]] FloatCode<L>* column(std::size_t index) const {
    return field<FloatCode<L>>(0, index);
  }
  [[nodiscard]] std::uint32_t* words(std::size_t block, std::size_t word) const {
    return field<std::uint32_t>(0, (block * L.bits) + word);
  }
  [[nodiscard]] Half* scales(std::size_t group) const {
    return field<Half>(kCodeBytes, L.two_level ? 0 : group);
  }
  [[nodiscard]] Half* minima(std::size_t group) const { return scales(group) + (kScales * rows); }
  [[nodiscard]] std::int8_t* sub_scales(std::size_t group) const {
    return field<std::int8_t>(kCodeBytes + kHalfBytes, group);
  }
  [[nodiscard]] std::uint8_t* sub_minima(std::size_t group) const {
    return field<std::uint8_t>(kCodeBytes + kHalfBytes + kGroups, group);
  }

 private:
  static constexpr std::size_t kCodeBytes = kSliceWeights * L.bits / 8;
  static constexpr std::size_t kHalfBytes = (L.has_minimum ? 2 : 1) * kScales * sizeof(Half);

  /// `offset` is what one row has in the fields before.
  template <class T>
  [[nodiscard]] T* field(std::size_t offset, std::size_t index) const {
    return reinterpret_cast<T*>(start + (offset * rows)) + (index * rows);
  }
};

}  // namespace thinbit::cpu
