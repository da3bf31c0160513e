#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernels/projection_params.h"
#include "cuda/kernels/tile_format.h"

namespace thinbit::cuda {

inline constexpr int kGemmMaxWarps = 8;  ///< consumers, of one strip each; one more warp copies
inline constexpr int kGemmMaxStages = 16;

inline constexpr int kGemmNarrowTokens = 16;
/// Tiles of 16, 32 and 64 tokens exist everywhere, and this one with wgmma. Its sums need more than
/// an even share of registers, so its producer comes with three idle warps, and the four give
/// theirs up.
inline constexpr int kGemmWideTokens = 128;

THINBIT_HOST_DEVICE constexpr int gemm_threads(int consumer_warps, int tile_tokens) {
  return (consumer_warps + (tile_tokens == kGemmWideTokens ? 4 : 1)) * kWarpLanes;
}

/// Narrow tiles are bound by memory, and leave room for the next block to start fetching.
THINBIT_HOST_DEVICE constexpr int gemm_resident_blocks(int tile_tokens) {
  return tile_tokens <= 32 ? 2 : 1;
}

/// The forms of the GEMM's input. It is cut into tiles of some tokens by 128 columns, stored
/// [token tile][column tile], each as it will lie in shared memory, with zeros past the last
/// column. Every token also has a factor for its finished sums.
enum class GemmInputKind : std::uint8_t {
  /// Two slabs of 64 columns, [token][128 bytes] with wgmma's 128-byte swizzle. A token is scaled
  /// so
  /// that its largest value fits. Each 16 columns are in the order in which lanes hold weights.
  kHalf,
  /// Codes [token][block ^ token % 4][lane % 4][8], then float (step, sum) [unit][token].
  kInt8By16,
  kInt8By32,
};

/// Hopper's wgmma multiplies fp16 faster than mma.sync can scale int8 products.
THINBIT_HOST_DEVICE constexpr GemmInputKind gemm_input_kind(Layout layout, bool wgmma) {
  if (wgmma || !layout.is_integer()) return GemmInputKind::kHalf;
  return layout.activation_block() == 16 ? GemmInputKind::kInt8By16 : GemmInputKind::kInt8By32;
}

/// Of one token in one tile.
THINBIT_HOST_DEVICE constexpr int gemm_token_bytes(GemmInputKind kind) {
  if (kind == GemmInputKind::kHalf) return 2 * kTileColumns;
  return kTileColumns + 8 * (kind == GemmInputKind::kInt8By16 ? 8 : 4);
}

/// One block for each token.
struct GemmInputParams {
  static constexpr const char* kModule = "gemm_input";

  ProjectionInput input;
  std::byte* tiles;
  float* factors;
  int tile_tokens;
};

/// The grid is (token tiles, groups of strips, splits of the columns). Shared memory is the ring,
/// each stage an input tile and then a tile pair for each warp, followed by the ring's barriers.
struct GemmParams {
  static constexpr const char* kModule = "gemm";

  const std::byte* tiles;
  const std::byte* input_tiles;
  const float* factors;  ///< padded to whole token tiles
  ProjectionOutput output;
  float* partials;     ///< with several splits: [token tile][strip][split][the warp's sums]
  unsigned* arrivals;  ///< [token tile][strip]
  int strips;
  int strip_pairs;
  int tokens;
  int warps;
  int stages;
  int stage_bytes;  ///< a multiple of 1,024, as the swizzle needs
};

}  // namespace thinbit::cuda
