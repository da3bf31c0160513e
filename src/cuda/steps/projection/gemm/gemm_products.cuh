#pragma once

#include <cstddef>

#include "cuda/device/quantize.cuh"
#include "cuda/device/stage_ring.cuh"
#include "cuda/device/wgmma.cuh"
#include "cuda/steps/projection/gemm/gemm_params.h"
#include "cuda/weights/half_tile.cuh"

// The GEMM's inner loops. Each adds to a warp's sums the products of an input tile and a tile pair
// from each stage. A warp unpacks its own weights, in registers, once for all the tile's tokens.
namespace thinbit::cuda {

/// [tile of the strip][eight tokens][as an mma leaves them]
template <int kTokens>
using StripSums = float[kStripTiles][kTokens / 8][4];

struct WarpShare {
  int input_at;  ///< bytes into a stage
  int pair_at;
  int stages;
};

inline constexpr int kTileSteps = kTileColumns / 16;

/// Byte offset in a kHalf input tile of a step's 16 columns, for the first token.
template <int kTokens>
__device__ __forceinline__ int half_step_at(int step) {
  return step / 4 * kTokens * 128 + step % 4 * 32;
}

/// Hopper's main loop: 32 columns are unpacked while the tensor cores multiply the 32 before.
template <Layout L, int kTokens>
__device__ __forceinline__ void multiply_wgmma(StripSums<kTokens>& sums, StageRing& ring,
                                               WarpShare own, float fp16_prescale) {
  constexpr int kTileBytes = TileFormat(L).bytes;
  // Otherwise the zeros are set among the products, and ptxas serialises them all (note C7515).
  for (auto& tile : sums) keep_here(tile);
  Stage last{};
  for (int index = 0; index < own.stages; ++index) {
    const Stage stage = ring.acquire();
    const std::uint64_t input = wgmma_descriptor(stage.memory + own.input_at);
    const HalfTile<L> tiles[kStripTiles] = {
        {stage.memory + own.pair_at, lane_index(), fp16_prescale},
        {stage.memory + own.pair_at + kTileBytes, lane_index(), fp16_prescale}};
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

/// One stage by mma.sync, for integer layouts, over IntegerTile::kSignedFactor.
///
/// Scaling a unit's product costs more than its mma. So the accumulator starts as the bits of
/// kIntegerBias: it is then a float with no conversion, and the multiply-add that applies the first
/// factor takes the bias off.
template <Layout L, int kTokens>
class Int8Stage {
  using Tile = IntegerTile<L>;
  static constexpr int kBlockUnits = kBlockColumns / L.activation_block();
  static constexpr UnitSums kSums = gemm_unit_sums(L, kTokens);
  static constexpr int kGroupUnits =
      kSums == UnitSums::kPaired ? 2 : 1;  // that are scaled together
  static constexpr int kGroups = kTileBlocks * kBlockUnits / kGroupUnits;

 public:
  __device__ Int8Stage(const std::byte* input, const std::byte* pair)
      : input_(input), tiles_{{pair, lane_index()}, {pair + TileFormat(L).bytes, lane_index()}} {}

  __device__ __forceinline__ void add_to(StripSums<kTokens>& sums) const {
    // Both units of a block, or both blocks of a pair, share their loads and unpacking.
    constexpr int kAtOnce = kBlockUnits > kGroupUnits ? 2 : 1;
#pragma unroll
    for (int first = 0; first < kGroups; first += kAtOnce) {
#pragma unroll
      for (int eight = 0; eight < kTokens / 8; ++eight) {
#pragma unroll
        for (int i = 0; i < kAtOnce * kStripTiles; ++i)
          add_group(sums[i % kStripTiles][eight], tiles_[i % kStripTiles], first + i / kStripTiles,
                    eight);
      }
    }
    if constexpr (L.has_minimum && kSums != UnitSums::kExact) add_minima(sums);
  }

 private:
  [[nodiscard]] __device__ const float2* unit(int index, int token) const {
    return reinterpret_cast<const float2*>(input_ + kTokens * kTileColumns) + index * kTokens +
           token;
  }

  /// The weight whose signed operand is zero.
  __device__ static float middle(float scale, float minimum) {
    return fmaf(scale, Tile::kMiddleCode, minimum) / Tile::kSignedFactor;
  }

  /// kIntegerBias plus the products of a unit with eight tokens.
  __device__ __forceinline__ void multiply(float (&products)[4], const Tile& tile, int index,
                                           int eight) const {
    const int lane = lane_index();
    const int block = index / kBlockUnits;
    const auto codes = load_as<uint2>(input_ + (8 * eight + lane / 4) * kTileColumns +
                                      32 * (block ^ lane / 4 % 4) + 8 * (lane % 4));
    const int bias = __float_as_int(kIntegerBias);
    int bits[4] = {bias, bias, bias, bias};
    mma_unit<true, kBlockUnits>(bits, tile.signed_operands(block), codes, index % kBlockUnits);
#pragma unroll
    for (int i = 0; i < 4; ++i) products[i] = __int_as_float(bits[i]);
  }

  __device__ __forceinline__ void add_group(float (&sums)[4], const Tile& tile, int group,
                                            int eight) const {
    float products[kGroupUnits][4];
    float4 tokens[kGroupUnits];  // both floats of this lane's two
#pragma unroll
    for (int u = 0; u < kGroupUnits; ++u) {
      multiply(products[u], tile, kGroupUnits * group + u, eight);
      tokens[u] =
          load_as<float4>(unit(kGroupUnits * group + u, 8 * eight + 2 * (lane_index() % 4)));
    }
    const auto [scales, minima] = tile.scales(group * (kTileColumns / kGroups));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto step = [&](int u) { return i % 2 == 0 ? tokens[u].x : tokens[u].z; };
      float scale = i < 2 ? scales.x : scales.y;
      if constexpr (kGroupUnits == 2) {
        // The bias costs a rounding of about 1, which codes at the top of their bytes dwarf.
        const auto bias = [&](int u) { return i % 2 == 0 ? tokens[u].y : tokens[u].w; };
        const float first =
            fmaf(products[0][i], step(0), kBlockUnits == 2 ? bias(0) : bias(0) + bias(1));
        sums[i] = fmaf(fmaf(products[1][i], step(1), first), scale, sums[i]);
      } else {
        // Two spare bits make the product with kIntegerBias exact. Other scales have them.
        if (L.scales == ScaleKind::kE4M3) scale = __uint_as_float(__float_as_uint(scale) & ~3U);
        sums[i] = fmaf(fmaf(products[0][i], scale, -kIntegerBias * scale), step(0), sums[i]);
      }
      if constexpr (L.has_minimum && kSums == UnitSums::kExact) {
        sums[i] = fmaf(middle(scale, i < 2 ? minima.x : minima.y),
                       i % 2 == 0 ? tokens[0].y : tokens[0].w, sums[i]);
      }
    }
  }

  /// The minima's share is a product too, with the sums of their groups' activations.
  __device__ __forceinline__ void add_minima(StripSums<kTokens>& sums) const {
    static_assert(kGroupUnits <= kBlockUnits, "UnitSums::kPaired has no sum of two blocks");
#pragma unroll
    for (int first = 0; first < kGroups; first += 4) {
      const int group = first + lane_index() % 4;
#pragma unroll
      for (int t = 0; t < kStripTiles; ++t) {
        const auto [scale, minimum] = tiles_[t].scales(group * L.group);
        const uint2 middles{to_tf32(middle(scale.x, minimum.x)),
                            to_tf32(middle(scale.y, minimum.y))};
#pragma unroll
        for (int eight = 0; eight < kTokens / 8; ++eight) {
          const float2* last = unit(kGroupUnits * (group + 1) - 1, 8 * eight + lane_index() / 4);
          mma_tf32(sums[t][eight], middles, __float_as_uint(last->y));
        }
      }
    }
  }

  const std::byte* input_;
  Tile tiles_[kStripTiles];
};

template <Layout L, int kTokens>
__device__ __forceinline__ void multiply_mma(StripSums<kTokens>& sums, StageRing& ring,
                                             WarpShare own, float fp16_prescale) {
  for (int index = 0; index < own.stages; ++index) {
    const Stage stage = ring.acquire();
    if constexpr (L.is_integer()) {
      Int8Stage<L, kTokens>(stage.memory + own.input_at, stage.memory + own.pair_at).add_to(sums);
    } else {
      add_half<L, kTokens>(sums, stage.memory + own.input_at, stage.memory + own.pair_at,
                           fp16_prescale);
    }
    stage.release();
  }
}

}  // namespace thinbit::cuda
