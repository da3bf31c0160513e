#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/portable.h"
#include "formats/layouts/grids.h"

// CodeKind::kCodebook: an index chooses the bytes of 4 or 8 neighbouring weights, each of which a
// sign bit may then flip.
namespace thinbit {

enum class Codebook : std::uint8_t { kIq1, kIq2Xxs, kIq2Xs, kIq2S, kIq3Xxs, kIq3S };

/// The sign bits that are stored.
enum class Signs : std::uint8_t {
  kEach,
  kEvenParity,  ///< seven for 8 weights, an even number of which are flipped
  kBy8,         ///< one for 8 weights
  kBy32,
};

THINBIT_HOST_DEVICE constexpr int entry_weights(Codebook codebook) {
  return codebook == Codebook::kIq3Xxs || codebook == Codebook::kIq3S ? 4 : 8;
}

/// IQ1's weights are -1, 0 or 1, plus an eighth or, if flipped, minus it. In eighths, they are odd.
inline constexpr int kIq1Zero = 9;
/// The other codebooks hold magnitudes below this, which flipping negates. So bytes have 7 bits.
inline constexpr int kMagnitudeZero = 64;

/// Flips all four bytes of a word of the codebook.
THINBIT_HOST_DEVICE constexpr std::uint32_t flipped(Codebook codebook, std::uint32_t bytes) {
  return codebook == Codebook::kIq1 ? bytes - 0x02020202U : (0x02020202U * kMagnitudeZero) - bytes;
}

/// What a scale is multiplied by, for a weight that has this value in its grid.
constexpr int codebook_level(Codebook codebook, int value, bool is_flipped) {
  if (codebook == Codebook::kIq1) return (8 * value) + (is_flipped ? -1 : 1);
  return is_flipped ? -value : value;
}

template <Codebook kCodebook>
constexpr const auto& grid_of() {
  if constexpr (kCodebook == Codebook::kIq1) return grids::kIq1;
  if constexpr (kCodebook == Codebook::kIq2Xxs) return grids::kIq2Xxs;
  if constexpr (kCodebook == Codebook::kIq2Xs) return grids::kIq2Xs;
  if constexpr (kCodebook == Codebook::kIq2S) return grids::kIq2S;
  if constexpr (kCodebook == Codebook::kIq3Xxs) return grids::kIq3Xxs;
  if constexpr (kCodebook == Codebook::kIq3S) return grids::kIq3S;
}

/// Which of its grid's values an entry gives to its weight number `weight`.
template <Codebook kCodebook>
constexpr unsigned value_index(std::size_t entry, std::size_t weight) {
  constexpr std::size_t kFieldBits = 16 / entry_weights(kCodebook);
  return (grid_of<kCodebook>().entries[entry] >> (weight * kFieldBits)) & ((1U << kFieldBits) - 1);
}

/// The unflipped bytes of every entry, four to a word, lowest first.
template <Codebook kCodebook>
inline constexpr auto kCodebookWords = [] {
  constexpr auto& kGrid = grid_of<kCodebook>();
  constexpr std::size_t kWeights = entry_weights(kCodebook);
  constexpr int kZero = kCodebook == Codebook::kIq1 ? kIq1Zero : kMagnitudeZero;
  std::array<std::uint32_t, kGrid.entries.size() * kWeights / 4> words{};
  for (std::size_t i = 0; i < 4 * words.size(); ++i) {
    const auto value = kGrid.values[value_index<kCodebook>(i / kWeights, i % kWeights)];
    const int byte = codebook_level(kCodebook, value, /*is_flipped=*/false) + kZero;
    words[i / 4] |= static_cast<std::uint32_t>(byte) << (i % 4 * 8);
  }
  return words;
}();

}  // namespace thinbit
