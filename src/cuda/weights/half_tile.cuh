#pragma once

#include <cstddef>

#include "cuda/device/float_math.cuh"
#include "cuda/weights/float_tile.cuh"
#include "cuda/weights/integer_tile.cuh"

namespace thinbit::cuda {

/// One lane's view of a tile of any layout, as fp16 weights with their scales applied.
/// operand(step) is the A operand of an m16k16 product for columns 16 * step on, in
/// InputKind::kHalf's order. `factor` is PackedMatrix::fp16_prescale.
template <Layout L, bool kInteger = L.is_integer()>
class HalfTile {
  using Codes = IntegerTile<L>;

 public:
  __device__ HalfTile(const std::byte* tile, int lane, float factor)
      : codes_(tile, lane), factor_(factor) {}

  [[nodiscard]] __device__ uint4 operand(int step) const {
    const uint2 scales = codes_.half_scales(16 * step, factor_);
    return {weights(step, scales, 0, false), weights(step, scales, 1, false),
            weights(step, scales, 0, true), weights(step, scales, 1, true)};
  }

 private:
  /// Two weights of row g + 8 * half. Under the exponent of 1024, a byte is the fp16 number
  /// 1024 + byte: no conversion is needed.
  [[nodiscard]] __device__ unsigned weights(int step, uint2 scales, int half, bool odd) const {
    const int block = step / 2;
    // With a stride of 2, codes at bit 0 would need the offset 2049, which fp16 lacks.
    const int place = max(Codes::block_shift(block), L.stride - 1);
    const float factor = static_cast<float>(L.stride) / static_cast<float>(1 << place);
    const auto biased =
        bit_cast<__half2>(codes_.two_codes(block, 2 * (step % 2) + half, place, odd, 0x64));
    const __half2 exact =
        __hfma2(biased, __float2half2_rn(factor), __float2half2_rn(-1024 * factor - L.zero));
    const auto of_row = [half](unsigned both) {
      return half == 0 ? __low2half2(bit_cast<__half2>(both))
                       : __high2half2(bit_cast<__half2>(both));
    };
    return bit_cast<unsigned>(L.has_minimum ? __hfma2(exact, of_row(scales.x), of_row(scales.y))
                                            : __hmul2(exact, of_row(scales.x)));
  }

  Codes codes_;
  float factor_;
};

template <Layout L>
class HalfTile<L, false> {
 public:
  __device__ HalfTile(const std::byte* tile, int lane, float factor)
      : tile_(tile), lane_(lane), factor_(factor) {}

  [[nodiscard]] __device__ uint4 operand(int step) const {
    const uint2 upper = four(step / 2, 2 * (step % 2));
    const uint2 lower = four(step / 2, 2 * (step % 2) + 1);
    return {upper.x, lower.x, upper.y, lower.y};
  }

 private:
  [[nodiscard]] __device__ uint2 four(int block, int index) const {
    const std::byte* weights = float_weights<L>(tile_, {lane_, block, index});
    if constexpr (L.kind == CodeKind::kHalf) {
      const auto halves = load_as<uint2>(weights);
      return {__byte_perm(halves.x, halves.y, 0x5410), __byte_perm(halves.x, halves.y, 0x7632)};
    } else {
      const float4 values = widen<L>(weights) * factor_;
      return {pack_halves(values.x, values.z), pack_halves(values.y, values.w)};
    }
  }

  const std::byte* tile_;
  int lane_;
  float factor_;
};

}  // namespace thinbit::cuda
