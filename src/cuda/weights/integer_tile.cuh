#pragma once

#include <cstddef>
#include <type_traits>

#include "cuda/weights/bit_codes.cuh"
#include "cuda/weights/codebook_codes.cuh"
#include "cuda/weights/tile_scales.cuh"

namespace thinbit::cuda {

/// One lane's view of a tile of any integer layout.
template <Layout L>
class IntegerTile : public TileScales<L> {
  using Codes =
      std::conditional_t<L.kind == CodeKind::kCodebook, CodebookCodes<L>,
                         std::conditional_t<L.kind == CodeKind::kBase3, Base3Words, BitCodes<L>>>;
  static constexpr int kLowBits = TileFormat(L).low.bits;
  /// Whether a code is just some bits of a word.
  static constexpr bool kMasked = L.kind == CodeKind::kBits && kLowBits == L.bits;

 public:
  __device__ IntegerTile(const std::byte* tile, int lane)
      : TileScales<L>(tile, lane), codes_(tile, lane) {}

  /// Where a block's codes lie in their bytes.
  __device__ static int block_shift(int block) {
    return kMasked ? CodeField{kLowBits}.block_shift(block) : 0;
  }

  /// operands() of this block are the codes times two to this power. Leaving codes where they lie
  /// saves a shift for every four weights, which is what bounds 1-bit and 2-bit layouts. Of 1-bit
  /// codes half must move; upwards is a multiplication, which has a pipeline to itself.
  __device__ static int operand_place(int block) {
    return block_shift(block) +
           (kMasked ? CodeField{kLowBits}.operand_shift(kBlockOperands - 1) : 0);
  }

  /// What an integer product with operands(block) is multiplied by, before zero is taken off.
  __device__ static float block_factor(int block) {
    return __int_as_float((127 - operand_place(block)) << 23) * L.stride;
  }

  [[nodiscard]] __device__ uint4 operands(int block) const {
    return operands(block, operand_place(block));
  }

  /// The codes times 2^place.
  [[nodiscard]] __device__ uint4 operands(int block, int place) const {
    return {operand(block, 0, place), operand(block, 1, place), operand(block, 2, place),
            operand(block, 3, place)};
  }

  /// One operand of a block: its codes times 2^place.
  [[nodiscard]] __device__ unsigned operand(int block, int index, int place) const {
    return codes_.codes(block, index, place);
  }

  /// Codes 0 and 2 of an operand (or with `odd`, 1 and 3) times 2^place, as 16-bit numbers with
  /// that high byte.
  [[nodiscard]] __device__ unsigned two_codes(int block, int index, int place, bool odd,
                                              unsigned high_byte) const {
    if constexpr (kMasked)
      return codes_.low.two_codes(block, index, place, odd) | in_register(high_byte * 0x01000100U);
    return __byte_perm(operand(block, index, place), high_byte, odd ? 0x4341 : 0x4240);
  }

  /// Plain codes are moved to the top of their bytes, where flipping a bit makes them signed.
  static constexpr bool kMovesUp = L.kind == CodeKind::kBits;
  /// The code that signed_operands() makes zero, in a layout with minima.
  static constexpr int kMiddleCode = 1 << (L.bits - 1);
  /// What signed_operands() are multiplied by to give the levels. With a zero of 1, it is the
  /// negated levels that fit.
  static constexpr float kSignedFactor =
      !kMovesUp ? 1 : (L.zero == 1 ? -1.0F / 64 : 1.0F / (1 << (8 - L.bits)));

  /// The levels as signed bytes, over kSignedFactor.
  [[nodiscard]] __device__ uint4 signed_operands(int block) const {
    const auto centre = [](unsigned codes) {
      if constexpr (kMovesUp) return codes ^ in_register(L.zero == 1 ? 0x40404040U : 0x80808080U);
      // Counting from 0x80 keeps a borrow inside its byte.
      return (codes + 0x01010101U * (0x80 - L.zero)) ^ 0x80808080U;
    };
    static_assert(!kMovesUp || L.has_minimum || L.zero == (L.bits <= 2 ? 1 : kMiddleCode));
    const uint4 codes = operands(block, kMovesUp ? 8 - L.bits : 0);
    return {centre(codes.x), centre(codes.y), centre(codes.z), centre(codes.w)};
  }

  /// `total` plus the dot product of a row's weights with a unit of activations, given the integer
  /// product, the unit's step times block_factor(), and its sum.
  __device__ static float accumulate(float total, float scale, float minimum, float whole,
                                     float step, float sum) {
    // Rounded as the sum was, and not fused, the product of zero weights cancels exactly. The
    // lowest layouts cannot spare the instruction, and have a zero too small to matter.
    float product = L.zero == 1 ? fmaf(step, whole, -sum) : __fmul_rn(step, whole);
    if constexpr (L.zero > 1) product = fmaf(static_cast<float>(-L.zero), sum, product);
    if constexpr (L.has_minimum) total = fmaf(minimum, sum, total);
    return fmaf(scale, product, total);
  }

 private:
  Codes codes_;
};

}  // namespace thinbit::cuda
