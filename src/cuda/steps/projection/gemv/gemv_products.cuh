#pragma once

#include <cstddef>

#include "cuda/steps/projection/gemv/gemv_input.cuh"
#include "cuda/weights/integer_tile.cuh"

// A warp's running product of one strip with the input. Each class here has
//   Slices  which hold a lane's part of 128 columns of the input in registers: start(first) and
//           load(index, next) name the columns of a tile pair, and those that will follow,
//   add(slices, pair)  which multiplies that by the strip's tile pair for those columns, and
//   spill(out, token_pitch, tokens)  writes the sums to out[token][row of the strip].
namespace thinbit::cuda {

/// Lane 4g + q has sums of rows g and g + 8 of each tile.
class LaneSums {
 public:
  /// Stores the sums as [row of the strip][q]; `own` points at this lane's first.
  __device__ void store_by_lane(float* own) const {
#pragma unroll
    for (int t = 0; t < kStripTiles; ++t) {
      own[4 * kTileRows * t] = sums_[t].x;
      own[4 * (kTileRows * t + 8)] = sums_[t].y;
    }
  }

 protected:
  float2 sums_[kStripTiles] = {};
};

/// Products start from the bits of kIntegerBias, so that a subtraction makes floats of them. A
/// conversion would be slower, and take the pipeline that unpacks the codes.
struct BiasedProducts {
  static constexpr int kBias = 0x4b400000;

  [[nodiscard]] __device__ float operator[](int index) const {
    return __int_as_float(bits[index]) - kIntegerBias;
  }

  int bits[4] = {kBias, kBias, kBias, kBias};
};

class SingleTokenSums : public LaneSums {
 public:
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
};

/// One token. The mma's eight columns would be idle, so each block of the tile gets columns of its
/// own: four mma share an accumulator, and lane 4g + q ends up with block q alone, ready for that
/// block's scales. That is a quarter of the conversions and multiplications.
template <Layout L>
class SingleTokenProduct : public SingleTokenSums {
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

    __device__ void start(int /*first*/) {}

    /// A lane supplies one of the mma's columns, so all but one of its operands stay zero.
    __device__ void load(int index, int /*next*/ = 0) {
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
};

/// Up to four tokens. Each gets two of the mma's columns, for two neighbouring units of
/// activations, which halves the conversions and multiplications. Lane 4g + q sums token q.
template <Layout L>
class FourTokenProduct : public LaneSums {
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
          float2& rows = sums_[t];
          rows.x = Tile::accumulate(rows.x, scale.x, minimum.x, products[u], step, sum);
          rows.y = Tile::accumulate(rows.y, scale.y, minimum.y, products[2 + u], step, sum);
        }
      }
    }
  }
};

/// Sums as the mma leaves them when each of its columns is a token.
class TokenColumns {
 public:
  __device__ void spill(float* out, int token_pitch, int tokens) const {
    const int lane = lane_index();
#pragma unroll
    for (int t = 0; t < kStripTiles; ++t) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int token = 2 * (lane % 4) + i % 2;
        const int row = kTileRows * t + 8 * (i / 2) + lane / 4;
        if (token < tokens) out[token * token_pitch + row] = sums_[t][i];
      }
    }
  }

 protected:
  /// The token whose activations this lane supplies. Spare columns repeat the last one.
  __device__ static int supplied_token(int tokens) { return min(lane_index() / 4, tokens - 1); }

  float sums_[kStripTiles][4] = {};
};

/// Two to eight tokens, with an integer layout.
template <Layout L>
class MultiTokenProduct : public TokenColumns {
  using Tile = IntegerTile<L>;
  static constexpr int kBlockUnits = kBlockColumns / L.activation_block();
  static constexpr int kTileBytes = TileFormat(L).bytes;

 public:
  using Input = MultiTokenInput<L>;

  struct Slice {
    __device__ void fetch(const Input& input, int index) {
      const auto tile = input.tile(index);
      const int token_pair = min(2 * (lane_index() % 4), (input.token_count() - 1) & ~1);
#pragma unroll
      for (int block = 0; block < kTileBlocks; ++block) {
        codes[block] = tile.codes(supplied_token(input.token_count()), block);
      }
#pragma unroll
      for (int u = 0; u < kTileBlocks * kBlockUnits; ++u) {
        units[u] = load_as<float4>(&tile.unit(token_pair, u));
      }
    }

    uint2 codes[kTileBlocks] = {};
    float4 units[kTileBlocks * kBlockUnits] = {};  // two tokens' steps and sums
  };

  /// The next slice is on its way from L2 meanwhile, where there are registers for it.
  struct Slices : Slice {
    __device__ explicit Slices(const Input& source) : input(source) {}

    __device__ void start(int first) {
      if constexpr (kBlockUnits == 1) ahead.fetch(input, first);
    }
    __device__ void load(int index, int next) {
      if constexpr (kBlockUnits == 1) {
        static_cast<Slice&>(*this) = ahead;
        ahead.fetch(input, next);
      } else {
        this->fetch(input, index);
      }
    }

    const Input& input;
    Slice ahead;
  };

  __device__ void add(const Slices& slice, const std::byte* pair) {
    const Tile tiles[kStripTiles] = {{pair, lane_index()}, {pair + kTileBytes, lane_index()}};
#pragma unroll
    for (int block = 0; block < kTileBlocks; ++block) {
#pragma unroll
      for (int u = 0; u < kBlockUnits; ++u) {
        const float4 units = slice.units[kBlockUnits * block + u];
        const float factor = Tile::block_factor(block);
        const float steps[2] = {units.x * factor, units.z * factor};
        const float sums[2] = {units.y, units.w};
#pragma unroll
        for (int t = 0; t < kStripTiles; ++t) {
          int products[4] = {};
          mma_unit<false, kBlockUnits>(products, tiles[t].operands(block), slice.codes[block], u);
          const auto [scale, minimum] = tiles[t].scales(kBlockColumns * block + 16 * u);
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            sums_[t][i] = Tile::accumulate(sums_[t][i], i < 2 ? scale.x : scale.y,
                                           i < 2 ? minimum.x : minimum.y,
                                           __int2float_rn(products[i]), steps[i % 2], sums[i % 2]);
          }
        }
      }
    }
  }
};

}  // namespace thinbit::cuda
