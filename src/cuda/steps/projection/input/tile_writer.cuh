#pragma once

#include <cstddef>

#include "cuda/steps/projection/input/int8_input.cuh"
#include "cuda/steps/projection/projection_io.cuh"

// Writes activations as a matmul's int8 tiles: for the tiler, and for the kernels that tile their
// own output.
namespace thinbit::cuda {

/// Gives a block's units the second floats that `sums` asks for.
template <int kUnits>
__device__ __forceinline__ void prepare_units(float2 (&units)[kUnits], UnitSums sums) {
  const auto tf32 = [](float sum) { return __uint_as_float(to_tf32(sum)); };
  if (sums == UnitSums::kTf32) {
#pragma unroll
    for (float2& unit : units) unit.y = tf32(unit.y);
  } else if (sums == UnitSums::kPaired) {
    if constexpr (kUnits == 2) units[1].y = tf32(units[0].y + units[1].y);
    units[0].y = -kIntegerBias * (kUnits == 2 ? units[0].x + units[kUnits - 1].x : units[0].x);
  }
}

/// One token's part of a TileTarget.
class TileWriter {
 public:
  __device__ TileWriter(const TileTarget& target, unsigned token)
      : target_(target),
        token_(static_cast<int>(token)),
        slot_(static_cast<int>(token % target.form.tile_tokens)),
        first_tile_(static_cast<int>(token / target.form.tile_tokens) * target.column_tiles) {}

  /// Called by the four lanes that hold the block.
  template <int kUnits>
  __device__ __forceinline__ void store(int block, QuantizedBlock<kUnits> quantized) const {
    prepare_units(quantized.units, target_.form.sums);
    tile<kUnits>(block).store(slot_, block % kTileBlocks, quantized);
  }

  /// Called by whole warps, each four lanes with the squares of their parts of a block.
  __device__ __forceinline__ void store_squares(int block, bool exists, float squares) const {
    squares = lane_sum<1, 4>(squares);
    if (exists && lane_index() % 4 == 0)
      target_.squares[token_ * target_.column_tiles * kTileBlocks + block] = squares;
  }

  /// Quantises and stores. Called by whole warps, each four lanes with a block.
  __device__ __forceinline__ void write(int block, bool exists, const BlockValues& values) const {
    if (target_.form.kind == InputKind::kInt8By16) {
      if (const auto quantized = quantize<2>(values); exists) store(block, quantized);
    } else {
      if (const auto quantized = quantize<1>(values); exists) store(block, quantized);
    }
  }

 private:
  template <int kUnits>
  [[nodiscard]] __device__ auto tile(int block) const {
    constexpr InputKind kKind = kUnits == 2 ? InputKind::kInt8By16 : InputKind::kInt8By32;
    const int bytes = target_.form.tile_tokens * tile_token_bytes(kKind);
    return Int8Tile<kKind>(
        target_.tiles + std::ptrdiff_t{first_tile_ + block / kTileBlocks} * bytes,
        target_.form.tile_tokens);
  }

  const TileTarget& target_;
  int token_;
  int slot_;
  int first_tile_;
};

}  // namespace thinbit::cuda
