#pragma once

#include "cuda/steps/projection/projection_params.h"
#include "cuda/weights/tile_format.h"

namespace thinbit::cuda {

inline constexpr int kPreciseWarps = 16;
inline constexpr int kPreciseRoundTokens = 8;  ///< the columns of an mma
inline constexpr int kPreciseBlockTokens = 128;

inline constexpr int kPreciseGemvThreads = 256;
inline constexpr int kPreciseGemvRows = 4;
inline constexpr int kPreciseGemvTokens = 2;

/// output = matrix * norm(input) + bias, for a float layout. The grid is (groups of 16 or
/// kPreciseGemvRows rows, runs of `block_tokens`).
struct PreciseParams {
  static constexpr const char* kModule = "precise";

  PackedMatrix matrix;
  ProjectionInput input;
  ProjectionOutput output;
  int tokens;
  int block_tokens;  ///< for the GEMM, a multiple of kPreciseRoundTokens up to kPreciseBlockTokens
};

}  // namespace thinbit::cuda
