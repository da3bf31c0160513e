#pragma once

#include <cstddef>

#include "cuda/steps/projection/gemv/gemv_input.cuh"
#include "cuda/weights/integer_tile.cuh"

// A warp's running product of one strip with the input. Each class here has
//   Slices  which hold a lane's part of 128 columns of the input in registers: load(index)
//           names the columns of a tile pair,
//   add(slices, pair)  which multiplies that by the strip's tile pair for those columns, and
//   spill(out, token_pitch, tokens)  writes the sums to out[token][row of the strip].
namespace thinbit::cuda {

/// Stores a lane's sums of rows g and g + 8 of tile `t` as [row of the strip][q].
__device__ __forceinline__ void store_by_lane(float* out, int t, float2 sums) {
  out[4 * kTileRows * t + lane_index()] = sums.x;
  out[4 * (kTileRows * t + 8) + lane_index()] = sums.y;
}

/// Products start from the bits of kIntegerBias, so that a subtraction makes floats of them. A
/// conversion would be slower, and take the pipeline that unpacks the codes.
struct BiasedProducts {
  static constexpr int kBias = 0x4b400000;

  [[nodiscard]] __device__ float operator[](int index) const {
    return __int_as_float(bits[index]) - kIntegerBias;
  }

  int bits[4] = {kBias, kBias, kBias, kBias};
};

/// One token. The mma's eight columns would be idle, so each block of the tile gets columns of its
/// own: four mma share an accumulator, and lane 4g + q ends up with block q alone, ready for that
/// block's scales. That is a quarter of the conversions and multiplications.
template <Layout L>
class SingleTokenProduct {
  using Tile = IntegerTile<L>;
  static constexpr int kBlockUnits = kBlockColumns / L.activation_block();
  static constexpr int kTileBytes = TileFormat(L).bytes;

 public:
  using Input = SingleTokenInput<L>;

  struct Slices {
    static constexpr int kTileUnits = tile_token_bytes(int8_kind(L)) / sizeof(float2);

    /// The input's tiles are in shared memory.
    template <class AnyInput>
    __device__ explicit Slices(const AnyInput& input)
        : own_codes(shared_address(&input.tile(0).codes(0, lane_index() / 8))),
          own_units(&input.tile(0).unit(0, kBlockUnits * (lane_index() % 4))) {}

    /// A lane supplies one of the mma's columns, so all but one of its operands stay zero.
    __device__ void load(int index) {
      const int column = lane / 4;
      const int offset = index * tile_token_bytes(int8_kind(L));
#pragma unroll
      for (int block = 0; block < kTileBlocks; ++block) {
        if constexpr (kBlockUnits == 1) {
          load_shared_if(column == 2 * block, codes[block], own_codes + offset);
        } else {
          load_shared_if(column == 2 * block, codes[block].x, own_codes + offset);
          load_shared_if(column == 2 * block + 1, codes[block].y, own_codes + offset + 4);
        }
      }
#pragma unroll
      for (int u = 0; u < kBlockUnits; ++u) {
        units[u] = own_units[index * kTileUnits + u];
        units[u].x *= Tile::block_factor(lane % 4);
      }
    }

    int lane = lane_index();
    unsigned own_codes;
    const float2* own_units;
    uint2 codes[kTileBlocks] = {};
    float2 units[kBlockUnits] = {};
  };

  __device__ void add(const Slices& slice, const std::byte* pair) {
    const int lane = slice.lane;
#pragma unroll
    for (int t = 0; t < kStripTiles; ++t) {
      const Tile tile(pair + t * kTileBytes, lane);
      BiasedProducts products;
#pragma unroll
      for (int block = 0; block < kTileBlocks; ++block) {
        mma_int8<false>(products.bits, tile.operands(block), slice.codes[block]);
      }
#pragma unroll
      for (int u = 0; u < kBlockUnits; ++u) {
        const auto [scale, minimum] = tile.scales(kBlockColumns * (lane % 4) + 16 * u);
        const auto [step, sum] = slice.units[u];
        float2& rows = sums_[t];
        rows.x = Tile::accumulate(rows.x, scale.x, minimum.x, products[u], step, sum);
        rows.y = Tile::accumulate(rows.y, scale.y, minimum.y, products[2 + u], step, sum);
      }
    }
  }

  /// Writes the sums as [row of the strip][block], which leaves sum_of_blocks() to the reader.
  __device__ void spill_by_lane(float* out) const {
#pragma unroll
    for (int t = 0; t < kStripTiles; ++t) store_by_lane(out, t, sums_[t]);
  }

