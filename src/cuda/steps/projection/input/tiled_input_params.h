#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/steps/experts/routing.h"
#include "cuda/steps/projection/projection_params.h"
#include "cuda/weights/tile_format.h"

namespace thinbit::cuda {

/// The forms of a matmul's input, once it has been normed and rotated. It is cut into tiles of
/// some tokens by 128 columns, stored [token tile][column tile], with zeros past the last column.
enum class InputKind : std::uint8_t {
  /// Two slabs of 64 columns, [token][128 bytes] with wgmma's 128-byte swizzle. A token is scaled
  /// so that its largest value fits. Each 16 columns are in the order in which lanes hold weights.
  kHalf,
  /// Codes [token][block ^ token % 4][lane % 4][8], then two floats for each [unit][token]: the
  /// step, and the sum of the unit's rounded values or what UnitSums says.
  kInt8By16,
  kInt8By32,
};

/// The second float of an int8 unit.
enum class UnitSums : std::uint8_t {
  kExact,
  kTf32,  ///< rounded as the GEMM multiplies them
  /// Where pairs_units(): -kIntegerBias times a block's steps, and in a second unit its sum.
  kPaired,
};

/// How a matmul wants its input.
struct InputForm {
  InputKind kind;
  int tile_tokens;
  UnitSums sums = UnitSums::kExact;

  friend bool operator==(const InputForm&, const InputForm&) = default;
};

/// Where a kernel writes the tiles of a matmul's input.
struct TileTarget {
  std::byte* tiles;  ///< null for none
  /// For int8, the sums of squares from which a matmul makes its norm's factor, [token][block]. For
  /// fp16, each token's whole factor for its finished sums.
  float* squares;
  const float* norm_weight;  ///< null for no norm
  int column_tiles;
  InputForm form;
};

/// The most tokens for which a kernel tiles its own output.
inline constexpr int kMostFusedTokens = 32;

THINBIT_HOST_DEVICE constexpr InputKind int8_kind(Layout layout) {
  return layout.activation_block() == 16 ? InputKind::kInt8By16 : InputKind::kInt8By32;
}

/// Whether a GEMM can add up two units' products before it applies the scale that they share.
THINBIT_HOST_DEVICE constexpr bool pairs_units(Layout layout) {
  return layout.kind == CodeKind::kBits && layout.group > layout.activation_block();
}

/// Bytes of one token in one tile.
THINBIT_HOST_DEVICE constexpr int tile_token_bytes(InputKind kind) {
  if (kind == InputKind::kHalf) return 2 * kTileColumns;
  return kTileColumns + 8 * (kind == InputKind::kInt8By16 ? 8 : 4);
}

/// The columns that a warp transforms at once, eight to a lane.
inline constexpr int kChunkColumns = 8 * kBlockColumns;

/// A few rows of floats that take the input unrotated, as a delta net's alpha and beta do. A GEMV
/// would give each 32 of them a single multiprocessor, and a launch of their own.
struct SkinnyGemv {
  PackedMatrix matrix;  ///< without rows if there is none
  ProjectionOutput output;
};

/// Counters that a matmul needs to be zero, in scratch memory that may hold anything.
struct StaleCounters {
  std::byte* memory;
  int bytes;  ///< a multiple of 16; none if they are zero already
};

constexpr bool is_skinny(const PackedMatrix& matrix) {
  return !matrix.layout.is_integer() && matrix.rows <= 128;
}

/// The grid is the tokens, or for experts the positions. For int8 its second dimension is the
/// slabs, of a chunk for each warp, and then any skinny rows.
struct TiledInputParams {
  static constexpr const char* kModule = "tiled_input";

  ProjectionInput input;
  TileTarget target;
  SkinnyGemv skinny;
  StaleCounters stale;  ///< to be cleared
  ExpertBatch experts;
};

}  // namespace thinbit::cuda
