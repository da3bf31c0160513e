#pragma once

#include <cstddef>

#include "cuda/steps/projection/input/tiled_input_params.h"

namespace thinbit::cuda {

inline constexpr int kGemmMaxStages = 16;

/// Tiles of 8, 16, 32 and 64 tokens exist everywhere.
inline constexpr int kGemmNarrowTokens = 8;
inline constexpr int kGemmWideTokens = 128;  ///< exists with wgmma

/// The warps that copy. One lane can keep TMA busy, but cp.async needs a warp on each scheduler.
THINBIT_HOST_DEVICE constexpr int gemm_producers(bool bulk_copies) { return bulk_copies ? 1 : 4; }

/// The widest tile's sums need more than an even share of registers, so its producer comes with
/// three idle warps, and the four give theirs up.
THINBIT_HOST_DEVICE constexpr int gemm_threads(int consumers, int tile_tokens, bool bulk_copies) {
  return (consumers + (tile_tokens == kGemmWideTokens ? 4 : gemm_producers(bulk_copies))) *
         kWarpLanes;
}

/// The consumer warps that still get 128 registers each, or for wider tiles 168.
THINBIT_HOST_DEVICE constexpr int gemm_most_warps(int tile_tokens, bool bulk_copies) {
  return tile_tokens <= 32 ? 16 - gemm_producers(bulk_copies) : 8;
}

/// Hopper's wgmma multiplies fp16 faster than mma.sync can scale int8 products, once there are
/// tokens enough to pay for making fp16 of the weights.
THINBIT_HOST_DEVICE constexpr bool gemm_uses_wgmma(int tile_tokens, bool has_wgmma) {
  return has_wgmma && tile_tokens > 32;
}
THINBIT_HOST_DEVICE constexpr InputKind gemm_input_kind(Layout layout, bool wgmma) {
  return wgmma || !layout.is_integer() ? InputKind::kHalf : int8_kind(layout);
}

/// The narrowest tile is bound by memory, and so has time to be as exact as the GEMV.
THINBIT_HOST_DEVICE constexpr UnitSums gemm_unit_sums(Layout layout, int tile_tokens) {
  if (tile_tokens == kGemmNarrowTokens) return UnitSums::kExact;
  return pairs_units(layout) ? UnitSums::kPaired : UnitSums::kTf32;
}

/// Floats between two tokens' sums of a strip in shared memory, staggered over the banks.
inline constexpr int kGemmSumPitch = kStripRows + 4;

/// What follows the ring in shared memory, before any codebook.
struct GemmMemory {
  alignas(16) std::byte barriers[16 * kGemmMaxStages];
  float factors[kGemmWideTokens];  ///< for each token's finished sums
};

/// How a block divides its work and its shared memory. That begins with the ring, whose stages are
/// `parts` input tiles and then as many tile pairs of each strip. The sums later take its place.
struct GemmSchedule {
  int strips = 0;
  int parts = 0;  ///< consumer warps for each strip, which take its tile pairs in turn
  int stages = 0;
  int early_stages = 0;  ///< whose weights are fetched before the input exists
  int stage_bytes = 0;   ///< a multiple of 1,024, as the swizzle needs
  int memory_at = 0;     ///< the GemmMemory

  [[nodiscard]] THINBIT_HOST_DEVICE constexpr int warps() const { return strips * parts; }
};

/// The grid is (token tiles, groups of strips, split-K parts). A grouped GEMM swaps the first two,
/// so that neighbouring blocks share an input tile in L2.
struct GemmParams {
  static constexpr const char* kModule = "gemm";

  const std::byte* tiles;
  /// For a grouped GEMM, each token tile's output rows, and which of the matrices in `tiles` it
  /// takes.
  const ExpertTile* expert_tiles;
  ExpertPlaces expert_places;
  ProjectionInput input;
  const std::byte* input_tiles;
  const float* norms;  ///< TileTarget::squares, padded to whole token tiles
  ProjectionOutput output;
  /// For the next matmul. It needs an output of whole blocks that is stored, added or gated
  /// by kGlu, and for kGlu an even number of strips in a block.
  TileTarget tiled_output;
  float* partials;     ///< with several splits: [token tile][group][split][the block's sums]
  unsigned* arrivals;  ///< [token tile][group]
  int strips;
  int strip_pairs;
  int tokens;
  float fp16_prescale;  ///< PackedMatrix::fp16_prescale
  GemmSchedule schedule;
};

}  // namespace thinbit::cuda
