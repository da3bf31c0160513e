#pragma once

#include <cstddef>

#include "cuda/kernels/ptx.cuh"
#include "cuda/kernels/tile_format.h"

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
    constexpr CodeField kField{kBits};
    const unsigned word = words_[kField.word(block, operand)];
    const int down = kField.operand_shift(operand) + kField.block_shift(block) - place;
    return (down >= 0 ? word >> down : word << -down) & kField.mask() << place;
  }

 private:
  alignas(16) unsigned words_[kBits > 0 ? 2 * kBits : 1];
};

/// What turns a group's integer products into sums of weights, for a lane's rows g (x) and g + 8
/// (y).
struct GroupScales {
  float2 scale;
  float2 minimum;
};

/// One lane's view of a tile of any integer layout.
template <Layout L>
class IntegerTile {
  static constexpr TileFormat kFormat{L};
  static constexpr int kLowBits = kFormat.low.bits;
  static constexpr int kHighBits = kFormat.high.bits;

 public:
  __device__ IntegerTile(const std::byte* tile, int lane)
      : tile_(tile),
        row_(lane / 4),
        low_(tile, lane),
        high_(tile + CodeField{kLowBits}.bytes(), lane) {}

  /// operands() of this block are the codes times two to this power. Leaving codes where they lie
  /// saves a shift for every four weights, which is what bounds 1-bit and 2-bit layouts.
  __device__ static int block_shift(int block) {
    return kHighBits == 0 ? CodeField{kLowBits}.block_shift(block) : 0;
  }

  /// What an integer product with operands(block) is multiplied by, before zero is taken off.
  __device__ static float block_factor(int block) {
    return __int_as_float((127 - block_shift(block)) << 23) * L.stride;
  }

  [[nodiscard]] __device__ uint4 operands(int block) const {
    return operands(block, block_shift(block));
  }

  /// The codes times 2^place.
  [[nodiscard]] __device__ uint4 operands(int block, int place) const {
    return {operand(block, 0, place), operand(block, 1, place), operand(block, 2, place),
            operand(block, 3, place)};
  }

  /// stride * code - zero, as signed bytes.
  [[nodiscard]] __device__ uint4 signed_operands(int block) const {
    // Counting from 0x80 keeps a borrow inside its byte.
    const auto centre = [](unsigned codes) {
      return L.zero == 0 ? codes : (codes * L.stride + 0x01010101U * (0x80 - L.zero)) ^ 0x80808080U;
    };
    const uint4 codes = operands(block, 0);
    return {centre(codes.x), centre(codes.y), centre(codes.z), centre(codes.w)};
  }

  /// The scales at `column` of the tile.
  [[nodiscard]] __device__ GroupScales scales(unsigned column) const {
    const int group = static_cast<int>(column / L.group);
    GroupScales result{.scale = half_pair(kFormat.scales_at, group)};
    if constexpr (L.has_minimum) result.minimum = half_pair(kFormat.minima_at, group);
    if constexpr (L.two_level) {
      result.scale = times_bytes<char2>(result.scale, kFormat.sub_scales_at, group);
      if constexpr (L.has_minimum) {
        result.minimum = times_bytes<uchar2>(result.minimum, kFormat.sub_minima_at, group);
      }
    }
    return result;
  }

  /// `total` plus the dot product of a row's weights with some activations of one group, given that
  /// of stride * code with them, and their sum.
  __device__ static float accumulate(float total, float scale, float minimum, float product,
                                     float sum) {
    if constexpr (L.zero != 0) product += static_cast<float>(-L.zero) * sum;
    if constexpr (L.has_minimum) total = fmaf(minimum, sum, total);
    return fmaf(scale, product, total);
  }

 private:
  [[nodiscard]] __device__ unsigned operand(int block, int index, int place) const {
    unsigned codes = low_.codes(block, index, place);
    if constexpr (kHighBits > 0) codes |= high_.codes(block, index, place + kLowBits);
    return codes;
  }

  [[nodiscard]] __device__ float2 half_pair(int array_at, int group) const {
    const int index = TileFormat::scale_index(row_, L.two_level ? 0 : group, kFormat.scale_groups);
    return __half22float2(load_as<__half2>(tile_ + array_at + 2 * index));
  }

  template <class BytePair>
  [[nodiscard]] __device__ float2 times_bytes(float2 factor, int array_at, int group) const {
    const auto pair =
        load_as<BytePair>(tile_ + array_at + TileFormat::scale_index(row_, group, kFormat.groups));
    return {factor.x * static_cast<float>(pair.x), factor.y * static_cast<float>(pair.y)};
  }

  const std::byte* tile_;
  int row_;
  FieldWords<kLowBits> low_;
  FieldWords<kHighBits> high_;
};

}  // namespace thinbit::cuda
