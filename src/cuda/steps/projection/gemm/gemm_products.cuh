#pragma once

#include <cstddef>

#include "cuda/device/quantize.cuh"
#include "cuda/device/stage_ring.cuh"
#include "cuda/device/wgmma.cuh"
#include "cuda/steps/projection/gemm/gemm_params.h"
#include "cuda/weights/half_tile.cuh"

// The GEMM's inner loops. Each adds to a warp's sums the products of `count` stages: of the input
// tile at the start of a stage with the tile pair at `pair_at`. A warp unpacks its own weights, in
// registers, once for all the tokens of the tile.
namespace thinbit::cuda {

/// [tile of the strip][eight tokens][as an mma leaves them]
template <int kTokens>
using StripSums = float[kStripTiles][kTokens / 8][4];

inline constexpr int kTileSteps = kTileColumns / 16;

/// Byte offset in a kHalf input tile of a step's 16 columns, for the first token.
template <int kTokens>
__device__ __forceinline__ int half_step_at(int step) {
  return step / 4 * kTokens * 128 + step % 4 * 32;
}

/// Hopper's main loop: 32 columns are unpacked while the tensor cores multiply the 32 before.
template <Layout L, int kTokens>
__device__ __forceinline__ void multiply_wgmma(StripSums<kTokens>& sums, StageRing& ring,
                                               int pair_at, int count, float fp16_prescale) {
  constexpr int kTileBytes = TileFormat(L).bytes;
  Stage last{};
  for (int index = 0; index < count; ++index) {
    const Stage stage = ring.acquire();
    const std::uint64_t input = wgmma_descriptor(stage.memory);
    const HalfTile<L> tiles[kStripTiles] = {
        {stage.memory + pair_at, lane_index(), fp16_prescale},
        {stage.memory + pair_at + kTileBytes, lane_index(), fp16_prescale}};
#pragma unroll
    for (int block = 0; block < kTileBlocks; ++block) {
      uint4 weights[2][kStripTiles];
#pragma unroll
      for (int i = 0; i < 2 * kStripTiles; ++i) {
        weights[i / 2][i % 2] = tiles[i % 2].operand(2 * block + i / 2);
        keep_here(weights[i / 2][i % 2]);
      }
      // ptxas 13.0 serialises every wgmma (note C7513) if the release comes while any is running.
      wgmma_wait<0>();
      if (block == 0 && index > 0) last.release();
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < 2 * kStripTiles; ++i) {
        wgmma_f16(sums[i % 2], weights[i / 2][i % 2],
                  input + half_step_at<kTokens>(2 * block + i / 2) / 16);
      }
      wgmma_commit();
    }
    last = stage;
  }
  wgmma_wait<0>();
  for (auto& tile : sums) keep_here(tile);
}

/// One stage by mma.sync, for float layouts.
template <Layout L, int kTokens>
__device__ __forceinline__ void add_half(StripSums<kTokens>& sums, const std::byte* input,
                                         const std::byte* pair, float fp16_prescale) {
  const int lane = lane_index();
  const HalfTile<L> tiles[kStripTiles] = {{pair, lane, fp16_prescale},
                                          {pair + TileFormat(L).bytes, lane, fp16_prescale}};
#pragma unroll 2
  for (int step = 0; step < kTileSteps; ++step) {
    const uint4 weights[kStripTiles] = {tiles[0].operand(step), tiles[1].operand(step)};
    const int at = (half_step_at<kTokens>(step) + lane / 4 * 128 + lane % 4 * 4) ^ (lane / 4 * 16);
#pragma unroll
    for (int eight = 0; eight < kTokens / 8; ++eight) {
      const uint2 activations{load_as<unsigned>(input + 1024 * eight + at),
                              load_as<unsigned>(input + 1024 * eight + (at ^ 16))};
      mma_f16(sums[0][eight], weights[0], activations);
      mma_f16(sums[1][eight], weights[1], activations);
    }
  }
}