  __device__ void spill(float* out, int /*token_pitch*/, int /*tokens*/) const {
    // Four lanes hold parts of the same four rows. Three exchanges leave each with one whole row.
    const int lane = lane_index();
    const auto exchange = [lane](float first, float second, int distance) {
      const bool keeps_second = (lane & distance) != 0;
      return (keeps_second ? second : first) +
             __shfl_xor_sync(kAllLanes, keeps_second ? first : second, distance);
    };
    out[8 * (lane % 4) + lane / 4] =
        exchange(exchange(sums_[0].x, sums_[0].y, 1), exchange(sums_[1].x, sums_[1].y, 1), 2);
  }

 private:
  float2 sums_[kStripTiles] = {};  // of rows g and g + 8, over the blocks numbered q
};

/// Up to four tokens. Each gets two of the mma's columns, for two neighbouring units of
/// activations, which halves the conversions and multiplications. Lane 4g + q sums token q, in the
/// order that SingleTokenProduct has.
template <Layout L>
class FourTokenProduct {
  using Tile = IntegerTile<L>;
  static constexpr int kUnitColumns = L.activation_block();
  static constexpr int kUnits = kTileColumns / kUnitColumns;
  static constexpr int kTileBytes = TileFormat(L).bytes;

  __device__ static constexpr int block_of(int unit) { return unit * kUnitColumns / kBlockColumns; }

 public:
  struct Slices {
    static constexpr int kTileUnits = tile_token_bytes(int8_kind(L)) / sizeof(float2);

    /// The input's tiles are in shared memory.
    template <class AnyInput>
    __device__ explicit Slices(const AnyInput& input)
        : own_units(&input.tile(0).unit(lane_index() % 4, 0)) {
#pragma unroll
      for (int block = 0; block < kTileBlocks; ++block) {
        own_codes[block] = shared_address(&input.tile(0).codes(lane_index() / 8, block));
      }
    }

    __device__ void load(int index) {
      const int second = lane / 4 % 2;
      const int offset = index * 4 * tile_token_bytes(int8_kind(L));
#pragma unroll
      for (int block = 0; block < kTileBlocks; ++block) {
        if constexpr (kUnits == kTileBlocks) {
          load_shared_if(second == block % 2, codes[block], own_codes[block] + offset);
        } else {
          load_shared_if(second == 0, codes[block].x, own_codes[block] + offset);
          load_shared_if(second == 1, codes[block].y, own_codes[block] + offset + 4);
        }
      }
#pragma unroll
      for (int u = 0; u < kUnits; ++u) {
        units[u] = own_units[4 * (index * kTileUnits + u)];
        units[u].x *= Tile::block_factor(block_of(u));
      }
    }

    int lane = lane_index();
    unsigned own_codes[kTileBlocks];
    const float2* own_units;
    uint2 codes[kTileBlocks] = {};
    float2 units[kUnits] = {};
  };

  __device__ void add(const Slices& slice, const std::byte* pair) {
#pragma unroll
    for (int t = 0; t < kStripTiles; ++t) {
      const Tile tile(pair + t * kTileBytes, slice.lane);
#pragma unroll
      for (int first = 0; first < kUnits; first += 2) {
        BiasedProducts products;
#pragma unroll
        for (int block = block_of(first); block <= block_of(first + 1); ++block) {
          mma_int8<false>(products.bits, tile.operands(block), slice.codes[block]);
        }
#pragma unroll
        for (int u = 0; u < 2; ++u) {
          const auto [scale, minimum] = tile.scales(kUnitColumns * (first + u));
          const auto [step, sum] = slice.units[first + u];
          float2& rows = sums_[t][block_of(first + u)];
          rows.x = Tile::accumulate(rows.x, scale.x, minimum.x, products[u], step, sum);
          rows.y = Tile::accumulate(rows.y, scale.y, minimum.y, products[2 + u], step, sum);
        }
      }
    }
  }

  /// Writes the sums as [row of the strip][token].
  __device__ void spill_by_lane(float* out) const {
#pragma unroll
    for (int t = 0; t < kStripTiles; ++t) {
      const auto& [a, b, c, d] = sums_[t];
      store_by_lane(out, t,
                    {sum_of_blocks({a.x, b.x, c.x, d.x}), sum_of_blocks({a.y, b.y, c.y, d.y})});
    }
  }

 private:
  float2 sums_[kStripTiles][kTileBlocks] = {};
};

}  // namespace thinbit::cuda
