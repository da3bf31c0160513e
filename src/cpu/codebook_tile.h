#pragma once

// The codes of a codebook layout in a tile. What a row has of a slice, its outer scale apart, is
// one string of bits with no gaps:
//
//     signs       [block]   see pack_signs
//     indices     [entry]
//     sub-scales  [group]
//
// The string is held as [word][row], and what is left after its whole words as [byte][row].
//
// A kernel gathers a word of eight nibbles for eight weights: byte i has weight i in its low half
// and weight i + 4 in its high half. A nibble is twice an index into the grid's values. With the
// weight's sign as its lowest bit, it is an index into a table of 16 bytes.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "formats/tensor_type.h"

namespace thinbit::cpu {

/// An array of equally wide fields in a row's string of bits.
struct BitFields {
  std::size_t first_bit;
  std::size_t width;
  std::size_t count;

  [[nodiscard]] constexpr std::size_t at(std::size_t index) const {
    return first_bit + (index * width);
  }
  [[nodiscard]] constexpr std::uint32_t mask() const { return ~0U >> (32 - width); }
};

struct CodebookFormat {
  BitFields signs;
  BitFields indices;
  BitFields sub_scales;
  std::size_t bytes;

  constexpr explicit CodebookFormat(const Layout& layout)
      : signs{0, sign_bits(layout.signs), kSliceWeights / 32},
        indices{signs.at(signs.count), static_cast<std::size_t>(layout.bits),
                kSliceWeights / entry_weights(layout.codebook)},
        sub_scales{indices.at(indices.count), static_cast<std::size_t>(layout.sub_bits),
                   kSliceWeights / layout.group},
        bytes(sub_scales.at(sub_scales.count) / 8) {}

  /// The bits in the word or byte that holds `bit`.
  [[nodiscard]] constexpr std::size_t unit_bits(std::size_t bit) const {
    return bit / 32 < bytes / 4 ? 32 : 8;
  }

 private:
  /// For a block of 32 weights.
  static constexpr std::size_t sign_bits(Signs signs) {
    if (signs == Signs::kBy32) return 1;
    if (signs == Signs::kBy8) return 4;
    return signs == Signs::kEvenParity ? 28 : 32;
  }
};

/// The lowest bit of each nibble.
inline constexpr std::uint32_t kNibbleOnes = 0x11111111;

/// Where a gathered word has one of its eight weights.
constexpr std::size_t nibble_shift(std::size_t weight) {
  return (weight % 4 * 8) + (weight / 4 * 4);
}

/// A block's signs, as they are stored, from four bytes of Slice::signs. Unpacked, bit j of each
/// nibble belongs to that nibble of the block's word j.
constexpr std::uint32_t pack_signs(Signs kind, const std::uint8_t* bytes) {
  constexpr auto kSpread = [](std::uint32_t four) { return four * 0x00204081U & 0x01010101U; };
  std::uint32_t signs = 0;
  for (std::size_t j = 0; j < 4; ++j) {
    signs |= (kSpread(bytes[j] & 15) | kSpread(bytes[j] >> 4) << 4) << j;
  }
  if (kind == Signs::kBy32) return signs & 1;
  if (kind == Signs::kBy8) return signs & 15;
  // Each nibble becomes the exclusive or of all up to it, so even parity clears the last.
  if (kind == Signs::kEvenParity) {
    for (const int shift : {4, 8, 16}) signs ^= signs << shift;
  }
  return signs;
}

/// The inverse, for one unsigned word or a vector of them. It works in place because a function
/// outside THINBIT_TARGET cannot return a wide vector.
template <Signs kKind, class Word>
[[gnu::always_inline]] constexpr void unpack_signs(Word& signs) {
  if constexpr (kKind == Signs::kEvenParity) signs ^= signs << 4;
  if constexpr (kKind == Signs::kBy8) signs *= kNibbleOnes;
  if constexpr (kKind == Signs::kBy32) signs = -signs;
}

/// What a kernel gathers. An entry of four weights fills only the low halves of its bytes.
template <Codebook kCodebook>
inline constexpr auto kEntryNibbles = [] {
  std::array<std::uint32_t, grid_of<kCodebook>().entries.size()> words{};
  for (std::size_t entry = 0; entry < words.size(); ++entry) {
    for (std::size_t i = 0; i < entry_weights(kCodebook); ++i) {
      words[entry] |= 2 * value_index<kCodebook>(entry, i) << nibble_shift(i);
    }
  }
  return words;
}();

}  // namespace thinbit::cpu
