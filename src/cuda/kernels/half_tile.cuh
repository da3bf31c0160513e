#pragma once

#include <cstddef>

#include "cuda/kernels/float_tile.cuh"
#include "cuda/kernels/integer_tile.cuh"

namespace thinbit::cuda {

/// One lane's view of a tile of any layout, as fp16 weights with their scales applied.
/// operand(step) is the A operand of an m16k16 product for columns 16 * step on, in
/// GemmInputKind::kHalf's order.
template <Layout L, bool kInteger = L.is_integer()>
class HalfTile {
  using Codes = IntegerTile<L>;

 public:
  __device__ HalfTile(const std::byte* tile, int lane) : codes_(tile, lane) {}

  [[nodiscard]] __device__ uint4 operand(int step) const {
    const int block = step / 2;
    // With a stride of 2, codes at bit 0 would need the offset 2049, which fp16 lacks.
    const int place = max(Codes::block_shift(block), L.stride - 1);
    const uint4 codes = codes_.operands(block, place);
    const auto [scale, minimum] = codes_.scales(16 * step);
    const uint2 upper = widen(step % 2 == 0 ? codes.x : codes.z, place, scale.x, minimum.x);
    const uint2 lower = widen(step % 2 == 0 ? codes.y : codes.w, place, scale.y, minimum.y);
    return {upper.x, lower.x, upper.y, lower.y};
  }

 private:
  /// Under the exponent of 1024, a byte is the fp16 number 1024 + byte: no conversion is needed.
  __device__ static uint2 widen(unsigned codes, int place, float scale, float minimum) {
    const float factor = static_cast<float>(L.stride) / static_cast<float>(1 << place);
    const unsigned exponent = in_register(0x64006400U);
    const auto weights = [&](unsigned two) {
      const auto biased = bit_cast<__half2>((two & 0x00ff00ffU) | exponent);
      const __half2 exact =
          __hfma2(biased, __float2half2_rn(factor), __float2half2_rn(-1024 * factor - L.zero));
      return bit_cast<unsigned>(
          L.has_minimum ? __hfma2(exact, __float2half2_rn(scale), __float2half2_rn(minimum))
                        : __hmul2(exact, __float2half2_rn(scale)));
    };
    return {weights(codes), weights(codes >> 8)};
  }

  Codes codes_;
};

template <Layout L>
class HalfTile<L, false> {
 public:
  __device__ HalfTile(const std::byte* tile, int lane) : tile_(tile), lane_(lane) {}

  [[nodiscard]] __device__ uint4 operand(int step) const {
    const uint2 upper = four(step / 2, 2 * (step % 2));
    const uint2 lower = four(step / 2, 2 * (step % 2) + 1);
    return {upper.x, lower.x, upper.y, lower.y};
  }

 private:
  [[nodiscard]] __device__ uint2 four(int block, int index) const {
    if constexpr (L.kind == CodeKind::kHalf) {
      const auto halves = load_as<uint2>(tile_ + 2 * TileFormat::float_index(lane_, block, index));
      return {__byte_perm(halves.x, halves.y, 0x5410), __byte_perm(halves.x, halves.y, 0x7632)};
    } else {
      const auto values = bit_cast<float4>(float_operand<L>(tile_, lane_, block, index));
      return {pack_halves(values.x, values.z), pack_halves(values.y, values.w)};
    }
  }

  const std::byte* tile_;
  int lane_;
};

}  // namespace thinbit::cuda
