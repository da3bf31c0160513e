#pragma once

#include <cstddef>

#include "cuda/device/ptx.cuh"
#include "cuda/weights/tile_format.h"

namespace thinbit::cuda {

/// The four weights of an operand, in a tile of a float layout.
template <Layout L>
__device__ __forceinline__ const std::byte* float_weights(const std::byte* tile, TilePlace place) {
  return tile + TileFormat::float_index(place.lane, place.block, place.operand) * (L.bits / 8);
}

template <Layout L>
__device__ __forceinline__ float4 widen(const std::byte* weights) {
  if constexpr (L.kind == CodeKind::kFloat) {
    return load_as<float4>(weights);
  } else if constexpr (L.kind == CodeKind::kBFloat16) {
    const auto four = load_as<uint2>(weights);
    return bit_cast<float4>(
        uint4{four.x << 16, four.x & 0xffff0000U, four.y << 16, four.y & 0xffff0000U});
  } else {
    const auto four = load_as<uint2>(weights);
    const float2 low = __half22float2(bit_cast<__half2>(four.x));
    const float2 high = __half22float2(bit_cast<__half2>(four.y));
    return {low.x, low.y, high.x, high.y};
  }
}

/// The tile that holds `row`, in tile pair `pair` of its strip.
template <Layout L>
__device__ __forceinline__ const std::byte* float_tile(const PackedMatrix& matrix, int row,
                                                       int pair) {
  constexpr TileFormat kFormat(L);
  const std::ptrdiff_t index = std::ptrdiff_t{row / kStripRows} * matrix.strip_pairs() + pair;
  return matrix.tiles + (index * kStripTiles + row / kTileRows % kStripTiles) * kFormat.bytes;
}

/// Four weights of a row, from a `column` that is a multiple of four.
template <Layout L>
__device__ __forceinline__ float4 row_weights(const PackedMatrix& matrix, int row, int column) {
  const std::byte* tile = float_tile<L>(matrix, row, column / kTileColumns);
  return widen<L>(float_weights<L>(tile, place_of(row % kTileRows, column % kTileColumns)));
}

/// Calls `visit.template operator()<layout>()` for a float layout.
template <class Visitor>
__device__ __forceinline__ void with_float_layout(const Layout& layout, Visitor visit) {
  if (layout.kind == CodeKind::kHalf) return visit.template operator()<layouts::f16>();
  if (layout.kind == CodeKind::kBFloat16) return visit.template operator()<layouts::bf16>();
  visit.template operator()<layouts::f32>();
}

/// Adds a * b as three tf32 products, which keep 21 bits (3xTF32). The two small ones go to
/// `corrections`, which may be `leading`.
__device__ __forceinline__ void mma_3xtf32(float (&leading)[4], float (&corrections)[4], float4 a,
                                           float2 b) {
  // The tensor cores ignore a float's low 13 bits, so it is its own leading part.
  const auto rest = [](float x) {
    return __float_as_uint(x - __uint_as_float(__float_as_uint(x) & 0xffffe000U));
  };
  mma_tf32(leading, bit_cast<uint4>(a), bit_cast<uint2>(b));
  mma_tf32(corrections, {rest(a.x), rest(a.y), rest(a.z), rest(a.w)}, bit_cast<uint2>(b));
  mma_tf32(corrections, bit_cast<uint4>(a), {rest(b.x), rest(b.y)});
}

}  // namespace thinbit::cuda
