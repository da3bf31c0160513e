#pragma once

#include <cstddef>

#include "cuda/kernels/ptx.cuh"
#include "cuda/kernels/tile_format.h"

namespace thinbit::cuda {

/// An operand's four weights from a tile of a float layout, as tf32: exact for the 16-bit kinds.
template <Layout L>
__device__ __forceinline__ uint4 float_operand(const std::byte* tile, int lane, int block,
                                               int operand) {
  const std::byte* values = tile + TileFormat::float_index(lane, block, operand) * (L.bits / 8);
  if constexpr (L.kind == CodeKind::kFloat) {
    const auto four = load_as<float4>(values);
    return {to_tf32(four.x), to_tf32(four.y), to_tf32(four.z), to_tf32(four.w)};
  } else if constexpr (L.kind == CodeKind::kBFloat16) {
    const auto four = load_as<uint2>(values);
    return {four.x << 16, four.x & 0xffff0000U, four.y << 16, four.y & 0xffff0000U};
  } else {
    const auto four = load_as<ushort4>(values);
    const auto widen = [](unsigned short bits) {
      return __float_as_uint(__half2float(__ushort_as_half(bits)));
    };
    return {widen(four.x), widen(four.y), widen(four.z), widen(four.w)};
  }
}

}  // namespace thinbit::cuda
