#pragma once

// How the CPU holds weights. A tile is as many rows as two vectors have 32-bit lanes, interleaved
// so that each lane belongs to one row: a kernel never adds across lanes. A tile is an array of
// slices of 128 columns, padded with zero weights. A slice of an integer layout is
//
//     codes       [block][word][row]   32 bits each; for a codebook, see codebook_tile.h
//     scales      [group][row]         fp16; with sub-scales just one, a float if those are E4M3
//     minima      likewise
//     sub-scales  [group][row]         a byte; one of four bits has its sub-minimum above it
//     sub-minima  [group][row]         a byte
//
// without the fields that the layout lacks. One of a float layout is [column][row].

#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/half.h"
#include "cpu/codebook_tile.h"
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

/// The bytes that one row has in each field of a slice.
struct RowBytes {
  std::size_t codes = 0;
  std::size_t scales = 0;
  std::size_t minima = 0;
  std::size_t sub_scales = 0;
  std::size_t sub_minima = 0;

  constexpr explicit RowBytes(const Layout& layout) : codes(kSliceWeights * layout.bits / 8) {
    if (!layout.is_integer()) return;
    const std::size_t groups = kSliceWeights / layout.group;
    if (layout.has_half_scales()) scales = (layout.sub_bits == 0 ? groups : 1) * sizeof(Half);
    if (layout.scales == ScaleKind::kE4M3) scales = sizeof(float);
    if (layout.has_minimum) minima = scales;
    if (layout.kind == CodeKind::kCodebook) {
      codes = CodebookFormat(layout).bytes;
    } else if (layout.sub_bits != 0) {
      sub_scales = groups;
      if (layout.has_minimum && layout.sub_bits == 8) sub_minima = groups;
    }
  }
};

/// What one row takes of a slice.
constexpr std::size_t slice_row_bytes(const Layout& layout) {
  const auto [codes, scales, minima, sub_scales, sub_minima] = RowBytes(layout);
  return codes + scales + minima + sub_scales + sub_minima;
}

/// The fields of one slice of a tile. Each accessor gives an array with an entry for each row.
template <Layout L>
struct TileSlice {
  /// Codes of 3, 5 and 6 bits are split into two planes.
  static constexpr Plane kLow{.first_bit = 0, .width = std::bit_floor(std::size_t{L.bits})};
  static constexpr Plane kHigh{.first_bit = kLow.width, .width = L.bits - kLow.width};
  static_assert(kHigh.width != 3 || L.kind == CodeKind::kCodebook);
  static constexpr std::size_t kGroups = L.is_integer() ? kSliceWeights / L.group : 0;
  static constexpr RowBytes kBytes{L};
  static constexpr std::size_t kHalfScales = L.has_half_scales() ? kBytes.scales / sizeof(Half) : 0;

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
  /// The words or bytes that start at byte `offset` of the rows' strings of bits.
  [[nodiscard]] std::uint8_t* units(std::size_t offset) const {
    return field<std::uint8_t>(offset, 0);
  }
  [[nodiscard]] Half* scales(std::size_t group) const {
    return field<Half>(kBytes.codes, kHalfScales == 1 ? 0 : group);
  }
  [[nodiscard]] float* float_scales() const { return field<float>(kBytes.codes, 0); }
  [[nodiscard]] Half* minima(std::size_t group) const {
    return scales(group) + (kHalfScales * rows);
  }
  template <class Byte = std::uint8_t>
  [[nodiscard]] Byte* sub_scales(std::size_t group) const {
    return field<Byte>(kBytes.codes + kBytes.scales + kBytes.minima, group);
  }
  [[nodiscard]] std::uint8_t* sub_minima(std::size_t group) const {
    return sub_scales(group) + (kBytes.sub_scales * rows);
  }

 private:
  /// `offset` is what one row has in the fields before.
  template <class T>
  [[nodiscard]] T* field(std::size_t offset, std::size_t index) const {
    return reinterpret_cast<T*>(start + (offset * rows)) + (index * rows);
  }
};

}  // namespace thinbit::cpu
