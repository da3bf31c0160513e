#pragma once

// Moves one row's Slice into a tile and out again.

#include <cstring>

#include "cpu/tile.h"

namespace thinbit::cpu {

/// Packs one plane of a row's codes in one block.
template <Plane P, Layout L>
void pack_plane(const Slice& slice, std::size_t block, std::size_t row, TileSlice<L> packed) {
  std::array<std::uint32_t, P.width> words{};
  for (std::size_t quad = 0; quad < kBlockQuads; ++quad) {
    std::uint32_t four = 0;
    std::memcpy(&four, &slice.codes[(block * kBlockColumns) + (quad * kQuadColumns)], sizeof four);
    words[P.word(quad) - P.first_bit] |= ((four >> P.first_bit) & P.mask()) << P.shift(quad);
  }
  for (std::size_t i = 0; i < P.width; ++i) packed.words(block, P.first_bit + i)[row] = words[i];
}

/// Adds one plane to a row's codes in one block.
template <Plane P, Layout L>
void unpack_plane(TileSlice<L> packed, std::size_t block, std::size_t row, Slice& slice) {
  for (std::size_t quad = 0; quad < kBlockQuads; ++quad) {
    std::uint8_t* codes = &slice.codes[(block * kBlockColumns) + (quad * kQuadColumns)];
    std::uint32_t four = 0;
    std::memcpy(&four, codes, sizeof four);
    four |= ((packed.words(block, P.word(quad))[row] >> P.shift(quad)) & P.mask()) << P.first_bit;
    std::memcpy(codes, &four, sizeof four);
  }
}

/// A row's string of bits in a codebook layout.
template <Layout L>
class BitString {
 public:
  explicit BitString(const Slice& slice) {
#pragma GCC unroll 4
    for (std::size_t block = 0; block < kSliceBlocks; ++block) {
      put(kFormat.signs, block, pack_signs(L.signs, &slice.signs[4 * block]));
    }
#pragma GCC unroll 32
    for (std::size_t i = 0; i < kFormat.indices.count; ++i)
      put(kFormat.indices, i, slice.entries[i]);
    for (std::size_t i = 0; i < kFormat.sub_scales.count; ++i) {
      put(kFormat.sub_scales, i, static_cast<std::uint8_t>(slice.sub_scales[i]));
    }
  }

  BitString(TileSlice<L> packed, std::size_t row) {
    for_each_unit(packed, row,
                  [](void* own, const void* held, auto size) { std::memcpy(own, held, size); });
  }

  void write(TileSlice<L> packed, std::size_t row) {
    for_each_unit(packed, row,
                  [](const void* own, void* held, auto size) { std::memcpy(held, own, size); });
  }

  void read(Slice& slice) const {
    for (std::size_t block = 0; block < kSliceBlocks; ++block) {
      std::uint32_t signs = get(kFormat.signs, block);
      unpack_signs<L.signs>(signs);
      for (std::size_t i = 0; i < kBlockColumns; ++i) {
        slice.signs[(4 * block) + (i / 8)] |= (signs >> (nibble_shift(i % 8) + (i / 8)) & 1)
                                              << (i % 8);
      }
    }
    for (std::size_t i = 0; i < kFormat.indices.count; ++i)
      slice.entries[i] = get(kFormat.indices, i);
    for (std::size_t i = 0; i < kFormat.sub_scales.count; ++i) {
      slice.sub_scales[i] = static_cast<std::int8_t>(get(kFormat.sub_scales, i));
    }
  }

 private:
  static constexpr CodebookFormat kFormat{L};

  void put(BitFields fields, std::size_t index, std::uint64_t value) {
    const std::size_t bit = fields.at(index);
    value <<= bit % 32;
    words_[bit / 32] |= static_cast<std::uint32_t>(value);
    words_[(bit / 32) + 1] |= static_cast<std::uint32_t>(value >> 32);
  }

  [[nodiscard]] std::uint32_t get(BitFields fields, std::size_t index) const {
    const std::size_t bit = fields.at(index);
    const std::uint64_t two = words_[bit / 32] | std::uint64_t{words_[(bit / 32) + 1]} << 32;
    return (two >> (bit % 32)) & fields.mask();
  }

  /// Calls `copy` with the address of each word or byte here and in the tile, and its size.
  void for_each_unit(TileSlice<L> packed, std::size_t row, auto copy) {
    auto* const bytes = reinterpret_cast<std::uint8_t*>(words_.data());
    std::size_t at = 0;
    for (; at + 4 <= kFormat.bytes; at += 4) copy(bytes + at, packed.units(at) + (4 * row), 4);
    for (; at < kFormat.bytes; ++at) copy(bytes + at, packed.units(at) + row, 1);
  }

  std::array<std::uint32_t, (kFormat.bytes / 4) + 2> words_{};
};

/// `matrix_scale` is the outer scale of a layout with E4M3 sub-scales.
template <Layout L>
void pack_slice(const Slice& slice, float matrix_scale, std::size_t row, TileSlice<L> packed) {
  using Packed = TileSlice<L>;
  if constexpr (L.kind == CodeKind::kCodebook) {
    BitString<L>(slice).write(packed, row);
  } else {
#pragma GCC unroll 1
    for (std::size_t block = 0; block < kSliceBlocks; ++block) {
      pack_plane<Packed::kLow>(slice, block, row, packed);
      if constexpr (Packed::kHigh.width > 0) pack_plane<Packed::kHigh>(slice, block, row, packed);
    }
  }
  if constexpr (L.scales == ScaleKind::kE4M3) packed.float_scales()[row] = matrix_scale;
  for (std::size_t group = 0; group != Packed::kHalfScales; ++group) {
    packed.scales(group)[row] = slice.scales[group];
    if constexpr (L.has_minimum) packed.minima(group)[row] = slice.minima[group];
  }
  for (std::size_t group = 0; group != Packed::kBytes.sub_scales; ++group) {
    packed.sub_scales(group)[row] = slice.sub_scales[group];
    if constexpr (L.sub_bits == 4) {
      packed.sub_scales(group)[row] |= slice.sub_minima[group] << 4;
    } else if constexpr (L.has_minimum) {
      packed.sub_minima(group)[row] = slice.sub_minima[group];
    }
  }
}

template <Layout L>
Slice unpack_slice(TileSlice<L> packed, std::size_t row) {
  using Packed = TileSlice<L>;
  Slice slice{};
  if constexpr (L.kind == CodeKind::kCodebook) {
    BitString<L>(packed, row).read(slice);
  } else {
#pragma GCC unroll 1
    for (std::size_t block = 0; block < kSliceBlocks; ++block) {
      unpack_plane<Packed::kLow>(packed, block, row, slice);
      if constexpr (Packed::kHigh.width > 0) unpack_plane<Packed::kHigh>(packed, block, row, slice);
    }
  }
  for (std::size_t group = 0; group != Packed::kHalfScales; ++group) {
    slice.scales[group] = packed.scales(group)[row];
    if constexpr (L.has_minimum) slice.minima[group] = packed.minima(group)[row];
  }
  for (std::size_t group = 0; group != Packed::kBytes.sub_scales; ++group) {
    const std::uint8_t byte = packed.sub_scales(group)[row];
    slice.sub_scales[group] = static_cast<std::int8_t>(L.sub_bits == 4 ? byte & 15 : byte);
    if constexpr (L.has_minimum) {
      slice.sub_minima[group] = L.sub_bits == 4 ? byte >> 4 : packed.sub_minima(group)[row];
    }
  }
  return slice;
}

}  // namespace thinbit::cpu
