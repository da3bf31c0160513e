#pragma once

#include <cstddef>

#include "cuda/runtime/device_traits.h"
#include "cuda/steps/projection/gemm/gemm_params.h"

namespace thinbit::cuda {

/// Bounds on the memory that a split-K plan may use.
inline constexpr std::size_t kGemmMaxPartialFloats = std::size_t{5} << 20;
inline constexpr std::size_t kGemmMaxSplitTasks = 4096;

struct GemmPlan {
  int tile_tokens = 0;
  int token_tiles = 0;
  int strip_groups = 0;
  int splits = 0;
  int warps = 0;
  int blocks_per_sm = 0;  ///< blocks that share a multiprocessor
  int stages = 0;
  int stage_bytes = 0;
  int shared_bytes = 0;
};

/// The quickest way that a rough model of the card can find to multiply `matrix` by so many tokens.
GemmPlan plan_gemm(const PackedMatrix& matrix, int tokens, const DeviceTraits& device);

/// For experts of the shape of `matrix`, whose tiles fill the card without split-K.
GemmPlan plan_grouped_gemm(const PackedMatrix& matrix, const ExpertBatch& batch,
                           const DeviceTraits& device);

}  // namespace thinbit::cuda
