#pragma once

#include <cstddef>

#include "cuda/kernels/projection_params.h"
#include "cuda/kernels/tile_format.h"

namespace thinbit::cuda {

inline constexpr int kGemvMaxTokens = 8;  ///< the columns of an mma
inline constexpr int kGemvMaxWarps = 16;  ///< consumers; one more warp streams the weights
inline constexpr int kGemvMaxStages = 32;

/// The columns that a warp quantises at once.
inline constexpr int kChunkColumns = 8 * kBlockColumns;

/// How a block divides its work and its shared memory, which begins with the ring's barriers.
struct GemvSchedule {
  int warps = 0;         ///< each takes one tile pair of a stage
  int stages = 0;        ///< of the ring
  int round_strips = 0;  ///< strips whose partial sums are gathered at once
  int code_pitch = 0;    ///< bytes between two tokens' codes
  int ring_at = 0;       ///< byte offsets from here on
  int codes_at = 0;      ///< int8 [token][block][lane % 4][8]
  int units_at = 0;      ///< (step, sum) [unit][token, in pairs unless there is one]
  int squares_at = 0;    ///< float [token][chunk]
  int partials_at = 0;   ///< float [strip of the round][token][warp][row]
  int shared_bytes = 0;
};

/// output = epilogue(matrix * norm(input) + bias), for up to kGemvMaxTokens tokens.
struct GemvParams {
  static constexpr const char* kModule = "gemv";

  const std::byte* tiles;
  ProjectionInput input;
  ProjectionOutput output;
  int strips;
  int tokens;
  GemvSchedule schedule;
};

}  // namespace thinbit::cuda
