#pragma once

// Unpacks the codes and sub-scales of a codebook layout, which codebook_tile.h describes.

#include "cpu/kernels/vectors.h"
#include "cpu/tile.h"

namespace thinbit::cpu {

/// One vector of rows of a slice. Its methods are meant for unrolled loops, where every field's
/// place is a constant.
template <class Isa, Layout L>
class CodebookRows {
 public:
  using Ints = typename Isa::Ints;
  using Words = typename Isa::Words;

  CodebookRows(TileSlice<L> slice, std::size_t half) : slice_(slice), row_(half * Isa::kLanes) {}

  /// Eight nibbles for the slice's columns from 8 * `word` on.
  [[nodiscard]] THINBIT_INLINE Ints nibbles(std::size_t word) const {
    Words signs = field(kFormat.signs, word / 4);
    unpack_signs<L.signs>(signs);
    const auto own_signs = Ints((signs >> (word % 4)) & kNibbleOnes);
    if constexpr (entry_weights(L.codebook) == 8) return entry(word) | own_signs;
    return entry(2 * word) | (entry((2 * word) + 1) << 4) | own_signs;
  }

  [[nodiscard]] THINBIT_INLINE Ints sub_scale(std::size_t group) const {
    return Ints(field(kFormat.sub_scales, group));
  }

 private:
  static constexpr CodebookFormat kFormat{L};

  [[nodiscard]] THINBIT_INLINE Ints entry(std::size_t index) const {
    return Isa::gather(kEntryNibbles<L.codebook>.data(), Ints(field(kFormat.indices, index)));
  }

  /// No field lies in more than two units.
  [[nodiscard]] THINBIT_INLINE Words field(BitFields fields, std::size_t index) const {
    const std::size_t bit = fields.at(index);
    const std::size_t shift = bit % kFormat.unit_bits(bit);
    const std::size_t found = kFormat.unit_bits(bit) - shift;
    Words bits = unit(bit - shift) >> shift;
    if (found < fields.width) bits |= unit(bit + found) << found;
    return bits & fields.mask();
  }

  /// The word or byte that starts at `bit`.
  [[nodiscard]] THINBIT_INLINE Words unit(std::size_t bit) const {
    const std::uint8_t* rows = slice_.units(bit / 8);
    return kFormat.unit_bits(bit) == 32 ? load<Words>(rows + (4 * row_))
                                        : Words(Isa::widen(rows + row_));
  }

  TileSlice<L> slice_;
  std::size_t row_;
};

}  // namespace thinbit::cpu
