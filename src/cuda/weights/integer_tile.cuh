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

  /// stride * code - zero, as signed bytes.
  [[nodiscard]] __device__ uint4 signed_operands(int block) const {
    // Counting from 0x80 keeps a borrow inside its byte.
    const auto centre = [](unsigned codes) {
      return L.zero == 0 ? codes : (codes * L.stride + 0x01010101U * (0x80 - L.zero)) ^ 0x80808080U;
    };
    const uint4 codes = operands(block, 0);
    return {centre(codes.x), centre(codes.y), centre(codes.z), centre(codes.w)};
  }

  /// `total` plus the dot product of a row's weights with a unit of activations, given the integer
  /// product, the unit's step times block_factor(), and its sum.
  __device__ static float accumulate(float total, float scale, float minimum, float whole,
                                     float step, float sum) {
    // Rounded as the sum was, and not fused, the product of zero weights cancels exactly. The
    // lowest layouts cannot spare the instruction, and have a zero too small to matter.
    float product = L.zero > 1 ? __fmul_rn(step, whole) : step * whole;
    if constexpr (L.zero != 0) product += static_cast<float>(-L.zero) * sum;
    if constexpr (L.has_minimum) total = fmaf(minimum, sum, total);
    return fmaf(scale, product, total);
  }

 private:
  Codes codes_;
};

}  // namespace thinbit::cuda
