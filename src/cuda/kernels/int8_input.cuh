#pragma once

#include <cstddef>

#include "cuda/kernels/quantize.cuh"
#include "cuda/kernels/tiled_input_params.h"

namespace thinbit::cuda {

/// A tile of int8 activations, as InputKind describes it.
template <InputKind kKind>
class Int8Tile {
 public:
  static constexpr int kBlockUnits = kKind == InputKind::kInt8By16 ? 2 : 1;

  __device__ Int8Tile(std::byte* tile, int tokens) : tile_(tile), tokens_(tokens) {}
  /// Number `index` of a row of tiles.
  __device__ Int8Tile(std::byte* tiles, int tokens, int index)
      : Int8Tile(tiles + index * tokens * tile_token_bytes(kKind), tokens) {}

  /// This lane's B operand for a block of one token.
  [[nodiscard]] __device__ uint2& codes(int token, int block) const {
    const int at = 4 * (block ^ token % kTileBlocks) + lane_index() % 4;
    return reinterpret_cast<uint2*>(tile_ + token * kTileColumns)[at];
  }

  [[nodiscard]] __device__ float2& unit(int token, int index) const {
    return reinterpret_cast<float2*>(tile_ + tokens_ * kTileColumns)[index * tokens_ + token];
  }

  /// Called by the four lanes that hold the block.
  __device__ void store(int token, int block, const QuantizedBlock<kBlockUnits>& quantized) const {
    store(token, block, quantized.codes, quantized.unit_of_lane());
  }
  __device__ void store(int token, int block, uint2 own_codes, float2 unit_of_lane) const {
    codes(token, block) = own_codes;
    if (const int quarter = lane_index() % 4; quarter < kBlockUnits) {
      unit(token, kBlockUnits * block + quarter) = unit_of_lane;
    }
  }

 private:
  std::byte* tile_;
  int tokens_;
};

}  // namespace thinbit::cuda
