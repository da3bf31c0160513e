#pragma once

#include "cuda/steps/projection/projection_params.h"
#include "cuda/weights/tile_format.h"

namespace thinbit::cuda {

inline constexpr int kPreciseWarps = 16;
inline constexpr int kPreciseRoundTokens = 8;  ///< the columns of an mma

/// output = matrix * norm(input) + bias, for a float layout. The grid is (tiles of 16 rows, runs of
/// `block_tokens`).
struct PreciseParams {
  static constexpr const char* kModule = "precise";

  PackedMatrix matrix;
  ProjectionInput input;
  ProjectionOutput output;
  int tokens;
  int block_tokens;  ///< a multiple of kPreciseRoundTokens
};

}  // namespace thinbit::cuda
