#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/device/ptx.cuh"
#include "cuda/weights/tile_format.h"

// Unpacks the kinds of code that have some bits for each weight: plain, base 3, and table.
namespace thinbit::cuda {

/// One lane's words of a CodeField.
template <int kBits>
class FieldWords {
 public:
  __device__ FieldWords(const std::byte* field, int lane) {
    constexpr CodeField kField{kBits};
    if constexpr (kBits == 1) {
      *reinterpret_cast<uint2*>(words_) = load_as<uint2>(field + kField.word_at(lane, 0));
    } else {
#pragma unroll
      for (int word = 0; word < kField.lane_words(); word += 4) {
        *reinterpret_cast<uint4*>(words_ + word) =
            load_as<uint4>(field + kField.word_at(lane, word));
      }
    }
  }

  /// The operand's four codes, each moved to bit `place` of its byte.
  [[nodiscard]] __device__ unsigned codes(int block, int operand, int place) const {
    return moved(block, operand, place) & CodeField{kBits}.mask() << place;
  }

  /// An operand's codes 0 and 2 (or with `odd`, 1 and 3), in the low bytes of two halves.
  [[nodiscard]] __device__ unsigned two_codes(int block, int operand, int place, bool odd) const {
    return moved(block, operand, place - (odd ? 8 : 0)) & (CodeField{kBits}.mask() & 0x00ff00ffU)
                                                              << place;
  }

  [[nodiscard]] __device__ unsigned word(int block, int operand) const {
    return words_[CodeField{kBits}.word(block, operand)];
  }

 private:
  [[nodiscard]] __device__ unsigned moved(int block, int operand, int place) const {
    constexpr CodeField kField{kBits};
    const int down = kField.operand_shift(operand) + kField.block_shift(block) - place;
    return down >= 0 ? word(block, operand) >> down : word(block, operand) << -down;
  }

  alignas(16) unsigned words_[kBits > 0 ? 2 * kBits : 1];
};

/// One lane's share of a Base3Field.
class Base3Words {
 public:
  __device__ Base3Words(const std::byte* field, int lane)
      : last_(load_as<std::uint8_t>(field + Base3Field::last_at(lane))) {
#pragma unroll
    for (int word = 0; word < Base3Field::kWords; ++word) {
      words_[word] = load_as<unsigned>(field + Base3Field::word_at(lane, word));
    }
  }

  [[nodiscard]] __device__ unsigned codes(int block, int operand, int place) const {
    const int index = kBlockOperands * block + operand;
    if (index == Base3Field::kWords * Base3Field::kDigits) {
      const unsigned apart = last_ | last_ << 12;
      return ((apart | apart << 6) & 0x03030303U) << place;
    }
    const unsigned word = words_[index / Base3Field::kDigits];
    const int digit = index % Base3Field::kDigits;
    return (leading(word, digit + 1) - 3 * leading(word, digit)) << place;
  }

 private:
  /// The number that each byte's first `digits` digits make: the high byte of its product with a
  /// power of three. Operands share these, which leaves four instructions for each.
  __device__ static unsigned leading(unsigned word, int digits) {
    const unsigned power = (digits & 1 ? 3 : 1) * (digits & 2 ? 9 : 1) * (digits & 4 ? 81 : 1);
    const unsigned even = word & 0x00ff00ffU;
    const unsigned odd = __byte_perm(word, 0, 0x4341);
    return digits == 0 ? 0 : __byte_perm(even * power, odd * power, 0x7351);
  }

  unsigned words_[Base3Field::kWords];
  unsigned last_;
};

/// The table's bytes for the four codes from bit `shift` of a word. Masks come before the shift, so
/// that a word's two operands share them.
template <Table kTable>
__device__ __forceinline__ unsigned look_up(unsigned word, int shift) {
  constexpr uint4 kWords{table_word(kTable, 0), table_word(kTable, 1), table_word(kTable, 2),
                         table_word(kTable, 3)};
  if constexpr (((kWords.x | kWords.y | kWords.z | kWords.w) & 0x80808080U) == 0) {
    // Each half of the table gives zero for the codes of the other.
    return permute(kWords.x, kWords.y, word >> shift) +
           permute(kWords.z, kWords.w, (word ^ 0x88888888U) >> shift);
  } else {
    const unsigned indices = (word & 0x77777777U) >> shift;
    const unsigned halves = ((word >> 1 & 0x44444444U) | 0x32103210U) >> shift;
    return permute(permute(kWords.x, kWords.y, indices), permute(kWords.z, kWords.w, indices),
                   halves);
  }
}

/// One lane's share of a tile's low and high CodeField.
template <Layout L>
class BitCodes {
  static constexpr int kLowBits = TileFormat(L).low.bits;
  static constexpr int kHighBits = TileFormat(L).high.bits;

 public:
  __device__ BitCodes(const std::byte* tile, int lane)
      : low(tile, lane), high_(tile + CodeField{kLowBits}.bytes(), lane) {}

  /// An operand's four bytes, times 2^place.
  [[nodiscard]] __device__ unsigned codes(int block, int operand, int place) const {
    if constexpr (L.kind == CodeKind::kTable) {
      return look_up<L.table>(low.word(block, operand), selector_shift(block));
    } else if constexpr (kHighBits > 0) {
      return low.codes(block, operand, place) | high_.codes(block, operand, place + kLowBits);
    } else {
      return low.codes(block, operand, place);
    }
  }

  FieldWords<kLowBits> low;

 private:
  FieldWords<kHighBits> high_;
};

}  // namespace thinbit::cuda