/// The minima's share is a product too, of a tile's minima with the sums of its units.
template <Layout L, int kTokens>
__device__ __forceinline__ void add_minima(StripSums<kTokens>& sums, const std::byte* input,
                                           const IntegerTile<L> (&tiles)[kStripTiles]) {
  constexpr bool kEightUnits = L.activation_block() == 16;
  const int unit = lane_index() % 4;
  uint4 minima[kStripTiles];
#pragma unroll
  for (int t = 0; t < kStripTiles; ++t) {
    const float2 near = tiles[t].scales(unit * L.activation_block()).minimum;
    const float2 far = kEightUnits ? tiles[t].scales(16 * (unit + 4)).minimum : float2{};
    minima[t] = {to_tf32(near.x), to_tf32(near.y), to_tf32(far.x), to_tf32(far.y)};
  }
  const float2* units = reinterpret_cast<const float2*>(input + kTokens * kTileColumns) +
                        unit * kTokens + lane_index() / 4;
#pragma unroll
  for (int eight = 0; eight < kTokens / 8; ++eight) {
    const uint2 unit_sums{to_tf32(units[8 * eight].y),
                          kEightUnits ? to_tf32(units[4 * kTokens + 8 * eight].y) : 0};
    mma_tf32(sums[0][eight], minima[0], unit_sums);
    mma_tf32(sums[1][eight], minima[1], unit_sums);
  }
}

/// One stage by mma.sync, for integer layouts. Scaling a unit's product costs more than its mma,
/// so the accumulator starts as the bits of kIntegerBias: it is then a float, with no conversion,
/// and one multiply-add takes the bias off as it applies the step.
template <Layout L, int kTokens>
__device__ __forceinline__ void add_int8(StripSums<kTokens>& sums, const std::byte* input,
                                         const std::byte* pair) {
  constexpr int kUnits = kBlockColumns / L.activation_block();
  const int lane = lane_index();
  const IntegerTile<L> tiles[kStripTiles] = {{pair, lane}, {pair + TileFormat(L).bytes, lane}};
  const std::byte* units = input + kTokens * kTileColumns + 16 * (lane % 4);
#pragma unroll
  for (int block = 0; block < kTileBlocks; ++block) {
    const uint4 weights[kStripTiles] = {tiles[0].signed_operands(block),
                                        tiles[1].signed_operands(block)};
    const std::byte* codes =
        input + lane / 4 * kTileColumns + 32 * (block ^ lane / 4 % 4) + 8 * (lane % 4);
#pragma unroll
    for (int eight = 0; eight < kTokens / 8; ++eight) {
      const auto activations = load_as<uint2>(codes + 8 * kTileColumns * eight);
#pragma unroll
      for (int u = 0; u < kUnits; ++u) {
        const int unit = kUnits * block + u;
        const auto two_tokens = load_as<float4>(units + 8 * (unit * kTokens + 8 * eight));
        const float steps[2] = {two_tokens.x, two_tokens.z};
        const float biases[2] = {L.has_minimum ? -kIntegerBias * steps[0] : two_tokens.y,
                                 L.has_minimum ? -kIntegerBias * steps[1] : two_tokens.w};
#pragma unroll
        for (int t = 0; t < kStripTiles; ++t) {
          const int bias = __float_as_int(kIntegerBias);
          int products[4] = {bias, bias, bias, bias};
          mma_unit<true, kUnits>(products, weights[t], activations, u);
          const float2 scale = tiles[t].scales(unit * L.activation_block()).scale;
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            float& sum = sums[t][eight][i];
            const float product = fmaf(__int_as_float(products[i]), steps[i % 2], biases[i % 2]);
            sum = fmaf(i < 2 ? scale.x : scale.y, product, sum);
          }
        }
      }
    }
  }
  if constexpr (L.has_minimum) add_minima<L, kTokens>(sums, input, tiles);
}

template <Layout L, int kTokens>
__device__ __forceinline__ void multiply_portable(StripSums<kTokens>& sums, StageRing& ring,
                                                  int pair_at, int count, float fp16_prescale) {
  for (int index = 0; index < count; ++index) {
    const Stage stage = ring.acquire();
    if constexpr (L.is_integer()) {
      add_int8<L, kTokens>(sums, stage.memory, stage.memory + pair_at);
    } else {
      add_half<L, kTokens>(sums, stage.memory, stage.memory + pair_at, fp16_prescale);
    }
    stage.release();
  }
}

}  // namespace thinbit::cuda
